"""A whole job, as a child process under the launcher."""

import codecs
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from lockstep import _programs
from lockstep._errors import InputError, error_of

_ERASE_LINE = "\033[K"  # It follows a carriage return.


def train(
    config: str | os.PathLike[str],
    run_dir: str | os.PathLike[str] | None = None,
    nproc: int | None = None,
    overrides: Mapping[str, object] | None = None,
    **flags: object,
) -> dict[str, Any]:
    """Starts a run, resumes it or finds it finished, and returns what `trainer` prints.

    `overrides` sets fields of the config, as in `{"train.epochs": 2}`. Other keywords are flags of
    `launcher`, as in `device="cpu"` or `allow_change=["data.train"]`. Progress goes to stderr.

    Ctrl-C makes the job save and stop, and then raises KeyboardInterrupt. A failure raises a
    `lockstep.Error` with the trainer's message.
    """
    if flags.get("dry_run"):
        raise InputError("a dry run has no result; run `trainer --config FILE --dry_run`")
    named = {"config": config, "run_dir": run_dir, "nproc": nproc, **flags}
    command = [_programs.path_of("launcher")]
    command += [f"--{name}={_flag(value)}" for name, value in named.items() if value is not None]
    command += [f"{path}={_field(value)}" for path, value in (overrides or {}).items()]

    console = _Console()
    variables = {**_programs.environment(), "LOCKSTEP_STOP_WITH": str(os.getpid())}
    if console.can_redraw:
        variables["LOCKSTEP_TERMINAL"] = "1"
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, env=variables
        ) as job:
            _follow(job, console)
        if job.returncode != 0:
            raise error_of(job.returncode, console.last_error() or _describe_end(job.returncode))
        output.seek(0)
        result: dict[str, Any] = json.loads(output.readlines()[-1])
        return result


def _flag(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_flag, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _field(value: object) -> str:
    """As an override spells it. None clears the field."""
    if value is None:
        return ""
    # The trainer knows whether a field holds text or the name of a choice, and quotes text itself.
    if isinstance(value, str) and not value.startswith('"'):
        return value
    return str(value) if isinstance(value, os.PathLike) else _literal(value)


def _literal(value: object) -> str:
    if isinstance(value, Mapping):
        raise InputError(f"set the fields of a block one by one, by their paths, not as {value!r}")
    if isinstance(value, str | os.PathLike):
        return json.dumps(str(value), ensure_ascii=False)
    if isinstance(value, Sequence):
        return f"[{', '.join(map(_literal, value))}]"
    return _flag(value)


def _describe_end(code: int) -> bytes:
    if code == 75:
        return b"the job has saved and stopped; the same call resumes it"
    return f"the launcher ended with status {code}".encode()


class _Console:
    """Passes the job's stderr to `sys.stderr`, which in a notebook is no file."""

    _KEPT_BYTES = 1 << 16

    def __init__(self) -> None:
        self._is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        self.can_redraw = self._is_notebook or sys.stderr.isatty()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._tail = b"\n"

    def show(self, piece: bytes) -> None:
        self._tail = (self._tail + piece)[-self._KEPT_BYTES :]
        text = self._decoder.decode(piece)
        if self._is_notebook:  # It knows the carriage return, and not the code that erases.
            text = text.replace(_ERASE_LINE, f"{'':80}\r")
        print(text, end="", file=sys.stderr, flush=True)

    def last_error(self) -> bytes:
        lines = self._tail.replace(_ERASE_LINE.encode(), b"\n")
        _, mark, message = lines.rpartition(b"\nerror: ")
        return message.strip() if mark else b""


def _follow(job: subprocess.Popen[bytes], console: _Console) -> None:
    """Returns once the job has ended. An exception stops the job, and is raised after its save."""
    assert job.stderr is not None
    interruption: BaseException | None = None
    while True:
        try:
            while piece := os.read(job.stderr.fileno(), 1 << 16):
                console.show(piece)
            job.wait()
            break
        except BaseException as error:
            interruption = interruption or error
            # A terminal's Ctrl-C has reached the launcher too, which takes the two for one.
            is_interrupt = isinstance(error, KeyboardInterrupt)
            job.send_signal(signal.SIGINT if is_interrupt else signal.SIGTERM)
    if interruption is not None:
        raise interruption
