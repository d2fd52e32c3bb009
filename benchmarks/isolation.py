"""Running a measurement in a process of its own, which can crash or be stopped alone."""

import multiprocessing
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


class StoppedError(Exception):
    """The process failed, died or ran out of time."""


def in_own_process(
    produce: Callable[[], Iterator[Any]], deadline: Callable[[], float]
) -> Iterator[Any]:
    """What `produce` yields, until `time.monotonic()` passes the latest value of `deadline`."""
    # CUDA does not survive a fork.
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_send_all, args=(produce, sender))
    child.start()
    sender.close()
    try:
        while receiver.poll(max(0.0, deadline() - time.monotonic())):
            message = receiver.recv()
            if message is None:
                return
            if isinstance(message, StoppedError):
                raise message
            yield message
        raise StoppedError("its time ran out; give more --seconds")
    except EOFError:
        child.join()
        raise StoppedError(f"its process died with status {child.exitcode}") from None
    finally:
        child.kill()
        child.join()
        receiver.close()


def peak_bytes() -> int:
    """Resident memory at its highest, mapped pages of the file included."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss carries over from the parent.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def _send_all(produce: Callable[[], Iterator[Any]], sender: Connection) -> None:
    try:
        for item in produce():
            sender.send(item)
        sender.send(None)
    except Exception as error:
        traceback.print_exc()
        sender.send(StoppedError(summary(error)))


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
