"""The sum over lanes: its value, its order, and its bits on any number of ranks."""

import pytest
import torch
import torch.nn.functional as F
from scripts import sequences
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset
from torch_support import (
    assert_moves_exactly,
    assert_same_bits,
    classify,
    fit,
    new_run,
    on_ranks,
    perceptron,
)

from lockstep.torch import _tree_sum


def copy_of(gradient):
    return gradient if gradient is None else gradient.clone()


def first_gradients(model, dataset, each_lane, **options):
    model, _, run = new_run(model, None, dataset, shuffle=False, **options)
    for step in run:
        for lane in step:
            each_lane(model, lane)
        return step.loss, {name: copy_of(each.grad) for name, each in model.named_parameters()}


@pytest.mark.parametrize("kind", ["lstm", "gpt2"])
def test_on_ragged_batches_the_gradient_is_plain_pytorchs(kind):
    model, dataset = sequences.make_model(kind, dropout=0), sequences.Sequences(drops_tokens=False)

    def each_lane(model, lane):
        lane.backward(*sequences.loss_and_count(model, lane.batch))

    loss, ours = on_ranks(
        3, lambda: first_gradients(model, dataset, each_lane, collate_fn=sequences.pad)
    )
    total, count = sequences.loss_and_count(model, sequences.pad([dataset[i] for i in range(16)]))
    (total / count).backward()
    assert loss == pytest.approx((total / count).item(), rel=1e-6)
    plain = {name: each.grad for name, each in model.named_parameters()}
    torch.testing.assert_close(ours, plain, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("lanes", [1, 2, 3, 5, 7, 8, 13])
def test_lanes_are_added_by_the_trainers_tree(lanes, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        never = property(lambda _: False, lambda *_: None)
        monkeypatch.setattr(_tree_sum.DenseSum, "_keeps_left_lanes", never, raising=False)
    torch.manual_seed(lanes)
    terms = torch.randn(lanes, 301) * 10 ** torch.randint(-4, 4, (lanes, 301)).float()

    def tree(rows):
        half = 1 << (len(rows) - 1).bit_length() - 1 if len(rows) > 1 else 0
        return tree(rows[:half]) + tree(rows[half:]) if half else rows[0]

    def work():
        def each_lane(model, lane):
            lane.backward(model(lane.batch).sum(), count=1)

        model = nn.Linear(301, 1, bias=False)
        return first_gradients(model, terms, each_lane, batch_size=lanes, lanes=lanes)[1]

    for size in range(1, min(lanes, 5) + 1):
        assert_same_bits(on_ranks(size, work)["weight"][0], tree(terms) / lanes)


class Assorted(nn.Module):
    """A weight of each awkward kind."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.rows = nn.Embedding(30, 4, sparse=True)
        self.rows_also_dense = nn.Embedding(30, 4, sparse=True)
        self.rows_by_function = nn.Parameter(torch.randn(30, 4))
        self.tied, self.twin = nn.Linear(4, 4), nn.Linear(4, 4)
        self.twin.weight = self.tied.weight
        self.rare, self.unused = nn.Linear(4, 4), nn.Linear(4, 4)
        self.frozen = nn.Linear(4, 4).requires_grad_(False)
        self.wide = nn.Parameter(torch.randn(4, dtype=torch.float64))
        self.complex = nn.Parameter(torch.randn(4, dtype=torch.complex64))
        self.scalar = nn.Parameter(torch.tensor(0.5))
        self.image = nn.Conv2d(4, 4, 3, padding=1).to(memory_format=torch.channels_last)

    def forward(self, ids):
        x = self.rows(ids) + self.rows_also_dense(ids)
        x = x + F.embedding(ids, self.rows_by_function, sparse=True)
        x = checkpoint(self.twin, self.frozen(self.tied(x)), use_reentrant=True)
        x = self.image(x[..., None, None]).flatten(1) * self.scalar
        loss = ((x * self.wide).square().sum() + (x * self.complex).abs().sum()) / 100
        if (ids == 3).any():
            loss = loss + self.rare(x[ids == 3]).sum() + self.rows_also_dense.weight.sum()
        return loss


IDS = torch.arange(50) ** 2 % 13


def of_assorted(model, lane):
    lane.backward(model(lane.batch), count=len(lane.batch))


def test_each_kind_of_gradient_is_as_plain_pytorch_has_it():
    ids = torch.tensor([0, 1, 1, 3, 4, 0, 9, 9, 2, 1, 5, 6, 7, 7, 8, 1])
    _, ours = on_ranks(3, lambda: first_gradients(Assorted(), ids, of_assorted))
    model = Assorted()
    (model(ids) / 16).backward()
    for name, parameter in model.named_parameters():
        plain = parameter.grad
        if plain is None:
            assert ours[name] is None
        else:
            assert (ours[name].layout, ours[name].dtype) == (plain.layout, plain.dtype)
            torch.testing.assert_close(
                ours[name].to_dense(), plain.to_dense(), rtol=1e-5, atol=1e-6
            )


def test_each_kind_of_weight_trains_to_the_same_bits():
    def work(**options):
        model = Assorted()
        tables = [model.rows.weight, model.rows_by_function]
        others = [each for each in model.parameters() if all(each is not t for t in tables)]
        optimizers = [
            torch.optim.SparseAdam(tables[:1]),
            torch.optim.SGD(tables[1:], momentum=0.9),
            torch.optim.Adagrad(others),
        ]

        def after(run, step):
            for optimizer in optimizers:
                optimizer.step()

        return fit(model, optimizers, IDS, each_lane=of_assorted, after=after, **options)

    weights, first = assert_moves_exactly(work), Assorted().state_dict()
    unchanged = {name.split(".")[0] for name in first if torch.equal(first[name], weights[name])}
    assert unchanged == {"unused", "frozen"}


def test_autocast_and_clipping():
    def work(**options):
        model = perceptron()
        optimizer = torch.optim.AdamW(model.parameters(), fused=True)

        def after(run, step):
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()

        with torch.autocast("cpu", torch.bfloat16):
            return fit(model, optimizer, after=after, **options)

    assert_moves_exactly(work)


def test_bf16_weights_are_summed_in_fp32():
    terms = torch.tensor([[256.0], [1.0], [-256.0], [1.0]], dtype=torch.bfloat16)

    def work():
        def each_lane(model, lane):
            lane.backward(model(lane.batch).sum(), count=1)

        model = nn.Linear(1, 1, dtype=torch.bfloat16)
        return first_gradients(model, terms, each_lane, batch_size=4, lanes=4)[1]["weight"]

    assert on_ranks(2, work).item() == 0.5


def test_a_grad_scaler_skips_and_grows_alike():
    def work(**options):
        model = perceptron()
        optimizer = torch.optim.AdamW(model.parameters())
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**17, growth_interval=2)

        def each_lane(model, lane):
            x, y = lane.batch
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(model(x), y, reduction="sum")
            lane.backward(scaler.scale(loss), count=len(y))

        def after(run, step):
            assert 0.5 < step.loss < 2
            scaler.step(optimizer)
            scaler.update()
            run.state["scales"].append(scaler.get_scale())

        state = {"scaler": scaler, "scales": []}
        return fit(
            model, optimizer, each_lane=each_lane, after=after, state=state, **options
        ), state["scales"]

    _, scales = assert_moves_exactly(work)
    assert scales[0] < 2.0**17 and scales != sorted(scales, reverse=True)


def test_a_compiled_model_with_several_shapes():
    """One of the ranks first meets a shape that the calm run meets late."""

    def work(**options):
        return fit(torch.compile(perceptron(nn.LayerNorm(16))), **options)

    assert_moves_exactly(work, ranks=(2, 1))


def test_a_weight_outside_the_model_and_modes_that_the_loop_changes():
    def work(**options):
        model, temperature = perceptron(), nn.Parameter(torch.ones(()))
        optimizer = torch.optim.Adam([*model.parameters(), temperature], lr=0.01)
        model.eval()[0].requires_grad_(False)
        model, _, run = new_run(model, optimizer, **options)
        for step in run:
            if step.number == 5:
                model[0].requires_grad_()
                model.train()
                model[2].p = 0.5
            for lane in step:
                classify(lambda x: model(x) * temperature, lane)
            optimizer.step()
        return model.state_dict(), temperature.item()

    weights, temperature = assert_moves_exactly(work)
    assert temperature != 1 and not torch.equal(weights["0.weight"], perceptron()[0].weight)


def test_a_step_that_counts_nothing_changes_nothing():
    def each_lane(model, lane):
        lane.backward(model(lane.batch[0]).sum() * 0, count=0)

    weights = fit(dataset=TensorDataset(torch.ones(16, 6)), each_lane=each_lane)
    assert_same_bits(weights, dict(perceptron().state_dict()))
