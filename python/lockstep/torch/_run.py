"""The loop over a run's steps: resuming, saving and stopping."""

import atexit
import os
import signal
import socket
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, SupportsFloat

from torch import nn
from torch.optim import Optimizer

from lockstep._board import Phase, board, busy
from lockstep._errors import Error, InputError, StoppedError
from lockstep.torch import _exactness, _settings, _store
from lockstep.torch._batches import LaneReader, Order
from lockstep.torch._digest import digest
from lockstep.torch._directory import locate
from lockstep.torch._group import Group
from lockstep.torch._record import Record
from lockstep.torch._saver import SavePolicy
from lockstep.torch._state import TrainingState
from lockstep.torch._step import Step, Stepper
from lockstep.torch._stop import StopRequest


@atexit.register
def _explain_exit() -> None:
    """Tells the launcher when the script ends of an error that no restart would cure."""
    error = getattr(sys, "last_value", None)
    if isinstance(error, Error) and error.exit_code != Error.exit_code:
        board().note_exit(error.exit_code, str(error))


def _check_counts(least: int, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not hasattr(count, "__index__") or count < least):
            raise InputError(f"{name} must be a whole number, at least {least}, not {count!r}")


class Run:
    """Trains to the same bits on any number of ranks, whenever it is killed and started again.

    Iterating over it resumes from the newest checkpoint, yields the steps that are left, and saves
    between them. On SIGTERM it saves, and exits with 75.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | Sequence[Optimizer],
        dataset: Any,
        batch_size: int,
        lanes: int,
        *,
        epochs: int | None = None,
        max_steps: int | None = None,
        seed: int = 1,
        state: dict[str, Any] | None = None,
        run_dir: str | os.PathLike[str] | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        every_steps: int | None = None,
        every_seconds: float | None = 600,
        keep: int = 3,
        keep_every: int | None = None,
        log_every: int = 10,
        exact: bool = True,
        threads: int = 1,
        check_every: int | None = None,
        allow_change: Collection[str] = (),
    ) -> None:
        """Joins the process group if the script has not, and gives all ranks rank 0's weights.

        Args:
            model: On its device, and not in DistributedDataParallel.
            optimizer: One, or a list.
            dataset: Anything with `__len__` and `__getitem__`.
            batch_size: Of a step, over all ranks.
            lanes: The parts that each batch is cut into, and so the most ranks.
            epochs: The run ends after these, or after `max_steps` if that comes first. One epoch if
                neither is given. Both may grow between attempts.
            state: What else to save, by name: a scheduler or anything with `state_dict`, a tensor,
                or plain values. It must be the same on all ranks.
            run_dir: Default: the launcher's, or else one in runs/ that is named after the script.
            every_steps: With `every_seconds`, how often to save.
            keep: How many checkpoints stay, besides those at multiples of `keep_every` steps.
            exact: False accepts what cannot stay equal across rank counts, such as BatchNorm.
            threads: PyTorch's on the CPU. The bits depend on it, so it is not taken from the host.
            check_every: Runs each lane of every so many steps a second time, on another rank, and
                raises a ReplayError with the first gradient that differs.
            allow_change: Which of "dataset", "lanes", "seed" and "threads" a resume may change.
        """
        _check_counts(1, batch_size=batch_size, lanes=lanes, epochs=epochs, max_steps=max_steps)
        _check_counts(1, every_steps=every_steps, keep=keep, keep_every=keep_every)
        _check_counts(1, log_every=log_every, threads=threads, check_every=check_every)
        _check_counts(0, num_workers=num_workers, seed=seed)
        if every_seconds is not None and not every_seconds > 0:
            raise InputError(f"every_seconds must be above 0, or None, not {every_seconds!r}")
        if lanes > batch_size:
            raise InputError(f"lanes={lanes} is above batch_size={batch_size}, the whole batch")
        self._allowed = {allow_change} if isinstance(allow_change, str) else set(allow_change)
        if unknown := self._allowed - set(_settings.MAY_CHANGE):
            raise InputError(f"allow_change takes {_settings.MAY_CHANGE}, not {min(unknown)!r}")
        _exactness.check_dataset(dataset)
        # As plain numbers, since NumPy's would not go into JSON.
        self._order = Order(
            len(dataset), int(batch_size), int(lanes), int(seed), bool(shuffle), bool(drop_last)
        )
        if self._order.steps_per_epoch == 0:
            raise InputError(f"the dataset has {len(dataset)} examples, which make no batch")

        self.state = {} if state is None else state
        """More may be added until the loop starts."""
        self.run_dir = locate(run_dir)
        self.steps_per_epoch = self._order.steps_per_epoch
        ends = [max_steps, epochs and epochs * self.steps_per_epoch]
        self.total_steps = int(min(filter(None, ends), default=self.steps_per_epoch))

        optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        self._state = TrainingState(model, optimizers, self.state)
        _exactness.check_model(self._state, exact)
        self._reader = LaneReader(dataset, collate_fn, seed)
        self._policy = SavePolicy(every_steps, every_seconds, keep_every, keep)
        self._workers, self._threads, self._log_every = num_workers, int(threads), log_every
        self._exact, self._check_every = exact, check_every
        self._record: Record | None = None
        self._step: Step | None = None
        self._steps_done = 0
        self._must_save = False

        self._group = Group(self._state.device)
        self.rank = self._group.rank
        self.world_size = self._group.size
        if self.world_size > lanes:
            raise InputError(f"{self.world_size} ranks need as many lanes, and there are {lanes}")
        with board().within(Phase.LOADING, is_busy=True):
            shapes = [(str(each.dtype), each.shape) for each in self._state.replicated()]
            if len(set(self._group.gather(digest(shapes)))) > 1:
                raise InputError("the ranks' models differ in the shapes of their weights")
            self._group.broadcast(self._state.replicated())

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Records rank 0's values for this step, for `launcher status` and TensorBoard."""
        if self._step is None and self._record is None and self.rank == 0:
            raise InputError("run.log works once the loop over the run has begun")
        values = {}
        for name, value in metrics.items():
            if not isinstance(name, str) or name in ("split", "step", "epoch"):
                raise InputError(f"{name!r} cannot name a metric")
            try:
                values[name] = float(value)
            except (TypeError, ValueError, RuntimeError):
                raise InputError(f"the metric {name!r} must be one number, not {value!r}") from None
        step = self._step.number if self._step else self._steps_done
        if self._record is not None:
            self._record.log("script", step, self._order.epoch_of(step), values)

    def save(self) -> None:
        """Saves as soon as this step has ended, and waits for that. Rank 0's call counts."""
        self._must_save = True

    def busy(self) -> AbstractContextManager[None]:
        """Marks long work, such as an evaluation, as no hang."""
        return busy()

    def __iter__(self) -> Iterator[Step]:
        state = self._state
        with ExitStack() as undo:
            undo.callback(board().enter, Phase.ENDING, is_busy=True)
            undo.callback(self._close, "stopped", "the script, which left its loop")
            stop = undo.enter_context(StopRequest())
            undo.enter_context(_exactness.pinned(self._threads, self._exact))
            self._resume()

            stepper = Stepper(
                state,
                self._order,
                self._group,
                stop,
                exact=self._exact,
                check_every=self._check_every,
            )
            steps = range(self._steps_done + 1, self.total_steps + 1)
            requests = self._order.requests(steps, stepper.lanes_of)
            batches = self._reader.batches(requests, self._workers, state.device.type == "cuda")
            stepper.batches = undo.enter_context(closing(batches))
            for optimizer in state.optimizers:
                undo.callback(optimizer.register_step_pre_hook(self._before_update).remove)

            optimized = len(list(state.optimized()))
            for number in steps:
                for parameter in state.parameters.values():
                    parameter.grad = None
                stepper.seed("before", number)
                rate = state.optimizers[0].param_groups[0].get("lr")
                self._rate = {} if rate is None else {"learning_rate": float(rate)}
                self._step = Step(stepper, number)
                yield self._step
                if len(list(state.optimized())) != optimized:
                    raise InputError(
                        "a resume could not follow add_param_group. Give the optimizer all weights "
                        "at the start, and thaw them later with requires_grad_()"
                    )
                self._end_step(self._step, is_first=number == steps.start)
                if stepper.stop_signal:
                    break
            self._finish(stop)
            stepper.seed("end")

    def _before_update(self, *_: object) -> None:
        if self._step is not None:
            self._step._require_all_lanes()

    def _describe(self) -> dict[str, Any]:
        order = self._order
        return {
            "settings": {
                "dataset": f"{order.examples} examples",
                "batch_size": order.batch_size,
                "lanes": order.lanes,
                "seed": order.seed,
                "shuffle": order.shuffle,
                "drop_last": order.drop_last,
                "threads": self._threads,
            },
            "sample": self._reader.sample(),
            "hyperparameters": self._state.hyperparameters(),
            "numerics": _exactness.numerics(self._state.device),
        }

    def _resume(self) -> None:
        board().enter(Phase.LOADING)
        facts = self._describe()
        shared = {"steps": self.total_steps, "exact": self._exact, "check_every": self._check_every}
        place = {"rank": self.rank, "host": socket.gethostname(), "pid": os.getpid()}
        ranks = self._group.gather({**facts, "ranks_share": shared, "place": place})
        _settings.check_ranks_agree(ranks, self._exact)

        start: _store.Checkpoint | None = None

        def choose() -> str | None:
            nonlocal start
            self._record = Record(self.run_dir, self._policy)
            if (start := self._record.find_start()) is None:
                return None
            _settings.check_resume(start.manifest, facts, str(start.path), self._allowed)
            return str(start.path)

        if path := self._group.from_leader(choose):
            if not os.path.exists(path):
                raise InputError(f"rank {self.rank} cannot see {path}; run_dir must be shared")
            start = start or _store.read(Path(path))
            self._state.load(start)
            board().note_checkpoint(start.manifest["step"])
        manifest = start.manifest if start else {}
        self._steps_done = manifest.get("step", 0)
        if self._record is not None:
            facts["hyperparameters"] = manifest.get("hyperparameters", facts["hyperparameters"])
            status = {
                "total_steps": max(self.total_steps, self._steps_done),
                "world_size": self.world_size,
                "ranks": [each["place"] for each in ranks],
            }
            self._record.begin(manifest, self._state, facts, status)
            if path:
                verb = "resuming" if self._steps_done < self.total_steps else "no step is left"
                print(f"{verb} after {path}", file=sys.stderr, flush=True)
        board().note_step(self._steps_done)

    def _end_step(self, step: Step, is_first: bool) -> None:
        loss = step.loss
        if is_first:  # Better now than at the first save, hours on.
            _exactness.check_nothing_is_forgotten(self._state)
            self._state.encode()
        self._step, self._steps_done = None, step.number
        must_save, self._must_save = self._must_save, False
        if self._record is not None:
            if step.number % self._log_every == 0 or step.number == self.total_steps:
                self._record.log("train", step.number, step.epoch, {"loss": loss, **self._rate})
            self._record.end_step(step.number, must_save)
        board().note_step(step.number)

    def _finish(self, stop: StopRequest) -> None:
        def save() -> None:
            assert self._record is not None
            self._record.end_step(self._steps_done, must_save=True)

        self._group.from_leader(save)
        # One that came during the last step also stops the script before what follows its loop.
        if number := max(self._group.gather(stop.signal)):
            name = signal.Signals(number).name
            self._close("stopped", name)
            if self.rank == 0:
                print(f"stopped by {name}; step {self._steps_done} is saved", file=sys.stderr)
            board().note_exit(StoppedError.exit_code)
            sys.exit(StoppedError.exit_code)
        self._close("finished")

    def _close(self, state: str, reason: str = "") -> None:
        self._step = None
        if self._record is not None:
            self._record.close(state, reason)
