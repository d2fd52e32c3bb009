"""What Dask arrays and Dask frames share: each computed chunk is a source in memory."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import Axis, DerivedSource, Part, Source
from gpupca.support.arrays import Array, DType, Positions, is_sparse, to_host

# Only the plan rests on this guess. Finding out would take a pass.
_GUESSED_CHUNK_VALUES = 1 << 22
_CHECKED_VALUES = 1 << 18


class ChunkMap(NamedTuple):
    """A function of a chunk, and the columns that it returns."""

    function: Callable[[Source], Any]
    width: int
    names: Sequence[str] | None
    dtype: DType


class CollectionSource(Source):
    in_memory = False
    lazy = True
    """Whether the user gave a collection, and so expects one back."""

    @abstractmethod
    def lazily(self, each: ChunkMap) -> Any:
        """A collection of the same kind, whose chunks are made from this one's."""


def guess_rows(chunks: int, n_columns: int) -> int:
    return chunks * max(2, _GUESSED_CHUNK_VALUES // max(1, n_columns))


def check_dtype(chunk: Source, declared: DType) -> None:
    """Dask infers a dtype from a sample, or takes the user's word. The arithmetic relies on it."""
    if np.can_cast(chunk.dtype, declared):
        return
    for block in chunk.split(1)[0].blocks(1 + _CHECKED_VALUES // max(1, chunk.n_columns)):
        values = block.values.data if is_sparse(block.values) else to_host(block.values)
        with np.errstate(all="ignore"):
            if not np.array_equal(values.astype(declared), values, equal_nan=True):
                raise InputError(
                    f"The Dask collection declares a dtype that is read as {declared}, but it "
                    f"holds {chunk.dtype} values which that would change. Declare the true dtype, "
                    "or call astype('float64')."
                )


class ChunkSource(DerivedSource):
    """A chunk that names its rows by their place in the collection, as far as that is known."""

    def __init__(self, source: Source, number: int, start: int | None) -> None:
        super().__init__(source)
        self._number, self._start = number, start

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        return self.inner.split(count, axis)

    def select(self, positions: Positions) -> Source:
        return ChunkSource(self.inner.select(positions), self._number, self._start)

    def row_label(self, position: int) -> str:
        if self._start is None:
            return f"{self.inner.row_label(position)} of partition {self._number}"
        return str(self._start + position)

    def wrap(self, result: Array, names: Sequence[str] | None) -> Any:
        return self.inner.wrap(result, names)
