"""Dask data frames."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, Self

import numpy as np
import pandas as pd

from gpupca.errors import InputError
from gpupca.sources.base import Axis, Part, Source
from gpupca.sources.cell_values import Cell
from gpupca.sources.collection import (
    ChunkMap,
    ChunkSource,
    CollectionSource,
    check_dtype,
    guess_rows,
)
from gpupca.sources.columns import find_columns
from gpupca.sources.frame import FrameSource, first_cells, index_name
from gpupca.sources.frame_roles import TypedFrame
from gpupca.sources.parts import Deferred
from gpupca.sources.roles import SAMPLE_ROWS
from gpupca.support.arrays import DType, Floats, Positions, working_precision

# Values that `typed_roles` takes for a fraction that may be a time, and for a date.
_ANY_FLOAT, _ANY_INTEGER = 1e9 + 0.5, 20000101.0


class DaskFrameSource(TypedFrame, CollectionSource):
    rounds_integers = True

    rows_known = False
    rows_guessed = True

    def __init__(self, frame: Any) -> None:
        if not frame.columns.is_unique:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise InputError(f"The frame has several columns named {twice!r}. Rename them.")
        self._frame = frame
        self._id_column: list[Any] | None = None
        """None for no ids; empty for the index."""
        self.n_rows = guess_rows(frame.npartitions, len(frame.columns))
        index = frame._meta.index
        # An unnamed count starts again in each partition of a frame that was read from files.
        if index.name is not None or index.dtype.kind not in "iu" or frame.known_divisions:
            self.id_name = index_name(index)
        self._choose(list(frame.columns))

    def select(self, positions: Positions) -> "DaskFrameSource":
        chosen = self._selected(positions)
        chosen._choose([self._labels[position] for position in positions])
        return chosen

    def _with_ids(self, column: str | None) -> Self:
        labelled = copy.copy(self)
        if column is not None:
            position = find_columns(FrameSource(self._frame._meta), [column])[0]
            labelled.id_name, labelled._id_column = column, [self._frame.columns[position]]
        elif self.id_name is not None and self._id_column is None:
            labelled._id_column = []
        return labelled

    def check_numeric(self) -> None:
        self._empty.check_numeric()

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        # Naming the columns lets Dask read only those.
        needed = list(dict.fromkeys([*self._labels, *(self._id_column or [])]))
        partitions = self._frame[needed].to_delayed()
        graph = dict(partitions[0].dask)
        build = _Opener(needed, len(self._labels), self.dtype, self._id_column)
        return [Deferred(graph, (partition.key,), build) for partition in partitions]

    def lazily(self, each: ChunkMap) -> Any:
        meta = self._empty.wrap(np.empty((0, each.width), each.dtype), each.names)
        apply = _Apply(each.function, self._labels, self.dtype)
        return self._frame[self._labels].map_partitions(apply, meta=meta)

    def _are_numbers(self) -> list[bool]:
        return self._empty._are_numbers()

    def _samples(self, positions: Positions) -> Floats:
        # A look computes a partition. Floats are spared it unless their names are telling.
        dtypes = self._frame._meta.dtypes.iloc[positions]
        return np.array([_ANY_FLOAT if dtype.kind in "fc" else _ANY_INTEGER for dtype in dtypes])

    def _first_cells(self, positions: list[int]) -> list[list[Cell]]:
        labels = [self._labels[position] for position in positions]
        frame, tops, done = self._frame[labels], list[pd.DataFrame](), 0
        # A filter can leave the first partitions empty.
        while done < frame.npartitions and sum(map(len, tops)) < SAMPLE_ROWS:
            more = frame.partitions[done : 2 * done + 1]
            top = more.map_partitions(methodcaller("head", SAMPLE_ROWS)).compute()
            tops, done = [*tops, _in_order(top, labels)], 2 * done + 1
        return first_cells(pd.concat(tops), list(range(len(labels))))

    def _choose(self, labels: list[Any]) -> None:
        self._labels = labels
        self._empty = FrameSource(self._frame._meta[labels])
        self.names, self.n_columns = self._empty.names, len(labels)
        self.integer_labels = self._empty.integer_labels
        # A partition can hold fractions or NaN in a column that Dask took for whole numbers.
        self.dtype = working_precision(self._empty.dtype)


@dataclass(frozen=True)
class _Opener:
    labels: list[Any]
    n_columns: int
    """So many of the `labels` are data. The next may hold the ids."""
    dtype: DType
    id_column: list[Any] | None

    def __call__(self, partitions: list[pd.DataFrame]) -> Part:
        partition = _in_order(partitions[0], self.labels)
        if self.id_column:
            partition = partition.set_index(self.id_column, drop=False)
        source = FrameSource(partition.iloc[:, : self.n_columns])
        if self.id_column is not None:
            source.id_name = ""
            source = source.with_ids()
        return _checked(source, self.dtype).split(1)[0]


@dataclass(frozen=True)
class _Apply:
    function: Callable[[Source], Any]
    labels: list[Any]
    dtype: DType

    def __call__(self, partition: pd.DataFrame, partition_info: Any = None) -> Any:
        source = _checked(FrameSource(_in_order(partition, self.labels)), self.dtype)
        return self.function(ChunkSource(source, partition_info["number"], None))


def _in_order(partition: pd.DataFrame, labels: list[Any]) -> pd.DataFrame:
    """Dask knows the order of the columns from the first partition, and need not enforce it."""
    own = partition.columns.tolist()
    return partition[labels] if own != labels and set(own) == set(labels) else partition


def _checked(partition: Source, dtype: DType) -> Source:
    if partition.n_rows:
        partition.check_numeric()
        check_dtype(partition, dtype)
    return partition
