"""The wheel's three programs, and the commands that pip installs for them."""

import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import NoReturn


def path_of(program: str) -> str:
    return str(Path(__file__).parent / "bin" / program)


def environment() -> dict[str, str]:
    """Leads the programs to this Python, and to an Open MPI that pip or conda has installed."""
    variables = dict(os.environ, LOCKSTEP_PYTHON=sys.executable)
    scripts = sysconfig.get_path("scripts")
    if not shutil.which("mpirun") and shutil.which("mpirun", path=scripts):
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(), scripts])
    # Ranks must use the library of the mpirun that starts them.
    if mpirun := shutil.which("mpirun", path=variables.get("PATH")):
        library = Path(mpirun).absolute().parent.parent / "lib" / "libmpi.so.40"
        if library.exists():
            variables.setdefault("LOCKSTEP_MPI_LIBRARY", str(library))
    return variables


def _become(program: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(path_of(program), [path_of(program), *sys.argv[1:]], environment())


def trainer() -> NoReturn:
    _become("trainer")


def launcher() -> NoReturn:
    _become("launcher")


def ckpt() -> NoReturn:
    _become("ckpt")
