"""A binary copy of a source in temporary files, which can be read in any rectangle."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial

import numpy as np

from gpupca.sources.base import ALL, Axis, Block, Part, SliceableSource, Source
from gpupca.sources.parts import changed
from gpupca.support.arrays import FLOAT64, Array, DType, Positions, is_sparse, to_dense

# Columns are gathered from this much of the file at a time, so that little is ever mapped.
_STRIP_BYTES = 8 << 20
_POINTERS_AT_A_TIME = 1 << 16
_INDEX, _POINTER = np.dtype(np.int32), np.dtype(np.int64)


def spill_bytes(source: Source) -> int:
    """How large the copy will be."""
    size, weights = source.dtype.itemsize, source.weighted * FLOAT64.itemsize
    if source.stored is None:
        return source.n_rows * (source.n_columns * size + weights)
    return source.stored * (size + _INDEX.itemsize) + source.n_rows * (_POINTER.itemsize + weights)


class _Tape:
    """A 1-D array that grows in a file with no name, which so cannot outlive the process."""

    def __init__(self, folder: str, files: ExitStack, dtype: DType) -> None:
        self._file = files.enter_context(tempfile.TemporaryFile(dir=folder, prefix="gpupca-"))  # noqa: SIM115
        self._dtype = dtype
        self.size = 0

    def append(self, values: Array) -> None:
        flat = values.astype(self._dtype, order="C", casting="same_kind", copy=False).reshape(-1)
        self._file.write(flat.view(np.uint8))
        self._file.flush()
        self.size += len(flat)

    def read(self, start: int, stop: int) -> Array:
        if start == stop:
            return np.empty(0, self._dtype)
        first, last = start * self._dtype.itemsize, stop * self._dtype.itemsize
        offset = first - first % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            self._file.fileno(), last - offset, access=mmap.ACCESS_READ, offset=offset
        )
        return np.frombuffer(pages, self._dtype, offset=first - offset)


class SpillSource(SliceableSource):
    """The values and weights of `blocks`, which are all of `source` in order.

    The copy lasts until `files` is closed.
    """

    in_memory = False
    portable = False

    def __init__(
        self, source: Source, blocks: Iterable[Block], folder: str, files: ExitStack
    ) -> None:
        self.n_rows, self.n_columns, self.names = 0, source.n_columns, source.names
        self.dtype, self.weighted, self.paths = source.dtype, source.weighted, source.paths
        self._original, self.rounds_integers = source, source.rounds_integers
        tape = partial(_Tape, folder, files)
        self._values, self._weights = tape(self.dtype), tape(FLOAT64)
        self._indices, self._pointers = tape(_INDEX), tape(_POINTER)
        self._pointers.append(np.zeros(1, _POINTER))
        for block in blocks:
            self._append(block)
        self.stored = None if source.stored is None else self._values.size

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        parts = super().split(count, axis)
        weighted = self.weighted and axis == "rows"
        return [changed(part, self._with_weights) for part in parts] if weighted else parts

    def row_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        if self.stored is None:
            yield from super().row_stretches(start, stop, length)
            return
        from gpupca.sources.sparse import by_entries

        window = length * max(1, _POINTERS_AT_A_TIME // length)
        for top in range(start, stop, window):
            pointers = self._pointers.read(top, min(stop, top + window) + 1)
            yield from by_entries(pointers, top, length, self.stored, self.n_rows)

    def column_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        if self.stored is None:
            return super().column_stretches(start, stop, length)
        from gpupca.sources.sparse import column_cuts

        return column_cuts(self, self._column_entries, start, stop, length)

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        start, stop, _ = rows.indices(self.n_rows)
        if columns is ALL:
            return self._read_rows(start, stop)
        step = max(1, _STRIP_BYTES * self.n_rows // max(1, self._values.size * self.dtype.itemsize))
        strips = [
            self._read_rows(strip.start, strip.stop)[:, columns].copy()
            for strip in self.row_stretches(start, stop, step)
        ]
        if self.stored is None:
            return np.concatenate(strips)
        import scipy.sparse

        return scipy.sparse.vstack(strips, format="csr").sorted_indices()

    def column_label(self, position: int) -> str:
        original = position if self.positions is None else int(self.positions[position])
        return self._original.column_label(original)

    def row_label(self, position: int) -> str:
        return self._original.row_label(position)

    @cached_property
    def _column_entries(self) -> Positions:
        counts, size = np.zeros(self._original.n_columns, np.intp), self._indices.size
        step = _STRIP_BYTES // counts.itemsize
        for first in range(0, size, step):
            np.add.at(counts, self._indices.read(first, min(size, first + step)), 1)
        return counts

    def _append(self, block: Block) -> None:
        values = block.values
        self.n_rows += values.shape[0]
        if block.weights is not None:
            self._weights.append(block.weights)
        # The blocks of a Dask array need not be of the kind that it declares.
        if self._original.stored is None:
            self._values.append(to_dense(values))
            return
        import scipy.sparse

        values = values if is_sparse(values) else scipy.sparse.csr_array(values)
        self._pointers.append(values.indptr[1:].astype(_POINTER) + self._values.size)
        self._indices.append(values.indices)
        self._values.append(values.data)

    def _read_rows(self, start: int, stop: int) -> Array:
        width = self._original.n_columns
        if self.stored is None:
            return self._values.read(start * width, stop * width).reshape(stop - start, width)
        import scipy.sparse

        pointers = self._pointers.read(start, stop + 1)
        first, last = int(pointers[0]), int(pointers[-1])
        arrays = self._values.read(first, last), self._indices.read(first, last)
        offsets = (pointers - first).astype(_INDEX if last - first < 1 << 31 else _POINTER)
        return scipy.sparse.csr_array((*arrays, offsets), shape=(stop - start, width))

    def _with_weights(self, block: Block) -> Block:
        stop = block.start + block.values.shape[0]
        return block._replace(weights=self._weights.read(block.start, stop))
