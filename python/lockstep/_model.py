"""A trained model in this process."""

import json
import os
import warnings
from collections.abc import Iterable
from typing import Any

from lockstep._errors import InputError
from lockstep._rows import cells_of


class Model:
    """Predicts and generates what `trainer predict` and `trainer generate` do.

    Calls release the GIL, and those of several threads take turns. Nothing about the process
    changes: no variable, signal handler, thread count or current GPU.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, device: str = "cpu", threads: int | None = None
    ) -> None:
        """`path` is a model directory, a finished run, or a language model's Hugging Face folder.

        "cuda" is the first visible GPU. `threads` defaults to the usable cores, and changes no
        result.
        """
        from lockstep import _native

        if device not in ("cpu", "cuda"):
            raise InputError(f'device is "cpu" or "cuda", the first visible GPU; not {device!r}')
        if threads is None:
            threads = len(os.sched_getaffinity(0))
        self._model = _native.Model(os.fspath(path), device == "cuda", threads)
        _pass_on_warnings()

    @property
    def columns(self) -> list[str]:
        """The columns that the model reads."""
        return self._model.columns()

    @property
    def labels(self) -> list[str]:
        """The labels, or a language model's tokens. Empty in regression."""
        return self._model.labels()

    def predict(
        self, rows: Iterable[Any], *, all_scores: bool = False, top_k: int = 0
    ) -> list[dict[str, Any]]:
        """One dict for each row of a DataFrame, or of a list of dicts.

        A model of one column also takes a list of that column's values. `top_k` adds so many of
        the likeliest labels. A bad row raises an InputError with its index.
        """
        if all_scores and not self.labels:
            raise InputError("all_scores needs labels, and this model predicts a number")
        cells = cells_of(rows, self.columns, self._model.has_decimal_comma())
        return [json.loads(line) for line in self._model.predict(cells, all_scores, top_k)]

    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int = 1,
    ) -> str:
        """A language model's continuation, without the prompt. Temperature 0 is greedy."""
        pieces = self._model.generate(prompt, max_tokens, temperature, top_k, top_p, seed)
        _pass_on_warnings()
        return "".join(pieces)


def _pass_on_warnings() -> None:
    from lockstep import _native

    for message in _native.take_messages():
        warnings.warn(message.removeprefix("warning: ").strip(), stacklevel=3)
