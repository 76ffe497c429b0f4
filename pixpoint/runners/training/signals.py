"""Deferring SIGTERM and SIGINT until the training state is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pixpoint.errors import Stopped


@contextmanager
def defer_stop_signals(on_signal: Callable[[], object] = lambda: None) -> Iterator[list[int]]:
    """Yield the list of received signals, and raise `Stopped` on exit if it has any. A second SIGINT acts at once."""
    received: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        on_signal()

    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if received:
            raise Stopped(received[0])
