"""Arrow tables and record batches, and Polars frames, which share Arrow's memory."""

import copy
import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gpupca.errors import InputError
from gpupca.sources.base import ALL, SliceableSource
from gpupca.sources.columns import find_columns
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, Positions

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class ArrowSource(SliceableSource):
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
            self.usual_notes = (f"Left out the index: {', '.join(self._index)}.",)

    def usual_columns(self) -> Positions | None:
        is_data = [name not in self._index for name in self.names or ()]
        return None if all(is_data) else np.flatnonzero(is_data)

    def select(self, positions: Positions) -> "ArrowSource":
        chosen = super().select(positions)
        chosen._choose([self._types[position] for position in positions])
        return chosen

    def with_ids(self, column: str | None = None) -> "ArrowSource":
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
            if not (_is_plain(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind)):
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


def _header(names: Sequence[str] | None, result: Array) -> list[str]:
    return list(names or (f"x{position}" for position in range(result.shape[1])))


def _is_plain(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_narrow(kind: Any) -> bool:
    if pa.types.is_floating(kind):
        return bool(kind.bit_width <= 32)
    return bool(pa.types.is_boolean(kind) or (pa.types.is_integer(kind) and kind.bit_width <= 16))
