"""A step of lockstep.torch against one of DDP, with the same gradient accumulation.

    launcher --nproc-per-node 2 benchmarks/torch_step.py [--device cuda] [--lanes 8] [NAME ...]

Both sides read the same batches through a DataLoader, on one thread, and must reach the same loss.
They take turns, and each round starts from the same weights.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import lockstep.torch

WARM_UP = 3
VOCABULARY = 2000


def lstm() -> Any:
    return nn.ModuleList(
        [nn.Embedding(VOCABULARY, 256), nn.LSTM(256, 256, 2), nn.Linear(256, VOCABULARY)]
    )


def gpt2() -> Any:
    rates = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    sizes = {"vocab_size": VOCABULARY, "n_positions": 64, "n_embd": 128, "n_layer": 4, "n_head": 4}
    config = transformers.GPT2Config(**sizes, **rates, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def wide() -> Any:
    """Many weights for little work, so that the sums weigh most."""
    return nn.Sequential(
        nn.Embedding(VOCABULARY, 1024),
        *(layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.ReLU())),
        nn.Linear(1024, VOCABULARY),
    )


@dataclass(frozen=True)
class Workload:
    layers: Callable[[], Any]
    logits: Callable[[Any, Any], Any]
    batch_size: int
    length: int


WORKLOADS = {
    "lstm": Workload(lstm, lambda m, x: m[2](m[1](m[0](x.T))[0]).transpose(0, 1), 64, 32),
    "gpt2": Workload(gpt2, lambda m, x: m(x, use_cache=False).logits, 32, 64),
    "wide": Workload(wide, lambda m, x: m(x), 256, 1),
}


class Loss(nn.Module):  # type: ignore[misc]
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.logits = workload.layers(), workload.logits

    def forward(self, tokens: Any) -> Any:
        logits = self.logits(self.layers, tokens[:, :-1])
        return F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten(), reduction="sum")


Loop = Callable[[Any, Any, Any, int, int], Iterator[None]]


def ours(model: Any, optimizer: Any, data: Any, batch_size: int, lanes: int) -> Iterator[None]:
    device = next(model.parameters()).device
    with tempfile.TemporaryDirectory() as folder:
        run = lockstep.torch.Run(
            model, optimizer, data, batch_size, lanes, shuffle=False, run_dir=folder
        )
        for step in run:
            for lane in step:
                tokens = lane.batch[0].to(device)
                lane.backward(model(tokens), count=tokens[:, 1:].numel())
            optimizer.step()
            yield


def ddp(model: Any, optimizer: Any, data: Any, batch_size: int, lanes: int) -> Iterator[None]:
    device = next(model.parameters()).device
    wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    size, rank = dist.get_world_size(), dist.get_rank()
    own, turns = (
        [i for i in range(len(data)) if i % batch_size * size // batch_size == rank],
        lanes // size,
    )
    for index, (tokens,) in enumerate(DataLoader(data, batch_size // lanes, sampler=own), 1):
        with wrapped.no_sync() if index % turns else contextlib.nullcontext():
            (wrapped(tokens.to(device)) / (turns * tokens[:, 1:].numel())).backward()
        if index % turns == 0:
            optimizer.step()
            optimizer.zero_grad()
            yield


def measure(loop: Loop, workload: Workload, flags: argparse.Namespace) -> tuple[float, float]:
    """The median seconds of a step, and the loss at the end."""
    model = Loss(workload).to(flags.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    rows = (WARM_UP + flags.steps) * workload.batch_size
    tokens = torch.randint(VOCABULARY, (rows, workload.length + 1))
    ends = []
    for _ in loop(model, optimizer, TensorDataset(tokens), workload.batch_size, flags.lanes):
        if flags.device == "cuda":
            torch.cuda.synchronize()
        ends.append(time.perf_counter())
    seconds = [ends[step] - ends[step - 1] for step in range(WARM_UP, len(ends))]
    return statistics.median(seconds), model(tokens[:8].to(flags.device)).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--lanes", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=10)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    if flags.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if flags.device == "cuda" else "gloo")
    if flags.lanes % dist.get_world_size():
        parser.error("DDP needs the same number of lanes on each rank")

    for name in flags.names:
        rounds = []
        for _ in range(flags.rounds):
            (mine, my_loss), (theirs, their_loss) = (
                measure(loop, WORKLOADS[name], flags) for loop in (ours, ddp)
            )
            if not abs(my_loss - their_loss) < 1e-3 * their_loss:
                raise SystemExit(f"{name}: the losses are {my_loss} and {their_loss}")
            rounds.append((mine, theirs, mine / theirs))
        mine, theirs, ratio = (statistics.median(each[i] for each in rounds) for i in range(3))
        ratios = [each[2] for each in rounds]
        if dist.get_rank() == 0:
            print(
                f"{name}: lockstep.torch {1e3 * mine:.1f} ms, DDP {1e3 * theirs:.1f} ms, "
                f"ratio {ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
