"""Hang detection for Hugging Face's `Trainer`."""

from typing import Any

from transformers import TrainerCallback, TrainerState

from lockstep._board import Phase, board, progress


class ProgressCallback(TrainerCallback):
    """Calls `lockstep.progress` for each step and save. Give it in `Trainer(callbacks=[...])`."""

    _is_training = False

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        progress(state.global_step)

    # Not from the start of training: a resume first skips batches, which shows no progress.
    def on_step_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._is_training = True
        progress(state.global_step)

    def on_substep_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        board().note_work()

    def on_prediction_step(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if self._is_training:
            board().enter(Phase.EVALUATING)

    def on_save(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        progress(state.global_step, saved=True)

    def on_train_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        self._is_training = False
        board().enter(Phase.ENDING, is_busy=True)
