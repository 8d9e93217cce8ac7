"""The check that a step's lanes give the same bits when another rank runs them again."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from lockstep._errors import InputError
from lockstep.torch._digest import digest
from lockstep.torch._group import Group


class ReplayError(InputError):
    """A lane gave other bits when it was run again, or the ranks' weights have drifted apart."""


class Replay:
    def __init__(self, step: int, weights: Mapping[str, torch.Tensor]) -> None:
        self._step = step
        self._weights = {name: digest(weight) for name, weight in weights.items()}
        self._lanes: list[dict[str, Any]] = []

    def note(
        self, lane: int, batch: str, loss: float, gradients: Mapping[str, torch.Tensor | None]
    ) -> None:
        digests = {name: digest(gradient) for name, gradient in gradients.items()}
        self._lanes.append({"lane": lane, "batch": batch, "loss": loss.hex(), "of": digests})

    def compare(self, group: Group) -> None:
        """Collective. Raises on all ranks, or on none."""
        ranks = group.gather({"weights": self._weights, "lanes": self._lanes})
        for rank, own in enumerate(ranks):
            for name in _differing(ranks[0]["weights"], own["weights"]):
                raise ReplayError(
                    f"before step {self._step}, the weight {name} differs between ranks 0 and "
                    f"{rank}. Whatever changes it after the lanes must be the same on all ranks"
                )
        first_runs: dict[int, tuple[int, dict[str, Any]]] = {}
        for rank, own in enumerate(ranks):
            for lane in own["lanes"]:
                other_rank, other = first_runs.setdefault(lane["lane"], (rank, lane))
                if other != lane:
                    raise ReplayError(
                        f"step {self._step} does not repeat: lane {lane['lane']} ran on ranks "
                        f"{other_rank} and {rank}, and {_describe(other, lane)}"
                    )


def _differing(first: Mapping[str, str], second: Mapping[str, str]) -> Sequence[str]:
    return [name for name in first if first[name] != second.get(name)]


def _describe(first: Mapping[str, Any], second: Mapping[str, Any]) -> str:
    if first["batch"] != second["batch"]:
        cause = "The batch differs, so the dataset or collate_fn keeps state of its own"
    elif first["loss"] != second["loss"]:
        cause = "The loss differs, so the forward pass keeps state, or depends on the rank or time"
    else:
        cause = "The loss is equal, so look at the backward pass between that weight and the loss"
    names = _differing(first["of"], second["of"])
    if not names:
        return f"its gradients are equal so far. {cause}"
    # Backward goes from the last layer to the first, and a difference spreads that way.
    return (
        f"the first gradient that differs is that of {names[-1]} ({len(names)} of "
        f"{len(first['of'])} do). {cause}"
    )
