"""Excel workbooks, written row by row in flat memory."""

import datetime
import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpupca.errors import OutputError
from gpupca.outputs.cells import as_python
from gpupca.outputs.tables import Append, Table, distinct
from gpupca.support.arrays import Array
from gpupca.support.extras import needs_extra
from gpupca.support.sizes import text_width

with needs_extra("excel", "Writing a workbook"):
    import xlsxwriter
    import xlsxwriter.exceptions

_MOST_ROWS = 1_048_575  # below the header
_MOST_COLUMNS = 16_384
_MOST_LETTERS = 32_767
_MOST_DIGITS = 15
_FIRST_DATE = datetime.date(1900, 3, 1)
_WIDTHS = (11, 60)
_ROWS_MEASURED = 200
_CELLS_AT_A_TIME = 1 << 16
_HEADER_STYLE = {"bold": True, "bottom": 1, "bg_color": "#E8EDF3", "valign": "vcenter"}


def check_fits(n_rows: int, n_columns: int) -> None:
    for count, most, what in ((n_rows, _MOST_ROWS, "rows"), (n_columns, _MOST_COLUMNS, "columns")):
        if count > most:
            raise OutputError(
                f"The result has more than {most:,} {what}, the most that an Excel sheet holds. "
                "Write a .csv or .parquet file instead."
            )


@contextmanager
def open_sheets(draft: Path, titles: Sequence[str]) -> Iterator[list[Append]]:
    # XlsxWriter keeps each sheet in a temporary file, which it leaves behind after a failure.
    with tempfile.TemporaryDirectory(prefix=".", suffix=".part", dir=draft.parent) as scratch:
        book = xlsxwriter.Workbook(draft, {"constant_memory": True, "tmpdir": scratch})
        style = cache(lambda code: book.add_format({"num_format": code}))
        try:
            yield [_Sheet(book, name, style).append for name in _sheet_names(titles)]
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
        except xlsxwriter.exceptions.FileSizeError as error:
            raise OutputError(
                "The result is too large for a workbook. Write a .csv or .parquet file instead."
            ) from error
        finally:
            for sheet in book.worksheets():
                sheet.row_data_fh.close()


class _Sheet:
    def __init__(self, book: Any, name: str, style: Any) -> None:
        self._book = book
        self._sheet = book.add_worksheet(name)
        self._style = style
        self._styles: list[Any] = []
        self._next_row = 0

    def append(self, table: Table) -> None:
        if not table.columns:
            return
        length = len(table.columns[0])
        check_fits(max(0, self._next_row - 1) + length, len(table.columns))
        if self._next_row == 0:
            self._start(table)
        step = max(1, _CELLS_AT_A_TIME // len(table.columns))
        for start in range(0, length, step):
            columns = [as_python(column[start : start + step]) for column in table.columns]
            for cells in zip(*columns, strict=True):
                for column, cell in enumerate(cells):
                    self._write(self._next_row, column, cell, self._styles[column])
                if isinstance(cells[0], float) and all(map(_is_blank, cells)):
                    # Readers skip an empty row, which would shift all below it.
                    self._write_text(self._next_row, 0, "NaN")
                self._next_row += 1
        self._sheet.autofilter(0, 0, self._next_row - 1, len(table.columns) - 1)

    def _start(self, table: Table) -> None:
        styles = {
            side: self._book.add_format({**_HEADER_STYLE, "align": "center" if side else "left"})
            for side in (False, True)
        }
        for position, (name, column) in enumerate(zip(table.header, table.columns, strict=True)):
            code = table.formats.get(name) or _number_format(column)
            self._styles.append(self._style(code) if code else None)
            self._sheet.set_column(position, position, _width(name, column))
            self._write_text(0, position, name, styles[column.dtype.kind in "biuf"])
        self._sheet.freeze_panes(1, int(table.has_ids or table.columns[0].dtype.kind != "f"))
        self._next_row = 1

    def _write(self, row: int, column: int, cell: Any, style: Any) -> None:
        if isinstance(cell, float) and math.isfinite(cell):
            self._sheet.write_number(row, column, cell, style)
        elif _is_blank(cell):
            return
        elif isinstance(cell, bool):
            self._sheet.write_boolean(row, column, cell)
        elif isinstance(cell, int) and abs(cell) < 10**_MOST_DIGITS:
            self._sheet.write_number(row, column, cell, style)
        elif code := _date_format(cell):
            self._sheet.write_datetime(row, column, cell, self._style(code))
        else:
            self._write_text(row, column, str(cell))

    def _write_text(self, row: int, column: int, text: str, style: Any = None) -> None:
        if len(text) > _MOST_LETTERS:
            raise OutputError(
                f"The text {text[:20]!r}... has {len(text):,} letters, but an Excel cell holds "
                f"{_MOST_LETTERS:,}. Write a .csv or .parquet file instead."
            )
        text = text.encode(errors="replace").decode()
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would copy this into the sheet as XML. In pieces it is escaped.
            self._sheet.write_rich_string(row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(row, column, text, style)


def _is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def _sheet_names(titles: Sequence[str]) -> list[str]:
    """Excel allows 31 letters, none of []:*?/\\, and no two names that differ only in case."""
    plain = [re.sub(r"[\[\]:*?/\\\x00-\x1f]", " ", title) for title in titles]
    names = [name[:31].strip("' ") or "Sheet" for name in plain]
    if distinct(names, str.lower) == names:
        return names
    return distinct([name[:27].strip("' ") for name in names], str.lower)


def _number_format(column: Array) -> str | None:
    """Four decimals, unless they would hide the digits or overflow the column."""
    if column.dtype.kind in "iu":
        return "0"
    if column.dtype.kind != "f":
        return None
    largest = np.abs(column[np.isfinite(column)]).max(initial=0)
    return "0.0000" if 0.01 <= largest < 1e5 else None


def _date_format(cell: object) -> str | None:
    """None for all but the dates that Excel can hold."""
    if type(cell) is datetime.date and cell >= _FIRST_DATE:
        return "yyyy-mm-dd"
    if type(cell) is datetime.datetime and cell.tzinfo is None and cell.date() >= _FIRST_DATE:
        return "yyyy-mm-dd hh:mm:ss"
    return None


def _width(name: str, column: Array) -> int:
    cells = as_python(column[:_ROWS_MEASURED]) + as_python(column[-1:])
    texts = [str(cell) for cell in cells if not isinstance(cell, float)]
    # The filter's button covers part of the header.
    widest = max(text_width(text[: _WIDTHS[1]]) for text in [name + "    ", *texts])
    return min(max(widest + 2, _WIDTHS[0]), _WIDTHS[1])
