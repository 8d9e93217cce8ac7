"""Whether ranks, or a checkpoint and its resume, are of the same run."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from lockstep._errors import InputError

MAY_CHANGE = ("dataset", "lanes", "seed", "threads")


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """A name that only one side has is of another release, of PyTorch's or of ours."""
    return {
        name: f"{name} is {old[name]} there and {new[name]} here"
        for name in new
        if name in old and old[name] != new[name]
    }


def _setting_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    changes = _changes(old["settings"], new["settings"])
    # A few examples may round differently on another machine, and a new dataset changes most.
    differing = sum(a != b for a, b in zip(old["sample"], new["sample"], strict=False))
    if 2 * differing > len(new["sample"]):
        changes.setdefault(
            "dataset",
            "the dataset's examples differ, as they do after a split or a vocabulary without a "
            "fixed seed or order",
        )
    return changes


def check_ranks_agree(facts: Sequence[Mapping[str, Any]], exact: bool) -> None:
    for rank, own in enumerate(facts):
        changes = _setting_changes(facts[0], own)
        for part in ("hyperparameters", "ranks_share", *(["numerics"] if exact else [])):
            changes |= _changes(facts[0][part], own[part])
        if changes:
            raise InputError(f"rank {rank} differs from rank 0: {'; '.join(changes.values())}")


def check_resume(
    stored: Mapping[str, Any], facts: Mapping[str, Any], path: str, allowed: Collection[str]
) -> None:
    refused = {k: v for k, v in _setting_changes(stored, facts).items() if k not in allowed}
    # Loading would put the stored values in their place without a word. An optimizer that has been
    # trained in this process has the latest ones.
    latest = _changes(stored["latest_hyperparameters"], facts["hyperparameters"])
    first = _changes(stored["hyperparameters"], facts["hyperparameters"])
    refused |= {name: change for name, change in first.items() if name in latest}
    if refused:
        or_allow = f", or pass allow_change={list(refused)}" * (refused.keys() <= set(MAY_CHANGE))
        raise InputError(
            f"{path} is of a run with other settings: {'; '.join(refused.values())}. Use another "
            f"run directory{or_allow}"
        )
    if changes := _changes(stored["numerics"], facts["numerics"]):
        differences = "; ".join(changes.values())
        warnings.warn(f"steps may round differently than in {path}: {differences}", stacklevel=2)
