"""A run's directory, as run/run_directory.h has it: where it is, its lock, and status.json."""

import fcntl
import json
import os
import socket
import sys
import time
import weakref
from pathlib import Path
from typing import Any, TextIO

import xxhash

from lockstep._errors import Error, InputError
from lockstep.torch._store import list_checkpoints

# Read now, since a script may change its working directory.
_LAUNCHERS = (
    Path(os.environ["LOCKSTEP_RUN_DIR"]).resolve() if "LOCKSTEP_RUN_DIR" in os.environ else None
)
_LOCK_PATIENCE = 2.0  # What is left of a killed job can hold the lock for a moment longer.

# A loader's worker shares its parent's lock, and outlives a killed parent by seconds.
_locks: weakref.WeakSet[TextIO] = weakref.WeakSet()
os.register_at_fork(after_in_child=lambda: [lock.close() for lock in _locks])


def locate(run_dir: str | os.PathLike[str] | None) -> Path:
    """Without a launcher, the default is what `launcher SCRIPT ARGUMENTS` would choose."""
    if run_dir is not None:
        if not os.fspath(run_dir) or "://" in os.fspath(run_dir):
            raise InputError(f"run_dir must be the path of a folder, not {run_dir!r}")
        return Path(run_dir).resolve()
    if _LAUNCHERS is not None:
        return _LAUNCHERS
    if not hasattr(sys.modules["__main__"], "__file__"):
        raise InputError("give run_dir: there is no launcher, and no script to name it after")
    words = [os.path.relpath(sys.argv[0]), *sys.argv[1:]]
    name = os.path.basename(words[0])
    if words != [name]:
        name += f"-{xxhash.xxh3_64_hexdigest(os.fsencode(chr(0).join(words))):.8}"
    return Path("runs", name).resolve()


class RunDirectory:
    """Rank 0's hold on the directory. Under the launcher, that holds the lock for it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: TextIO | None = None
        if (path / "config.pbtxt").exists():
            raise InputError(f"{path} holds a run of `trainer`; use another run directory")
        if path != _LAUNCHERS:
            try:
                self._claim()
            except OSError as error:
                raise InputError(f"cannot use {path} as the run directory: {error}") from error

    def close(self) -> None:
        if self._lock is not None:
            self._lock.close()

    def fence(self) -> None:
        """Raises if the directory is gone, is another's now, or has gone on to a later attempt."""
        try:
            if self._lock is not None:
                is_ours = os.path.samestat(os.fstat(self._lock.fileno()), self._lock_file().stat())
            else:
                attempt = [os.environ["LOCKSTEP_ATTEMPT"], os.environ["LOCKSTEP_ATTEMPT_TOKEN"]]
                is_ours = (self.path / ".attempt").read_text().split() == attempt
        except FileNotFoundError:
            is_ours = False
        if not is_ours:
            raise Error(f"{self.path} was deleted, moved or taken over, so this attempt is over")

    def update_status(self, **fields: Any) -> None:
        """Keeps the other fields, which are the launcher's."""
        file = self.path / "status.json"
        try:
            status = dict(json.loads(file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            status = {}
        draft = self.path / ".status.json.draft"
        draft.write_text(json.dumps(status | fields, indent=2) + "\n")
        draft.replace(file)

    def _lock_file(self) -> Path:
        return self.path / ".lock"

    def _claim(self) -> None:
        if not self._lock_file().exists() and not list_checkpoints(self.path):
            for name in ("status.json", "metrics.jsonl"):
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} holds no run, and a run would overwrite its {name}; move "
                        "that away, or use another directory"
                    )
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self._lock_file().open("a")
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not _try_to_lock(lock):
            if time.monotonic() > deadline:
                lock.close()
                holder = self._lock_file().read_text().strip()
                raise InputError(f"another job is using {self.path} ({holder})")
            time.sleep(0.01)
        since = time.strftime("%F %T", time.gmtime())
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()} since {since} UTC\n")
        lock.flush()
        _locks.add(lock)
        self._lock = lock


def _try_to_lock(lock: TextIO) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
