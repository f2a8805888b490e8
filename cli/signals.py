"""Graceful shutdown on SIGINT (Ctrl-C) and SIGTERM."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_DELAY_SECONDS = 0.05


@contextmanager
def handle_interrupts() -> Iterator[list[int]]:
    """Make SIGINT and SIGTERM raise `KeyboardInterrupt`, so that cleanup runs. A second signal is fatal.

    Yields
    ------
    list of int
        The signal numbers received so far. Callers need them because an extension module that is being
        imported may convert the `KeyboardInterrupt` to another exception.
    """
    received_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        signal_number: handler
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if is_main_thread and (handler := signal.getsignal(signal_number)) not in (signal.SIG_IGN, None)
    }
    previous_unraisable_hook = sys.unraisablehook

    def raise_interrupt(signal_number: int, frame: object) -> None:
        received_signals.append(signal_number)
        signal.signal(signal_number, signal.SIG_DFL)
        raise KeyboardInterrupt

    def retry_interrupt(unraisable: Any) -> None:
        """Resend the signal if Python discarded its exception in a callback, as during Numba compilation."""
        if received_signals and unraisable.exc_type is KeyboardInterrupt:
            signal.signal(received_signals[-1], raise_interrupt)
            threading.Timer(_RETRY_DELAY_SECONDS, signal.raise_signal, received_signals[-1:]).start()
        else:
            previous_unraisable_hook(unraisable)

    try:
        sys.unraisablehook = retry_interrupt
        for signal_number in previous_handlers:
            signal.signal(signal_number, raise_interrupt)
        yield received_signals
    finally:
        sys.unraisablehook = previous_unraisable_hook
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
