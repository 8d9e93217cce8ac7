"""The loop over a run's steps: resuming, saving and stopping."""

import atexit
import math
import os
import signal
import socket
import sys
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, SupportsFloat

from torch import nn
from torch.optim import Optimizer

from lockstep._board import Phase, board, busy
from lockstep._errors import Error, InputError, StoppedError
from lockstep.torch import _exactness, _start
from lockstep.torch._batches import LaneReader, Order
from lockstep.torch._digest import digest
from lockstep.torch._directory import locate
from lockstep.torch._group import Group
from lockstep.torch._record import Record
from lockstep.torch._saver import SavePolicy
from lockstep.torch._state import TrainingState
from lockstep.torch._step import Step, Stepper
from lockstep.torch._stop import StopRequest

# A script or a notebook may make several runs, and must not mix them up.
_model_of_default_dir: dict[Path, weakref.ref[nn.Module]] = {}
_dir_that_used: weakref.WeakKeyDictionary[Optimizer, Path] = weakref.WeakKeyDictionary()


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
        pin_memory: bool = False,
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
            allow_change: What a resume may change, of "dataset", "lanes", "model", "seed" and
                "threads".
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
        if unknown := self._allowed - set(_start.MAY_CHANGE):
            raise InputError(f"allow_change takes {_start.MAY_CHANGE}, not {min(unknown)!r}")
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
        if run_dir is None:
            first = _model_of_default_dir.setdefault(self.run_dir, weakref.ref(model))
            if first() is not model:
                raise InputError(
                    f"another model has used {self.run_dir}; give each its own run_dir"
                )
        self.steps_per_epoch = self._order.steps_per_epoch
        ends = [max_steps, epochs and epochs * self.steps_per_epoch]
        self.total_steps = int(min(filter(None, ends), default=self.steps_per_epoch))

        optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        self._state = TrainingState(model, optimizers, self.state)
        _exactness.check_model(self._state, exact)
        self._reader = LaneReader(dataset, collate_fn, seed, num_workers, pin_memory)
        self._policy = SavePolicy(every_steps, every_seconds, keep_every, keep)
        self._threads, self._log_every = int(threads), log_every
        self._exact, self._check_every = exact, check_every
        self._record: Record | None = None
        self._step: Step | None = None
        self._steps_done = 0
        self._rates: dict[str, float] = {}
        """Of the step that is under way, once it has been through the optimizer."""
        self._must_save = self._must_finish = self._has_unsaved_steps = False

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
        """Saves as soon as this step has ended, and waits for that. One rank's call will do."""
        if self._step is None and self._has_unsaved_steps:
            raise InputError("run.save works within the loop; to end that early, call run.finish")
        self._must_save = self._step is not None

    def finish(self) -> None:
        """Makes this step the last, also for later attempts. One rank's call will do."""
        if self._step is None:
            raise InputError("run.finish works within the loop")
        self._must_finish = True

    def busy(self) -> AbstractContextManager[None]:
        """Marks long work, such as an evaluation, as no hang."""
        return busy()

    def __iter__(self) -> Iterator[Step]:
        state = self._state
        with ExitStack() as undo:
            undo.callback(board().enter, Phase.ENDING, is_busy=True)
            stop = undo.enter_context(StopRequest())
            undo.enter_context(_exactness.pinned(self._threads, self._exact))
            steps = self._resume(undo)
            undo.callback(self._leave)

            stepper = Stepper(state, self._order, self._group, self._exact, self._check_every)
            requests = self._order.requests(steps, stepper.lanes_of)
            batches = undo.enter_context(closing(self._reader.batches(requests)))
            for optimizer in state.optimizers:
                undo.callback(optimizer.register_step_pre_hook(self._before_update).remove)

            optimized = len(list(state.optimized()))
            for number in steps:
                for parameter in state.parameters.values():
                    parameter.grad = None
                stepper.seed("before", number)
                self._step, self._has_unsaved_steps = Step(stepper, number, batches), True
                yield self._step
                self._step._require_all_lanes()
                if len(list(state.optimized())) != optimized:
                    raise InputError(
                        "a resume could not follow add_param_group. Give the optimizer all weights "
                        "at the start, and thaw them later with requires_grad_()"
                    )
                if number == steps.start:  # Better now than at the first save, hours on.
                    _exactness.check_nothing_is_forgotten(state)
                    state.encode()
                wishes = [self._must_save, self._must_finish, stop.signal]
                saves, finishes, stops = map(bool, self._group.add_up(list(map(float, wishes))))
                self._end_step(self._step, saves or finishes, finishes)
                if finishes or stops:
                    break
            self._conclude(stop)
            stepper.seed("end")

    def _before_update(self, optimizer: Optimizer, *_: object) -> None:
        if self._step is not None:
            self._step._require_all_lanes()
            if self._step.number == 1 and not self._step._has_gradient:
                raise InputError("step 1 has no gradient; call lane.backward in each lane")
            _dir_that_used[optimizer] = self.run_dir
            rate = self._state.optimizers[0].param_groups[0].get("lr")
            self._rates = {"learning_rate": math.nan if rate is None else float(rate)}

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
            "ranks_share": {
                "steps": self.total_steps,
                "exact": self._exact,
                "check_every": self._check_every,
            },
        }

    def _resume(self, undo: ExitStack) -> range:
        """Returns the steps that are left."""
        board().enter(Phase.LOADING)
        facts = self._describe()
        place = {"rank": self.rank, "host": socket.gethostname(), "pid": os.getpid()}
        ranks = self._group.gather({**facts, "place": place})
        _start.check_ranks_agree(ranks, self._exact)
        directory, start = _start.open_run(self.run_dir, self._group, facts, self._allowed, undo)

        self._state.note_first_flags()
        manifest, last = start.manifest if start else {}, self.total_steps
        if start is not None:
            self._state.load(start)
            board().note_checkpoint(manifest["step"])
            facts["hyperparameters"] = manifest["hyperparameters"]
            if manifest["ends_early"] and manifest["ranks_share"]["steps"] >= last:
                last = manifest["step"]
        elif any(_dir_that_used.get(each) == self.run_dir for each in self._state.optimizers):
            raise InputError(
                f"the model has been trained, and {self.run_dir} has no checkpoint of that, so step "
                "1 would start from used weights. Build the model and the optimizer again"
            )
        self._steps_done = manifest.get("step", 0)
        if directory is not None:
            places = [each["place"] for each in ranks]
            status = {"total_steps": self.total_steps, "world_size": len(places), "ranks": places}
            self._record = Record(directory, self._policy, self._state, manifest, facts, status)
            if start is not None:
                verb = "resuming" if self._steps_done < last else "no step is left"
                print(f"{verb} after {start.path}", file=sys.stderr, flush=True)
        board().note_step(self._steps_done)
        return range(self._steps_done + 1, last + 1)

    def _end_step(self, step: Step, must_save: bool, ends_early: bool = False) -> None:
        rates, self._rates = self._rates, {}
        self._step, self._steps_done = None, step.number
        self._must_save = self._must_finish = False
        if self._record is not None:
            if step.number % self._log_every == 0 or step.number == self.total_steps:
                self._record.log("train", step.number, step.epoch, {"loss": step.loss, **rates})
            self._record.end_step(step.number, must_save, ends_early)
        board().note_step(step.number)

    def _conclude(self, stop: StopRequest) -> None:
        def save() -> None:
            assert self._record is not None
            self._record.end_step(self._steps_done, must_save=True)

        self._group.from_leader(save)
        self._has_unsaved_steps = False
        # One that came during the last step also stops the script before what follows its loop.
        number = max(self._group.gather(stop.signal))
        name = signal.Signals(number).name if number else ""
        if self._record is not None:
            self._record.close("stopped" if number else "finished", name)
        if number:
            if self.rank == 0:
                print(f"stopped by {name}; step {self._steps_done} is saved", file=sys.stderr)
            board().note_exit(StoppedError.exit_code)
            sys.exit(StoppedError.exit_code)

    def _leave(self) -> None:
        """After `break` or an exception, which look alike from here. It calls no collective."""
        step, self._step = self._step, None
        finishes = self._must_finish
        try:
            if step is not None and self._rates and (self._must_save or finishes):
                self._end_step(step, must_save=True, ends_early=finishes)
        finally:
            self._rates, self._must_save, self._must_finish = {}, False, False
            if self._record is not None and finishes:
                self._record.close("finished")
            elif self._record is not None:
                self._record.close("stopped", "the script, which left its loop")
