"""Rows of a stored sparse matrix: straight from CSR, and regrouped from any other order."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from gpupca.errors import InputError
from gpupca.sources.base import matrix_shape
from gpupca.sources.files.stored import Cursor, StoredArray
from gpupca.sources.locations.location import Location
from gpupca.sources.sparse import cuts, entry_limit
from gpupca.storage.scratch_arrays import ScratchArrays, open_scratch_arrays
from gpupca.support.arrays import FLOAT32, Array, DType

Entries: TypeAlias = tuple[Array, Array, Array]
"""Rows, columns and values."""

BATCH_ENTRIES = 1 << 20
# An entry in a batch, its sorted copy and its place in the order.
_BATCH_ENTRY_BYTES = 64
_POINTERS_AT_A_TIME = 1 << 16
_MOST_BINS = 1 << 12
_FIELDS = ("row", "column", "value")


class Compressed(NamedTuple):
    """The three arrays of CSR or CSC."""

    indptr: StoredArray
    indices: StoredArray
    data: StoredArray


def from_compressed(
    arrays: Compressed, shape: tuple[int, ...], by_rows: bool
) -> "CompressedRows | Regrouped":
    rows, columns = matrix_shape(shape)
    if by_rows:
        return CompressedRows(arrays, (rows, columns))
    transposed = CompressedRows(arrays, (columns, rows))
    entries = partial(_transposed_entries, transposed)
    return Regrouped(
        arrays.data.location,
        (rows, columns),
        arrays.data.dtype,
        arrays.data.shape[0],
        entries,
        transposed.part_bytes,
    )


class CompressedRows:
    sliceable = False

    def __init__(self, arrays: Compressed, shape: tuple[int, int]) -> None:
        indptr, indices, data = self._arrays = arrays
        self.location, self.shape, self.dtype = data.location, shape, _sparse_dtype(data.dtype)
        if not (
            min(shape) >= 0
            and indptr.shape == (shape[0] + 1,)
            and len(data.shape) == 1
            and indices.shape == data.shape
            and {indptr.dtype.kind, indices.dtype.kind} <= {"i", "u"}
        ):
            raise _damaged(self.location, "its arrays do not match its shape")
        self.location.check_size(
            sum(array.nbytes for array in arrays), max(array.chunk_bytes for array in arrays)
        )
        self._count = data.shape[0]
        self.stored: int | None = self._count
        self.costly = any(array.compressed for array in arrays)
        self.part_bytes = sum(array.reading_bytes(array.slab_bytes) for array in arrays)
        rows_per_chunk = shape[0] * data.chunk_rows // max(1, self._count)
        self.grain = max(1, shape[0] if data.streamed else rows_per_chunk)

    def rows(self, start: int, stop: int, length: int) -> Iterator[Array]:
        most = entry_limit(length, self._count, self.shape[0])
        with ExitStack() as stack:
            indptr, indices, data = (
                Cursor(stack.enter_context(array.opened()), array.slab_rows, array.shape[0])
                for array in self._arrays
            )
            window = length * max(1, _POINTERS_AT_A_TIME // length)
            for top in range(start, stop, window):
                pointers = indptr.take(top, min(stop, top + window) + 1).astype(np.int64)
                self._check_pointers(pointers, top)
                for first, last in cuts(pointers, length, most):
                    low, high = int(pointers[first]), int(pointers[last])
                    self.location.check_size(chunk=(high - low) * (self.dtype.itemsize + 4))
                    empty = np.empty(0, np.int32)
                    columns = indices.take(low, high) if high > low else empty
                    values = data.take(low, high) if high > low else empty
                    yield self._block(pointers[first : last + 1] - low, columns, values)

    def _check_pointers(self, pointers: Array, top: int) -> None:
        """SciPy trusts pointers and indices, and would write outside its arrays."""
        rising = (pointers[1:] >= pointers[:-1]).all()
        at_end = top + len(pointers) - 1 == self.shape[0]
        starts_right = pointers[0] == 0 if top == 0 else pointers[0] >= 0
        ends_right = pointers[-1] == self._count if at_end else pointers[-1] <= self._count
        if not (rising and starts_right and ends_right):
            raise _damaged(self.location, "its row pointers are out of order")

    def _block(self, pointers: Array, columns: Array, values: Array) -> Array:
        _check_indices(self.location, columns, self.shape[1])
        index = _index_dtype(max(self.shape[1], len(columns)))
        # Copies, because sorting works in place.
        arrays = values.astype(self.dtype), columns.astype(index), pointers.astype(index)
        block = scipy.sparse.csr_array(arrays, shape=(len(pointers) - 1, self.shape[1]))
        block.sum_duplicates()
        return block


class Regrouped:
    """Entries in any order. One read sorts them into bins of rows, on disk if they are many."""

    sliceable = False
    costly = True

    def __init__(
        self,
        location: Location,
        shape: tuple[int, int],
        dtype: DType,
        stored: int,
        entries: Callable[[], Iterator[Entries]],
        reading_bytes: int,
    ) -> None:
        self.location, self.shape, self.dtype = location, shape, _sparse_dtype(dtype)
        if min(*shape, stored) < 0:
            raise _damaged(location, "it declares a negative size")
        index = _index_dtype(max(shape))
        self._record = np.dtype(list(zip(_FIELDS, (index, index, self.dtype), strict=True)))
        location.check_size(stored * self._record.itemsize + 8 * shape[0])
        self._count, self._entries = stored, entries
        self.stored: int | None = stored
        self.grain = max(1, shape[0])
        self.part_bytes = reading_bytes + min(stored, BATCH_ENTRIES) * _BATCH_ENTRY_BYTES
        self.part_bytes += 16 * _bin_rows(shape[0])

    def rows(self, start: int, stop: int, length: int) -> Iterator[Array]:
        most = entry_limit(length, self._count, self.shape[0])
        for band in self._bands(self._entries(), range(self.shape[0]), self._count):
            for first, last in cuts(band.indptr, length, most):
                yield band if last - first == band.shape[0] else band[first:last]

    def _bands(self, batches: Iterator[Entries], rows: range, count: int) -> Iterator[Array]:
        """The `count` entries of these rows as CSR matrices, each about as large as a batch."""
        tops = rows[:: _bin_rows(len(rows))]
        with open_scratch_arrays(count * self._record.itemsize) as scratch:
            runs = dict(self._set_aside(scratch, entries, tops) for entries in batches)
            before = sum(runs.values(), np.zeros(len(tops) + 1, np.int64))
            for low, high in cuts(before, max(1, BATCH_ENTRIES // tops.step), BATCH_ENTRIES):
                pieces = (scratch.get(run, ends[low], ends[high]) for run, ends in runs.items())
                band, held = rows[low * tops.step : high * tops.step], before[high] - before[low]
                if held > BATCH_ENTRIES and len(band) > 1:
                    # Long rows have met in one bin, which is sorted into bins in its turn.
                    yield from self._bands(map(itemgetter(*_FIELDS), pieces), band, int(held))
                else:
                    yield self._band(pieces, band)

    def _set_aside(
        self, scratch: ScratchArrays, entries: Entries, tops: range
    ) -> tuple[int, Array]:
        """Returns the batch's number in `scratch`, and how many entries precede each bin."""
        rows, columns, _ = entries
        _check_indices(self.location, rows, self.shape[0])
        _check_indices(self.location, columns, self.shape[1])
        rows = rows.astype(self._record["row"], copy=False)
        bins = ((rows - tops.start) // tops.step).astype(np.uint16)
        order = np.argsort(bins, kind="stable")
        records = np.empty(len(order), self._record)
        for name, values in zip(_FIELDS, entries, strict=True):
            records[name] = values[order]
        counts = np.bincount(bins, minlength=len(tops))
        return scratch.put(records), np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)

    def _band(self, pieces: Iterator[Array], rows: range) -> Array:
        records = np.concatenate([np.empty(0, self._record), *pieces])
        places = records["row"] - rows.start, records["column"]
        shape = len(rows), self.shape[1]
        return scipy.sparse.coo_array((records["value"], places), shape=shape).tocsr()


def _bin_rows(rows: int) -> int:
    return max(1, -(-rows // _MOST_BINS))


def _transposed_entries(transposed: CompressedRows) -> Iterator[Entries]:
    lines, start = transposed.shape[0], 0
    length = max(1, min(BATCH_ENTRIES, lines * BATCH_ENTRIES // max(1, transposed.stored or 0)))
    for block in transposed.rows(0, lines, length):
        stop = start + block.shape[0]
        yield block.indices, np.repeat(np.arange(start, stop), np.diff(block.indptr)), block.data
        start = stop


def _check_indices(location: Location, indices: Array, extent: int) -> None:
    if indices.dtype.kind not in "iu" or (
        len(indices) and not 0 <= indices.min() <= indices.max() < extent
    ):
        raise _damaged(location, "an entry lies outside its shape")


def _damaged(location: Location, fault: str) -> InputError:
    return InputError(f"The sparse matrix in {location.label} is damaged: {fault}. Save it again.")


def _index_dtype(largest: int) -> DType:
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


def _sparse_dtype(dtype: DType) -> DType:
    """SciPy has no sparse float16."""
    native = dtype.newbyteorder("=")
    return FLOAT32 if native == np.float16 else native
