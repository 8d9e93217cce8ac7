"""A training process, ours or the peer's, observed from outside."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from .step_log import Line, StepLog

STOPPED_ON_REQUEST = 75

_DEADLINE_SECONDS = 280
_CHECK_SECONDS = 0.2
# Caches and clocks recover for this long after a pause, before timing starts.
_SETTLE_SECONDS = 0.2


class BenchmarkError(Exception):
    pass


class Run:
    """Starts a command that writes `folder`/metrics.jsonl. Leaving a `with` block kills it."""

    def __init__(self, command: list[str], folder: Path, variables: dict[str, str]) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self.lines: list[Line] = []
        self._command = command
        self._log = StepLog(folder)
        self._console = folder.with_suffix(".log")
        with self._console.open("w") as console:
            self.started_at = time.perf_counter()
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                env=os.environ | variables,
            )

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._log.close()

    def kill(self) -> None:
        self._signal_all(signal.SIGKILL)
        self._process.wait()

    def poll(self, timeout: float) -> Line | None:
        """Adds what arrives to `lines`, and returns the newest of those."""
        had_ended = self._process.poll() is not None
        new_lines = self._log.new_lines(timeout)
        if had_ended and not new_lines:
            raise self._error(f"ended early, with code {self._process.returncode}")
        self.lines += new_lines
        return new_lines[-1] if new_lines else None

    def wait_for(self, is_wanted: Callable[[Line], bool] = lambda line: True) -> Line:
        deadline = time.monotonic() + _DEADLINE_SECONDS
        while time.monotonic() < deadline:
            line = self.poll(_CHECK_SECONDS)
            if line and is_wanted(line):
                return line
        raise self._error(f"did not get far enough in {_DEADLINE_SECONDS} s")

    def wait_for_exit(self, code: int = 0) -> str:
        """Returns all that the command has printed."""
        if self._process.wait() != code:
            raise self._error(f"ended with code {self._process.returncode}")
        self.lines += self._log.new_lines(timeout=0)
        return self.output()

    def output(self) -> str:
        return self._console.read_text(errors="replace")

    def seconds_per_step(self, seconds: float) -> float:
        """Lets the job run for a little more than `seconds`, and leaves it suspended."""
        self._signal_all(signal.SIGCONT)
        settled_at = time.perf_counter() + _SETTLE_SECONDS
        first = self.wait_for(lambda line: line.seen_at >= settled_at)
        last = self.wait_for(lambda line: line.seen_at >= first.seen_at + seconds)
        self._signal_all(signal.SIGSTOP)
        return (last.seen_at - first.seen_at) / (last.step - first.step)

    def warm_up(self, seconds: float) -> None:
        self.wait_for()
        self.seconds_per_step(seconds)

    def memory_bytes(self, name: str) -> int:
        """A field of /proc/PID/status, such as VmHWM, for the command's own process."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        if f"\n{name}:" not in status:
            raise self._error("ended early")
        return 1024 * int(status.split(f"\n{name}:")[1].split()[0])

    def _signal_all(self, number: signal.Signals) -> None:
        # Supervisors put their ranks in process groups of their own, so `killpg` would miss them.
        if self._process.poll() is None:
            for pid in _process_tree(self._process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def _error(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"{' '.join(self._command)} {what}:\n{self.output()[-2000:]}")


def interleave(runs: Sequence[Run], rounds: int, seconds: float) -> list[list[float]]:
    """Times warmed-up runs in turns, so that a drift of the machine's speed hits all alike."""
    by_round = [[run.seconds_per_step(seconds) for run in runs] for _ in range(rounds)]
    return [list(samples) for samples in zip(*by_round)]


def _process_tree(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(process.name))
    tree = [root]
    for pid in tree:
        tree += children.get(pid, [])
    return tree
