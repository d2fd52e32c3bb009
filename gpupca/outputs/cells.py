"""Columns of cells as NumPy arrays, as Python values and as Arrow arrays."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpupca.support.arrays import Array


def as_column(cells: Any) -> Array:
    """A 1-D array. Mixed cells stay as they are, where NumPy would make text of the numbers."""
    if hasattr(cells, "__array__"):
        return np.asarray(cells)
    column = np.fromiter(cells, object)
    kinds = set(map(type, column))
    if kinds and all(issubclass(kind, bool | np.bool_) for kind in kinds):
        return column.astype(bool)
    if kinds and bool not in kinds and all(issubclass(kind, Real) for kind in kinds):
        whole = all(issubclass(kind, Integral) for kind in kinds)
        return np.array(column.tolist(), None if whole else np.float64)
    return column


def is_numeric(column: Array) -> bool:
    return column.dtype.kind in "iuf"


def as_python(column: Array) -> list[Any]:
    """Python's own values, with None for an empty cell."""
    if column.dtype.kind == "M" and np.datetime_data(column.dtype)[0] == "ns":
        # tolist would give integers.
        rounded = column.astype("M8[us]")
        exact = (rounded == column) | np.isnat(column)
        column = rounded if exact.all() else column.astype(str)
    if column.dtype != object:
        return list(column.tolist())
    return [cell.item() if isinstance(cell, np.number | np.bool_) else cell for cell in column]


def as_texts(column: Array) -> list[str | None]:
    return [None if cell is None else str(cell) for cell in as_python(column)]


def arrow_numbers(column: Array) -> Any:
    """Built from buffers, because `pyarrow.array` spends 0.3 s on importing pandas."""
    import pyarrow as pa

    dtype = np.dtype(np.float32) if column.dtype == np.float16 else column.dtype.newbyteorder("=")
    values = np.ascontiguousarray(column, dtype)
    kind = pa.from_numpy_dtype(dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def arrow_texts(texts: Sequence[str | None]) -> Any:
    import pyarrow as pa

    encoded = [(text or "").encode(errors="replace") for text in texts]
    present = np.packbits([text is not None for text in texts], bitorder="little") if texts else b""
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [pa.py_buffer(part) for part in (present, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)
