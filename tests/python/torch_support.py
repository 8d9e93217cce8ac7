"""Small models and loops, and ranks that are forks of the test's process, and so start at once."""

import multiprocessing
import os
import tempfile
import traceback
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from support import PATIENCE
from torch import nn
from torch.utils.data import TensorDataset

import lockstep.torch

torch.use_deterministic_algorithms(False)  # Its imports are then done once, and not in each rank.


class Ranks:
    """Calls `work()` on each rank of a new process group."""

    def __init__(self, size, work):
        self._folder = Path(tempfile.mkdtemp(dir=".")).resolve()
        fork = multiprocessing.get_context("fork")
        self.processes = [
            fork.Process(target=self._main, args=(rank, size, work)) for rank in range(size)
        ]
        for process in self.processes:
            process.start()

    def _main(self, rank, size, work):
        store = dist.FileStore(str(self._folder / "store"), size)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
        try:
            outcome = work()
        except BaseException as error:
            error.printed = traceback.format_exc()
            outcome = error
        torch.save(outcome, self._folder / str(rank))
        os._exit(0)

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()

    def outcomes(self):
        """Each rank's result or exception."""
        for process in self.processes:
            process.join(PATIENCE)
        self.kill()
        ranks = range(len(self.processes))
        return [torch.load(self._folder / str(rank), weights_only=False) for rank in ranks]


def on_ranks(size, work):
    """Rank 0's result, which must have the same bits as the others'."""
    outcomes = Ranks(size, work).outcomes()
    for outcome in outcomes:
        assert not isinstance(outcome, BaseException), outcome.printed
        assert_same_bits(outcome, outcomes[0])
    return outcomes[0]


def assert_same_bits(first, second):
    assert type(first) is type(second)
    if isinstance(first, torch.Tensor):
        assert (first.dtype, first.shape, first.layout) == (
            second.dtype,
            second.shape,
            second.layout,
        )
        first, second = (each.detach().to_dense().reshape(-1) for each in (first, second))
        assert first.isfinite().all()
        assert torch.equal(first.view(torch.uint8), second.view(torch.uint8))
    elif isinstance(first, dict):
        assert_same_bits(list(first.items()), list(second.items()))
    elif isinstance(first, list | tuple):
        for pair in zip(first, second, strict=True):
            assert_same_bits(*pair)
    else:
        assert first == second


def points(count=50, seed=0):
    chance = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 6, generator=chance)
    return TensorDataset(x, x[:, :3].argmax(1))


def perceptron(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 16), *middle, nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))


def classify(model, lane):
    x, y = lane.batch
    lane.backward(F.cross_entropy(model(x), y, reduction="sum"), count=len(y))


def new_run(model=None, optimizer=None, dataset=None, **options):
    """By default 4 steps an epoch, of which the last leaves most lanes empty."""
    model = perceptron() if model is None else model
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01)
    options = {"batch_size": 16, "lanes": 7, "run_dir": "run", "max_steps": 10, **options}
    dataset = points() if dataset is None else dataset
    return model, optimizer, lockstep.torch.Run(model, optimizer, dataset, **options)


def fit(model=None, optimizer=None, dataset=None, *, each_lane=classify, after=None, **options):
    """Returns the weights. `after` takes the place of `optimizer.step()`."""
    model, optimizer, run = new_run(model, optimizer, dataset, **options)
    for step in run:
        for lane in step:
            each_lane(model, lane)
        after(run, step) if after else optimizer.step()
    return dict(model.state_dict())


def assert_moves_exactly(work, ranks=(3, 2, 4)):
    """`work(**options)` ends alike in one go on one rank, and in stages on several."""
    calm = on_ranks(1, lambda: work(run_dir="calm", max_steps=3 * len(ranks) + 1))
    for stage, size in enumerate(ranks, 1):
        last = 3 * stage + (stage == len(ranks))
        moved = on_ranks(size, lambda last=last: work(run_dir="moved", max_steps=last))
    assert_same_bits(moved, calm)
    return calm
