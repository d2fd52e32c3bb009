"""A table as a source: which columns are chosen, which labels the rows, and what is wrong."""

import copy
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import Axis, Block, Part, RowError, Source
from gpupca.sources.cell_values import NumberStyle, guess_number, is_present, other_unit
from gpupca.sources.roles import Roles, positions_of
from gpupca.sources.tables.cells import (
    STRAYS_PER_COLUMN,
    Body,
    Cells,
    Piece,
    Stray,
    all_cells,
    spread,
)
from gpupca.sources.tables.totals import find_total, may_hold_total
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, DType, Floats, Positions

_PROBED_CELLS = 16
_PROBED_COLUMNS = 8
# The ids of the pieces that one thread has in hand, as Python strings and as the reader's own.
_ID_BYTES = 40 << 20


@dataclass(frozen=True)
class TableLayout:
    """What is known of a table before its rows are read."""

    label: str
    header: tuple[str, ...] | None
    roles: Roles
    style: NumberStyle
    notes: tuple[str, ...] = ()
    narrow: frozenset[int] = frozenset()
    """The columns whose values float32 holds exactly."""
    doubted: tuple[int, ...] = ()
    """Columns that were left out on the evidence of the first rows alone."""
    plain_labels: bool = False
    """Whether ordinary rows bear labels such as Average, which then mark no row of totals."""
    units: Mapping[int, str] = field(default_factory=dict)
    """For each column with a currency or percent sign, one such cell."""
    first_sums: Floats | None = field(default=None, compare=False)
    """The summed sizes of the first rows in the `probed` columns, which a later total exceeds."""

    @property
    def probed(self) -> list[int]:
        """The columns that are searched for totals without a label."""
        return list(spread(self.roles.usual, _PROBED_COLUMNS))

    @cached_property
    def names(self) -> tuple[str, ...] | None:
        if self.header is None:
            return None
        return tuple(
            name if name or position == self.roles.id else f"column {position}"
            for position, name in enumerate(self.header)
        )

    def column_label(self, column: int) -> str:
        return repr(self.names[column]) if self.names else str(column)

    def numbers(
        self, cells: Cells, columns: Sequence[int], dtype: DType
    ) -> tuple[Array, list[Stray]]:
        values, strays = cells.numbers(columns, self.style, dtype)
        if self.style.missing_numbers:
            missing = np.isin(values, np.array(self.style.missing_numbers, dtype))
            values = np.where(missing, dtype.type(np.nan), values)
        return values, strays

    def flaw_error(self, cells: Cells, start: int) -> RowError | None:
        if cells.flaw is None:
            return None
        return RowError(start + cells.flaw.row, "Row ", f" {cells.flaw.cause}.")

    def units_error(self, cells: Cells, columns: Sequence[int], start: int) -> RowError | None:
        for column in sorted(self.units.keys() & columns):
            labels = cells.labels(column).tolist()
            if (row := other_unit(self.units[column], labels, self.style)) is not None:
                return RowError(
                    start + row,
                    f"Column {self.column_label(column)} of {self.label} mixes units, as in "
                    f"{self.units[column]!r} and {labels[row]!r} at row ",
                    ". Write its values in one unit, or leave it out with exclude=.",
                )
        return None

    def stray_error(self, strays: Sequence[Stray], start: int = 0) -> RowError:
        ordered = sorted(strays)
        row, column, text = ordered[0]
        shown = reprlib.repr(text) if len(text) > 60 else repr(text)
        spellings = list(dict.fromkeys(stray.text for stray in ordered if len(stray.text) <= 60))
        excluded = self.names[column] if self.names else column
        fixes = [
            f"If it marks a missing value, give na_values={spellings[:STRAYS_PER_COLUMN]!r} "
            f"with missing='drop' or missing='mean'; to leave the column out, exclude={excluded!r}."
        ]
        if guess_number(text) is not None:
            fixes.append(f"The decimal mark is taken to be {self.style.decimal!r}: see decimal=.")
        elif start + row == 0 and sum(stray.row == 0 for stray in strays) > 1:
            fixes.append(
                "If that row holds units, delete it; if names, see header= and skip_rows=."
            )
        return RowError(
            start + row,
            f"Column {self.column_label(column)} holds numbers, but has {shown} at row ",
            ". " + " ".join(fixes),
        )

    def late_numbers_error(
        self, cells: Cells, columns: Sequence[int], start: int
    ) -> RowError | None:
        """Catch a column that looked like text only because it starts with many stray words."""
        for column in columns:
            probed = cells.probe(column, _PROBED_CELLS)
            numbers = sum(is_present(self.style.read(cell)) for cell in probed)
            if numbers > (0 if self.roles.kinds[column] == "empty" else _PROBED_CELLS // 2):
                return RowError(
                    start,
                    f"Column {self.column_label(column)} starts without numbers, but holds them "
                    "after row ",
                    ". To use it, name its words in na_values=, or the column in columns=, and set "
                    "missing=; to leave it out, name it in exclude=.",
                )
        return None


def total_error(row: int) -> RowError:
    return RowError(
        row, "Row ", " adds up other rows, which would distort the result. Delete such rows."
    )


class TableSource(Source):
    """All of a table's columns, also those of text: `usual_columns` has the numeric ones."""

    rounds_integers = True

    def __init__(self, table: TableLayout, body: Body) -> None:
        self.table, self.body = table, body
        self.chosen = tuple(range(len(table.roles.kinds)))
        self.labelling: int | None = None
        self.names, self.n_columns, self.dtype = table.names, len(self.chosen), self._dtype()
        self.notes, self.usual_notes = table.notes, table.roles.notes
        self.left_out, self.id_name = table.roles.left_out, self._id_name(table.roles.id)

    def usual_columns(self) -> Positions | None:
        usual = self.table.roles.usual
        is_all = self.positions is not None or usual == self.chosen
        return None if is_all else np.array(usual, np.intp)

    def select(self, positions: Positions) -> Self:
        picked = self._selected(positions)
        picked.chosen = tuple(self.chosen[position] for position in positions)
        picked.dtype = picked._dtype()
        return picked

    def with_ids(self, column: str | None = None) -> Self:
        table, labelled = self.table, copy.copy(self)
        labelled.labelling = table.roles.id
        if column is not None:
            # Without a header, a column goes by its position, as it does in messages.
            wanted = int(column) if table.names is None and column.isdecimal() else column
            (labelled.labelling,) = positions_of(table.names, len(table.roles.kinds), [wanted])
        labelled.id_name = self._id_name(labelled.labelling)
        if self.labelling is None and labelled.labelling is not None and not self.in_memory:
            labelled.part_bytes += _ID_BYTES
        return labelled

    def check_numeric(self) -> None:
        for column in self.chosen:
            if (kind := self.table.roles.kinds[column]) == "vector":
                raise InputError(
                    f"Column {self.table.column_label(column)} of {self.table.label} holds "
                    "vectors. To analyse them, save them as a matrix, such as .npy; to analyse the "
                    "other columns, leave this one out with exclude=."
                )
            if kind in ("text", "date"):
                raise InputError(
                    f"Column {self.table.column_label(column)} of {self.table.label} holds "
                    f"{'dates' if kind == 'date' else kind}, but PCA needs numbers. Choose other "
                    "columns; if its words mark missing values, name them in na_values=."
                )

    def row_label(self, position: int) -> str:
        place = self.body.place(position)
        return str(position) if place is None else f"{position} ({place})"

    def _id_name(self, column: int | None) -> str | None:
        if column is None:
            return None
        name = self.table.names[column] if self.table.names else ""
        return "" if name == "__index_level_0__" else name

    def _dtype(self) -> DType:
        return FLOAT32 if self.chosen and self.table.narrow >= set(self.chosen) else FLOAT64


class StreamedTable(TableSource):
    """A table that is read anew for each pass."""

    in_memory = False

    def __init__(self, table: TableLayout, body: Body, n_rows: int, rows_known: bool) -> None:
        super().__init__(table, body)
        self.n_rows, self.rows_known = n_rows, rows_known
        self._totals = None if table.first_sums is None else _Totals(self, table.first_sums)

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        # Whoever takes all the usual columns counts on every numeric one being among them.
        chosen = set(self.chosen)
        takes_all = bool(chosen) and chosen >= set(self.table.roles.usual)
        watched = [column for column in self.table.doubted if takes_all and column not in chosen]
        return [
            _Stream(
                self.table, pieces, self.chosen, self.labelling, self.dtype, watched, self._totals
            )
            for pieces in self.body.pieces(count)
        ]


class _Totals:
    """A part cannot add up the rows before it. So a suspiciously large row costs one more read."""

    def __init__(self, source: TableSource, least: Floats) -> None:
        self._source, self._least = source, least

    def check(self, values: Array, columns: Sequence[int]) -> None:
        table = self._source.table
        read = [place for place, column in enumerate(table.probed) if column in columns]
        probed = values[:, [columns.index(table.probed[place]) for place in read]]
        if may_hold_total(probed, self._least[read]) and self._row is not None:
            raise total_error(self._row).labelled(self._source, 0)

    @cached_property
    def _row(self) -> int | None:
        table = self._source.table
        every = all_cells(self._source.body, table.probed, [])
        blocks = (table.numbers(cells, table.probed, FLOAT64)[0] for cells in every)
        return find_total(blocks, len(table.probed))


@dataclass(frozen=True)
class _Stream:
    table: TableLayout
    pieces: Sequence[Piece]
    columns: Sequence[int]
    labelling: int | None
    dtype: DType
    watched: Sequence[int]
    totals: _Totals | None

    def blocks(self, length: int) -> Iterator[Block]:
        labels = [] if self.labelling is None else [self.labelling]
        labels += self.watched
        start = self.pieces[0].start if self.pieces else 0
        for piece in self.pieces:
            for cells in piece.read(self.columns, labels):
                values = self._values(cells, start)
                ids = None if self.labelling is None else cells.labels(self.labelling)
                for first in range(0, len(cells), length):
                    rows = slice(first, first + length)
                    yield Block(
                        values[rows], start + first, None, None if ids is None else ids[rows]
                    )
                start += len(cells)

    def _values(self, cells: Cells, start: int) -> Array:
        table = self.table
        if error := table.flaw_error(cells, start) or table.units_error(cells, self.columns, start):
            raise error
        if cells.summaries and self.columns and not table.plain_labels:
            raise RowError(
                start + len(cells) - cells.summaries,
                "Row ",
                " is labelled as a total or a mean, which would distort the result. Delete it.",
            )
        if error := table.late_numbers_error(cells, self.watched, start):
            raise error
        values, strays = table.numbers(cells, self.columns, self.dtype)
        if strays:
            raise table.stray_error(strays, start)
        if self.totals:
            self.totals.check(values, self.columns)
        return values
