"""An array in a file of any format, and reading it so that no chunk is decoded twice."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupca.sources.locations.location import Location
from gpupca.support.arrays import Array, DType

# A call to a format's library, or to a server, costs as much as reading a few hundred kB.
SLAB_BYTES = 4 << 20
# A decompressor returns what it reads as a copy.
STREAM_READ_BYTES = 1 << 20
# Zarr decodes this many chunks at a time.
_CHUNKS_IN_FLIGHT = 10
_TEXT_BYTES = 64


@dataclass(frozen=True, eq=False)
class StoredArray:
    location: Location
    kind: str
    """How messages name the format, such as "an HDF5 file"."""
    shape: tuple[int, ...]
    dtype: DType
    """Text has the dtype object."""
    opener: Callable[[], AbstractContextManager[Any]]
    """Picklable. What it yields gives a NumPy array when it is indexed with slices."""
    chunks: tuple[int, ...] | None = None
    """The shape that is read or decoded whole. None if every rectangle is cheap to read."""
    least_bytes: int = SLAB_BYTES
    """How much a read should take at once."""
    streamed: bool = False
    """Whether it can only be read forwards from its start."""
    compressed: bool = False

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with self.location.reading(self.kind), self.opener() as data:
            yield data

    def read_all(self) -> Array:
        self.location.check_size(chunk=self.nbytes)
        with self.opened() as data:
            return data[:]

    def check_size(self) -> None:
        self.location.check_size(self.nbytes, self.chunk_bytes)

    @property
    def itemsize(self) -> int:
        return _TEXT_BYTES if self.dtype == object else self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or (0,)) * self.itemsize

    @property
    def row_bytes(self) -> int:
        return max(1, math.prod(self.shape[1:]) * self.itemsize)

    @property
    def chunk_rows(self) -> int:
        return max(1, self.chunks[0]) if self.chunks else 1

    @property
    def slab_rows(self) -> int:
        """Rows to read at once: whole chunks, and enough of them."""
        return self.chunk_rows * max(1, self.least_bytes // (self.chunk_rows * self.row_bytes))

    @property
    def slab_bytes(self) -> int:
        return min(self.slab_rows, self.shape[0]) * self.row_bytes

    def reading_bytes(self, result_bytes: int) -> int:
        """The memory of a read: its result, and chunks both as stored and decoded."""
        in_flight = min(max(result_bytes, self.chunk_bytes), _CHUNKS_IN_FLIGHT * self.chunk_bytes)
        stream = min(self.nbytes, 3 * STREAM_READ_BYTES) if self.streamed else 0
        return result_bytes + 2 * in_flight + stream + self.location.buffer_bytes


class Cursor:
    """Takes stretches of rows in rising order, reading on to the next multiple of `step`."""

    def __init__(self, data: Any, step: int, stop: int) -> None:
        self._data, self._step, self._stop = data, step, stop
        self._slab: Array = None
        self._start = self._end = 0

    def take(self, first: int, last: int) -> Array:
        held: Array = None
        if first < self._end:
            held = self._slab[first - self._start : last - self._start]
        if last > self._end:
            held = None if held is None else held.copy()
            self._slab = None
            self._start = max(first, self._end)
            self._end = max(last, min(self._stop, -(-last // self._step) * self._step))
            self._slab = self._data[self._start : self._end]
            if len(self._slab) != self._end - self._start:
                raise EOFError("an array is shorter than declared")
            fresh = self._slab[: last - self._start]
            if held is not None:
                return np.concatenate([held, fresh])
            held = fresh
        # The last view of a slab would keep it alive while the next one is read.
        is_last = self._end - last < last - first < len(self._slab) // 2
        return held.copy() if is_last else held
