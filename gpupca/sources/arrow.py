"""Arrow tables and record batches, and Polars frames, which share Arrow's memory."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gpupca.errors import InputError
from gpupca.sources.base import ALL, SliceableSource
from gpupca.sources.cell_values import Cell
from gpupca.sources.columns import find_columns
from gpupca.sources.frame_roles import SAMPLED_ROWS, TypedFrame
from gpupca.sources.roles import SAMPLE_ROWS
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, Floats, Positions

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ArrowSource(TypedFrame, SliceableSource):
    rounds_integers = True

    def __init__(self, table: Any) -> None:
        self._kind = type(table)
        self._table = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table
        self._ids: Any = None
        self.n_rows, self.n_columns = table.num_rows, table.num_columns
        self.names = tuple(table.schema.names)
        self._choose(table.schema.types)
        self._index = index_columns(table.schema)
        if self._index:
            self.id_name = index_header(self._index[0])

    def select(self, positions: Positions) -> "ArrowSource":
        chosen = self._selected(positions)
        chosen._choose([self._types[position] for position in positions])
        return chosen

    def _with_ids(self, column: str | None) -> Self:
        labelled = copy.copy(self)
        if column is None and self._index and self._ids is None:
            labelled._ids = self._table.column(self._index[0])
        if column is not None:
            position = int(find_columns(ArrowSource(self._table), [column])[0])
            labelled.id_name, labelled._ids = column, self._table.column(position)
        return labelled

    def read_ids(self, rows: slice) -> Array:
        return None if self._ids is None else np.array(self._ids[rows].to_pylist(), dtype=object)

    def check_numeric(self) -> None:
        for position, kind in enumerate(self._types):
            if not is_number(kind):
                raise InputError(
                    f"Column {self.column_label(position)} has type {kind}, but PCA needs real "
                    "numbers. Cast it, or choose the other columns with columns=."
                )

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        table = self._table
        if columns is not ALL:
            table = table.select(np.arange(table.num_columns)[columns].tolist())
        table = table[rows]
        if not self._plain:
            floats = pa.from_numpy_dtype(self.dtype)
            cast = [column.cast(floats, safe=False) for column in table.columns]
            table = pa.Table.from_arrays(cast, names=table.column_names)
        [batch] = table.combine_chunks().to_batches()
        values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        return values.astype(self.dtype, copy=False)

    def wrap(self, result: Array, names: Sequence[str] | None) -> Any:
        return self._kind.from_arrays(list(result.T), names=_header(names, result))

    def with_roles(self) -> Self:
        source = super().with_roles()
        if source is not self and len(self._index) > 1:
            levels = [(self.names or ()).index(name) for name in self._index]
            usual = source._usual
            source._usual = np.setdiff1d(range(self.n_columns) if usual is None else usual, levels)
            source.left_out = {**source.left_out, **dict.fromkeys(levels[1:], "index")}
        return source

    def _index_position(self) -> int | None:
        return (self.names or ()).index(self._index[0]) if self._index else None

    def _are_numbers(self) -> list[bool]:
        numeric = set(filter(is_number, set(self._types)))
        return [kind in numeric for kind in self._types]

    def _samples(self, positions: Positions) -> Floats:
        numeric = self if len(positions) == self.n_columns else self.select(positions)
        return np.asarray(np.fmax.reduce(numeric.read(slice(SAMPLED_ROWS), ALL)))

    def _first_cells(self, positions: list[int]) -> list[list[Cell]]:
        return [to_cells(self._table.column(position)[:SAMPLE_ROWS]) for position in positions]

    def _choose(self, types: list[Any]) -> None:
        self._types, distinct = types, set(types)
        self._plain = all(_is_plain(kind) and kind != pa.float16() for kind in distinct)
        self.dtype = FLOAT32 if all(map(_is_narrow, distinct)) else FLOAT64


class PolarsSource(ArrowSource):
    def __init__(self, frame: Any) -> None:
        import polars

        # Arrow has no 128-bit integers.
        wide = {
            name: polars.Float64 for name, kind in frame.schema.items() if "Int128" in str(kind)
        }
        frame = frame.cast(wide) if wide else frame
        # The newest level shares the text columns too.
        super().__init__(frame.to_arrow(compat_level=polars.CompatLevel.newest()))

    def wrap(self, result: Array, names: Sequence[str] | None) -> Any:
        import polars

        return polars.from_numpy(result, schema=_header(names, result), orient="row")


def index_columns(schema: Any) -> list[str]:
    """The columns that gpupca or pandas wrote as row ids."""
    metadata = schema.metadata or {}
    if b"gpupca.id_column" in metadata:
        named = [json.loads(metadata[b"gpupca.id_column"])]
    else:
        named = json.loads(metadata.get(b"pandas", "{}")).get("index_columns", [])
    return [name for name in named if name in schema.names]


def index_header(column: str) -> str:
    return "" if _UNNAMED_INDEX.fullmatch(column) else column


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


def _header(names: Sequence[str] | None, result: Array) -> list[str]:
    return list(names or (f"x{position}" for position in range(result.shape[1])))


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_narrow(kind: Any) -> bool:
    if pa.types.is_floating(kind):
        return bool(kind.bit_width <= 32)
    return bool(pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind.bit_width <= 16))
