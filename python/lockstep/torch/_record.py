"""All that rank 0 writes during one attempt: checkpoints, curves and the status."""

import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lockstep.torch._curves import Curves
from lockstep.torch._directory import RunDirectory
from lockstep.torch._saver import SavePolicy, Saver
from lockstep.torch._state import TrainingState
from lockstep.torch._store import Checkpoint, Store


class Record:
    _STATUS_INTERVAL = 2.0

    def __init__(self, path: Path, policy: SavePolicy) -> None:
        """Claims the directory, and changes nothing in it until `begin`."""
        self._directory = RunDirectory(path)
        self._policy = policy
        self._store = Store(path, self._directory.fence, policy.keep)
        self._saver: Saver | None = None
        self._is_open = True

    def find_start(self) -> Checkpoint | None:
        return self._store.find_start()

    def begin(
        self,
        start: Mapping[str, Any],
        state: TrainingState,
        facts: dict[str, Any],
        status: dict[str, Any],
    ) -> None:
        """`start` is the manifest to go on from, or empty. Each new one gets `facts`."""
        self._directory.fence()
        self._step: int = start.get("step", 0)
        self._state = state
        self._facts = facts
        self._latest: dict[str, float] = start.get("metrics", {})
        self._store.tidy(self._step)
        self._curves = Curves(self._directory.path, self._step, start.get("curves", {}))
        self._saver = Saver(self._store, self._policy, state, self._step)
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

    def end_step(self, step: int, must_save: bool) -> None:
        self._step = step
        assert self._saver is not None
        if self._saver.is_due(step) or must_save:
            facts = self._facts | {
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
        if not self._is_open:
            return
        try:
            if self._saver is not None:
                self._saver.close()
                self._write_status(state=state, stop_reason=stop_reason)
        finally:
            self._is_open = False
            self._directory.close()

    def _write_status(self, **fields: Any) -> None:
        if self._is_open:
            self._directory.fence()
        self._directory.update_status(
            step=self._step, metrics=self._latest, metrics_split="script", **fields
        )
        self._status_at = time.monotonic()
