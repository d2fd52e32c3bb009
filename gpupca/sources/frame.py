"""pandas data frames."""

import copy
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from gpupca.errors import InputError, OptionError
from gpupca.sources.base import ALL, SliceableSource
from gpupca.sources.cell_values import Cell
from gpupca.sources.columns import find_columns
from gpupca.sources.frame_roles import SAMPLED_ROWS, TypedFrame
from gpupca.sources.roles import SAMPLE_ROWS
from gpupca.support.arrays import (
    FLOAT32,
    FLOAT64,
    Array,
    DType,
    Floats,
    Positions,
    working_precision,
)

_SMALL_CELLS = 1 << 14


class FrameSource(TypedFrame, SliceableSource):
    def __init__(self, frame: pd.DataFrame) -> None:
        self.n_rows, self.n_columns = frame.shape
        self.names = tuple(map(str, frame.columns.tolist()))
        self.integer_labels = "integer" in frame.columns.inferred_type
        self._frame = frame
        self._dtypes = frame.dtypes.tolist()
        self._kinds = set(self._dtypes)
        self._values = _shared_values(frame, self._kinds)
        self.copies_blocks = self.rounds_integers = self._values is None
        self.dtype = self._common_dtype()
        self._ids: pd.Index[Any] | pd.Series[Any] | None = None
        if not _only_counts(frame.index):
            self.id_name = index_name(frame.index)

    def _with_ids(self, column: str | None) -> Self:
        labelled = copy.copy(self)
        if column is not None:
            position = int(find_columns(FrameSource(self._frame), [column])[0])
            labelled.id_name, labelled._ids = column, self._frame.iloc[:, position]
        elif self.id_name is not None and self._ids is None:
            labelled._ids = self._frame.index
        return labelled

    def read_ids(self, rows: slice) -> Array:
        return None if self._ids is None else ids_of(self._ids, rows)

    def select(self, positions: Positions) -> "FrameSource":
        chosen = self._selected(positions)
        chosen._dtypes = [self._dtypes[position] for position in positions.tolist()]
        chosen._kinds = set(chosen._dtypes)
        chosen.dtype = chosen._common_dtype()
        return chosen

    def check_numeric(self) -> None:
        if all(_numeric_dtype(dtype) is not None for dtype in self._kinds):
            return
        for position, dtype in enumerate(self._dtypes):
            if _numeric_dtype(dtype) is None:
                raise InputError(
                    f"Column {self.column_label(position)} has dtype {dtype}, but PCA needs real "
                    "numbers. Convert it with pandas.to_numeric, make it the index, or choose "
                    "the other columns with columns=."
                )

    def check_row_order(self, weights: Any) -> None:
        index = self._frame.index
        reordered = isinstance(weights, pd.Series) and not weights.index.equals(index)
        if reordered and weights.index.isin(index).all():
            raise OptionError(
                "weights has the frame's index in another order. Give weights.loc[frame.index] "
                "to match them by label, or weights.to_numpy() to match them by position."
            )

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        if self._values is not None:
            return self._values[rows][:, columns]
        # Slicing the frame itself takes microseconds for each column that pandas holds apart.
        every = self._columns
        chosen = every[columns] if isinstance(columns, slice) else [every[at] for at in columns]
        pieces = [
            column[rows]
            if isinstance(column, np.ndarray)
            else column[rows].to_numpy(dtype=self.dtype, na_value=np.nan)
            for column in chosen
        ]
        joined = np.concatenate(pieces, dtype=self.dtype, casting="unsafe")
        return joined.reshape(len(pieces), -1).T

    def row_label(self, position: int) -> str:
        label = self._frame.index[position]
        return str(position) if str(label) == str(position) else f"{position} (index {label})"

    def wrap(self, result: Array, names: Sequence[str] | None) -> pd.DataFrame:
        columns = None if names is None else _header(tuple(names)).copy()
        return pd.DataFrame(result, index=self._frame.index, columns=columns, copy=False)

    def _are_numbers(self) -> list[bool]:
        return [dtype.kind in "biufc" for dtype in self._dtypes]

    def _samples(self, positions: Positions) -> Floats:
        if any(dtype.kind == "c" for dtype in self._kinds):
            # They are refused later, and must not pass for text.
            return np.full(len(positions), 0.5)
        columns = ALL if len(positions) == self.n_columns else positions
        return np.asarray(np.fmax.reduce(self.read_stored(slice(SAMPLED_ROWS), columns)))

    def _first_cells(self, positions: list[int]) -> list[list[Cell]]:
        return first_cells(self._frame, positions)

    @cached_property
    def _columns(self) -> list[Any]:
        # pandas has no public way to its columns but `items`, which makes a Series of each. That
        # takes 0.2 s for 20,000 columns, several times as long as their transform.
        return list(cast(Any, self._frame)._iter_column_arrays())

    def _common_dtype(self) -> DType:
        if self._values is not None:
            shared: DType = self._values.dtype
            return shared
        kinds = [_numeric_dtype(dtype) for dtype in self._kinds]
        narrow = all(kind is not None and working_precision(kind) == FLOAT32 for kind in kinds)
        return FLOAT32 if narrow else FLOAT64


def first_cells(frame: pd.DataFrame, positions: list[int]) -> list[list[Cell]]:
    cells = frame.iloc[:SAMPLE_ROWS, positions].to_numpy(object)
    return list(np.where(pd.isna(cells), np.array(None), cells).T.tolist())


def index_name(index: "pd.Index[Any]") -> str:
    return ", ".join(str(name) for name in index.names if name is not None)


def ids_of(labels: "pd.Index[Any] | pd.Series[Any]", rows: slice) -> Array:
    if isinstance(labels, pd.MultiIndex):
        return np.array([", ".join(map(str, levels)) for levels in labels[rows]], dtype=object)
    # A result keeps them, and must not change with the frame.
    ids = labels.array[rows].to_numpy(copy=True)
    return np.where(pd.isna(ids), np.array(None), ids) if ids.dtype == object else ids


def _only_counts(index: "pd.Index[Any]") -> bool:
    whole = index.dtype.kind in "iu" or len(index) == 0
    return index.name is None and whole and index.equals(pd.RangeIndex(len(index)))


@lru_cache(maxsize=8)
def _header(names: tuple[str, ...]) -> "pd.Index[Any]":
    """Building an index of text takes longer than mapping a small frame."""
    return pd.Index(names)


def _numeric_dtype(dtype: Any) -> DType | None:
    """The NumPy dtype behind a plain, nullable, Arrow or sparse column of real numbers."""
    plain = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
    return plain if dtype.kind in "biuf" and isinstance(plain, np.dtype) else None


def _shared_values(frame: pd.DataFrame, dtypes: set[Any]) -> Array | None:
    """The frame as one array, if it is small, or if pandas holds it as one and so need not copy."""
    if len(dtypes) != 1 or not isinstance(next(iter(dtypes)), np.dtype):
        return None
    if frame.size <= _SMALL_CELLS:
        return frame.to_numpy()
    # Slicing a frame whose columns lie apart is slow, and the first column tells of most of those.
    memory: Any = frame.iloc[:, 0].to_numpy()
    while isinstance(memory.base, np.ndarray):
        memory = memory.base
    if memory.nbytes < frame.size * next(iter(dtypes)).itemsize:
        return None
    top = frame.iloc[:1]
    return frame.to_numpy() if np.may_share_memory(top.to_numpy(), top.to_numpy()) else None
