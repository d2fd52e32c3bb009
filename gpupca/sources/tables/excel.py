"""Excel workbooks, through python-calamine. A sheet is always read whole."""

import io
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources.locations.location import Location
from gpupca.sources.roles import CODE, YEAR
from gpupca.sources.tables.cells import Cells, ListedCells, Piece
from gpupca.sources.tables.header import Row, find_head
from gpupca.sources.tables.loaded import LoadedTable
from gpupca.sources.tables.sheet_extent import check_extent
from gpupca.sources.tables.source import TableLayout, TableSource
from gpupca.sources.tables.survey import describe_table, list_cells
from gpupca.support.extras import needs_extra

_PROBED_ROWS = 1000


@dataclass(frozen=True)
class _Sheet:
    """The rows of a sheet, which are their own single piece."""

    cells: ListedCells
    label: str
    start = 0
    in_memory = True

    def pieces(self, count: int) -> Sequence[Sequence[Piece]]:
        return [[self]]

    def read(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Cells]:
        yield self.cells

    def place(self, row: int) -> str:
        return f"row {self.cells.rows[row].line} of {self.label}"


def open_excel(location: Location, options: ReadOptions) -> TableSource:
    """The sheet that `key` names, or else the first visible one with a table of numbers."""
    with needs_extra("excel", f"Reading {location.label}"):
        from python_calamine import CalamineWorkbook, PasswordError
    with location.reading("a workbook"):
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(_content(location)))
        except PasswordError as error:
            raise InputError(f"{location.label} has a password. Save a copy without.") from error
        name, table, sheet = _choose_sheet(book, location, options)
        others = [other for other in _visible(book) if other != name]
        if options.key is None and any(_rows(book, other, 1) for other in others[:3]):
            note = f"Read sheet {name!r}; key= chooses another of {reprlib.repr(others)}."
            table = replace(table, notes=(note, *table.notes))
    source = LoadedTable(table, sheet)
    source.paths = location.paths
    return source


def _content(location: Location) -> bytes:
    location.check_size(chunk=location.size)
    with location.open_decompressed() as file:
        content = file.read()
    check_extent(content, location)
    return content


def _choose_sheet(
    book: Any, location: Location, options: ReadOptions
) -> tuple[str, TableLayout, _Sheet]:
    names = _visible(book) if options.key is None else [_named(book, options.key, location.label)]
    best: tuple[str, TableLayout, _Sheet] | None = None
    failure = InputError(f"{location.label} has no sheet with a table. Give one that has.")
    for name in names:
        rows = _rows(book, name)[options.skip_rows or 0 :]
        label = f"sheet {name!r} of {location.label}"
        if not rows and options.key is None:
            continue
        try:
            table, sheet = _survey(rows, options, label)
        except InputError as error:
            # A cover sheet is passed over. A table that needs an option must not be.
            if options.key is not None or _is_table_of_numbers(rows):
                raise
            failure = error
            continue
        labels = sum(kind in (CODE, YEAR) for kind in table.roles.left_out.values())
        if len(table.roles.usual) + labels > 1:
            return name, table, sheet
        if best is None or len(sheet.cells) > len(best[2].cells):
            best = name, table, sheet
    if best is None:
        raise failure
    return best


def _survey(rows: Sequence[Row], options: ReadOptions, label: str) -> tuple[TableLayout, _Sheet]:
    head = find_head(rows[:_PROBED_ROWS], options, label)
    table = describe_table(rows, head, options, label, whole=True)
    cells = list_cells(rows[head.first :], head.width, 0, bool(table.roles.numeric))
    return table, _Sheet(cells, label)


def _is_table_of_numbers(rows: Sequence[Row]) -> bool:
    numbers = (sum(isinstance(cell, float) for cell in row.cells) for row in rows[:_PROBED_ROWS])
    return sum(count > 1 for count in numbers) > 1


def _visible(book: Any) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    return [
        sheet.name
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]


def _named(book: Any, key: str | int, label: str) -> str:
    names: list[str] = book.sheet_names
    for name in names:
        if isinstance(key, str) and name.strip().casefold() == key.strip().casefold():
            return name
    if str(key).isdecimal() and int(key) < len(names):
        return names[int(key)]
    raise InputError(
        f"{label} has no sheet {key!r}; it has {names[:20]!r}. Give one of those as key=."
    )


def _rows(book: Any, name: str, count: int | None = None) -> list[Row]:
    """Rows from the sheet's first, so that `skip_rows` counts as its user does."""
    from python_calamine import CellError

    sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return []
    filled = sheet.to_python(nrows=count, preserve_errors=True)
    for cells in filled:
        # An error such as #DIV/0! is stray text, where it would otherwise pass for an empty cell.
        if CellError in map(type, cells):
            cells[:] = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    every = [[""] * sheet.width] * sheet.start[0] + filled
    return [Row(line, cells) for line, cells in enumerate(every, start=1)]
