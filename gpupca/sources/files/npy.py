"""`.npy` files, and such members of an `.npz`.

They are read, not mapped: mapped pages would count as the process's memory, and a file that
shrinks would kill it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import IO, Any, TypeAlias

import numpy as np

from gpupca.options.reading import ReadOptions
from gpupca.sources.base import ALL, Source
from gpupca.sources.files.dense_matrix import DenseMatrix
from gpupca.sources.files.matrix import MatrixSource
from gpupca.sources.files.stored import STREAM_READ_BYTES, StoredArray
from gpupca.sources.locations.location import Location
from gpupca.support.arrays import Array, DType

OpenFile: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]

_KIND = "a .npy file"
# In Fortran order a slab of rows takes one read for each column, and short reads are slow.
_FORTRAN_SLAB_BYTES = 8 << 20
_THREAD_BYTES = 16 << 20
_MOST_THREADS = 8


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: DType
    offset: int
    streamed: bool = False

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def open_npy(location: Location, options: ReadOptions) -> Source:
    streamed = location.compression is not None
    with location.reading(_KIND):
        size = None if streamed else location.size
    array = describe(location, _KIND, location.open_decompressed, size, streamed)
    return MatrixSource(DenseMatrix(replace(array, compressed=streamed)), options)


def describe(
    location: Location,
    kind: str,
    open_file: OpenFile,
    size: int | None,
    streamed: bool,
    open_now: OpenFile | None = None,
) -> StoredArray:
    """`open_now` spares opening an archive once more for each member's header."""
    with location.reading(kind), (open_now or open_file)() as file:
        header = _read_header(file)
        if size is not None and size != header.end and not header.dtype.hasobject:
            raise ValueError(f"it has {size:,} bytes, but its header declares {header.end:,}")
    opener = partial(_opened, open_file, replace(header, streamed=streamed))
    array = StoredArray(location, kind, header.shape, header.dtype, opener, streamed=streamed)
    by_columns = header.fortran_order and len(header.shape) == 2
    if location.is_local and not streamed:
        return replace(array, least_bytes=_FORTRAN_SLAB_BYTES if by_columns else 0)
    return replace(array, chunks=(header.shape[0], 1) if by_columns else (1, *header.shape[1:]))


def _read_header(file: IO[bytes]) -> _Header:
    version = np.lib.format.read_magic(file)
    formats = np.lib.format
    read = formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0
    counted: Any = _Counted(file)
    shape, fortran_order, dtype = read(counted)
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape is {shape}")
    return _Header(shape, fortran_order, dtype, np.lib.format.MAGIC_LEN + counted.count)


class _Counted:
    """Not every stream can tell its position. NumPy checks a header's length after reading it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.count = 0

    def read(self, size: int) -> bytes:
        if size > STREAM_READ_BYTES:
            raise ValueError(f"it declares a header of {size:,} bytes")
        piece = self._file.read(size)
        self.count += len(piece)
        return piece


@contextmanager
def _opened(open_file: OpenFile, header: _Header) -> Iterator["_Values"]:
    with open_file() as file:
        yield _Values(open_file, file, header)


class _Values:
    def __init__(self, open_file: OpenFile, file: Any, header: _Header) -> None:
        self._open_file, self._file, self._header = open_file, file, header
        self._streamed, self._position = header.streamed, 0

    def __getitem__(self, key: slice | tuple[slice, slice]) -> Array:
        if self._header.dtype.hasobject:
            raise TypeError("it holds Python objects")
        rows, columns = key if isinstance(key, tuple) else (key, ALL)
        shape = self._header.shape
        if len(shape) < 2:
            return self._rectangle(rows, ALL, (math.prod(shape), 1))[:, 0]
        if self._header.fortran_order:
            return self._rectangle(columns, rows, shape[::-1]).T
        return self._rectangle(rows, columns, shape)

    def _rectangle(self, outer: slice, inner: slice, shape: tuple[int, ...]) -> Array:
        lines, places = range(*outer.indices(shape[0])), range(*inner.indices(shape[1]))
        values = np.empty((len(lines), len(places)), self._header.dtype)
        itemsize, raw = values.itemsize, values.view(np.uint8)
        first = self._header.offset + (lines.start * shape[1] + places.start) * itemsize
        if len(places) == shape[1] and not self._streamed and values.nbytes >= 2 * _THREAD_BYTES:
            self._fill_on_threads(raw.reshape(-1).data, first)
        elif len(places) == shape[1]:
            self._fill(raw.reshape(-1).data, first)
        else:
            for index, line in enumerate(raw):
                self._fill(line.data, first + index * shape[1] * itemsize)
        return values

    def _fill_on_threads(self, buffer: memoryview, position: int) -> None:
        """One thread copies from the page cache far more slowly than a GPU takes its blocks."""
        from concurrent.futures import ThreadPoolExecutor

        def fill(start: int) -> None:
            with self._open_file() as file:
                piece = buffer[start : start + _THREAD_BYTES]
                _Values(self._open_file, file, self._header)._fill(piece, position + start)

        with ThreadPoolExecutor(_MOST_THREADS, "gpupca") as pool:
            list(pool.map(fill, range(0, len(buffer), _THREAD_BYTES)))

    def _fill(self, buffer: memoryview, position: int) -> None:
        if position != self._position and self._streamed:
            self._file.read(position - self._position)
        elif position != self._position:
            self._file.seek(position)
        self._position = position + len(buffer)
        while len(buffer):
            count = self._file.readinto(buffer[:STREAM_READ_BYTES] if self._streamed else buffer)
            if not count:
                raise EOFError("it ends before its last value")
            buffer = buffer[count:]
        # Reading past the end makes a decompressor verify its checksum.
        if self._streamed and self._position == self._header.end and self._file.read(1):
            raise ValueError("it goes on after its last value")
