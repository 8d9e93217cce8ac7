"""Checkpoints on disk, by the trainer's protocol: write, sync, rename, sync, and then prune."""

import json
import os
import re
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import xxhash

from lockstep._board import board
from lockstep._errors import InputError

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_SAVED_STEP = ".saved_step"
_SHARD_BYTES = 64 << 20
_OWN_FILE = re.compile(r"manifest\.json|shard-\d+\.safetensors")


class DamagedError(InputError):
    """Wrong or missing bytes, as opposed to a failure to read."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    manifest: dict[str, Any]
    tensors: dict[str, torch.Tensor]


def write_synced(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum_of(manifest: Mapping[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(manifest).encode())


def read(path: Path) -> Checkpoint:
    """Checks every byte."""
    try:
        manifest = json.loads((path / _MANIFEST).read_bytes())
        is_whole = manifest.pop("checksum") == _checksum_of(manifest)
    except (FileNotFoundError, ValueError, KeyError, AttributeError, TypeError, RecursionError):
        is_whole = False
    if not is_whole:
        raise DamagedError(f"{path / _MANIFEST} is missing or damaged")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} is of a later release of Lockstep; upgrade to open it")
    tensors: dict[str, torch.Tensor] = {}
    for index, checksum in enumerate(manifest["shards"]):
        shard = path / f"shard-{index:05}.safetensors"
        content = shard.read_bytes() if shard.exists() else b""
        if xxhash.xxh3_64_hexdigest(content) != checksum:
            raise DamagedError(f"{shard} is missing or damaged")
        tensors |= safetensors.torch.load(content)
        board().note_work()
    return Checkpoint(path, manifest, tensors)


def list_checkpoints(run: Path) -> list[Path]:
    """The newest first."""
    found = [each for each in run.glob("checkpoints/step-*") if each.name[5:].isdecimal()]
    return sorted(found, key=lambda each: int(each.name[5:]), reverse=True)


def read_newest(path: Path) -> Checkpoint:
    """`path` is a checkpoint, or a run, whose damaged checkpoints are passed over."""
    if (path / _MANIFEST).exists():
        return read(path)
    damage = []
    for each in list_checkpoints(path):
        try:
            checkpoint = read(each)
        except DamagedError as error:
            damage.append(str(error))
            continue
        if damage:
            warnings.warn(f"{'; '.join(damage)}; going back to {each}", stacklevel=2)
        return checkpoint
    if damage:
        raise InputError(f"every checkpoint of {path} is damaged: {'; '.join(damage)}")
    raise InputError(f"{path} holds no checkpoint of lockstep.torch")


def find_start(run: Path) -> Checkpoint | None:
    """None for a new run. It changes nothing."""
    folder = run / "checkpoints"
    if list_checkpoints(run):
        checkpoint = read_newest(run)
        if (step := checkpoint.manifest["step"]) != int(checkpoint.path.name[5:]):
            raise InputError(f"{checkpoint.path} holds step {step}; rename it")
        return checkpoint
    if (run / _SAVED_STEP).exists() or (folder.is_symlink() and not folder.exists()):
        raise InputError(
            f"{folder} has lost its checkpoints; bring them back, or to start again, delete the "
            "run directory"
        )
    return None


def _shards(tensors: Mapping[str, torch.Tensor]) -> Iterator[dict[str, torch.Tensor]]:
    shard: dict[str, torch.Tensor] = {}
    size = 0
    for entry, tensor in tensors.items():
        if shard and size + tensor.nbytes > _SHARD_BYTES:
            yield shard
            shard, size = {}, 0
        shard[entry] = tensor
        size += tensor.nbytes
    yield shard


class Store:
    """One run's checkpoints, for the one rank that writes them."""

    def __init__(self, run: Path, fence: Callable[[], None], keep: int) -> None:
        """`fence` raises once this process may no longer change the run."""
        self._run = run
        self._folder = run / "checkpoints"
        self._fence = fence
        self._keep = keep

    def tidy(self, step: int) -> None:
        """Removes what a kill has left, and sets aside the damaged checkpoints beyond `step`."""
        self._folder.mkdir(exist_ok=True)
        sync(self._run)
        for draft in self._folder.glob("step-*.tmp"):
            if _is_all_ours(draft, or_named="KEEP"):
                shutil.rmtree(draft)
            else:
                _set_aside(draft, ".kept")
        for each in list_checkpoints(self._run):
            if int(each.name[5:]) > step:
                _set_aside(each, ".damaged")

    def write(
        self, manifest: dict[str, Any], tensors: Mapping[str, torch.Tensor], is_kept: bool
    ) -> None:
        """Returns once it is durable. A checkpoint that `is_kept` is never pruned."""
        final = self._folder / f"step-{manifest['step']:09}"
        draft = final.with_suffix(".tmp")
        self._fence()
        draft.mkdir()
        checksums = []
        for index, shard in enumerate(_shards(tensors)):
            content = safetensors.torch.save(shard)
            checksums.append(xxhash.xxh3_64_hexdigest(content))
            self._fence()
            write_synced(draft / f"shard-{index:05}.safetensors", content)
            board().note_work()
        manifest = {"format_version": FORMAT_VERSION, **manifest, "shards": checksums}
        text = json.dumps({**manifest, "checksum": _checksum_of(manifest)})
        write_synced(draft / _MANIFEST, text.encode())
        if is_kept:
            (draft / "KEEP").touch()
        sync(draft)
        self._fence()
        draft.rename(final)
        sync(self._folder)
        board().note_checkpoint(manifest["step"])
        (self._run / _SAVED_STEP).write_text(f"{manifest['step']}\n")
        self._prune()

    def _prune(self) -> None:
        for old in [each for each in list_checkpoints(self._run) if _is_all_ours(each)][
            self._keep :
        ]:
            self._fence()
            # Under another name first, so that a kill leaves no half of a checkpoint.
            shutil.rmtree(old.rename(old.with_suffix(".tmp")))


def _is_all_ours(folder: Path, or_named: str = "") -> bool:
    """False for a link, and for a folder with KEEP or with files of the user's."""
    return (
        folder.is_dir()
        and not folder.is_symlink()
        and all(_OWN_FILE.fullmatch(name) or name == or_named for name in os.listdir(folder))
    )


def _set_aside(path: Path, suffix: str) -> None:
    target = path.with_suffix(suffix)
    while target.exists():
        target = target.with_name(target.name + suffix)
    path.rename(target)
