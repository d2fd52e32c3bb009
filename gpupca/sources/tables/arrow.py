"""Rows that Arrow holds: those of Parquet, and those that its CSV parser has read.

Nothing here calls `pyarrow.array`, `pyarrow.scalar` or `Array.to_numpy`, which import pandas.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from gpupca.options.reading import ReadOptions
from gpupca.outputs.cell_text import unguard
from gpupca.sources.tables.cells import STRAYS_PER_COLUMN, Cells, Piece, Stray, spread
from gpupca.sources.tables.numbers import Cell, NumberStyle, find_style
from gpupca.sources.tables.roles import as_text, find_roles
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
    sample: Any,
    pieces: Sequence[Batches],
    options: ReadOptions,
    *,
    label: str,
    n_rows: int,
    index: str | None = None,
) -> StreamedTable:
    """A source of typed columns. `sample` has the first rows; `index` names a stored index."""
    names = tuple(sample.schema.names)
    # Beyond the first column, which may count the rows, a numeric type says all there is to know.
    columns = [
        [0.0] if position and is_number(column.type) else to_cells(column)
        for position, column in enumerate(sample.columns)
    ]
    if len(columns) > 1 and is_number(sample.column(0).type) and set(columns[0]) <= {None}:
        columns[0] = [0.0]
    stored_index = names.index(index) if index in names else None
    roles = find_roles(names, columns, options, index=stored_index)
    texts = [columns[p] for p in roles.usual if not is_number(sample.column(p).type)]
    rows = zip(*texts, strict=True)
    style = find_style(rows, options.decimal, tuple(options.na_values), ",", label)
    narrow = frozenset(place for place, field in enumerate(sample.schema) if field.type in _NARROW)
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


def is_number(kind: Any) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def to_cells(array: Any) -> list[Cell]:
    if pa.types.is_temporal(array.type):
        unit = " " + array.type.unit if pa.types.is_duration(array.type) else ""
        texts = array.cast(pa.string()).to_pylist()
        # Times to the nanosecond would need pandas, and show a fraction even where it is zero.
        return [text and _without_zero_fraction(text) + unit for text in texts]
    return list(array.to_pylist())


def _without_zero_fraction(time: str) -> str:
    whole, _, fraction = time.partition(".")
    rest = fraction.lstrip("0")
    return time if rest[:1].isdigit() else whole + rest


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
