"""Make Ctrl-C and SIGTERM stop a command, even if a library or a finalizer discards the error."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_REDELIVERY_SECONDS = 0.01
_received = threading.Event()


def install_handlers() -> None:
    """Raise KeyboardInterrupt on SIGINT, and on the SIGTERM that a preemption sends."""
    _received.clear()
    sys.unraisablehook = _handle_unraisable
    signal.signal(signal.SIGTERM, _raise_interrupt)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _raise_interrupt)


def was_interrupted() -> bool:
    """Return whether a signal was received since `install_handlers`."""
    return _received.is_set()


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if a signal was received, in case a library caught the first one."""
    if _received.is_set():
        signal.setitimer(signal.ITIMER_REAL, 0)  # A redelivery would interrupt the cleanup.
        raise KeyboardInterrupt


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delay the Python handler of a SIGINT or SIGTERM until the block ends.

    A second signal is handled at once, so a block that hangs can still be interrupted.
    """
    with ExitStack() as redeliveries, ExitStack() as original_handlers:

        def defer_signal(signal_number: int, _: object) -> None:
            redeliveries.callback(signal.raise_signal, signal_number)
            original_handlers.close()

        is_main_thread = threading.current_thread() is threading.main_thread()
        for number in (signal.SIGINT, signal.SIGTERM):
            if is_main_thread and callable(handler := signal.getsignal(number)):
                original_handlers.callback(signal.signal, number, handler)
                signal.signal(number, defer_signal)
        yield


def _raise_interrupt(*_: object) -> None:
    _received.set()
    raise KeyboardInterrupt


def _handle_unraisable(unraisable: "sys.UnraisableHookArgs") -> None:
    """Redeliver an interrupt that was raised in a finalizer, which Python would print and drop."""
    if unraisable.exc_type is KeyboardInterrupt:
        signal.signal(signal.SIGALRM, _raise_interrupt)
        signal.setitimer(signal.ITIMER_REAL, _REDELIVERY_SECONDS)
    else:
        sys.__unraisablehook__(unraisable)
