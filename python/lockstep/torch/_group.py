"""The ranks of a run, over `torch.distributed`."""

import atexit
import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from lockstep._board import board
from lockstep._errors import Error, error_of

T = TypeVar("T")
Message = tuple[torch.Tensor, int]
"""A contiguous tensor, and the rank that it goes to or comes from."""


def share_of(count: int, parts: int, index: int) -> range:
    """Cuts `count` items into runs of nearly one length, with the longer ones first."""
    least, extra = divmod(count, parts)
    start = index * least + min(index, extra)
    return range(start, start + least + (index < extra))


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def _group_with(device_type: str, backend: str) -> Any:
    """The default group if that will do."""
    has_it = f"{device_type}:{backend}" in dist.get_backend_config()
    return None if has_it else dist.new_group(backend=backend)


class Group:
    """Small values go through gloo, and tensors on a GPU through NCCL. Every call is collective."""

    def __init__(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        if not dist.is_initialized() and {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= set(os.environ):
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo")
            atexit.register(_leave)
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.size = dist.get_world_size() if dist.is_initialized() else 1
        self._groups = {}
        if self.size > 1:
            self._groups["cpu"] = _group_with("cpu", "gloo")
        if self.size > 1 and on_gpu:
            self._groups["cuda"] = _group_with("cuda", "nccl")

    def add_up(self, values: list[float]) -> list[float]:
        """Exact if each place holds whole numbers, or is zero on all ranks but one."""
        if self.size == 1:
            return values
        total = torch.tensor(values, dtype=torch.float64, device="cpu")
        with board().waiting("the other ranks' lanes"):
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
            dense = tensor.detach().contiguous()
            with board().waiting("rank 0's weights"):
                as_bytes = dense.view(-1).view(torch.uint8)
                dist.broadcast(as_bytes, 0, group=self._groups[tensor.device.type])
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
