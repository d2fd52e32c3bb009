"""Cutting delimited text into chunks of whole rows, though a quoted cell may hold line breaks."""

import re
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from gpupca.sources.tables.row_limits import LONGEST_ROW, check_cells, check_length, row_too_long

# The end of a file comes as a chunk of its own, long enough to hold the remarks under a table.
TAIL_BYTES = 2048
SMALL_BYTES = 64 << 10
_LINES_TO_BOUNDARY = 64
_QUOTE = ord('"')


class Chunk(NamedTuple):
    text: bytes
    last: bool


def cut_rows(read: Callable[[int], bytes], size: int, mark: str, label: str) -> Iterator[Chunk]:
    """What `read` gives, in chunks of about `size` bytes that end where a row does."""
    held = b""
    # A row that grows is read in ever larger steps, but not far beyond the limit.
    while fresh := read(max(size, min(len(held), LONGEST_ROW // 4))):
        check_length(held, fresh, label)
        small = len(held) + len(fresh) <= SMALL_BYTES
        cut = 0 if small else fresh.rfind(b"\n", 0, max(0, len(fresh) - TAIL_BYTES)) + 1
        # The only copy, unless a quoted cell goes on beyond the cut.
        lines = b"".join([held, memoryview(fresh)[:cut]]) if cut else held
        if cut:
            check_cells(lines, mark, label)
        end = _rows_end(lines, mark) if cut else 0
        held = lines[end:] + fresh[cut:]
        if end:
            yield Chunk(lines[:end], last=False)
        elif len(held) > LONGEST_ROW + TAIL_BYTES + size:
            raise row_too_long(label)
    check_cells(held, mark, label)
    yield Chunk(held, last=True)


def next_row_start(file: IO[bytes], offset: int, mark: str, width: int) -> int:
    """Where the first row after `offset` starts. The parts on either side both ask this.

    The end of a quoted cell has an odd number of quotes, and its other lines have too few marks.
    """
    file.seek(offset)
    start = first = offset + len(file.readline(LONGEST_ROW))
    for _ in range(_LINES_TO_BOUNDARY):
        line = file.readline(LONGEST_ROW)
        if not line or (line.count(b'"') % 2 == 0 and line.count(mark.encode()) >= width - 1):
            return start
        start += len(line)
    return first


def has_stray_quotes(rows: bytes, mark: str) -> bool:
    """False if each quote opens a cell, closes one or is doubled: then all parsers agree."""
    if b'"' not in rows:
        return False
    letters = np.frombuffer(rows, np.uint8)
    quotes = np.flatnonzero(letters == _QUOTE)
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{mark}\r\n"'.encode())] = True
    # At either end of the text, clipping makes a quote its own neighbour.
    before = letters.take(quotes[::2] - 1, mode="clip")
    after = letters.take(quotes[1::2] + 1, mode="clip")
    return bool(len(quotes) % 2) or not (is_edge[before].all() and is_edge[after].all())


def _rows_end(text: bytes, mark: str) -> int:
    """Where the last whole row among these lines ends; 0 if there is none."""
    # NumPy counts several times as fast as bytes.count, and lets other threads run.
    if b'"' not in text or np.count_nonzero(np.frombuffer(text, np.uint8) == _QUOTE) % 2 == 0:
        return len(text)
    # A quote opens a cell only at its start: in 5" disk it is a letter like any other.
    escaped = re.escape(mark).encode()
    cell = rb' *+(?:"(?:[^"]++|"")*+"|(?!"))[^\n%b]*+' % escaped
    if mark == " ":
        cell = cell.removeprefix(b" *+")
    rows = re.compile(rb"(?:%b(?:%b%b)*+\n)*+" % (cell, escaped, cell)).match(text)
    return rows.end() if rows else 0
