"""The order of the examples, and their augmentation."""

import os
import random

import numpy as np
import pytest
import torch
from torch_support import Ranks, assert_moves_exactly, classify, fit, new_run, perceptron, points

from lockstep.torch._batches import shuffled


@pytest.mark.parametrize("size", [1, 2, 3, 16, 17, 1000, 4097])
def test_an_order_is_a_permutation(size):
    assert sorted(shuffled(range(size), size, key=5)) == list(range(size))


def test_each_example_is_as_likely_to_come_first():
    firsts = np.bincount([shuffled(range(1), 10, key)[0] for key in range(2000)])
    assert 150 < firsts.min() <= firsts.max() < 250


def examples_by_epoch(count, **options):
    epochs = {}
    _, _, run = new_run(dataset=range(count), max_steps=None, **options)
    for step in run:
        for lane in step:
            epochs.setdefault(step.epoch, []).extend(lane.batch.tolist())
        assert step.ends_epoch == (step.number == step.epoch * run.steps_per_epoch)
    return epochs


@pytest.mark.parametrize(("count", "batch_size"), [(50, 16), (9001, 3000)])
def test_an_epoch_has_each_example_once_in_an_order_of_its_own(count, batch_size):
    epochs = examples_by_epoch(count, batch_size=batch_size, epochs=2)
    assert sorted(epochs[1]) == sorted(epochs[2]) == list(range(count))
    assert epochs[1] != epochs[2] != list(range(count))


def test_without_shuffle_or_the_last_batch():
    assert examples_by_epoch(50, shuffle=False, drop_last=True) == {1: list(range(48))}


class Jitter:
    def __init__(self):
        self.generators = [np.random.default_rng(), random.Random(), torch.Generator()]
        self.generators[2].seed()

    def __call__(self, x):
        of_numpy, of_python, of_torch = self.generators
        own = of_numpy.random() + of_python.random() + torch.rand((), generator=of_torch)
        return x + 0.1 * (own + random.random() + np.random.rand() + torch.randn(6))


class Augmented:
    def __init__(self):
        self.points, self.transform = points(), Jitter()

    def __len__(self):
        return len(self.points)

    def __getitem__(self, index):
        x, y = self.points[index]
        return self.transform(x), y


def test_augmentation_depends_on_neither_workers_nor_ranks():
    def work(run_dir, max_steps):
        workers = {3: 2, 6: 1}.get(max_steps, 0)
        return fit(dataset=Augmented(), num_workers=workers, run_dir=run_dir, max_steps=max_steps)

    assert_moves_exactly(work)


def test_augmentation_and_dropout_are_new_for_each_step_and_lane():
    drawn = []
    for step in new_run(dataset=Augmented(), shuffle=False, max_steps=8)[2]:
        for lane in step:
            drawn += [lane.batch[0][0, 0].item(), torch.rand(()).item(), random.random()]
    assert len(set(drawn)) == len(drawn) == 3 * 2 * (3 * 7 + 2)


def test_a_sigterm_to_the_workers_too_still_saves():
    def work():
        os.setpgrp()
        model, optimizer, run = new_run(perceptron(), num_workers=2, max_steps=100)
        for step in run:
            if step.number == 5:
                os.system("kill -TERM 0")
            for lane in step:
                classify(model, lane)
            optimizer.step()

    assert [stop.code for stop in Ranks(2, work).outcomes()] == [75, 75]
    assert os.listdir("run/checkpoints") == ["step-000000005"]
