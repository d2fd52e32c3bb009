"""Stopping at Ctrl-C or SIGTERM, promptly and with nothing left behind."""

import os
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

from gpupca.storage.work_folder import remove_work_folders

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_UNWINDING_SECONDS = 1.0


class Stopped(BaseException):
    """Unwinds the command, so that its drafts and temporary files are removed."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def stop_promptly() -> Iterator[None]:
    """Raise `Stopped` at a signal. If the command has not unwound a second later, exit anyway.

    Python runs a handler only between two bytecodes of the main thread, which may be minutes away
    in a factorisation. The wakeup socket tells a watching thread at once.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A signal that is ignored, as under nohup, stays so.
    watched = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    listening, waking = socket.socketpair()
    waking.setblocking(False)
    unwound = threading.Event()
    threading.Thread(target=_watch, args=(listening, unwound), daemon=True).start()
    wakeup = signal.set_wakeup_fd(waking.fileno())
    handlers = {number: signal.signal(number, _stop) for number in watched}
    try:
        yield
    except Stopped:
        # The watch goes on, in case the way out is slow.
        raise
    except BaseException:
        unwound.set()
        raise
    else:
        unwound.set()
    finally:
        if unwound.is_set():
            for number, handler in handlers.items():
                signal.signal(number, handler)
        signal.set_wakeup_fd(wakeup)
        waking.close()


def _stop(number: int, frame: FrameType | None) -> None:
    # A second Ctrl-C must not cut the cleaning short.
    for other in _SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    # Objects that the exception leaves half built would complain as they are collected.
    sys.unraisablehook = lambda _: None
    warnings.simplefilter("ignore")
    raise Stopped(number)


def _watch(listening: socket.socket, unwound: threading.Event) -> None:
    with listening:
        received = iter(lambda: listening.recv(1), b"")
        number = next((byte[0] for byte in received if byte[0] in _SIGNALS), None)
    if number is not None and not unwound.wait(_UNWINDING_SECONDS):
        exit_at_once(128 + number)


def exit_at_once(status: int) -> NoReturn:
    """Skip Python's shutdown, which waits for busy threads and can abort in one of Arrow's."""
    remove_work_folders()
    os._exit(status)
