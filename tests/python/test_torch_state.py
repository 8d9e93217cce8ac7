"""What a checkpoint holds, and that it comes back as it was."""

import collections
import copy
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from support import ROOT
from torch import nn
from torch.optim import lr_scheduler as schedulers
from torch.optim import swa_utils
from torch_support import assert_moves_exactly, assert_same_bits, fit, on_ranks, perceptron, points

import lockstep
import lockstep.torch

SCHEDULERS = {
    "LambdaLR": lambda o: schedulers.LambdaLR(o, lambda step: 1 / (1 + step)),
    "MultiplicativeLR": lambda o: schedulers.MultiplicativeLR(o, lambda step: 0.9),
    "StepLR": lambda o: schedulers.StepLR(o, 3),
    "MultiStepLR": lambda o: schedulers.MultiStepLR(o, [2, 6, 6, 8]),
    "ConstantLR": lambda o: schedulers.ConstantLR(o, total_iters=6),
    "LinearLR": lambda o: schedulers.LinearLR(o, total_iters=8),
    "ExponentialLR": lambda o: schedulers.ExponentialLR(o, 0.8),
    "PolynomialLR": lambda o: schedulers.PolynomialLR(o, 12, 2),
    "CosineAnnealingLR": lambda o: schedulers.CosineAnnealingLR(o, 12),
    "CosineAnnealingWarmRestarts": lambda o: schedulers.CosineAnnealingWarmRestarts(o, 3, 2),
    "CyclicLR": lambda o: schedulers.CyclicLR(o, 0.01, 0.1, 2, mode="triangular2"),
    "OneCycleLR": lambda o: schedulers.OneCycleLR(o, 0.1, total_steps=12),
    "ReduceLROnPlateau": lambda o: schedulers.ReduceLROnPlateau(o, "max", patience=2),
    "SequentialLR": lambda o: schedulers.SequentialLR(
        o, [schedulers.LinearLR(o), schedulers.MultiStepLR(o, [3])], [5]
    ),
    "ChainedScheduler": lambda o: schedulers.ChainedScheduler(
        [schedulers.ExponentialLR(o, 0.9), schedulers.MultiStepLR(o, [7])]
    ),
    "SWALR": lambda o: swa_utils.SWALR(o, 0.01, anneal_epochs=8),
}


def test_the_list_has_each_of_pytorchs_schedulers():
    assert set(schedulers.__all__) - set(SCHEDULERS) == {"LRScheduler"}


@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_resumes(name):
    def work(**options):
        model = perceptron()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        state = {"scheduler": SCHEDULERS[name](optimizer), "rates": []}

        def after(run, step):
            optimizer.step()
            state["scheduler"].step(*[1 / step.number] * (name == "ReduceLROnPlateau"))
            state["rates"].append(optimizer.param_groups[0]["lr"])

        return fit(model, optimizer, after=after, state=state, **options), state["rates"]

    calm = work(run_dir="calm")
    work(max_steps=4)
    assert_same_bits(work(), calm)
    assert calm[1][3] != calm[1][-1]


OPTIMIZERS = {name for name in torch.optim.__all__ if name[0].isupper()} - {"Optimizer"}


@pytest.mark.parametrize("name", sorted(OPTIMIZERS - {"LBFGS", "SparseAdam"}))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_optimizer_resumes(name, dtype):
    def work(**options):
        model = perceptron().to(dtype)
        optimizer = getattr(torch.optim, name)([model[0].weight, model[3].weight], lr=0.01)

        def each_lane(model, lane):
            lane.backward(model(lane.batch[0].to(dtype)).square().sum(), count=1)

        return fit(model, optimizer, each_lane=each_lane, **options), optimizer.state_dict()[
            "state"
        ]

    calm = work(run_dir="calm")
    work(max_steps=4)
    assert_same_bits(work(), calm)


def test_all_ranks_start_from_rank_zeros_weights_averages_too():
    def work(**options):
        model = perceptron()
        with torch.no_grad():
            model[0].weight += torch.distributed.get_rank()
        average = swa_utils.AveragedModel(model)
        optimizer = torch.optim.Adam(model.parameters())

        def after(run, step):
            optimizer.step()
            average.update_parameters(model)

        fit(model, optimizer, after=after, state={"average": average}, **options)
        return average.state_dict()

    assert_moves_exactly(work)


def test_tensors_in_containers_are_filled_and_the_models_own_are_not_overwritten():
    def work(**options):
        model = perceptron()
        average, optimizer = copy.deepcopy(model), torch.optim.Adam(model.parameters())
        state = {"average": average.state_dict(), "best": [model.state_dict()]}

        def after(run, step):
            optimizer.step()
            average[0].weight.data.lerp_(model[0].weight.data, 0.1)
            if step.number == 2:
                state["best"][0] = copy.deepcopy(model.state_dict())

        return (
            fit(model, optimizer, after=after, state=state, **options),
            average.state_dict(),
            state,
        )

    assert_moves_exactly(work)


def test_a_sparse_buffer_and_labels_with_odd_strides():
    def work(**options):
        model = perceptron()
        model.register_buffer("edges", torch.eye(3).to_sparse())
        x, y = points().tensors

        def each_lane(model, lane):
            lane.backward((model(lane.batch[0]) - lane.batch[1]).square().sum(), count=1)

        rows = torch.utils.data.TensorDataset(x, y.float()[None].T)
        return fit(model, None, rows, each_lane=each_lane, **options)

    assert_moves_exactly(work)


def test_values_keep_their_types():
    values = {
        "keys": {1: "a", "1": "b", (2, None): 0.1, 2.5: True},
        "counter": collections.Counter({30: 2}),
        "ordered": collections.OrderedDict(b=1, a=2),
        "default": collections.defaultdict(list, a=[1]),
        "window": collections.deque([1, 2], maxlen=2),
        "more": [(1, [2]), {3}, frozenset("a"), b"\xff", 2**80, -math.inf, -0.0, "\ud800"],
        "torch": [torch.Size([2]), torch.bfloat16, torch.device("cpu"), torch.ones(2, 3).T],
        "numpy": [np.float32(0.1), np.arange(6, dtype=np.uint32).reshape(2, 3), np.zeros(0)],
        "type": "tensor",
    }
    generator = torch.Generator().manual_seed(7)
    fit(state={"values": values, "best": 0.25, "generator": generator, "counts": torch.ones(2)})
    state = {"values": {}, "best": None, "generator": torch.Generator(), "counts": torch.zeros(2)}
    held = dict(state)
    fit(state=state)
    assert repr(held["values"]) == repr(values)
    assert held["values"]["torch"][3].stride() == (1, 3)
    assert state["best"] == 0.25
    assert held["counts"].tolist() == [1, 1]
    assert torch.equal(held["generator"].get_state(), generator.get_state())


def test_what_needs_a_pickle_is_refused_after_the_first_step():
    with pytest.raises(lockstep.InputError, match=r"state\.notes\.made is a function"):
        fit(state={"notes": {"made": lambda: 1}}, max_steps=10**9, every_seconds=None)


def test_what_is_marked_is_neither_written_nor_expected():
    def marked(value):
        model = perceptron()
        model.register_buffer("mask__non_persistable_deepcopy_1", torch.full((1,), value))
        return model, {"notes": {"x__non_persistable": value}, "__non_persistable": print}

    model, state = marked(1.0)
    fit(model, state=state)
    for file in Path("run/checkpoints/step-000000010").iterdir():
        assert b"non_persistable" not in file.read_bytes()
    model, state = marked(2.0)
    assert fit(copy.deepcopy(model), state=state)["mask__non_persistable_deepcopy_1"] == 2
    assert state["notes"] == {"x__non_persistable": 2}

    model.weight__non_persistable = nn.Parameter(torch.ones(1))
    with pytest.raises(lockstep.InputError, match="is trained, and so cannot be"):
        fit(model)


def test_a_checkpoint_is_plain_safetensors_and_json_with_tied_weights_once():
    model = perceptron(nn.Linear(16, 16), nn.Linear(16, 16))
    model[2].weight = model[1].weight
    weights = fit(model)
    folder = Path("run/checkpoints/step-000000010")
    assert json.loads((folder / "manifest.json").read_text())["step"] == 10
    stored = safetensors.torch.load_file(folder / "shard-00000.safetensors")
    assert torch.equal(stored["model.1.weight"], weights["1.weight"])
    assert "model.2.weight" not in stored
    for path in (folder, "run"):
        assert_same_bits(lockstep.torch.load_weights(path), weights)


def test_compiling_may_be_turned_off_between_attempts():
    calm = fit(run_dir="calm")
    on_ranks(1, lambda: fit(torch.compile(perceptron(), backend="eager"), max_steps=4))
    assert_same_bits(fit(), calm)


@pytest.mark.filterwarnings("ignore:steps may round differently")
def test_a_stored_run_resumes_with_the_same_examples_and_masks():
    shutil.copytree(ROOT / "tests/stored_formats/torch_1", "run")
    torch.testing.assert_close(fit(), fit(run_dir="calm"))
