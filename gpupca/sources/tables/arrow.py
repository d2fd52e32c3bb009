"""Rows that Arrow holds: those of Parquet, and those that its CSV parser has read.

Nothing here calls `pyarrow.array`, `pyarrow.scalar` or `Array.to_numpy`, which import pandas.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from gpupca.options.reading import ReadOptions
from gpupca.outputs.cell_text import unguard
from gpupca.sources.arrow import is_number, to_cells
from gpupca.sources.cell_values import Cell, NumberStyle, as_text, find_style
from gpupca.sources.roles import typed_roles
from gpupca.sources.tables.cells import STRAYS_PER_COLUMN, Cells, Piece, Stray, spread
from gpupca.sources.tables.source import StreamedTable, TableLayout
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, DType, Floats

_NARROW = {pa.float32(), pa.float16(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16(), pa.uint16()}


class Batches(Protocol):
    """A picklable stretch of a typed table, such as a row group."""

    @property
    def start(self) -> int: ...

    def batches(self, positions: Sequence[int]) -> Iterator[Any]:
        """Record batches of these columns, in this order."""


def open_arrow(
    schema: Any,
    samples: Floats,
    read_top: Callable[[list[int]], Sequence[Any]],
    pieces: Sequence[Batches],
    options: ReadOptions,
    *,
    label: str,
    n_rows: int,
    index: str | None = None,
) -> StreamedTable:
    """A source of typed columns. `index` names a stored index.

    `read_top` gives the first rows of some columns, and `samples` are those of `typed_roles`.
    """
    names, are_numbers = tuple(schema.names), list(map(is_number, schema.types))
    columns: dict[int, list[Cell]] = {}

    def read_cells(positions: list[int]) -> list[list[Cell]]:
        columns.update(zip(positions, map(to_cells, read_top(positions)), strict=True))
        return list(columns.values())

    stored_index = names.index(index) if index in names else None
    roles = typed_roles(
        names, samples, are_numbers, read_cells, options, n_rows=n_rows, index=stored_index
    )
    texts = [columns[p] for p in roles.usual if not are_numbers[p] and roles.kinds[p] == "number"]
    rows = zip(*texts, strict=True)
    style = find_style(rows, options.decimal, tuple(options.na_values), ",", label)
    narrow = frozenset(place for place, field in enumerate(schema) if field.type in _NARROW)
    table = TableLayout(label, names, roles, style, style.notes, narrow)
    return StreamedTable(table, _TypedBody(pieces), n_rows, rows_known=True)


@dataclass(frozen=True)
class _TypedBody:
    stretches: Sequence[Batches]
    in_memory = False

    def pieces(self, count: int) -> Sequence[Sequence[Piece]]:
        pieces = [_TypedPiece(stretch) for stretch in self.stretches]
        count = max(1, min(count, len(pieces)))
        edges = [len(pieces) * index // count for index in range(count + 1)]
        return [pieces[start:stop] for start, stop in pairwise(edges)]

    def place(self, row: int) -> None:
        return None


@dataclass(frozen=True)
class _TypedPiece:
    stretch: Batches

    @property
    def start(self) -> int:
        return self.stretch.start

    def read(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Cells]:
        positions = list(dict.fromkeys([*numbers, *labels]))
        for batch in self.stretch.batches(positions):
            yield ArrowCells(batch, positions)


class ArrowCells:
    flaw = None
    summaries = 0

    def __init__(self, batch: Any, positions: Sequence[int], guarded: bool = False) -> None:
        """`positions` says which of the file's columns those of `batch` are."""
        self._batch = batch
        self._places = {position: place for place, position in enumerate(positions)}
        self._guarded = guarded

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    def numbers(
        self, columns: Sequence[int], style: NumberStyle, dtype: DType
    ) -> tuple[Array, list[Stray]]:
        if not (len(self) and columns):
            return np.empty((len(self), len(columns)), dtype), []
        chosen = self._batch.select([self._places[column] for column in columns])
        strays: list[Stray] = []
        floating = pa.float32() if dtype == FLOAT32 else pa.float64()
        if set(chosen.schema.types) != {floating}:
            converted = [
                _to_floats(array, floating, column, style, strays)
                for array, column in zip(chosen.columns, columns, strict=True)
            ]
            chosen = pa.RecordBatch.from_arrays(converted, chosen.schema.names)
        return chosen.to_tensor(null_to_nan=True, row_major=False).to_numpy(), strays

    def probe(self, column: int, count: int) -> list[str]:
        array = self._batch.column(self._places[column])
        offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
        return [array[row].as_py() for row in spread(np.flatnonzero(np.diff(offsets)), count)]

    def labels(self, column: int) -> Array:
        array = self._batch.column(self._places[column])
        if not array.null_count and (pa.types.is_integer(array.type) or array.type == pa.float64()):
            return np.from_dlpack(array)
        texts = map(as_text, to_cells(array))
        return np.fromiter(map(unguard, texts) if self._guarded else texts, object, len(array))


def _to_floats(
    array: Any, floating: Any, column: int, style: NumberStyle, strays: list[Stray]
) -> Any:
    if is_number(array.type):
        return array.cast(floating, safe=False)
    if style.decimal == "." and array.type == pa.string():
        try:
            return array.cast(floating)
        except pa.ArrowInvalid:
            pass
    values = _read_text(array, column, style, strays)
    return pa.Array.from_buffers(floating, len(values), [None, pa.py_buffer(values)])


def _read_text(array: Any, column: int, style: NumberStyle, strays: list[Stray]) -> Floats:
    """Arrow converts the bare numbers. Python reads what remains, each spelling once."""
    import pyarrow.compute as pc

    values = np.full(len(array), np.nan, FLOAT64)
    rest = np.arange(len(array))
    if array.type == pa.string():
        bare = pc.and_kleene(
            array.is_valid(), pc.match_substring_regex(array, f"^{style.pattern}$")
        )
        digits = pc.replace_substring_regex(array.filter(bare), f"[{style.group_marks}]", "")
        if style.decimal != ".":
            digits = pc.replace_substring(digits, style.decimal, ".")
        is_bare = np.from_dlpack(bare.cast(pa.uint8())).astype(bool)
        if len(digits):
            values[is_bare] = np.from_dlpack(digits.cast(pa.float64()))
        rest, array = rest[~is_bare], array.filter(pc.invert(bare))
    known: dict[str, float | None] = {}
    found = 0
    for row, cell in zip(rest.tolist(), to_cells(array), strict=True):
        text = as_text(cell)
        if text not in known:
            known[text] = style.read(text)
            if known[text] is None and (found := found + 1) <= STRAYS_PER_COLUMN:
                strays.append(Stray(row, column, text))
        values[row] = known[text]
    return values
