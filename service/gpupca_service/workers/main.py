"""A worker process: it takes orders from the server until the server goes."""

import ctypes
import json
import os
import queue
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from gpupca.errors import GpupcaError
from gpupca_service import logs
from gpupca_service.problems import Problem

_PR_SET_PDEATHSIG = 1
_CHECK_SECONDS = 1


class Channel:
    """The pipes to the server."""

    def __init__(self) -> None:
        # Whatever a library prints must not be taken for a reply.
        self._replies = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        self._lock = threading.Lock()
        self.orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, word: str, value: Any = None) -> None:
        line = b"%s %s\n" % (word.encode(), to_json(value, inf_nan_mode="null"))
        with self._lock:
            self._replies.write(line)
            self._replies.flush()

    def _listen(self) -> None:
        for line in os.fdopen(os.dup(0), "rb"):
            self.orders.put(line)
        os._exit(0)


def main() -> None:
    _bind_to_server()
    channel = Channel()
    logs.configure()
    # Loading these takes a second, in which the worker must already be bound to the server.
    from gpupca_service.workers import tasks
    from gpupca_service.workers.runtime import Runtime, list_gpus

    if sys.argv[1] == "find-gpus":
        return channel.send("gpus", list_gpus())
    try:
        runtime = Runtime(**json.loads(channel.orders.get()))
    except GpupcaError as error:
        return channel.send("broken", str(error))
    channel.send("ready")
    # A worker that has lost its cluster or its GPU leaves, and its successor starts afresh.
    while runtime.is_usable():
        try:
            order = tasks.Order(**json.loads(channel.orders.get(timeout=_CHECK_SECONDS)))
        except queue.Empty:
            continue
        try:
            channel.send("done", tasks.carry_out(order, runtime, channel.send))
        except tasks.TooLargeForLight:
            channel.send("large")
        except Exception as error:
            if not runtime.is_usable():
                break
            problem = Problem.of(error)
            if problem.kind == "internal":
                logs.log.exception("task failed")
            channel.send("failed", [problem.kind, order.public(problem.document()["detail"])])
    logs.record("the connection to the scheduler, or the GPU, was lost")
    os._exit(1)


def _bind_to_server() -> None:
    """Elsewhere than on Linux, the end of the input alone tells that the server is gone."""
    # systemd sends this to the workers too, and a restart must not count against their jobs.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if sys.platform == "linux":
        # This works even while a library holds the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        # When memory runs out, the kernel should take a worker and spare the server.
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


if __name__ == "__main__":
    main()
