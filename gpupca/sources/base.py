"""What every kind of input looks like to the rest of the library."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.stamp import Stamp
from gpupca.support.arrays import Array, DType, Floats, Positions

Axis: TypeAlias = Literal["rows", "columns"]
ALL = slice(None)


class Block(NamedTuple):
    """Consecutive rows (or columns) of a source. Readers never write to `values`."""

    values: Array
    """A 2-D NumPy or CuPy array, or a SciPy CSR array in canonical form. NaN means missing."""
    start: int
    """Position of the first row (or column): in the source, or in its part if not `rows_known`."""
    weights: Floats | None = None
    ids: Array = None
    """A 1-D NumPy array with each row's id. Only the source from `with_ids` gives them."""

    def ids_or_positions(self, count: int) -> Array:
        """For a block of `count` rows from an ordered pass."""
        return np.arange(self.start, self.start + count) if self.ids is None else self.ids

    def ids_at(self, rows: Array) -> Array:
        """`ids_or_positions` for some of the block's rows."""
        return self.start + rows if self.ids is None else self.ids[rows]


class Part(Protocol):
    """A stretch of a source that one task reads on its own, maybe in another process."""

    def blocks(self, length: int) -> Iterator[Block]:
        """Yield the stretch in order, at most `length` rows (or columns) at a time.

        A block stays valid after the next is taken. A fault in a row is raised as a `RowError`.
        """


class RowError(InputError):
    """A fault at `position`, which is counted like `Block.start`.

    A part may not know where it begins, so the pass puts the row's label between the two texts.
    """

    def __init__(self, position: int, before: str, after: str) -> None:
        super().__init__(position, before, after)
        self.position, self.before, self.after = position, before, after

    def __str__(self) -> str:
        return f"{self.before}{self.position}{self.after}"

    def labelled(self, source: "Source", offset: int) -> InputError:
        return InputError(f"{self.before}{source.row_label(offset + self.position)}{self.after}")


class Source(ABC):
    """A matrix that can be read in blocks of rows."""

    n_rows: int
    n_columns: int
    dtype: DType
    names: tuple[str, ...] | None = None
    positions: Positions | None = None
    """Where its columns are among those that are stored, once some have been chosen."""
    integer_labels: bool = False
    """Whether the user knows columns by whole numbers, which `names` holds as text."""
    stored: int | None = None
    """The number of stored entries if the blocks are sparse."""
    device: str = "cpu"
    """Where the blocks are: "cpu", or a GPU such as "cuda:0"."""
    sliceable: bool = False
    """Whether any rows or columns are cheap to reach: samples and column blocks need that."""
    copies_blocks: bool = True
    """False if reading a block takes no memory."""
    rounds_integers: bool = False
    """Whether values that are read as float64 may have been integers with more digits."""
    setup_bytes: int = 0
    """Memory that the source takes once reading starts."""
    in_memory: bool = True
    """False for files and Dask collections, whose parts are picklable and are run by Dask."""
    portable: bool = True
    """False if only this process can read the parts, so that no cluster is used."""
    rows_known: bool = True
    """If False, `n_rows` and `stored` are estimates."""
    rows_guessed: bool = False
    """True if those estimates rest on nothing, as for a Dask collection of unknown size."""
    costly: bool = False
    """Whether reading again costs far more than reading a local binary copy."""
    part_bytes: int = 0
    """Memory that reading one part takes besides its blocks, such as a decoded chunk."""
    weighted: bool = False
    """Whether the blocks carry weights."""
    id_name: str | None = None
    """The header of the row ids, which may be empty; None if the rows have no ids."""
    notes: tuple[str, ...] = ()
    """What a user should know about how the data was read."""
    usual_notes: tuple[str, ...] = ()
    """More notes, for when `usual_columns` decides."""
    left_out: Mapping[int, str] = {}
    """What each column holds that `usual_columns` lacks, if a user should be told."""
    paths: tuple[str, ...] = ()
    """The local files and folders that are read, which no output may replace."""
    stamps: tuple[Stamp, ...] = ()
    """Of the files that are read, from before their headers were. Every pass checks them."""

    def __repr__(self) -> str:
        rows = f"{'' if self.rows_known else 'about '}{self.n_rows:,}"
        sparse = "" if self.stored is None else "sparse "
        return f"<gpupca.Source: {rows} x {self.n_columns:,} {sparse}{self.dtype}>"

    @abstractmethod
    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        """Cut the source into consecutive parts: about `count`, if it has the choice."""

    def select(self, positions: Positions) -> "Source":
        """The same rows with only these columns, in this order. Parts must heed `positions`."""
        return self._selected(positions)

    def with_ids(self, column: str | None = None) -> "Source":
        """The same source with `ids` in its blocks, if it has any. A fit does not pay for them.

        With `column`, the ids are that column's values, whether or not it is among the chosen.
        """
        if column is not None:
            raise InputError(
                f"Column {column!r} cannot label the rows of this kind of data. Give a table or "
                "a data frame that has such a column."
            )
        return self

    def with_roles(self) -> "Source":
        """The same source, once it knows its ids and usual columns. A file does when it opens."""
        return self

    def usual_columns(self) -> Positions | None:
        """The columns to analyse when none are chosen; None for all."""
        return None

    def unconverted(self) -> Array:
        """The sparse matrix as it was given, if reading blocks would convert it; otherwise None."""
        return None

    def via_scratch(self) -> "Source":
        """The same rows with a smaller `part_bytes`, by way of a temporary file; else itself."""
        return self

    def check_numeric(self) -> None:
        """Refuse anything but real numbers. Called once the columns have been chosen."""
        if self.dtype.kind not in "biuf":
            raise InputError(
                f"The data has dtype {self.dtype}, but PCA needs real numbers (float, integer or "
                f"bool). {_FIXES.get(self.dtype.kind, 'Convert it to numbers first')}."
            )

    def check_row_order(self, weights: Any) -> None:  # noqa: B027
        """Weights are taken by position. Refuse those whose own labels say otherwise."""

    def column_label(self, position: int) -> str:
        """How a message names a column."""
        if self.names:
            return repr(self.names[position])
        return str(position if self.positions is None else self.positions[position])

    def row_label(self, position: int) -> str:
        """How a message names a row."""
        return str(position)

    def wrap(self, result: Array, names: Sequence[str] | None) -> Any:
        """Give `result`, which has a row for each row of this source, the input's kind."""
        return result

    def _selected(self, positions: Positions) -> Self:
        chosen = copy.copy(self)
        chosen.positions = positions if self.positions is None else self.positions[positions]
        chosen.n_columns, chosen.copies_blocks = len(positions), True
        chosen.names = self.names and tuple(self.names[position] for position in positions)
        return chosen


_FIXES = {
    "c": "Give the real and imaginary parts of complex values as separate columns",
    "U": "Convert the text to numbers, or leave it out",
    "S": "Convert the text to numbers, or leave it out",
}


class DerivedSource(Source):
    """Another source's rows, which it describes and labels in the same way."""

    def __init__(self, source: Source) -> None:
        self.inner = source
        for name in Source.__annotations__:
            setattr(self, name, getattr(source, name))
        self.positions = None

    def via_scratch(self) -> Source:
        inner = self.inner.via_scratch()
        if inner is self.inner:
            return self
        twin = copy.copy(self)
        twin.inner, twin.part_bytes = inner, inner.part_bytes
        twin.portable, twin.costly = inner.portable, inner.costly
        return twin

    def column_label(self, position: int) -> str:
        chosen = self.positions
        return self.inner.column_label(position if chosen is None else int(chosen[position]))

    def row_label(self, position: int) -> str:
        return self.inner.row_label(position)


class SliceableSource(Source):
    """A source that can read any rectangle."""

    sliceable = True

    @abstractmethod
    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        """Read from the underlying matrix, whatever columns have been chosen."""

    def read_ids(self, rows: slice) -> Array:
        """The ids of these rows, in the source from `with_ids`."""
        return None

    def row_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        """The rows of each block."""
        return _stretches(start, stop, length)

    def column_stretches(self, start: int, stop: int, length: int) -> Iterator[slice]:
        """The columns of each block."""
        return _stretches(start, stop, length)

    def read(self, rows: slice, columns: slice) -> Array:
        chosen = columns if self.positions is None else self.positions[columns]
        return self.read_stored(rows, chosen)

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        extent = self.n_rows if axis == "rows" else self.n_columns
        count = max(1, min(count, extent))
        edges = [extent * index // count for index in range(count + 1)]
        return [Span(self, axis, start, stop) for start, stop in pairwise(edges)]


@dataclass(frozen=True)
class Span:
    source: SliceableSource
    axis: Axis
    start: int
    stop: int

    def blocks(self, length: int) -> Iterator[Block]:
        source = self.source
        if self.axis == "rows":
            for rows in source.row_stretches(self.start, self.stop, length):
                yield Block(source.read(rows, ALL), rows.start, None, source.read_ids(rows))
        else:
            for columns in source.column_stretches(self.start, self.stop, length):
                yield Block(source.read(ALL, columns), columns.start)


def _stretches(start: int, stop: int, length: int) -> Iterator[slice]:
    return (slice(first, min(first + length, stop)) for first in range(start, stop, length))


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """Refuse an array that is not a matrix."""
    if len(shape) != 2:
        fix = (
            "Use reshape(-1, 1) for a single column or reshape(1, -1) for a single row"
            if len(shape) < 2
            else "Use reshape(len(data), -1) to make each item a row"
        )
        raise InputError(
            f"The data is {len(shape)}-D with shape {tuple(shape)}, but PCA needs a 2-D table "
            f"of rows and columns. {fix}."
        )
    return int(shape[0]), int(shape[1])
