"""How many threads to use, and holding BLAS to one each while ours run."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_SMALL_KERNEL_FAMILIES = frozenset({"SkylakeX", "Cooperlake", "SapphireRapids"})


class _BlasLimit:
    """BLAS limits are process-wide, so concurrent fits share one, and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._restore = ExitStack()
        self._threads_before = 1
        self._this_thread = threading.local()

    def after_fork(self) -> None:
        """In a child, only the thread that forked lives on, and no other will release its hold."""
        self._lock = threading.Lock()
        self._holders = getattr(self._this_thread, "holds", 0)
        if not self._holders:
            self._restore.close()

    def threads(self) -> int:
        """The user's BLAS thread count, which OMP_NUM_THREADS and threadpoolctl both set."""
        with self._lock:
            return self._threads_before if self._holders else _configured_threads()

    def idle_threads(self) -> int:
        """How many threads the caller should start itself for a large product; 0 if BLAS does."""
        return self._threads_before if getattr(self._this_thread, "is_between", False) else 0

    @contextmanager
    def between_passes(self) -> Iterator[None]:
        """Keep BLAS to one thread across many passes.

        Its threads spin for a tenth of a second after a call, which halves the next pass's speed.
        """
        with self.single_threaded():
            self._this_thread.is_between = True
            try:
                yield
            finally:
                self._this_thread.is_between = False

    def favours_small_kernels(self) -> bool:
        """Whether BLAS has them, and has no threads that they would leave idle."""
        return _has_small_kernels() and (self._holders > 0 or _configured_threads() == 1)

    @contextmanager
    def single_threaded(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._threads_before = _configured_threads()
                for library in _blas().lib_controllers:
                    self._restore.callback(_set_threads, library, library.num_threads)
                    _set_threads(library, 1)
            self._holders += 1
            own = vars(self._this_thread)
            own["holds"] = own.get("holds", 0) + 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                own["holds"] -= 1
                if not self._holders:
                    self._restore.close()


def _set_threads(library: Any, count: int) -> None:
    """threadpoolctl heeds only the thread that set a limit, but the last holder may be another."""
    from threadpoolctl import OpenBLASController

    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@cache
def _blas() -> Any:
    # Finding the loaded libraries takes milliseconds. NumPy's is loaded by now, and passes use
    # no other.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _has_small_kernels() -> bool:
    families = {getattr(library, "architecture", None) for library in _blas().lib_controllers}
    return bool(families) and families <= _SMALL_KERNEL_FAMILIES


def _configured_threads() -> int:
    counts = [library.num_threads for library in _blas().lib_controllers]
    return int(min(counts, default=os.cpu_count() or 1))


blas_limit = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.after_fork)
