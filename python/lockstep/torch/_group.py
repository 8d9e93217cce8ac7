"""The ranks of a run, over `torch.distributed`."""

import atexit
import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lockstep._board import board
from lockstep._errors import Error, error_of
from lockstep.torch._digest import bytes_of

T = TypeVar("T")
Message = tuple[torch.Tensor, int]
"""A contiguous tensor, and the rank that it goes to or comes from."""


def share_of(count: int, parts: int, index: int) -> range:
    """Cuts `count` items into runs of nearly one length, with the longer ones first."""
    least, extra = divmod(count, parts)
    start = index * least + min(index, extra)
    return range(start, start + least + (index < extra))


def _leave() -> None:
    _group_of.cache_clear()
    if dist.is_initialized():
        dist.destroy_process_group()


@functools.cache
def _group_of(world: object, backend: str) -> Any:
    """One for each default group. Rank 0 may evaluate for hours, and the launcher can tell that
    from a hang, as a timeout cannot."""
    if backend == "nccl" and "cuda:nccl" in dist.get_backend_config():
        return world
    timeout = timedelta(days=1) if "LOCKSTEP_ATTEMPT" in os.environ else None
    return dist.new_group(backend=backend, timeout=timeout)


class Group:
    """Small values go through gloo, and tensors on a GPU through NCCL. Every call is collective."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        if not dist.is_initialized() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
            dist.init_process_group(
                "cpu:gloo,cuda:nccl" if on_gpu else "gloo", device_id=device if on_gpu else None
            )
            atexit.register(_leave)
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.size = dist.get_world_size() if dist.is_initialized() else 1
        self._groups = {}
        if self.size > 1:
            self._groups["cpu"] = _group_of(dist.group.WORLD, "gloo")
        if self.size > 1 and on_gpu:
            self._groups["cuda"] = _group_of(dist.group.WORLD, "nccl")

    def add_up(self, values: list[float], waiting_for: str = "the other ranks") -> list[float]:
        """Exact if each place holds whole numbers, or is zero on all ranks but one."""
        if self.size == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64, device="cpu")
        with board().waiting(waiting_for):
            dist.all_reduce(total, group=self._groups["cpu"])
        return total.tolist()

    def transfer(self, sends: Sequence[Message], receives: Sequence[Message]) -> None:
        """Messages between two ranks are matched in their order."""
        operations = [
            dist.P2POp(operation, tensor, peer, self._groups[tensor.device.type])
            for operation, messages in ((dist.irecv, receives), (dist.isend, sends))
            for tensor, peer in messages
            if tensor.numel() > 0
        ]
        if operations:
            with board().waiting("the other ranks' gradients"):
                for request in dist.batch_isend_irecv(operations):
                    request.wait()

    @torch.no_grad()
    def broadcast(self, tensors: Iterable[torch.Tensor]) -> None:
        """Gives all ranks rank 0's values."""
        for tensor in tensors if self.size > 1 else ():
            if tensor.layout != torch.strided:  # Such as a graph's edges, which no seed decides.
                continue
            dense = tensor.detach().contiguous()
            with board().waiting("rank 0's weights"):
                dist.broadcast(bytes_of(dense), 0, group=self._groups[tensor.device.type])
            if not tensor.is_contiguous():
                tensor.copy_(dense)

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value, as it comes back from JSON. A pickle could run a peer's code."""
        text = json.dumps(value)
        if self.size == 1:
            return [json.loads(text)]
        width = max(self.add_up([len(text) * (rank == self.rank) for rank in range(self.size)]))
        mine = torch.frombuffer(bytearray(text.ljust(int(width)), "ascii"), dtype=torch.uint8)
        texts = [torch.empty_like(mine) for _ in range(self.size)]
        with board().waiting("the other ranks"):
            dist.all_gather(texts, mine, group=self._groups["cpu"])
        return [json.loads(each.numpy().tobytes()) for each in texts]

    def from_leader(self, work: Callable[[], T]) -> T:
        """Rank 0 does the work. Its result, or its `lockstep.Error`, reaches all ranks."""
        try:
            result = work() if self.rank == 0 else None
        except Error as error:
            self.gather({"code": error.exit_code, "message": str(error)})
            raise
        answer = self.gather({"result": result})[0]
        if "code" in answer:
            raise error_of(answer["code"], answer["message"].encode(errors="replace"))
        shared: T = answer["result"]
        return shared
