"""The source for every format that stores a matrix, dense or sparse, rather than a table."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np

from gpupca.errors import InputError, OptionError
from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Axis, Block, Part, Source
from gpupca.sources.columns import find_columns
from gpupca.sources.files.stored import Cursor, StoredArray
from gpupca.sources.locations.location import Location
from gpupca.support.arrays import (
    Array,
    DType,
    Positions,
    take_columns,
    working_precision,
)


class StoredMatrix(Protocol):
    """A small, picklable description of a matrix in a file."""

    location: Location
    shape: tuple[int, int]
    dtype: DType
    stored: int | None
    grain: int
    """Parts start at multiples of this many rows."""
    part_bytes: int
    costly: bool
    sliceable: bool

    def rows(self, start: int, stop: int, length: int) -> Iterator[Array]:
        """Consecutive dense or canonical CSR blocks of at most `length` rows."""


@dataclass(frozen=True, eq=False)
class _Stretch:
    matrix: Any
    dtype: DType
    missing: tuple[float, ...]
    positions: Positions | None = None
    ids: StoredArray | None = None
    axis: Axis = "rows"
    start: int = 0
    stop: int = 0

    def blocks(self, length: int) -> Iterator[Block]:
        return self._row_blocks(length) if self.axis == "rows" else self._column_blocks(length)

    def _row_blocks(self, length: int) -> Iterator[Block]:
        with ExitStack() as stack:
            ids = self.ids and Cursor(
                stack.enter_context(self.ids.opened()), self.ids.slab_rows, self.stop
            )
            start = self.start
            for values in stack.enter_context(closing(self.matrix.rows(start, self.stop, length))):
                stop = start + values.shape[0]
                chosen = self._converted(take_columns(values, self.positions))
                yield Block(chosen, start, None, ids and ids.take(start, stop))
                start = stop

    def _column_blocks(self, length: int) -> Iterator[Block]:
        positions = np.arange(self.matrix.shape[1]) if self.positions is None else self.positions
        start = self.start
        with self.matrix.array.opened() as data:
            while start < self.stop:
                # Positions rise. The stored columns that are read stay within `length` too.
                first = int(positions[start])
                stop = min(self.stop, int(np.searchsorted(positions, first + length)))
                values = data[:, first : int(positions[stop - 1]) + 1]
                if values.shape[1] > stop - start:
                    values = take_columns(values, positions[start:stop] - first)
                yield Block(self._converted(values), start)
                start = stop

    def _converted(self, values: Array) -> Array:
        values = values.astype(self.dtype, copy=False)
        if self.missing:
            with np.errstate(over="ignore"):
                marks = np.array(self.missing, self.dtype)
            return np.where(np.isin(values, marks), self.dtype.type(np.nan), values)
        return values


class MatrixSource(Source):
    in_memory = False

    def __init__(
        self,
        matrix: StoredMatrix,
        options: ReadOptions,
        names: Sequence[str] | None = None,
        ids: StoredArray | None = None,
        id_name: str = "",
    ) -> None:
        label = matrix.location.label
        self.n_rows, self.n_columns = matrix.shape
        self.names = None if names is None else tuple(names)
        self.stored, self.part_bytes = matrix.stored, matrix.part_bytes
        self.sliceable, self.paths = matrix.sliceable, matrix.location.paths
        self.costly = matrix.costly or not matrix.location.is_local
        if matrix.dtype.hasobject:
            raise InputError(
                f"{label} holds text or Python objects, not numbers. A pickle is never loaded, "
                "because it can run code. Save the numbers alone, as from array.astype(float)."
            )
        _check_labels(matrix, self.names, ids)
        self._ids = None if options.id is False else ids
        self.id_name = None if self._ids is None else id_name
        missing = _numbers(options.na_values)
        _refuse_table_options(label, options, self.id_name, missing and self.stored is not None)
        native = matrix.dtype.newbyteorder("=")
        self.dtype = working_precision(native) if missing and native.kind in "biu" else native
        self.rounds_integers = self.dtype.kind != native.kind
        self._whole = _Stretch(matrix, self.dtype, missing)
        self._excluded = find_columns(self, options.exclude)

    def usual_columns(self) -> Positions | None:
        if len(self._excluded) == 0 or self.positions is not None:
            return None
        return np.delete(np.arange(self.n_columns), self._excluded)

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        extent, grain = (
            (self.n_rows, self._whole.matrix.grain) if axis == "rows" else (self.n_columns, 1)
        )
        grains = -(-extent // grain)
        count = max(1, min(count, grains))
        edges = [min(extent, grains * index // count * grain) for index in range(count + 1)]
        return [
            replace(self._whole, axis=axis, start=start, stop=stop)
            for start, stop in pairwise(edges)
        ]

    def select(self, positions: Positions) -> Self:
        chosen = self._selected(positions)
        assert chosen.positions is not None
        chosen._whole = replace(self._whole, positions=chosen.positions)
        in_order = bool((np.diff(chosen.positions) > 0).all())
        chosen.sliceable = self._whole.matrix.sliceable and in_order
        return chosen

    def with_ids(self, column: str | None = None) -> Source:
        if self._ids is None or column not in (None, self.id_name):
            return super().with_ids(column)
        labelled = copy.copy(self)
        labelled._whole = replace(self._whole, ids=self._ids)
        labelled.part_bytes += self._ids.reading_bytes(self._ids.slab_bytes)
        return labelled

    def row_label(self, position: int) -> str:
        if self._ids is None:
            return str(position)
        with self._ids.opened() as ids:
            return f"{position} (id {ids[position : position + 1][0]})"


def _numbers(texts: Sequence[str]) -> tuple[float, ...]:
    """A matrix holds no text, so only the spellings that are numbers can occur in it."""
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return tuple(numbers)


def _check_labels(
    matrix: StoredMatrix, names: Sequence[str] | None, ids: StoredArray | None
) -> None:
    counts = (None if ids is None else ids.shape, None if names is None else (len(names),))
    for count, extent, what in zip(counts, matrix.shape, ("rows", "columns"), strict=True):
        if count not in (None, (extent,)):
            raise InputError(
                f"{matrix.location.label} is damaged: it has {extent:,} {what}, but their names "
                f"have shape {count}. Export it again."
            )
    if ids is not None:
        ids.check_size()


def _refuse_table_options(
    label: str, options: ReadOptions, id_name: str | None, marks_sparse: object
) -> None:
    """Ignoring one of these would give another result than the user meant."""
    unusable = {
        "id": not (options.id is None or options.id is False or options.id == id_name),
        "skip_rows": options.skip_rows,
        "na_values": marks_sparse,
    }
    for name, given in unusable.items():
        if given:
            raise OptionError(
                f"{name}={getattr(options, name)!r} is for tables, but {label} holds a "
                f"{'sparse ' * (name == 'na_values')}matrix. Leave the option out."
            )
