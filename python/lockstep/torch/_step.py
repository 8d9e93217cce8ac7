"""One step: this rank's lanes, and then the sum over all of them."""

import math
import warnings
from collections.abc import Generator, Iterator
from itertools import islice
from typing import Any

import torch
from torch._dynamo.utils import counters

from lockstep._board import board
from lockstep._errors import InputError
from lockstep.torch._batches import Order
from lockstep.torch._digest import digest
from lockstep.torch._exactness import ForwardWatch, ReplicaWatch
from lockstep.torch._gradients import GradientSum
from lockstep.torch._group import Group, share_of
from lockstep.torch._replay import Replay
from lockstep.torch._seeds import derive, find_generators, seed_each, seed_globals
from lockstep.torch._state import TrainingState
from lockstep.torch._tree_sum import Tree


class Lane:
    """A fixed part of a step's batch. Which rank runs it changes nothing."""

    def __init__(self, number: int, batch: Any, is_replay: bool) -> None:
        self.number = number
        """From 0, among all lanes of the step."""
        self.batch = batch
        """What `collate_fn` made of the lane's examples, of which there is at least one."""
        self.is_replay = is_replay
        """It is run a second time for `check_every`, and does not count."""
        self._terms: list[tuple[torch.Tensor, float | torch.Tensor]] = []

    def backward(self, loss: torch.Tensor, count: float | torch.Tensor) -> None:
        """`loss` is a sum, and not a mean, over `count` examples or tokens.

        The step's gradient is divided once, by the counts of all lanes. A mean of means would be
        wrong whenever lanes differ in size.
        """
        if loss.numel() != 1:
            raise InputError(f"the loss must be one number, a sum, not of shape {list(loss.shape)}")
        loss.backward()  # type: ignore[no-untyped-call]
        self._terms.append((loss.detach(), count))

    def _totals(self) -> tuple[float, float]:
        count = math.fsum(float(count) for _, count in self._terms)
        if not 0 <= count < math.inf:
            raise InputError(f"a lane's count must be at least 0, not {count}")
        return sum((float(loss) for loss, _ in self._terms), 0.0), count


class Step:
    """Iterate over it once, to its end. Each `.grad` is then the mean over the whole batch."""

    def __init__(self, stepper: "Stepper", number: int, batches: Iterator[Any]) -> None:
        self.number = number
        """From 1, through all epochs."""
        self.epoch = stepper.order.epoch_of(number)
        """From 1."""
        self.ends_epoch = number % stepper.order.steps_per_epoch == 0
        self._lanes = stepper.run_lanes(number, batches)
        self._loss: float | None = None
        self._has_begun = self._has_gradient = False

    @property
    def loss(self) -> float:
        """The mean over the whole batch, the same on all ranks. NaN if nothing was counted."""
        return self._require_all_lanes()

    def __iter__(self) -> Iterator[Lane]:
        if self._has_begun:
            raise InputError("a step's lanes run once; put all of a lane's losses into that pass")
        self._has_begun = True
        self._loss, self._has_gradient = yield from self._lanes

    def _require_all_lanes(self) -> float:
        if self._loss is None:
            raise InputError(
                f"step {self.number} has not been through all of its lanes. Every rank must run "
                "`for lane in step` to its end, before optimizer.step() and the next step"
            )
        return self._loss


class Stepper:
    """What the steps of one attempt share."""

    def __init__(
        self, state: TrainingState, order: Order, group: Group, exact: bool, check_every: int | None
    ) -> None:
        self.order = order
        self._state = state
        self._group = group
        self._exact = exact
        self._check_every = check_every
        self._tree = Tree(order.lanes, group)
        self._watch = ForwardWatch(state.model)
        self._replicas = ReplicaWatch(state, exact)
        self._generators = find_generators(state.model)
        self._trained: dict[str, torch.Tensor] = {}
        self._sum = GradientSum(self._tree, [], set())
        self._is_first = True
        self._steps_that_compiled = 0

    def lanes_of(self, step: int) -> list[int]:
        """This rank's, and then any of the next rank's that it runs again."""
        neighbour = (self._group.rank + 1) % self._group.size
        again = share_of(self.order.lanes, self._group.size, neighbour)
        return [*self._tree.mine, *(again if self._is_checked(step) else ())]

    def seed(self, *place: object) -> None:
        seed = derive(self.order.seed, *place)
        seed_globals(seed, self._state.device)
        seed_each(self._generators, seed)

    def run_lanes(
        self, step: int, batches: Iterator[Any]
    ) -> Generator[Lane, None, tuple[float, bool]]:
        """Takes a batch for each lane of `lanes_of` that has examples.

        Returns the loss, and whether any lane of any rank had a gradient.
        """
        self._follow_frozen_weights()
        if any(gradient is not None for gradient in self._sum.take()):
            raise InputError("a gradient from before the lanes would be lost; add it after them")
        replay = Replay(step, self._state.parameters) if self._is_checked(step) else None
        looks_closely = self._is_first or replay is not None
        marks = self._watch.look(looks_closely) if self._exact else []
        scale = self._loss_scale()
        graphs = counters["stats"]["unique_graphs"]

        losses, counts = [0.0] * self.order.lanes, [0.0] * self.order.lanes
        for number in self._tree.mine:
            losses[number], counts[number], gradients = yield from self._run(
                step, number, batches, replay
            )
            self._sum.add_lane(number, gradients)
            del gradients  # The next lane's take their memory.
        if replay is not None:
            yield from self._run_again(step, batches, replay)

        changed = self._watch.first_change(marks, looks_closely) if self._exact else None
        losses, counts, kinds = self._agree(step, losses, counts, changed)
        if replay is not None:
            replay.compare(self._group)
        count = math.fsum(counts)
        self._sum.finish(kinds, count)
        if not self._exact:
            self._group.broadcast(self._watch.saved_buffers())
        self._is_first = False
        self._note_compiling(counters["stats"]["unique_graphs"] > graphs)
        self.seed("after", step)
        return sum(losses) / count / scale if count > 0 else math.nan, any(kinds)

    def _is_checked(self, step: int) -> bool:
        return self._check_every is not None and step % self._check_every == 0

    def _follow_frozen_weights(self) -> None:
        trained = {
            name: each for name, each in self._state.parameters.items() if each.requires_grad
        }
        if trained.keys() != self._trained.keys():
            self._trained = trained
            self._sum = GradientSum(self._tree, list(trained.values()), self._state.tables())

    def _loss_scale(self) -> float:
        for each in self._state.extras.values():
            if isinstance(each, torch.amp.GradScaler):
                # This also readies it on a rank whose lanes are all empty.
                return float(each.scale(torch.ones((), device=self._state.device)))
        return 1.0

    def _run(
        self,
        step: int,
        number: int,
        batches: Iterator[Any],
        replay: Replay | None,
        is_replay: bool = False,
    ) -> Generator[Lane, None, tuple[float, float, list[torch.Tensor | None]]]:
        if not self.order.places_of(step, number):
            return 0.0, 0.0, self._sum.take()
        lane = Lane(number, next(batches), is_replay)
        batch = digest(lane.batch) if replay is not None else ""
        self.seed("lane", step, number)
        torch.clear_autocast_cache()  # An autocast around the whole loop would keep old weights.
        yield lane
        board().note_work()
        gradients = self._sum.take()
        if not lane._terms and any(gradient is not None for gradient in gradients):
            raise InputError("call lane.backward(loss, count=...) in the place of loss.backward()")
        loss, count = lane._totals()
        if replay is not None:
            replay.note(number, batch, loss, dict(zip(self._trained, gradients, strict=True)))
        return loss, count, gradients

    def _run_again(self, step: int, batches: Iterator[Any], replay: Replay) -> Iterator[Lane]:
        buffers = [] if self._exact else self._watch.saved_buffers()
        before = [buffer.clone() for buffer in buffers]
        for number in self.lanes_of(step)[len(self._tree.mine) :]:
            yield from self._run(step, number, batches, replay, is_replay=True)
        for buffer, value in zip(buffers, before, strict=True):
            buffer.copy_(value)

    def _agree(
        self, step: int, losses: list[float], counts: list[float], changed: int | None
    ) -> tuple[list[float], list[float], list[float]]:
        """One small collective carries all that ranks tell each other before the sum."""
        lanes, group = self.order.lanes, self._group
        marks = [0.0] * ReplicaWatch.MARKS
        if group.size > 1:
            marks = self._replicas.marks(step, bool(self.order.places_of(step, self._tree.mine[0])))
        own = [0 if changed is None else changed + 1, *marks]
        by_rank = [value * (rank == group.rank) for rank in range(group.size) for value in own]
        kinds = self._sum.take_kinds()
        kinds += [0] * (2 * len(self._state.parameters) - len(kinds))  # Even if ranks disagree.
        totals = iter(group.add_up(losses + counts + by_rank + kinds, "the other ranks' lanes"))
        losses, counts = list(islice(totals, lanes)), list(islice(totals, lanes))
        ranks = [list(islice(totals, len(own))) for _ in range(group.size)]
        for change in filter(None, (each[0] for each in ranks)):
            raise self._watch.refusal(int(change) - 1)
        self._replicas.check(step, [each[1:] for each in ranks])
        return losses, counts, list(totals)

    def _note_compiling(self, has_compiled: bool) -> None:
        self._steps_that_compiled += has_compiled
        if has_compiled and self._steps_that_compiled == 5 and self._exact:
            warnings.warn(
                "for equal bits, torch.compile compiles each shape by itself, and fails after "
                f"{torch._dynamo.config.recompile_limit}. Pad batches to a few shapes, or pass "
                "exact=False",
                stacklevel=2,
            )
