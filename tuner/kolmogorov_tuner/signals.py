"""Ctrl-C and SIGTERM as an exception in the main thread, which Ray is never allowed to block."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_GRACE_SECONDS = 2.0


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int = signal.SIGINT) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@contextmanager
def raising_on_signals() -> Iterator[None]:
    """Only the first signal raises: a second must not cut the clean-up short. Under nohup SIGHUP stays ignored."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise Stopped(number)

    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def run_stoppably(work: Callable[[Callable[[], None]], None]) -> None:
    """Runs `work` on a thread, and gives it a function that raises once a signal has come.

    A signal to the process group also ends Ray's services, and a call to a dead Ray blocks for a minute.
    So work that does not return in time is abandoned, and the processes that it started are killed.
    """
    import psutil

    stop, done = threading.Event(), threading.Event()
    errors: list[BaseException] = []

    def check() -> None:
        if stop.is_set():
            raise Stopped

    def run() -> None:
        try:
            work(check)
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    earlier = set(psutil.Process().children(recursive=True))
    threading.Thread(target=run, daemon=True).start()
    try:
        while not done.wait(0.2):  # A signal that lands on another thread does not end a wait.
            pass
    except KeyboardInterrupt:
        stop.set()
        started = set(psutil.Process().children(recursive=True))
        done.wait(_GRACE_SECONDS)
        for process in started.union(psutil.Process().children(recursive=True)) - earlier:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        raise
    if errors:
        raise errors[0]
