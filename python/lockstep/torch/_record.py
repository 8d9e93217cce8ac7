"""All that rank 0 writes during one attempt: checkpoints, curves and the status."""

import math
import time
from collections.abc import Mapping
from typing import Any

from lockstep.torch._curves import Curves
from lockstep.torch._directory import RunDirectory
from lockstep.torch._saver import SavePolicy, Saver
from lockstep.torch._state import TrainingState
from lockstep.torch._store import Store


class Record:
    _STATUS_INTERVAL = 2.0

    def __init__(
        self,
        directory: RunDirectory,
        policy: SavePolicy,
        state: TrainingState,
        start: Mapping[str, Any],
        facts: dict[str, Any],
        status: dict[str, Any],
    ) -> None:
        """`start` is the manifest to go on from, or empty. Each new one gets `facts`."""
        directory.fence()
        self._directory = directory
        self._state = state
        self._facts = facts
        self._step: int = start.get("step", 0)
        self._latest: dict[str, float] = start.get("metrics", {})
        self._is_open = True
        self._status_at = 0.0
        store = Store(directory.path, directory.fence, policy.keep)
        store.tidy(self._step)
        self._saver = Saver(store, policy, state, self._step)
        self._curves = Curves(directory.path, self._step, start.get("curves", {}))
        self._write_status(state="running", stop_reason="", error="", **status)

    def log(self, split: str, step: int, epoch: int, metrics: Mapping[str, float]) -> None:
        """It works after `close` too, for what a script measures once its loop has ended."""
        if self._is_open:
            self._directory.fence()
        self._curves.add(split, step, epoch, metrics)
        latest = self._latest | dict(metrics)
        self._latest = {name: value for name, value in latest.items() if math.isfinite(value)}
        if not self._is_open:
            self._write_status()

    def end_step(self, step: int, must_save: bool, ends_early: bool = False) -> None:
        """Returns at once, unless the run `must_save`."""
        self._step = step
        if self._saver.is_due(step) or must_save:
            facts = self._facts | {
                "ends_early": ends_early,
                "flags": self._state.changed_flags(),
                "latest_hyperparameters": self._state.hyperparameters(),
                "metrics": self._latest,
                "curves": self._curves.sizes(),
            }
            self._saver.start(step, facts, self._curves.sync)
        if must_save:
            self._saver.wait()
        if time.monotonic() - self._status_at > self._STATUS_INTERVAL:
            self._write_status()

    def close(self, state: str, stop_reason: str = "") -> None:
        """Only the first call counts."""
        if not self._is_open:
            return
        try:
            self._saver.close()
            self._write_status(state=state, stop_reason=stop_reason)
        finally:
            self._is_open = False

    def _write_status(self, **fields: Any) -> None:
        if self._is_open:
            self._directory.fence()
        self._directory.update_status(
            step=self._step, metrics=self._latest, metrics_split="script", **fields
        )
        self._status_at = time.monotonic()
