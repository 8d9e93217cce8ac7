"""Hang detection for Lightning's `Trainer`."""

import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from lockstep._board import Phase, board, progress

# Lightning comes under two names, and each accepts only its own callbacks.
if TYPE_CHECKING or "lightning" in sys.modules:
    from lightning.pytorch import Callback
elif "pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning"):
    from pytorch_lightning import Callback
else:
    from lightning.pytorch import Callback


class ProgressCallback(Callback):
    """Calls `lockstep.progress` for each batch and save. Give it in `Trainer(callbacks=[...])`."""

    def __init__(self) -> None:
        self._is_training = False
        self._step_being_saved: int | None = None

    def on_train_batch_start(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._is_training = True
        self._report(trainer)

    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        if self._is_training:
            board().enter(Phase.EVALUATING)

    def on_save_checkpoint(self, trainer: Any, *_: Any, **__: Any) -> None:
        # This comes before the file is written, so the save counts once training goes on.
        self._step_being_saved = trainer.global_step

    def on_train_end(self, trainer: Any, *_: Any) -> None:
        self._is_training = False
        self._report(trainer)
        board().enter(Phase.ENDING, is_busy=True)

    def _report(self, trainer: Any) -> None:
        if self._step_being_saved is not None:
            board().note_checkpoint(self._step_being_saved)
        progress(trainer.global_step)
