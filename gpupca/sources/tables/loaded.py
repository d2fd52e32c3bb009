"""A table that is small enough to be parsed once and kept in memory."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from gpupca.sources.base import SliceableSource
from gpupca.sources.stamp import unchanged
from gpupca.sources.tables.cells import Body, Stray, all_cells
from gpupca.sources.tables.source import TableLayout, TableSource, total_error
from gpupca.sources.tables.totals import ends_in_total, find_total, summarise
from gpupca.support.arrays import FLOAT64, Array, Floats, Positions


class NotLoadableError(Exception):
    """The table has more cells than may be kept, or numbers in columns that would not be kept."""


class LoadedTable(TableSource, SliceableSource):
    """Faults are kept until columns are chosen, because they may be in the other columns."""

    def __init__(self, table: TableLayout, body: Body, most_cells: float = np.inf) -> None:
        super().__init__(table, body)
        self._strays: list[Stray] = []
        self._ids: Array = None
        numeric = table.roles.numeric
        self._places = np.full(self.n_columns, len(numeric))
        self._places[numeric] = range(len(numeric))
        self._values, summaries = self._load(numeric, most_cells)
        self.n_rows = len(self._values)
        self._drop_summaries(0 if table.plain_labels else summaries)
        self._refuse_total()

    def with_ids(self, column: str | None = None) -> Self:
        labelled = super().with_ids(column)
        if (position := labelled.labelling) is not None:
            # Only the numbers are kept, and these ids must be of the same version.
            with unchanged(() if self.body.in_memory else self.stamps):
                ids = [cells.labels(position) for cells in all_cells(self.body, [], [position])]
            labelled._ids = np.concatenate([np.empty(0, object), *ids])
        return labelled

    def check_numeric(self) -> None:
        super().check_numeric()
        chosen = set(self.chosen)
        if strays := [s for s in self._strays if s.column in chosen and s.row < self.n_rows]:
            raise self.table.stray_error(strays).labelled(self, 0)

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        return self._values[rows, self._places[columns]]

    def read_ids(self, rows: slice) -> Array:
        return None if self._ids is None else self._ids[rows]

    def _load(self, numeric: Sequence[int], most_cells: float) -> tuple[Floats, int]:
        """The numeric columns, then one of NaN that stands for all the others."""
        table, matrices, start, summaries = self.table, [], 0, 0
        for cells in all_cells(self.body, numeric, table.doubted):
            if error := table.flaw_error(cells, start) or table.units_error(cells, numeric, start):
                raise error.labelled(self, 0)
            values, strays = table.numbers(cells, numeric, FLOAT64)
            self._strays += [stray._replace(row=start + stray.row) for stray in strays]
            matrices.append(values)
            start, summaries = start + len(cells), cells.summaries
            too_large = start * self.n_columns > most_cells
            if too_large or table.late_numbers_error(cells, table.doubted, 0):
                raise NotLoadableError
        whole = np.empty((start, len(numeric) + 1), order="F")
        whole[:, -1] = np.nan
        if matrices:
            np.concatenate(matrices, out=whole[:, :-1])
        return whole, summaries

    def _drop_summaries(self, labelled: int) -> None:
        """Leave out the last rows if they hold totals or means. So many are labelled as such."""
        if not self.table.roles.usual:
            return
        usual = self._places[list(self.table.roles.usual)]
        count = labelled or 1
        first = self.n_rows - count
        if labelled:
            found = summarise(self._values[:first, usual], self._values[first:, usual])
        else:
            found = ends_in_total(self._probed())
        if found:
            self.notes += (f"Left out {count} row(s) of totals, from {self.body.place(first)}.",)
            self.n_rows = first
        elif labelled:
            self.notes += (
                f"Row {self.row_label(first)} is labelled as a total or a mean, but is neither, "
                "so it counts as data.",
            )

    def _refuse_total(self) -> None:
        if (row := find_total([self._probed()], len(self.table.probed))) is not None:
            raise total_error(row).labelled(self, 0)

    def _probed(self) -> Floats:
        return self._values[: self.n_rows, self._places[self.table.probed]]
