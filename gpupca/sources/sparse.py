"""SciPy sparse matrices."""

import threading
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from gpupca.sources.base import ALL, SliceableSource, matrix_shape
from gpupca.support.arrays import Array, Positions

# Uneven rows may give a block this many times the entries that its length was chosen for.
_UNEVENNESS = 1.5
_LEAST_ENTRY_LIMIT = 1 << 16


class SparseSource(SliceableSource):
    copies_blocks = False

    def __init__(self, matrix: Array) -> None:
        self.n_rows, self.n_columns = matrix_shape(matrix.shape)
        self.dtype = matrix.dtype
        self.stored = int(matrix.nnz)
        self._matrix = _CanonicalOnFirstUse(matrix)
        if not self._matrix.is_canonical:
            self.setup_bytes = self.stored * (self.dtype.itemsize + 8) + 8 * self.n_rows

    def unconverted(self) -> Array:
        given = self._matrix.given
        usable = self.positions is None and given.format in ("csr", "csc", "coo")
        return given if usable and not self._matrix.is_canonical else None

    def row_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        matrix = self._matrix.get()
        return by_entries(matrix.indptr[start : stop + 1], start, length, matrix.nnz, self.n_rows)

    def column_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        if length >= self.n_columns:
            return super().column_stretches(start, stop, length)
        return column_cuts(self, self._matrix.column_entries(), start, stop, length)

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        values = _row_view(self._matrix.get(), rows)
        if isinstance(columns, slice):
            return values if columns == ALL else values[:, columns]
        chosen = values[:, columns]
        chosen.sort_indices()
        return chosen


class _CanonicalOnFirstUse:
    """Sorted CSR with no duplicates. Converting waits until the plan has allowed its memory."""

    def __init__(self, matrix: Array) -> None:
        self.given = self._matrix = matrix
        self._lock = threading.Lock()
        self._column_entries: Positions | None = None
        self.is_canonical = matrix.format == "csr" and bool(matrix.has_canonical_format)

    def get(self) -> Array:
        with self._lock:
            if not self.is_canonical:
                self._matrix = self._matrix.tocsr(copy=True)
                self._matrix.sum_duplicates()
                self.is_canonical = True
        return self._matrix

    def column_entries(self) -> Positions:
        matrix = self.get()
        with self._lock:
            if self._column_entries is None:
                # Unlike `bincount`, this makes no wider copy of the indices.
                self._column_entries = np.zeros(matrix.shape[1], np.intp)
                np.add.at(self._column_entries, matrix.indices, 1)
            return self._column_entries


def column_cuts(
    source: SliceableSource, entries: Positions, start: int, stop: int, length: int
) -> Iterator[slice]:
    """The columns of each block, where `entries` counts those of every stored column."""
    counts = (entries if source.positions is None else entries[source.positions])[start:stop]
    pointers = np.concatenate([[0], counts.cumsum()])
    return by_entries(pointers, start, length, source.stored or 0, source.n_columns)


def by_entries(pointers: Array, top: int, length: int, stored: int, lines: int) -> Iterator[slice]:
    """Stretches of the rows or columns from `top`: shorter where they are fuller than usual."""
    for first, last in cuts(pointers, length, entry_limit(length, stored, lines)):
        yield slice(top + first, top + last)


def cuts(pointers: Array, most_lines: int, most_entries: int) -> Iterator[tuple[int, int]]:
    """Stretches of lines within both limits, where `pointers` counts the entries before each."""
    first, lines = 0, len(pointers) - 1
    while first < lines:
        reach = min(int(pointers[first]) + most_entries, int(pointers[-1]))
        fitting = int(np.searchsorted(pointers, pointers.dtype.type(reach), "right")) - 1
        last = max(first + 1, min(first + most_lines, fitting))
        yield first, last
        first = last


def entry_limit(length: int, stored: int, n_rows: int) -> int:
    return max(_LEAST_ENTRY_LIMIT, int(_UNEVENNESS * length * stored / max(1, n_rows)))


def _row_view(matrix: Array, rows: slice) -> Array:
    """Rows of a CSR matrix that share its memory: slicing and the constructor both copy."""
    start, stop, _ = rows.indices(matrix.shape[0])
    first, last = matrix.indptr[start], matrix.indptr[stop]
    view = scipy.sparse.csr_array((stop - start, matrix.shape[1]), dtype=np.float32)
    view.data = matrix.data[first:last]
    view.indices = matrix.indices[first:last]
    view.indptr = matrix.indptr[start : stop + 1] - first
    return view
