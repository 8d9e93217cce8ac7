"""The signals that ask a run to save and stop."""

import os
import signal
import threading
import time
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class StopRequest:
    """While it is entered, it takes SIGTERM, and those others that the script has left alone."""

    _TIME_FOR_COPIES = 1.0  # A terminal's Ctrl-C comes through a launcher too.

    def __init__(self) -> None:
        self.signal = 0
        self._came_at = 0.0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for stop in STOP_SIGNALS:
                handler = signal.getsignal(stop)
                if stop == signal.SIGTERM or handler in (
                    signal.SIG_DFL,
                    signal.default_int_handler,
                ):
                    self._handlers[stop] = handler or signal.SIG_DFL
                    signal.signal(stop, self._note)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for stop, handler in self._handlers.items():
            # Once one rank has stopped, a launcher signals the others, which may be tidying up.
            if kind is not SystemExit or stop == signal.SIGINT or "RANK" not in os.environ:
                signal.signal(stop, handler)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if not self.signal:
            self.signal, self._came_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._came_at > self._TIME_FOR_COPIES:
            raise KeyboardInterrupt
