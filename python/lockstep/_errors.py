"""One exception for each exit code of the programs."""


class Error(RuntimeError):
    """The machine failed, as with I/O or a lost rank. Trying again may work."""

    exit_code = 1


class InputError(Error, ValueError):
    """An argument, config, file or row is wrong. Trying again would fail the same way."""

    exit_code = 2


class DivergedError(Error):
    """The loss exploded, or a value is not finite."""

    exit_code = 3


class StoppedError(Error):
    """A signal made the job save and stop. The same call resumes it."""

    exit_code = 75


def error_of(exit_code: int, message: bytes) -> Error:
    """The message may quote bytes of a user's file that are not UTF-8."""
    kinds = {kind.exit_code: kind for kind in (InputError, DivergedError, StoppedError)}
    return kinds.get(exit_code, Error)(message.decode(errors="replace"))
