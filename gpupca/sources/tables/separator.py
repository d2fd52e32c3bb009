"""What divides the cells of a line."""

import csv
import io
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from gpupca.errors import OptionError
from gpupca.sources.cell_values import guess_number, is_present
from gpupca.sources.tables.header import Row, is_blank, usual_width

_PROBED_ROWS = 30
_PROBED_CELLS = 50
_GAP = re.compile(rb"[ \t]{2,}|\t")
_JOINED = re.compile(r"^[-+\d]\d* [-+\d]\d*( |$)| [-+]?\d*[.,]\d|^[-+]?\d*[.,][-+\deE]+ ")
_NAMES = {"\\t": "\t", "tab": "\t", "space": " ", "whitespace": " ", r"\s+": " "}
_LONGEST_CELL = 1 << 30
_limit_lock = threading.Lock()


class Separator(NamedTuple):
    mark: str
    spaced: bool = False
    """Whether runs of blanks divide the cells: any run if `mark` is a space, else a wide one."""

    def tidy(self, chunk: bytes) -> bytes:
        """The same lines with exactly one `mark` between two cells."""
        if not self.spaced:
            return chunk
        lines = chunk.split(b"\n")
        if self.mark == " ":
            return b"\n".join([b" ".join(line.split()) for line in lines])
        return b"\n".join([_GAP.sub(b"\t", line.strip()) for line in lines])

    def rows(self, chunk: bytes, first_line: int = 1, strict: bool = False) -> Iterator[Row]:
        """Divide UTF-8 text into rows of any length. If `strict`, a stray quote is a csv.Error."""
        # A StringIO would take four bytes for each letter.
        text = io.TextIOWrapper(io.BytesIO(self.tidy(chunk)), "utf-8")
        reader = csv.reader(
            text, delimiter=self.mark, skipinitialspace=self.mark != " ", strict=strict
        )
        done = 0
        while (cells := _next_row(reader)) is not None:
            yield Row(first_line + done, cells)
            done = reader.line_num


def _next_row(reader: Iterator[list[str]]) -> list[str] | None:
    """A cell may hold a long document, but the limit of 128 kB belongs to the whole process."""
    with _limit_lock:
        limit = csv.field_size_limit(_LONGEST_CELL)
        try:
            return next(reader, None)
        finally:
            csv.field_size_limit(limit)


USUAL_MARKS = "\t;|, "
_MARKS = [Separator(mark) for mark in USUAL_MARKS if mark != " "]
_BLANKS = [Separator(" ", spaced=True), Separator("\t", spaced=True)]


def find_separator(sample: bytes, given: str | None) -> Separator:
    """The separator that gives rows of one length with the most of their text in numbers."""
    if given is not None:
        mark = _NAMES.get(given.lower(), given)
        if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
            raise OptionError(
                f"sep={given!r} is not allowed. Give one character, such as ';', or 'tab', or ' ' "
                "for runs of spaces."
            )
        return Separator(mark, spaced=mark == " ")
    fits = {each: _fit(sample, each) for each in _MARKS if each.mark.encode() in sample}
    best = max(fits, key=fits.__getitem__, default=_MARKS[-1])
    marked = fits.get(best, _Fit())
    if marked.numeric > 0.99 or not (b" " in sample or b"\t" in sample):
        return best if marked.regular else _MARKS[-1]
    narrow, wide = (_fit(sample, each) for each in _BLANKS)
    # "Sample 1" and "12 kg" hold a space too. Dividing them gives more numbers, but wrong ones.
    by_gaps = wide.regular and not wide.joins_numbers and wide.even >= narrow.even
    blank, spaced = (_BLANKS[1], wide) if by_gaps or wide > narrow else (_BLANKS[0], narrow)
    if not marked.regular:
        needed = 0.0
    elif best.mark == ",":
        # It may be the decimal mark of numbers between blanks.
        needed = max(marked.numeric, 0 if wide.regular else 0.5)
    else:
        needed = max(2 * marked.numeric, 0.5)
    if spaced.numeric > needed:
        return blank
    return best if marked.regular else _MARKS[-1]


class _Fit(NamedTuple):
    regular: bool = False
    numeric: float = 0.0
    """The share of the letters that are in numbers, in rows of the usual length."""
    even: float = 0.0
    """The share of the rows that have the usual length."""
    joins_numbers: bool = False
    """Whether a cell seems to be several: it has a space beside a fraction or between numbers."""


def _fit(sample: bytes, separator: Separator) -> _Fit:
    rows = [row.cells for row in separator.rows(sample) if not is_blank(row.cells)]
    width = usual_width(rows) if rows else 0
    lower = rows[len(rows) // 2 :]
    if width < 2 or 2 * sum(len(cells) == width for cells in lower) < len(lower):
        return _Fit()
    letters = numeric = 0
    joins = False
    for cells in lower[:: -(-len(lower) // _PROBED_ROWS)]:
        for cell in cells[:_PROBED_CELLS]:
            size = len("".join(cell.split()))
            letters += size
            joins = joins or (len(cells) == width and _JOINED.search(cell) is not None)
            fits = len(cells) == width and not cell.endswith(",")
            numeric += size * (fits and is_present(guess_number(cell)))
    even = sum(len(cells) == width for cells in rows) / len(rows)
    return _Fit(True, numeric / max(1, letters), even, joins)
