"""Rows of a stored dense array, in flat memory whatever the shape of its chunks."""

from collections.abc import Iterator
from typing import Any

from gpupca.sources.base import matrix_shape
from gpupca.sources.files.stored import SLAB_BYTES, Cursor, StoredArray
from gpupca.storage.scratch_arrays import Strips, open_scratch_arrays
from gpupca.support.arrays import Array

# Tall, narrow chunks make one row of chunks too large to hold. It is then turned on disk.
_LARGEST_SLAB = 128 << 20
_STRIP_BYTES = 32 << 20


class DenseMatrix:
    stored: int | None = None

    def __init__(self, array: StoredArray) -> None:
        self.array, self.location, self.dtype = array, array.location, array.dtype
        self.shape = matrix_shape(array.shape)
        array.check_size()
        self.grain = max(1, self.shape[0]) if array.streamed else array.chunk_rows
        self.sliceable = array.chunks is None
        self._strip = self._strip_columns()
        self.costly = array.compressed or self._strip is not None
        held = array.slab_bytes
        if self._strip is not None:
            held = max(_STRIP_BYTES, array.chunk_rows * self._strip * array.itemsize)
        self.part_bytes = array.reading_bytes(held)

    def rows(self, start: int, stop: int, length: int) -> Iterator[Array]:
        with self.array.opened() as data:
            if self._strip is None:
                yield from _blocks(Cursor(data, self.array.slab_rows, stop), start, stop, length)
            else:
                for top in range(start, stop, self.array.chunk_rows):
                    band = slice(top, min(stop, top + self.array.chunk_rows))
                    yield from self._turned(data, band, self._strip, length)

    def _strip_columns(self) -> int | None:
        array = self.array
        if array.chunks is None or array.slab_bytes <= max(_LARGEST_SLAB, 2 * array.chunk_bytes):
            return None
        return array.chunks[1] * max(1, _STRIP_BYTES // array.chunk_bytes)

    def _turned(self, data: Any, band: slice, strip: int, length: int) -> Iterator[Array]:
        height, row_bytes = band.stop - band.start, self.array.row_bytes
        with open_scratch_arrays(height * row_bytes) as scratch:
            strips = Strips(scratch)
            for left in range(0, self.shape[1], strip):
                strips.add(left, data[band, left : left + strip])
            step = max(1, max(SLAB_BYTES, _STRIP_BYTES // 2) // row_bytes)
            yield from _blocks(Cursor(strips, step, height), 0, height, length)


def _blocks(cursor: Cursor, start: int, stop: int, length: int) -> Iterator[Array]:
    for first in range(start, stop, length):
        yield cursor.take(first, min(stop, first + length))
