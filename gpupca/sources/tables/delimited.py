"""Opening delimited text: its first lines settle the layout and the roles of the columns."""

import codecs
import re
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.outputs.cell_text import unguard
from gpupca.sources.locations.location import Location
from gpupca.sources.tables.decoding import decode_text, find_encoding
from gpupca.sources.tables.header import find_head
from gpupca.sources.tables.late_marks import LateMarks
from gpupca.sources.tables.loaded import LoadedTable, NotLoadableError
from gpupca.sources.tables.parsing import ARROW_COLUMNS, DelimitedText
from gpupca.sources.tables.row_limits import LONGEST_ROW, check_cells, check_length
from gpupca.sources.tables.separator import USUAL_MARKS, find_separator
from gpupca.sources.tables.source import StreamedTable, TableSource
from gpupca.sources.tables.survey import describe_table
from gpupca.support.sizes import format_size

SAMPLE_BYTES = 128 << 10
CHUNK_BYTES = 2 << 20
LOADED_BYTES = 16 << 20

_SAMPLE_LINES = 12
_LONGEST_SAMPLE = 9 * LONGEST_ROW
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:|\s*\[\s*\[')
_LONE_RETURN = re.compile(r"\r[^\n]")
# Arrow's cost for each column of each chunk must be spread over enough rows: so many, if they
# take no more than so many bytes.
_CHUNK_ROWS_AND_BYTES = ((512, 5 << 20), (128, 64 << 20))
_USUAL_COMPRESSION = 3
# The text, its copies on the way to Arrow, the parser's index, the columns and the matrix.
_CHUNKS_IN_MEMORY = 12


class _Sample(NamedTuple):
    text: bytes
    """The first lines after `skip_rows`, in UTF-8 with line feeds."""
    encoding: str | None
    whole: bool


def open_text(location: Location, options: ReadOptions, *, keep: bool = True) -> TableSource:
    """A source of CSV or other delimited text. A small file is parsed at once, if `keep`."""
    label, skipped = location.label, options.skip_rows or 0
    with location.reading("delimited text"):
        sample, stored_bytes = _read_sample(location, options), location.size
    if _JSON.match(sample.text):
        raise InputError(f"{label} holds JSON, not a table. Save its numbers as CSV or Parquet.")
    # A word such as "tab" names one of the usual marks.
    check_cells(
        sample.text, options.sep if options.sep and len(options.sep) == 1 else USUAL_MARKS, label
    )
    separator = find_separator(sample.text, options.sep)
    rows = list(separator.rows(sample.text, skipped + 1))
    if not sample.whole and len(rows) > 2:
        # The sample may end inside a quoted cell.
        rows.pop()
    head = find_head(rows, options, label, " " if separator.spaced else separator.mark)
    head = head._replace(names=head.names and tuple(map(unguard, head.names)))
    table = describe_table(rows, head, options, label, whole=sample.whole, separator=separator.mark)
    least_width = head.width if separator.spaced else max(table.roles.numeric, default=-1) + 1
    row_bytes = len(sample.text) // len(rows) + 1
    one_line_rows = all(after.line == row.line + 1 for row, after in pairwise(rows))
    divisible = one_line_rows and not (sample.encoding or location.compression)
    # Only a style that no number has proved forbids grouping.
    settled = sample.whole or table.style.grouped
    text = DelimitedText(
        location,
        sample.encoding,
        separator,
        lines_above=rows[head.first].line - 1,
        width=head.width,
        least_width=least_width,
        style=table.style,
        chunk_bytes=_chunk_bytes(row_bytes) if head.width <= ARROW_COLUMNS else CHUNK_BYTES,
        divisible_bytes=stored_bytes * divisible,
        late_marks=None if settled else LateMarks.of(rows[head.first :], table, separator),
    )
    size = stored_bytes * (_USUAL_COMPRESSION if location.compression else 1)
    location.check_size(stored_bytes)
    source: TableSource | None = None
    if sample.whole or (keep and size <= LOADED_BYTES):
        with suppress(NotLoadableError):
            source = LoadedTable(table, text, most_cells=LOADED_BYTES // 2)
    if source is None:
        source = StreamedTable(table, text, max(len(rows), size // row_bytes), rows_known=False)
        source.costly, source.part_bytes = (
            True,
            _CHUNKS_IN_MEMORY * max(text.chunk_bytes, row_bytes),
        )
    source.paths = location.paths
    return source


def _chunk_bytes(row_bytes: int) -> int:
    return max(CHUNK_BYTES, *(min(rows * row_bytes, most) for rows, most in _CHUNK_ROWS_AND_BYTES))


def _read_sample(location: Location, options: ReadOptions) -> _Sample:
    label, skipped = location.label, options.skip_rows or 0
    raw, whole = _first_lines(location, skipped)
    encoding = codecs.lookup(options.encoding or find_encoding(raw, label)).name
    text = decode_text(raw, label, encoding)
    if 20 * text.count("\0") > len(text):
        raise InputError(
            f"{label} is no delimited text: it is full of zero bytes. If it is UTF-16, give "
            "encoding='utf-16-le'; if it has another format, give it that format's extension."
        )
    as_it_is = encoding in ("utf-8", "utf-8-sig") and not _LONE_RETURN.search(text)
    # Unlike those of text, the lines of bytes end only at a line feed or a carriage return.
    lines = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n").splitlines(keepends=True)
    return _Sample(b"".join(lines[skipped:]), None if as_it_is else encoding, whole)


def _first_lines(location: Location, skipped: int) -> tuple[bytes, bool]:
    """Whole lines, and whether they are all that the file has."""
    label = location.label
    raw, whole, line_ends = bytearray(), False, Counter[bytes]()
    with location.open_decompressed() as file:
        while not whole and _needs_more(len(raw), max(line_ends.values(), default=0) - skipped):
            if len(raw) > _LONGEST_SAMPLE:
                raise InputError(
                    f"The lines that skip_rows passes over in {label} take more than "
                    f"{format_size(_LONGEST_SAMPLE)}. Save the file without them."
                )
            wanted = min(max(SAMPLE_BYTES, len(raw)), 16 * SAMPLE_BYTES)
            fresh = file.read(wanted)
            check_length(raw, fresh, label)
            line_ends.update({end: fresh.count(end) for end in (b"\n", b"\r")})
            raw += fresh
            whole = len(fresh) < wanted
    if not whole:
        # An even place beside a line's end is between two letters in every encoding.
        end = max(raw.rfind(b"\n"), raw.rfind(b"\r"))
        del raw[end + end % 2 :]
    return bytes(raw), whole


def _needs_more(size: int, lines: int) -> bool:
    """Of very wide rows, a few must do."""
    return lines < (_SAMPLE_LINES if size < 16 * SAMPLE_BYTES else 4)
