"""From a block as it was read to one ready for products: filled, shifted, weighted, scaled."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.rounding import unit_roundoff
from gpupca.sources import Block
from gpupca.support.arrays import (
    FLOAT64,
    Array,
    DType,
    Floats,
    is_sparse,
    row_of_entries,
    to_host,
    with_entries,
)

# A column whose mean exceeds twice its deviation is over 80% full, so a shift keeps it sparse.
_SPARSE_SLACK = 2.0
_FEWEST_ROWS = 32
_EXACT_INTEGERS = 2.0**53
_DIGITS_BEYOND_FLOAT64 = (1 << 11) - 1


class Prepared(NamedTuple):
    values: Array
    """Dense on the backend's device, or sparse on the host. Valid until the next is taken."""
    roots: Array | None = None
    """Square roots of the row weights, on the device. `values` has been multiplied by them."""
    rounding: float = 0.0
    """The relative error that preparing may have put on each value."""


def choose_shift(
    mean: Floats, spread: Floats, precision: DType, slack: float, sparse: bool
) -> Floats | None:
    """What to subtract before a product, so that centring after it cancels few digits.

    None if no mean exceeds `slack` times its spread. The shift has few significant bits, which
    keeps products of whole numbers exact, and equals the value of a constant column.
    """
    far = np.abs(mean) > (max(slack, _SPARSE_SLACK) if sparse else slack) * spread
    if not far.any():
        return None
    grid = np.ldexp(0.25, np.frexp(spread)[1])
    shift = np.where(spread > 0, np.rint(mean / grid) * grid, mean)
    return (shift * far if sparse else shift).astype(precision).astype(np.float64)


@dataclass(frozen=True)
class RowPreparation:
    precision: DType
    drop_missing: bool = False
    fill: Floats | None = None
    shift: Floats | None = None

    def __call__(self, blocks: Iterable[Block], backend: Backend) -> Iterator[Prepared]:
        prepare = None
        for block in kept_rows(blocks, backend, self.drop_missing):
            prepare = prepare or self.on(backend, block.weights is not None)
            yield prepare(block)

    def on(self, backend: Backend, weighted: bool) -> Callable[[Block], Prepared]:
        """The function that prepares one task's blocks, whose rows must all count."""
        preparer = Preparer(backend, self.precision, self.shift, self.fill, weighted)

        def prepare(block: Block) -> Prepared:
            weights = block.weights
            roots = None if weights is None else np.sqrt(weights).astype(self.precision)
            on_device = None if roots is None else backend.upload(roots)
            return Prepared(preparer(block.values, roots), on_device, preparer.rounding)

        return prepare


@dataclass(frozen=True)
class ColumnPreparation:
    """Prepares blocks of columns and transposes them, so that passes can treat them as rows."""

    precision: DType
    fill: Floats | None
    shift: Floats | None
    factor: Floats | None
    weights: Floats | None
    """Of every row; 0 leaves the row out."""

    def __call__(self, blocks: Iterable[Block], backend: Backend) -> Iterator[Prepared]:
        kept = None if self.weights is None else self.weights > 0
        roots = None if self.weights is None else np.sqrt(self.weights[kept]).astype(self.precision)
        preparer = Preparer(
            backend, self.precision, self.shift, self.fill, roots is not None, self.factor
        )
        for values, start, *_ in blocks:
            if kept is not None and not kept.all():
                values = _take_rows(values, kept, backend)
            prepared = preparer(values, roots, slice(start, start + values.shape[1]))
            yield Prepared(prepared.T, None, preparer.rounding)


class Preparer:
    """Holds one task's buffer, and its copy of the per-column vectors on the device."""

    def __init__(
        self,
        backend: Backend,
        precision: DType,
        shift: Floats | None,
        fill: Floats | None,
        weighted: bool = False,
        factor: Floats | None = None,
    ) -> None:
        self._backend = backend
        self._precision = precision
        self._shifter = backend.shifter(
            precision, weighted or fill is not None or factor is not None
        )
        self._on_host = (shift, fill, factor)
        # Weights and factors are rounded themselves, and so are their products.
        operations = (shift is not None or fill is not None) + 2 * (weighted + (factor is not None))
        self.rounding = operations * unit_roundoff(precision)
        # Filling follows the shift, because a large mean would round in the working precision.
        shifted_fill = fill if fill is None or shift is None else fill - shift
        self._on_device = tuple(
            None if vector is None else backend.upload(vector, precision)
            for vector in (shift, shifted_fill, factor)
        )

    def __call__(self, values: Array, roots: Array = None, columns: slice | None = None) -> Array:
        sparse = is_sparse(values)
        shift, fill, factor = (
            vector if vector is None or columns is None else vector[columns]
            for vector in (self._on_host if sparse else self._on_device)
        )
        if sparse:
            return _prepare_sparse(values, self._precision, shift, fill, roots, factor)
        xp = self._backend.xp
        if shift is not None and _has_more_digits(values.dtype, self._on_host[0]):
            values, shift = _exactly_less(values, shift), None
        result = self._shifter(values, shift)
        if fill is not None:
            xp.copyto(result, fill, where=~xp.isfinite(values))
        if roots is not None:
            result *= self._backend.upload(roots)[:, None]
        if factor is not None:
            result *= factor
        return result


def less(values: Array, shift: Floats) -> Floats:
    """`values - shift` as a new float64 array, rounded only after the subtraction."""
    if _has_more_digits(values.dtype, shift):
        return np.asarray(_exactly_less(values, shift))
    return np.asarray(np.subtract(values, shift, dtype=FLOAT64))


def _exactly_less(values: Array, shift: Array) -> Array:
    coarse, rest = _split_digits(values)
    return (coarse - shift) + rest


def _has_more_digits(dtype: DType, shift: Array) -> bool:
    """Whether a cast to float64 could round away what is left of a value after the shift."""
    if dtype.kind == "f" or dtype.itemsize < 8:
        return dtype.itemsize > 8
    return bool(np.abs(shift).max() >= _EXACT_INTEGERS / 2)


def _split_digits(values: Array) -> tuple[Array, Array]:
    """Two float64 arrays that add up to 64-bit integers, or to extended floats, exactly."""
    if values.dtype.kind == "f":
        coarse = values.astype(FLOAT64)
        return coarse, (values - coarse).astype(FLOAT64)
    rest = values & _DIGITS_BEYOND_FLOAT64
    return (values - rest).astype(FLOAT64), rest.astype(FLOAT64)


def shortened(blocks: Iterator[Block], backend: Backend) -> Iterator[Block]:
    """Cut blocks of very long rows, which are sized for products, so that they stay in cache."""
    for block in blocks:
        values = block.values
        rows = max(_FEWEST_ROWS, backend.block_bytes // (4 * values.shape[1]))
        if is_sparse(values) or not values.flags.c_contiguous or len(values) <= 2 * rows:
            yield block
        else:
            yield from cut(block, rows)


def cut(block: Block, length: int) -> Iterator[Block]:
    values, start, weights, _ = block
    for first in range(0, values.shape[0], length):
        rows = slice(first, first + length)
        yield Block(values[rows], start + first, None if weights is None else weights[rows])


def kept_rows(blocks: Iterable[Block], backend: Backend, drop_missing: bool) -> Iterator[Block]:
    """Leave out rows of weight 0 and, if asked, rows with a missing value."""
    for values, start, weights, _ in blocks:
        kept = rows_to_keep(values, weights, backend, drop_missing)
        if kept is not None and not kept.all():
            values = _take_rows(values, kept, backend)
            weights = None if weights is None else weights[kept]
        if values.shape[0]:
            yield Block(values, start, weights)


def rows_to_keep(
    values: Array, weights: Floats | None, backend: Backend, drop_missing: bool
) -> Array:
    """A host mask, or None for all rows."""
    kept = None if weights is None else weights > 0
    if not drop_missing or values.dtype.kind != "f":
        return kept
    if is_sparse(values):
        complete = np.ones(values.shape[0], bool)
        complete[row_of_entries(values, np.flatnonzero(~np.isfinite(values.data)))] = False
    else:
        complete = to_host(backend.xp.isfinite(values).all(axis=1))
    return complete if kept is None else complete & kept


def dense_pieces(block: Array, length: int, backend: Backend) -> Iterator[tuple[slice, Array]]:
    """A prepared block as dense arrays on the device, with the rows that each one holds."""
    rows = block.tocsr() if is_sparse(block) else block
    for start in range(0, rows.shape[0], length):
        stretch = slice(start, start + length)
        piece = rows[stretch]
        yield stretch, backend.densified(piece) if is_sparse(piece) else piece


def _take_rows(values: Array, kept: Array, backend: Backend) -> Array:
    return values[kept if is_sparse(values) else backend.upload(kept)]


def _prepare_sparse(
    matrix: Array, precision: DType, shift: Array, fill: Array, roots: Array, factor: Array
) -> Array:
    shifting = shift is not None and shift.any()
    entries = matrix.data.astype(FLOAT64 if shifting else precision, copy=False)
    if fill is not None:
        entries = np.where(np.isfinite(entries), entries, fill[matrix.indices])
    if shifting:
        rest = None
        if _has_more_digits(matrix.dtype, shift):
            coarse, rest = _split_digits(matrix.data)
            present = np.isfinite(coarse)
            entries, rest = np.where(present, coarse, entries), np.where(present, rest, 0.0)
        shifted = with_entries(matrix, entries) - _repeated_row(shift, matrix)
        matrix = shifted if rest is None else shifted + with_entries(matrix, rest)
        entries = matrix.data
    if roots is not None:
        entries = entries * np.repeat(roots, np.diff(matrix.indptr))
    if factor is not None:
        entries = entries * factor[matrix.indices]
    return with_entries(matrix, entries.astype(precision, copy=False))


def _repeated_row(row: Floats, like: Array) -> Array:
    count = like.shape[0]
    columns = np.flatnonzero(row)
    pointers = np.arange(count + 1) * len(columns)
    parts = (np.tile(row[columns], count), np.tile(columns, count), pointers)
    return type(like)(parts, shape=like.shape)
