"""Refusing a workbook that the parser would exhaust memory on, before it is parsed."""

import functools
import io
import re
import string
import zipfile
from typing import IO

from gpupca.errors import InputError
from gpupca.sources.locations.location import Location

# The parser allocates every cell up to the farthest, and aborts the process if it cannot.
_MOST_CELLS = 200_000_000
_BYTES_PER_CELL = 32
_READ_BYTES = 1 << 22
_OVERLAP_BYTES = 256
# A cell that is only formatted closes itself, and takes no room.
_FILLED_CELL = re.compile(rb""" r=["']([A-Za-z]{1,7}+\d{1,10}+)["'][^<>]{0,200}+(?<!/)>""")


def check_extent(content: bytes, location: Location) -> None:
    """Only .xlsx needs this: a sheet of the older format cannot be that large."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        location.check_size(unpacked, unpacked)
        for member in archive.infolist():
            with archive.open(member) as part:
                letters, rows = _farthest(part)
            cells = rows * _column_number(letters)
            if cells > _MOST_CELLS:
                raise InputError(
                    f"A sheet of {location.label} reaches to {letters.decode()}{rows}, which makes "
                    f"{cells:,} cells; the limit is {_MOST_CELLS:,}. Delete stray cells far from "
                    "the table, or save the table as CSV."
                )
            location.check_size(chunk=cells * _BYTES_PER_CELL)


def _column_number(letters: bytes) -> int:
    """A is 1, Z is 26, AA is 27."""
    return functools.reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _farthest(part: IO[bytes]) -> tuple[bytes, int]:
    """The last column and the last row that hold a value."""
    letters, rows, text = b"", 0, b""
    while fresh := part.read(_READ_BYTES):
        text = text[-_OVERLAP_BYTES:] + fresh
        if found := b" ".join(_FILLED_CELL.findall(text)).upper():
            columns = set(found.translate(None, string.digits.encode()).split())
            numbers = set(found.translate(None, string.ascii_uppercase.encode()).split())
            letters = max(letters, *columns, key=lambda column: (len(column), column))
            rows = max(rows, *map(int, numbers))
    return letters, rows
