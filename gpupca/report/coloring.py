"""Colouring the rows by a column, by given values or by cluster."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpupca.dataset import Dataset
from gpupca.errors import InputError
from gpupca.options.fit import Options
from gpupca.sources import Block, Source
from gpupca.sources.roles import are_class_codes
from gpupca.support.arrays import Array, Floats, Positions, column_of
from gpupca.support.wording import variable_name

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
        return variable_name(names[self.position] if names else None, self.position)

    def holds_codes(self) -> bool:
        """Whether it starts with a few different whole numbers, as codes for classes do."""
        try:
            alone = Dataset.open(self.whole, Options(columns=[self.position], memory=1 << 20))
        except InputError:
            return False
        with closing(alone.without_ids().map("checking", _numbers)) as blocks:
            values = next(filter(len, (block.values for block in blocks)), np.empty(0))
        return are_class_codes(values, MOST_GROUPS)

    def at(self, rows: Positions, dataset: Dataset) -> list[Any]:
        """What it holds in some rows of `dataset`."""
        names = self.whole.names
        column = names[self.position] if names else str(self.position)
        try:
            # As ids, a table gives text and dates too.
            source, work = dataset.source.select(np.array([0])).with_ids(column), _ids
        except InputError:
            source, work = self.whole.select(np.array([self.position])), _numbers
        blocks = replace(dataset, source=source).map("colours", work)
        return cells_at(rows, (block.values for block in blocks))


def cells_at(rows: Positions, pieces: Iterable[Array]) -> list[Any]:
    """Some rows, in rising order, of a column that comes piece by piece."""
    values: list[Any] = []
    start = 0
    for cells in pieces:
        first, last = rows.searchsorted([start, start + len(cells)])
        values.extend(as_objects(cells[rows[first:last] - start]))
        start += len(cells)
    return values


def as_objects(values: Array) -> Array:
    # As objects, nanosecond dates would turn into integers.
    dates = values.dtype.kind == "M"
    return (np.datetime_as_string(values, "auto") if dates else values).astype(object)


def is_empty(value: Any) -> bool:
    return value is None or str(value).strip() in ("", "nan", "NaT", "<NA>")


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
    return column_of(block.values, 0)


def _group_name(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def _as_number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return np.nan
    return number if np.isfinite(number) else np.nan
