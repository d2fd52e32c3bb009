"""The simulated card: its memory, and the order of the work on its streams.

Work runs at once, but each stream keeps a vector clock of what it has waited for. Touching memory
that another stream used, without having waited for that use, is a race on a real card.
"""

import threading
import weakref
from collections import Counter

import numpy as np


class RaceError(AssertionError):
    """On a real card, the result would depend on timing."""


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(f"Out of memory allocating {size:,} bytes ({total:,} so far)")


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"

    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Card:
    """Tests set its faults and read its counters."""

    def __init__(self):
        self.memory = 2 << 30
        self.taken_by_others = 0
        """Bytes that another process takes after the free memory has been reported."""
        self.pool_limit = 0
        self.allocator = None
        """Another than CuPy's pool, as after importing cuDF. It raises a plain MemoryError."""
        self.capability = 90
        self.spoil_eigh = None
        """A function (values, vectors) -> (values, vectors), applied with no error raised."""
        self.eigh_status = 0
        self.truncation = 5e-9
        """The share of a sum that tensor cores lose for each term, as they round towards zero."""
        self.tf32 = False
        """As with CUPY_TF32=1: `@` drops float32 operands to 11 bits."""

        self.used = self.peak = 0
        self.uploaded = self.downloaded = self.largest_pinned = 0
        self.calls = Counter()
        self.log = []
        """"copy" for each transfer on a side stream, and the name of each kernel launched."""

        self.descriptors = {}
        """What cuSPARSE's live descriptors refer to."""

        self.lock = threading.RLock()
        self.null_stream = object.__new__(Stream)
        self.null_stream._clock = Counter()
        self._thread = threading.local()
        self._host_clock = Counter()
        self._copies = []
        self._faults = []
        self._allocations = weakref.WeakSet()
        self._pinned = []

    @property
    def streams(self):
        """Those that the calling thread has entered. The last is its current one."""
        return vars(self._thread).setdefault("streams", [self.null_stream])

    def run(self, reads=(), writes=(), stream=None):
        """Queue one operation on these allocations."""
        stream = stream or self.streams[-1]
        with self.lock:
            clock = stream._clock
            clock |= self._host_clock
            clock[stream] += 1
            for memory in reads:
                _require(memory.written <= clock, "read before another stream has written it")
                memory.touched[stream] = clock[stream]
            for memory in writes:
                _require(memory.touched <= clock, "overwritten while another stream may use it")
                memory.touched[stream] = memory.written[stream] = clock[stream]

    def wait_on_host(self, clock):
        with self.lock:
            self._check_copies()
            self._host_clock |= clock
            self._copies = [copy for copy in self._copies if not copy[0] <= self._host_clock]

    def start_copy(self, source, stream):
        """A copy from pinned memory reads it at any time until the host has waited for it."""
        with self.lock:
            self._check_copies()
            self._copies.append((stream._clock.copy(), source, source.tobytes()))

    def pin(self, array):
        self.largest_pinned = max(self.largest_pinned, array.nbytes)
        self._pinned.append(weakref.ref(array))

    def is_pinned(self, address):
        arrays = (reference() for reference in self._pinned)
        return any(a is not None and 0 <= address - a.ctypes.data < a.nbytes for a in arrays)

    def find(self, address):
        """The allocation that a raw pointer points into."""
        with self.lock:
            for memory in self._allocations:
                if memory.start <= address < memory.stop:
                    return memory
        raise AssertionError("the pointer is not to live device memory")

    def check_finished(self):
        assert not self.descriptors, "a cuSPARSE descriptor was not destroyed"
        if self._copies:
            self._faults.append("nothing waited for a copy from pinned memory")
        if self._faults:
            raise RaceError(self._faults[0])

    def _check_copies(self):
        if any(source.tobytes() != content for _, source, content in self._copies):
            self._copies.clear()
            raise RaceError("a pinned buffer was refilled before its copy had finished")


def _require(ordered, fault):
    if not ordered:
        raise RaceError(f"device memory is {fault}")


class Allocation:
    size = 0

    def __init__(self, values):
        self.card = card = current
        self.stream = card.streams[-1]
        self.written, self.touched = Counter(), Counter()
        with card.lock:
            room = min(card.memory - card.taken_by_others, card.pool_limit or card.memory)
            if card.used + values.nbytes > room:
                card.calls["out of memory"] += 1
                if card.allocator:
                    raise MemoryError("std::bad_alloc: out_of_memory")
                raise OutOfMemoryError(values.nbytes, card.used)
            self.size = values.nbytes
            self.start, self.stop = np.lib.array_utils.byte_bounds(values)
            card.used += self.size
            card.peak = max(card.peak, card.used)
            card._allocations.add(self)
        # The pool hands out memory that work queued on the current stream may still be using.
        card.run(writes=[self])

    def __del__(self):
        card = self.card
        with card.lock:
            card.used -= self.size
            if not self.touched <= self.stream._clock | card._host_clock:
                card._faults.append("device memory went back to the pool during a copy")


class Event:
    def __init__(self, clock):
        self._clock = clock

    def synchronize(self):
        current.wait_on_host(self._clock)


class _NullStream:
    def __get__(self, instance, owner):
        return current.null_stream


class Stream:
    null = _NullStream()

    def __init__(self, *, non_blocking=False):
        assert non_blocking, "a blocking stream cannot overlap with the default one"
        self._clock = Counter()

    def __enter__(self):
        current.streams.append(self)
        return self

    def __exit__(self, *args):
        current.streams.pop()

    def record(self):
        with current.lock:
            return Event(self._clock.copy())

    def wait_event(self, event):
        with current.lock:
            self._clock |= event._clock

    def synchronize(self):
        current.calls["host waits"] += 1
        current.wait_on_host(self.record()._clock)


current = Card()
