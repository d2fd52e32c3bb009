"""A run of a table's rows as a parser left them, and its conversion to numbers and text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpupca.outputs.cell_text import unguard
from gpupca.sources.cell_values import NumberStyle, as_text
from gpupca.sources.tables.header import Row, trimmed
from gpupca.support.arrays import Array, DType

STRAYS_PER_COLUMN = 5


class Stray(NamedTuple):
    """Text in a column that is read as numbers."""

    row: int
    column: int
    text: str


class Flaw(NamedTuple):
    """A row that cannot be divided into the table's columns."""

    row: int
    cause: str


class Cells(Protocol):
    """Columns are given by their positions in the file."""

    @property
    def flaw(self) -> Flaw | None: ...

    @property
    def summaries(self) -> int:
        """How many of the rows end the table and are labelled as totals or means."""

    def __len__(self) -> int: ...

    def numbers(
        self, columns: Sequence[int], style: NumberStyle, dtype: DType
    ) -> tuple[Array, list[Stray]]:
        """A new matrix, with NaN for missing values and for stray text."""

    def labels(self, column: int) -> Array:
        """A column's values, to label rows with."""

    def probe(self, column: int, count: int) -> list[str]:
        """Up to `count` of a column's texts that are not empty, from all over the rows."""


class Piece(Protocol):
    """A stretch of a table that is read on its own, maybe in another process."""

    @property
    def start(self) -> int:
        """Its first row; 0 where rows have not been counted."""

    def read(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Cells]:
        """Its rows in order, with at least these columns."""


class Body(Protocol):
    """The rows of data in a file."""

    @property
    def in_memory(self) -> bool:
        """False if its pieces read the file."""

    def pieces(self, count: int) -> Sequence[Sequence[Piece]]:
        """The rows in order, in about `count` groups if they can be divided."""

    def place(self, row: int) -> str | None:
        """Where a person finds a row, such as "line 7 of sales.csv"."""


@dataclass(frozen=True)
class ListedCells:
    """Rows as Python lists of equal length."""

    rows: Sequence[Row]
    flaw: Flaw | None = None
    summaries: int = 0
    guarded: bool = False
    """Whether an apostrophe may have been put before text that looks like a formula."""

    def __len__(self) -> int:
        return len(self.rows)

    def numbers(
        self, columns: Sequence[int], style: NumberStyle, dtype: DType
    ) -> tuple[Array, list[Stray]]:
        values = np.empty((len(self), len(columns)), dtype)
        firsts: dict[int, dict[str, int]] = {}
        for row, (_, cells) in enumerate(self.rows):
            values[row] = numbers = style.read_all([cells[column] for column in columns])
            if None not in numbers:
                continue
            for column, number in zip(columns, numbers, strict=True):
                if number is None and len(firsts.setdefault(column, {})) < STRAYS_PER_COLUMN:
                    firsts[column].setdefault(as_text(cells[column]), row)
        return values, [
            Stray(row, column, text) for column in firsts for text, row in firsts[column].items()
        ]

    def labels(self, column: int) -> Array:
        texts = (as_text(row.cells[column]) for row in self.rows)
        return np.fromiter(map(unguard, texts) if self.guarded else texts, object, len(self))

    def probe(self, column: int, count: int) -> list[str]:
        return list(spread(list(filter(None, self.labels(column))), count))


def all_cells(body: Body, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Cells]:
    for pieces in body.pieces(1):
        for piece in pieces:
            yield from piece.read(numbers, labels)


def spread(items: Any, count: int) -> Any:
    """At most `count` items of a list or array, evenly apart and ending with the last."""
    return items[:: -max(1, -(-len(items) // count))][::-1]


def evened(rows: Sequence[Row], width: int, least: int) -> tuple[list[Row], Flaw | None]:
    """Rows of exactly `width` cells, and the first that had more, or fewer than `least`."""
    even: list[Row] = []
    flaw = None
    for line, cells in rows:
        if len(cells) != width:
            if flaw is None and (len(cells) < least or len(trimmed(cells)) > width):
                flaw = Flaw(
                    len(even),
                    f"has {len(cells)} cell(s), but the table has {width} columns. Fix that line, "
                    "or check sep= and skip_rows=",
                )
            cells = [*cells[:width], *[""] * (width - len(cells))]
        even.append(Row(line, cells))
    return even, flaw
