"""Tables as lines of text for a terminal."""

import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from gpupca.outputs.tables import LongTable, Table
from gpupca.support.sizes import text_width

# Control characters move the cursor or recolour a terminal; the others reorder a line's text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_BREAKS = re.compile("[\t\r\n\u2028\u2029]+")
_WIDEST_CELL = 60


def harmless(text: object) -> str:
    """One line of plain text, whatever a user's file held."""
    line = _BREAKS.sub(" ", str(text))
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], line)


def table_lines(
    table: Table | LongTable, most_rows: int | None = 50, most_columns: int | None = None
) -> list[str]:
    """Numbers to the right and text to the left. Of a long table, the first and last rows."""
    header = table.header[:most_columns]
    columns: list[list[Any]] = [[] for _ in header]
    n_rows = 0
    for part in [table] if isinstance(table, Table) else table:
        n_rows += len(part.columns[0])
        columns = [
            list(_ends([*shown, *_ends(more, most_rows)], most_rows))
            for shown, more in zip(columns, part.columns, strict=False)
        ]
    hidden = n_rows - len(columns[0])
    laid_out = []
    for name, shown in zip(header, columns, strict=True):
        cells = [_cell(value, table.formats.get(name)) for value in shown]
        if hidden:
            cells.insert(len(cells) * 4 // 5, "...")
        numeric = all(isinstance(value, Real) or value is None for value in shown)
        laid_out.append(_align([_cell(name, None), *cells], right=numeric))
    lines = ["  ".join(row).rstrip() for row in zip(*laid_out, strict=True)]
    left_out = {"rows": hidden, "columns": len(table.header) - len(header)}
    return lines + [f"({n:,} more {what} are not shown)" for what, n in left_out.items() if n]


def _ends(cells: Sequence[Any], most: int | None) -> Sequence[Any]:
    if most is None or len(cells) <= most:
        return cells
    return [*cells[: most * 4 // 5], *cells[most * 4 // 5 - most :]]


def _cell(value: Any, excel_format: str | None) -> str:
    if value is None:
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        if excel_format is None:
            return format(value, "d" if isinstance(value, Integral) else ".6g")
        decimals = excel_format.partition(".")[2].count("0")
        return format(value, f".{decimals}{'%' if excel_format.endswith('%') else 'f'}")
    text = harmless(value)
    return text if len(text) <= _WIDEST_CELL else text[: _WIDEST_CELL - 3] + "..."


def _align(cells: Sequence[str], right: bool) -> list[str]:
    widths = [text_width(cell) for cell in cells]
    widest = max(widths)
    gaps = [" " * (widest - width) for width in widths]
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)]
