"""Puts Ctrl-Z off while this process holds a lock that other services need."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspension_deferred() -> Iterator[None]:
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTSTP) != signal.SIG_DFL:
        yield  # The signal is somebody else's to handle.
        return
    caught: list[int] = []
    signal.signal(signal.SIGTSTP, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        if caught:
            signal.raise_signal(signal.SIGTSTP)
