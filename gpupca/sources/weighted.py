"""Row weights, attached to the blocks of another source."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from gpupca.errors import OptionError
from gpupca.sources.base import Axis, Block, DerivedSource, Part, RowError, Source
from gpupca.sources.parts import changed
from gpupca.support.arrays import (
    DType,
    Floats,
    Positions,
    column_of,
    to_host,
    working_precision,
)

_RULE = "Weights must be finite and not negative; give 0 to leave a row out."


class WeightedSource(DerivedSource):
    """Weights from an array. They are looked up by position, so the rows must be counted first."""

    def __init__(self, source: Source, weights: object) -> None:
        super().__init__(source)
        self.weighted = True
        self.weights = _as_weights(weights, source)

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        assert self.rows_known, "A reader counts the rows before it reads weights from an array."
        parts = self.inner.split(count, axis)
        attach = partial(_attach, self.weights)
        return parts if axis == "columns" else [changed(part, attach) for part in parts]

    def select(self, positions: Positions) -> Source:
        return WeightedSource(self.inner.select(positions), self.weights)

    def with_ids(self, column: str | None = None) -> Source:
        return WeightedSource(self.inner.with_ids(column), self.weights)


def weighted_by_column(table: Source, positions: Positions, column: int) -> Source:
    """The columns of `table` at `positions`, with weights from another of its columns."""
    alone = table.select(np.array([column]))
    alone.check_numeric()
    if not (table.in_memory and table.rows_known):
        return _ColumnWeighted(table, positions, column)
    blocks = (block for part in alone.split(1) for block in part.blocks(1 << 20))
    weights = np.concatenate([np.empty(0), *(column_of(block.values, 0) for block in blocks)])
    return WeightedSource(table.select(positions), weights)


class _ColumnWeighted(DerivedSource):
    """Weights that are read along with the data, and cut from each block."""

    def __init__(self, table: Source, positions: Positions, column: int) -> None:
        super().__init__(table.select(positions))
        self._table, self._positions, self._column = table, positions, column
        # The weights may also be one of the columns to analyse, and are then read only once.
        read = np.array(list(dict.fromkeys([*positions.tolist(), column])))
        self._read = table.select(read)
        self.rounds_integers |= self.dtype.kind in "iu"
        self.dtype, self.part_bytes = working_precision(self.dtype), self._read.part_bytes
        self.weighted = self.copies_blocks = True
        place, label = read.tolist().index(column), table.column_label(column)
        self._cut = partial(_cut, len(positions), self.dtype, place, label)

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        if axis == "columns":
            return self.inner.split(count, axis)
        return [changed(part, self._cut) for part in self._read.split(count)]

    def select(self, positions: Positions) -> Source:
        return _ColumnWeighted(self._table, self._positions[positions], self._column)

    def with_ids(self, column: str | None = None) -> Source:
        return _ColumnWeighted(self._table.with_ids(column), self._positions, self._column)


def _attach(weights: Floats, block: Block) -> Block:
    return block._replace(weights=weights[block.start : block.start + block.values.shape[0]])


def _cut(width: int, dtype: DType, position: int, label: str, block: Block) -> Block:
    weights = column_of(block.values, position)
    row = _first_fault(weights)
    if row is not None:
        raise RowError(
            block.start + row,
            f"The weights in column {label} have {weights[row]} at row ",
            f". {_RULE}",
        )
    return block._replace(values=block.values[:, :width].astype(dtype, copy=False), weights=weights)


def _first_fault(weights: Floats) -> int | None:
    allowed = np.isfinite(weights) & (weights >= 0)
    return None if allowed.all() else int(np.argmin(allowed))


def _as_weights(given: Any, source: Source) -> Floats:
    try:
        array = np.ma.asarray(to_host(given.compute() if hasattr(given, "dask") else given))
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they have dtype {array.dtype}")
        weights: Floats = np.ma.filled(array.astype(np.float64, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"weights must be real numbers, but {error}. Give a number per row, or a column's name."
        ) from error
    if weights.ndim != 1 or (source.rows_known and len(weights) != source.n_rows):
        rows = f", but the data has {source.n_rows} rows" if source.rows_known else ""
        raise OptionError(f"weights has shape {weights.shape}{rows}. Give one weight per row.")
    source.check_row_order(given)
    row = _first_fault(weights)
    if row is not None:
        raise OptionError(f"weights has {weights[row]} at row {source.row_label(row)}. {_RULE}")
    return weights
