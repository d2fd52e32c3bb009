"""Judging the points in later rows, where the first rows did not prove a point to be decimal."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from gpupca.sources.cell_values import NumberStyle, find_style, is_present
from gpupca.sources.tables.cells import Cells
from gpupca.sources.tables.header import Row
from gpupca.sources.tables.separator import Separator
from gpupca.sources.tables.source import TableLayout
from gpupca.support.arrays import FLOAT64

_THREE_PLACES = re.compile(rb"\.\d{3}(?!\d)")
# Not the milliseconds of a time, which would send every chunk of a log the slow way.
_THREE_ZEROS = re.compile(rb"\.000(?!\d)(?<!:\d\d\.000)")


@dataclass(frozen=True)
class LateMarks:
    """Holds each chunk to the rule for a small file, as if it came right after the first rows."""

    examples: Mapping[int, str]
    """For each column a number of the first rows, where all are like 12 or all like 1.234."""
    style: NumberStyle
    separator: Separator
    label: str

    @classmethod
    def of(cls, rows: Sequence[Row], table: TableLayout, separator: Separator) -> "LateMarks":
        """`rows` are the first rows of data."""
        style, examples = table.style, {}
        for column in table.roles.usual:
            cells = (row.cells[column] for row in rows if column < len(row.cells))
            examples[column] = next((cell for cell in cells if is_present(style.read(cell))), "")
        return cls(examples, style, separator, table.label)

    def check(self, text: bytes, parsed: Sequence[Cells], numbers: Sequence[int]) -> None:
        columns = [column for column in numbers if column in self.examples]
        if columns and self._may_differ(text, parsed, columns):
            last = max(columns)
            later = (row.cells for row in self.separator.rows(text) if len(row.cells) > last)
            rows: Iterable[Any] = chain([self.examples], later)
            cells = ([row[column] for column in columns] for row in rows)
            find_style(cells, None, self.style.na_values, self.separator.mark, self.label)

    def _may_differ(self, text: bytes, parsed: Sequence[Cells], columns: list[int]) -> bool:
        """Looking at each cell is slow, so most chunks must be cleared by their values alone."""
        pointed = np.array(["." in self.examples[column] for column in columns])
        if not pointed.any() and not _THREE_PLACES.search(text):
            return False
        whole_with_point = 0
        for cells in parsed:
            values = cells.numbers(columns, self.style, FLOAT64)[0]
            fractions = np.abs(np.modf(values)[0])
            if (fractions[:, ~pointed] > 0).any():
                return True
            whole_with_point += int(np.count_nonzero(fractions[:, pointed] == 0))
        # They differ if a 12 is among numbers like 1.234, or a 12.000 among numbers like 12.
        return whole_with_point != len(_THREE_ZEROS.findall(text))
