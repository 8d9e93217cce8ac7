"""What cannot stay equal is refused by name, and a replay finds the rest."""

import itertools
import sys

import pytest
import torch
import torch.distributed as dist
import torchvision
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, random_split
from torch_support import (
    Ranks,
    assert_same_bits,
    classify,
    fit,
    new_run,
    on_ranks,
    perceptron,
    points,
)

import lockstep
import lockstep.torch


def refusal(size, work):
    """The message with which every rank is refused."""
    outcomes = Ranks(size, work).outcomes()
    for outcome in outcomes:
        assert isinstance(outcome, lockstep.InputError), getattr(outcome, "printed", outcome)
    (message,) = set(map(str, outcomes))
    return message


def resnet(**options):
    torch.manual_seed(0)
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1] * 4, num_classes=3)
    images = TensorDataset(torch.randn(24, 3, 16, 16), torch.arange(24) % 3)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    return fit(model, optimizer, images, batch_size=8, lanes=2, **options)


def test_a_resnet_is_refused_with_the_way_round_and_resumes_inexactly():
    message = refusal(2, resnet)
    assert "bn1.running_mean of a BatchNorm2d" in message
    assert "GroupNorm" in message and "exact=False" in message

    calm = on_ranks(2, lambda: resnet(exact=False, max_steps=4, run_dir="calm"))
    on_ranks(2, lambda: resnet(exact=False, max_steps=2))
    assert_same_bits(on_ranks(2, lambda: resnet(exact=False, max_steps=4, check_every=1)), calm)
    assert on_ranks(1, lambda: resnet(exact=False, max_steps=5))["bn1.num_batches_tracked"] == 6


def test_frozen_statistics_are_fine():
    assert fit(perceptron(nn.BatchNorm1d(16).eval()))["1.num_batches_tracked"] == 0


class Counting(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()), persistent=False)
        self.change, self.calls = change, itertools.count()

    def forward(self, x):
        self.change(self)
        return x


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.seen.data.add_(1),
        lambda module: setattr(module, "seen", module.seen + 1),
        lambda module: dist.get_rank() == 1 and next(module.calls) == 9 and module.seen.add_(1),
    ],
)
def test_any_buffer_that_changes_is_refused_on_all_ranks(change):
    assert "the buffer 1.seen of a Counting" in refusal(
        2, lambda: fit(perceptron(Counting(change)))
    )


class Stream(IterableDataset):
    def __iter__(self):
        return iter(points())


def sharded():
    return fit(fully_shard(perceptron(), mesh=init_device_mesh("cpu", (2,))))


def forgets(make):
    model = perceptron()
    optimizer = torch.optim.SGD(model.parameters())
    forgotten = make(optimizer)
    return fit(model, optimizer), forgotten


def used_scaler(optimizer):
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(torch.ones(()))
    return scaler


def in_loop(body):
    model, optimizer, run = new_run()
    for step in run:
        body(model, optimizer, step)


def lanes_then(finish):
    def body(model, optimizer, step):
        for lane in step:
            classify(model, lane)
        finish(optimizer, step)

    return lambda: in_loop(body)


def split_without_a_seed():
    torch.seed()
    dataset = random_split(points(500), [400, 100])[0]
    return fit(dataset=dataset)


def on_rank_one(change):
    def body(model, optimizer, step):
        for lane in step:
            classify(model, lane)
        optimizer.step()
        if dist.get_rank() == 1:
            change(model, optimizer)

    return lambda: in_loop(body)


def without_a_directory():
    sys.argv[0] = sys.modules["__main__"].__file__ = "train.py"
    return [fit(run_dir=None) for _ in range(2)]


def again_before_any_checkpoint():
    model, optimizer, run = new_run()
    for _ in range(2):
        for step in run:
            for lane in step:
                classify(model, lane)
            optimizer.step()
            break


REFUSED = {
    "learning rates differ": on_rank_one(lambda _, o: o.param_groups[0].update(lr=0.5)),
    "which weights are frozen": on_rank_one(lambda model, _: model[0].requires_grad_(False)),
    "differ in train() and eval()": on_rank_one(lambda model, _: model.eval()),
    "drifted apart": on_rank_one(lambda model, _: model[3].bias.data.add_(1e-6)),
    "step 1 has no gradient": lambda: fit(each_lane=lambda *_: None),
    "give each its own run_dir": without_a_directory,
    "would start from used weights": again_before_any_checkpoint,
    "IterableDataset": lambda: fit(dataset=Stream()),
    "the DataLoader's dataset": lambda: fit(dataset=DataLoader(points())),
    "FSDP is not supported": sharded,
    "take DistributedDataParallel off": lambda: fit(
        nn.parallel.DistributedDataParallel(perceptron())
    ),
    "1 is a SyncBatchNorm": lambda: fit(perceptron(nn.SyncBatchNorm(16)), exact=False),
    "1.weight is lazy": lambda: fit(perceptron(nn.LazyLinear(16))),
    "dynamic=True": lambda: fit(torch.compile(perceptron(), dynamic=True)),
    "the weight weight of a Embedding": lambda: fit(
        nn.Embedding(3, 3, max_norm=0.1), None, TensorDataset(*2 * [torch.arange(20) % 3])
    ),
    "a StepLR is in use": lambda: forgets(lambda o: torch.optim.lr_scheduler.StepLR(o, 1)),
    "a GradScaler is in use": lambda: forgets(used_scaler),
    "in the place of loss.backward()": lambda: fit(
        each_lane=lambda model, lane: model(lane.batch[0]).sum().backward()
    ),
    "step 1 has not been through all": lambda: in_loop(lambda *_: None),
    "before optimizer.step()": lambda: in_loop(lambda _, o, step: [o.step() for _ in step]),
    "lanes run once": lanes_then(lambda _, step: list(step)),
    "add_param_group": lanes_then(lambda o, _: o.add_param_group({"params": nn.Parameter()})),
    "rank 1 differs from rank 0: seed": lambda: fit(seed=dist.get_rank()),
    "a split or a vocabulary without a fixed seed": split_without_a_seed,
    "models differ": lambda: fit(perceptron(*dist.get_rank() * [nn.LayerNorm(16)])),
    "2 ranks need as many lanes": lambda: fit(lanes=1),
    "lanes=17 is above batch_size=16": lambda: fit(lanes=17),
    "epochs must be a whole number, at least 1, not 0.5": lambda: fit(epochs=0.5),
    "0 examples": lambda: fit(dataset=[]),
    "must be the path of a folder": lambda: fit(run_dir="s3://bucket/run"),
}


@pytest.mark.parametrize("phrase", REFUSED)
def test_is_refused_by_name(phrase):
    assert phrase in refusal(2, REFUSED[phrase])


@pytest.mark.parametrize("size", [1, 3])
def test_a_replay_that_agrees_changes_nothing(size):
    assert_same_bits(on_ranks(size, lambda: fit(check_every=2)), fit(run_dir="unchecked"))


class Drifting(nn.Module):
    def __init__(self, in_backward):
        super().__init__()
        self.in_backward, self.calls = in_backward, itertools.count(100 * dist.get_rank())

    def forward(self, x):
        factor = 1 + next(self.calls) * 1e-4
        if not self.in_backward:
            return x * factor
        x.register_hook(lambda gradient: gradient * factor)
        return x


@pytest.mark.parametrize("size", [1, 2])
def test_a_replay_names_the_first_gradient_that_differs(size):
    def work(in_backward):
        layers = (nn.Linear(16, 16, bias=False), Drifting(in_backward), nn.Linear(16, 16))
        return fit(perceptron(*layers), check_every=3)

    message = refusal(size, lambda: work(in_backward=True))
    assert "step 3 does not repeat" in message and "The loss is equal" in message
    assert "the first gradient that differs is that of 1.weight (3 of 7 do)" in message
    assert "The loss differs" in refusal(size, lambda: work(in_backward=False))


def test_a_replay_finds_weights_that_have_drifted_apart():
    def work():
        model = perceptron()
        return fit(model, check_every=2, after=lambda run, _: model[3].bias.data.add_(run.rank))

    assert "before step 2, the weight 3.bias differs between ranks 0 and 1" in refusal(2, work)
