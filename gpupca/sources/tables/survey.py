"""From the first rows of a file or sheet to a description of its table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.cell_values import Cell, find_style, guess_number, is_present, signed_cells
from gpupca.sources.roles import find_roles, positions_of
from gpupca.sources.tables.cells import ListedCells, evened
from gpupca.sources.tables.header import Head, Row, holds_data, without_footer
from gpupca.sources.tables.source import TableLayout
from gpupca.sources.tables.totals import LABEL_COLUMNS, are_subtotals, count_summaries, is_label
from gpupca.support.arrays import FLOAT64

_PROBED_ROWS = 20
_PROBED_COLUMNS = 200


def describe_table(
    rows: Sequence[Row],
    head: Head,
    options: ReadOptions,
    label: str,
    *,
    whole: bool,
    separator: str | None = None,
) -> TableLayout:
    """`rows` are all the rows if `whole`, and else the first ones."""
    below = [row for row in rows[head.first :] if holds_data(row.cells, head.width)]
    has_numbers = any(_has_number(row.cells) for row in below[:_PROBED_ROWS])
    listed = list_cells(below, head.width, 0, ends_numbers=whole and has_numbers)
    if not listed.rows:
        raise InputError(f"{label} has no rows of data below its header. Export it again.")
    notes = list(head.notes)
    if remarks := below[len(listed) :]:
        notes.append(f"Skipped {len(remarks)} line(s) below the table, from {remarks[0].line} on.")
    count = max(1, len(listed) - listed.summaries)
    columns = list(zip(*(row.cells for row in listed.rows[:count]), strict=True))
    roles = find_roles(head.names, columns, options, whole=whole)
    texts = {place: columns[place] for place in roles.usual if str in map(type, columns[place])}
    spelled = zip(*texts.values(), strict=True)
    style = find_style(spelled, options.decimal, tuple(options.na_values), separator, label)
    mentioned = {roles.id, *positions_of(head.names, head.width, dict.fromkeys(options.exclude))}
    unsure = [place for place, kind in enumerate(roles.kinds) if kind in ("text", "empty")]
    doubted = () if whole else tuple(place for place in unsure if place not in mentioned)
    labels = {cell for column in columns[:LABEL_COLUMNS] for cell in set(column) if is_label(cell)}
    notes += style.notes
    units = {place: cell for place in texts for cell in signed_cells(texts[place], style)[:1]}
    table = TableLayout(
        label,
        head.names,
        roles,
        style,
        tuple(notes),
        doubted=doubted,
        plain_labels=bool(labels),
        units=units,
    )
    if labels and roles.usual:
        _refuse_subtotals(ListedCells(listed.rows[:count]), labels, table)
    if not whole:
        # The first row may itself be a total.
        values = table.numbers(ListedCells(listed.rows[1:]), table.probed, FLOAT64)[0]
        with np.errstate(over="ignore"):
            sums = np.nansum(np.abs(values), axis=0)
        table = replace(table, first_sums=np.where(sums > 0, sums, np.inf))
    return table


def _refuse_subtotals(cells: ListedCells, labels: set[Cell], table: TableLayout) -> None:
    rows = cells.rows
    labelled = [place for place, row in enumerate(rows) if labels & {*row.cells[:LABEL_COLUMNS]}]
    if are_subtotals(table.numbers(cells, table.roles.usual, FLOAT64)[0], labelled):
        raise InputError(
            f"Line {rows[labelled[0]].line} of {table.label} is labelled as a total and adds up "
            "other rows, which would distort the result. Delete such rows."
        )


def list_cells(rows: Sequence[Row], width: int, least: int, ends_numbers: bool) -> ListedCells:
    """The data among `rows`. `ends_numbers` says that they are the last of a table of numbers."""
    data: Sequence[Row] = [row for row in rows if holds_data(row.cells, width)]
    if ends_numbers:
        data = without_footer(data, width)
    even, flaw = evened(data, width, least)
    return ListedCells(even, flaw, count_summaries(even) if ends_numbers else 0)


def _has_number(cells: Sequence[Cell]) -> bool:
    return any(is_present(guess_number(cell)) for cell in cells[:_PROBED_COLUMNS])
