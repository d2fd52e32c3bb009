"""Colouring the rows by a column, by given values or by cluster."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from gpupca.analysis.wording import variable_names
from gpupca.engine.passes.scan import counted, scan
from gpupca.errors import InputError
from gpupca.model.transform import RunOptions
from gpupca.report.sample import as_objects, is_empty
from gpupca.sources import Block, Source
from gpupca.support.arrays import Array, Floats, Positions, to_dense, to_host

MOST_GROUPS = 10
NO_VALUE = "(no value)"


@dataclass(frozen=True, eq=False)
class Coloring:
    """Either groups or a scale of numbers, for the rows of a sample."""

    title: str
    groups: dict[str, Positions]
    numbers: Floats | None = None
    others: tuple[str, ...] = ()
    """The groups that are drawn in grey."""


@dataclass(frozen=True, eq=False)
class ColorColumn:
    """A column of the data, which need not be among the variables."""

    whole: Source
    position: int

    @property
    def title(self) -> str:
        names = self.whole.names
        return variable_names(names and [names[self.position]], [self.position], 1)[0]

    def holds_codes(self) -> bool:
        """Whether it starts with a few different whole numbers, as codes for classes do."""
        try:
            self._alone.check_numeric()
        except InputError:
            return False
        with closing(scan(self._alone, memory=1 << 20).blocks("checking")) as blocks:
            values = next(filter(len, map(_numbers, blocks)), np.empty(0))
        codes = np.unique(values[np.isfinite(values)])
        return len(codes) <= MOST_GROUPS and len(codes) < len(values) / 2 and not (codes % 1).any()

    def at(self, rows: Positions, variables: Source, **run: Unpack[RunOptions]) -> list[Any]:
        """What it holds in some rows."""
        names = self.whole.names
        column = names[self.position] if names else str(self.position)
        try:
            # As ids, a table gives text and dates too.
            source, cells_of = variables.select(np.array([0])).with_ids(column), _ids
        except InputError:
            source, cells_of = self._alone, _numbers
        values: list[Any] = []
        for block in counted(scan(source, **run)).blocks("colours"):
            cells = cells_of(block)
            first, last = rows.searchsorted([block.start, block.start + len(cells)])
            values.extend(as_objects(cells[rows[first:last] - block.start]))
        return values

    @property
    def _alone(self) -> Source:
        return self.whole.select(np.array([self.position]))


def coloring_of(title: str, values: Iterable[Any], groups: bool = False) -> Coloring:
    """Numbers with many different values make a scale, unless `groups`. Text makes groups."""
    names = [NO_VALUE if is_empty(value) else _group_name(value) for value in values]
    counts = Counter(name for name in names if name != NO_VALUE)
    numbers = {name: _as_number(name) for name in counts}
    numeric = sum(counts[name] for name in counts if np.isfinite(numbers[name]))
    # A few words such as "Bad" do not stop a column of readings from being one.
    if not groups and len(counts) > MOST_GROUPS and numeric >= 0.9 * counts.total():
        return Coloring(title, {}, np.array([numbers.get(name, np.nan) for name in names]))
    shown = [name for name, _ in counts.most_common(MOST_GROUPS - (len(counts) > MOST_GROUPS))]
    shown.sort(key=numbers.__getitem__ if numeric == counts.total() else str.casefold)
    rest = f"({len(counts) - len(shown):,} others)"
    rows: dict[str, list[int]] = {name: [] for name in (*shown, rest, NO_VALUE)}
    for row, name in enumerate(names):
        rows.get(name, rows[rest]).append(row)
    filled = {name: np.array(members) for name, members in rows.items() if members}
    return Coloring(title, filled, others=(rest, NO_VALUE))


def _ids(block: Block) -> Array:
    return block.ids


def _numbers(block: Block) -> Array:
    values = block.values
    return to_host(to_dense(values))[:, 0]


def _group_name(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def _as_number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return np.nan
    return number if np.isfinite(number) else np.nan
