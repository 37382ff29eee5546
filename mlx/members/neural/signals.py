"""Ctrl-C and SIGTERM, put off until a checkpoint has been written."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

# torchrun and most schedulers kill a process 30 seconds after SIGTERM.
SECONDS_TO_FINISH_A_STEP = 3.0
_STOPPING = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def deferred_signals(active: bool, when_late: Callable[[], object]) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list instead of acting on them. A second Ctrl-C acts at once.

    Args:
        when_late: Called in another thread if the block has not ended a few seconds after a signal.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    handled = _STOPPING if active and threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in handled}
    try:
        with _watching(when_late) if handled else nullcontext():
            yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _watching(when_late: Callable[[], object]) -> Iterator[None]:
    """Watch the wake-up socket from a thread. A handler must wait for a long backward pass, and the socket need not."""
    reader, writer = socket.socketpair()
    ended = threading.Event()

    def watch() -> None:
        while (number := reader.recv(1)[0]) and number not in _STOPPING:
            pass
        if not ended.wait(SECONDS_TO_FINISH_A_STEP):
            when_late()

    with reader, writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
            ended.set()
            writer.send(b"\0")
            thread.join()
