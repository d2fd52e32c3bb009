"""Rows of totals and means, which would distort a PCA. The label alone proves nothing."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from gpupca.sources.cell_values import Cell
from gpupca.sources.tables.header import Row
from gpupca.support.arrays import Floats

LABEL_COLUMNS = 3

_LABEL = re.compile(
    r"\s*((sub-?|.{1,40} )?totals?|sum|mean|average|(zwischen)?summe|gesamt"
    r"|(合|总|共|小) *计|总和|平均值?|均值) ?([(（].*)?[:：]?\s*",
    re.IGNORECASE,
)
# Alone, these may be a state or a first name.
_FOLLOWING_LABEL = re.compile(
    r"\s*(s\.?d\.?|st(d|andard)?\.? ?(dev(iation|\.)?)?|sem?|var(iance)?|median|count|n"
    r"|(min|max)(imum|\.)?|标准差|方差|最[大小]值|中位数)[:：]?\s*",
    re.IGNORECASE,
)
# Totals are rounded, or are sums of values that were rounded afterwards.
_TOLERANCE = 1e-2
_UNLABELLED_TOLERANCE = 1e-3
_TELLING_ROWS = 4
# A total among the rows is refused, so it must also be this many times any row that it adds up.
_TOWERING = 4


def is_label(cell: Cell) -> bool:
    return isinstance(cell, str) and _LABEL.fullmatch(cell) is not None


def count_summaries(rows: Sequence[Row]) -> int:
    """How many of the last rows are labelled as totals or means, or as statistics after those."""
    count = 0
    for distance, row in enumerate(reversed(rows), start=1):
        cells = row.cells[:LABEL_COLUMNS]
        if any(map(is_label, cells)):
            count = distance
        elif not any(_FOLLOWING_LABEL.fullmatch(str(cell)) for cell in cells):
            break
    return count


def summarise(rows: Floats, labelled: Floats) -> bool:
    """Whether the `labelled` rows hold sums or means of `rows`: a company may be called Total."""
    if len(rows) < 2:
        return False
    with np.errstate(all="ignore"):
        sums = np.nansum(rows, axis=0)
        averages = np.isclose(labelled, sums / np.isfinite(rows).sum(axis=0), _TOLERANCE, 0)
        adds_up = np.isclose(labelled, sums, _TOLERANCE, 0) & (sums != 0)
    # A total may add up the amounts and not the rates. Among many columns, one fits by chance.
    return bool(adds_up.mean(axis=1).max() >= 0.1 or averages.mean(axis=1).max() >= 0.5)


@np.errstate(all="ignore")
def ends_in_total(values: Floats) -> bool:
    """Whether the last row is the sum of the others beyond doubt, so that it needs no label."""
    if len(values) <= _TELLING_ROWS:
        return False
    above = values[:-1]
    return _is_total(values[-1], np.nansum(above, axis=0), np.fmax.reduce(np.abs(above)))


@np.errstate(all="ignore")
def find_total(blocks: Iterable[Floats], width: int) -> int | None:
    """The first row that adds up all the rows above it, or else row 0 if it adds up the rest."""
    start, first = 0, np.zeros(width)
    sums, largest = np.zeros(width), np.zeros(width)
    for values in filter(len, blocks):
        if not start:
            start, first, values = 1, values[0], values[1:]
        above = np.fmax.accumulate(np.vstack([largest, np.abs(values)]))
        for row in np.flatnonzero((above[1:] > _TOWERING * above[:-1]).sum(axis=1) > 1):
            total = sums + np.nan_to_num(first) + np.nansum(values[:row], axis=0)
            if _is_total(values[row], total, _TOWERING * np.fmax(above[row], np.abs(first))):
                return start + int(row)
        start, sums, largest = start + len(values), sums + np.nansum(values, axis=0), above[-1]
    return 0 if start > 2 and _is_total(first, sums, _TOWERING * largest) else None


def may_hold_total(values: Floats, least: Floats) -> bool:
    """Whether a row is large enough for a total, which is at least `least`, in most columns."""
    large = np.abs(values) > least
    return bool(large.any()) and large.sum(axis=1).max() >= max(2, len(least) / 2)


def _is_total(row: Floats, sums: Floats, floor: Floats) -> bool:
    """In most columns, since rates do not add up. Below `floor`, a fit may be chance."""
    # In a column that doubles, every value is near the sum of those before it.
    telling = (np.abs(row) > floor) & (np.abs(row) / 2 != floor)
    count = np.count_nonzero(telling & np.isclose(row, sums, _UNLABELLED_TOLERANCE, 0))
    return bool(count >= max(2, np.isfinite(row).sum() / 2))


def are_subtotals(values: Floats, labelled: Sequence[int]) -> bool:
    """Whether most of the `labelled` rows add up the rows just above them, or just below."""
    edges = [-1, *labelled, len(values)]
    found = 0
    for before, row, after in zip(edges, edges[1:], edges[2:], strict=False):
        runs = values[before + 1 : row], values[row + 1 : after]
        found += any(_is_sum(values[row], run) for run in runs)
    return 2 * found > len(labelled)


def _is_sum(row: Floats, run: Floats) -> bool:
    with np.errstate(all="ignore"):
        adds_up = np.isclose(row, np.nansum(run, axis=0), _TOLERANCE, 0) & (row != 0)
    return len(run) > 1 and bool(adds_up.mean() >= 0.5)
