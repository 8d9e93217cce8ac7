"""How an attempt starts: whether its ranks, and the checkpoint that it finds, are of one run."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from lockstep._errors import InputError
from lockstep.torch._directory import RunDirectory
from lockstep.torch._group import Group
from lockstep.torch._store import Checkpoint, find_start, read

MAY_CHANGE = ("dataset", "lanes", "model", "seed", "threads")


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


def _check_resume(
    stored: Mapping[str, Any], facts: Mapping[str, Any], path: str, allowed: Collection[str]
) -> None:
    changes = _setting_changes(stored, facts)
    # Loading would replace an optimizer's values without a word, or give old weights to an edited
    # model. What has been trained in this process has the latest values.
    latest = _changes(stored["latest_hyperparameters"], facts["hyperparameters"])
    first = _changes(stored["hyperparameters"], facts["hyperparameters"])
    for name, change in first.items():
        if name in latest:
            changes.setdefault(name.partition(".")[0], change)  # One layer stands for all.
    if refused := {name: change for name, change in changes.items() if name not in allowed}:
        or_allow = f", or pass allow_change={list(refused)}" * (refused.keys() <= set(MAY_CHANGE))
        raise InputError(
            f"{path} is of a run with other settings: {'; '.join(refused.values())}. Use another "
            f"run directory{or_allow}"
        )
    if stored["step"] > facts["ranks_share"]["steps"]:
        raise InputError(f"{path} is beyond this run's {facts['ranks_share']['steps']} steps")
    if changes := _changes(stored["numerics"], facts["numerics"]):
        differences = "; ".join(changes.values())
        warnings.warn(f"steps may round differently than in {path}: {differences}", stacklevel=2)


def open_run(
    path: Path, group: Group, facts: Mapping[str, Any], allowed: Collection[str], undo: ExitStack
) -> tuple[RunDirectory | None, Checkpoint | None]:
    """Rank 0 holds the directory until `undo`. Every rank gets the checkpoint to go on from."""
    directory, start = None, None

    def choose() -> str | None:
        nonlocal directory, start
        directory = undo.enter_context(closing(RunDirectory(path)))
        if (start := find_start(path)) is None:
            return None
        _check_resume(start.manifest, facts, str(start.path), allowed)
        return str(start.path)

    if (chosen := group.from_leader(choose)) and start is None:
        if not Path(chosen).exists():
            raise InputError(f"rank {group.rank} cannot see {chosen}; all hosts must share run_dir")
        start = read(Path(chosen))
    return directory, start
