"""Ctrl-C and SIGTERM as an exception, raised where it is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Signals:
    """Raises at once, except inside `deferred`, where the caller looks with `check`."""

    def __init__(self) -> None:
        self.received = 0
        self._deferring = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> "Signals":
        self._previous = {number: signal.getsignal(number) for number in _SIGNALS}
        self.install()
        return self

    def __exit__(self, *error: object) -> None:
        self._set(self._previous)

    def install(self) -> None:
        """Needed again after ray.init, which takes SIGTERM for itself. Under nohup SIGHUP stays ignored."""
        kept = [signal.SIGHUP] if self._previous[signal.SIGHUP] == signal.SIG_IGN else []
        self._set({number: self._handle for number in _SIGNALS if number not in kept})

    def check(self) -> None:
        if self.received:
            raise Stopped(self.received)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        before, self._deferring = self._deferring, True
        try:
            yield
        finally:
            self._deferring = before

    def _handle(self, number: int, frame: object) -> None:
        repeated, self.received = bool(self.received), self.received or number
        if not (self._deferring or repeated):  # A second signal must not cut the clean-up short.
            self.check()

    def _set(self, handlers: dict[int, Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
