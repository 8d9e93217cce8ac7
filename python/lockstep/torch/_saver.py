"""When a run saves, and writing in the background."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from lockstep._board import Phase, board
from lockstep._errors import DivergedError, Error
from lockstep.torch._state import TrainingState
from lockstep.torch._store import Store


@dataclass(frozen=True)
class SavePolicy:
    every_steps: int | None
    every_seconds: float | None
    keep_every: int | None
    keep: int


def _is_multiple(step: int, interval: int | None) -> bool:
    return interval is not None and step % interval == 0


class Saver:
    """Every rank holds the same state, so rank 0 saves alone, and the others need not agree."""

    def __init__(
        self, store: Store, policy: SavePolicy, state: TrainingState, saved_step: int
    ) -> None:
        self._store = store
        self._policy = policy
        self._state = state
        self._saved_step = saved_step
        self._saved_at = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "lockstep-save")
        self._writing: Future[None] | None = None

    def is_due(self, step: int) -> bool:
        """Also raises the error of a save that has failed meanwhile."""
        if self._writing is not None and self._writing.done():
            self.wait()
        policy = self._policy
        if _is_multiple(step, policy.every_steps) or _is_multiple(step, policy.keep_every):
            return True
        if self._writing is not None or policy.every_seconds is None:
            return False
        return time.monotonic() - self._saved_at >= policy.every_seconds

    def start(self, step: int, facts: dict[str, Any], sync_curves: Callable[[], None]) -> None:
        """Waits only for an earlier save, and for a copy of the state in the host's memory."""
        if step == self._saved_step:
            return
        self.wait()
        with board().within(Phase.SAVING):
            nodes, tensors = self._state.encode()
            trained = {each.data_ptr() for each in self._state.optimized()}
            weights = [entry for entry, tensor in tensors.items() if tensor.data_ptr() in trained]
            copies = {
                entry: torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
                for entry, tensor in tensors.items()
            }

        def write() -> None:
            # Such a checkpoint would push the good ones out.
            if bad := next((name for name in weights if not copies[name].isfinite().all()), None):
                raise DivergedError(f"{bad} is not finite after step {step}, which is not saved")
            try:
                sync_curves()
                is_kept = _is_multiple(step, self._policy.keep_every)
                self._store.write({"step": step, **facts, "state": nodes}, copies, is_kept)
            except OSError as error:
                raise Error(f"cannot save step {step}: {error}") from error

        self._writing = self._thread.submit(write)
        self._saved_step, self._saved_at = step, time.monotonic()

    def wait(self) -> None:
        """Returns once the last save is durable, or raises its error."""
        writing, self._writing = self._writing, None
        if writing is not None:
            with board().within(Phase.SAVING):
                writing.result()

    def close(self) -> None:
        """Lets a save that is under way end, whatever has ended the loop."""
        self._thread.shutdown()
        self.wait()
