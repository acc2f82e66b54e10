"""Holds back Ctrl-C and the other stop signals while a result is being saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delays any stop signal that arrives within the block until its end."""
    # Python interrupts only the main thread. A signal mask would not do, since any other thread may take the signal.
    in_main_thread = threading.current_thread() is threading.main_thread()
    # A handler that was not installed from Python reads as None, and could not be put back.
    numbers = [number for number in STOP_SIGNALS if in_main_thread and signal.getsignal(number) is not None]
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda arrived, _: received.append(arrived)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in received:
            signal.raise_signal(arrived)
