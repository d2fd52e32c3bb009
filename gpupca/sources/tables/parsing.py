"""Parsing delimited text, a chunk at a time.

Arrow parses a chunk whose rows are all regular. One with empty, ragged or remark lines, which
Arrow cannot place, goes to Python's csv module; so does a small file, which spares it the import,
and a very wide one.
"""

import csv
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any

from gpupca.sources.cell_values import MISSING, NumberStyle
from gpupca.sources.locations.location import Location
from gpupca.sources.tables import chunks
from gpupca.sources.tables.cells import Cells, Flaw, ListedCells, Piece
from gpupca.sources.tables.chunks import Chunk, cut_rows, has_stray_quotes, next_row_start
from gpupca.sources.tables.decoding import undecodable
from gpupca.sources.tables.header import Row
from gpupca.sources.tables.late_marks import LateMarks
from gpupca.sources.tables.separator import Separator
from gpupca.sources.tables.survey import list_cells

# Arrow spends kilobytes on each column of each chunk. Beyond this, Python does better.
ARROW_COLUMNS = 10_000
BOM = "\ufeff".encode()
_BAD_QUOTE = "has a quote that is never closed, or text right after a closing quote. Fix that line"


@dataclass(frozen=True)
class DelimitedText:
    """The rows of a file whose layout is settled."""

    location: Location
    encoding: str | None
    """None for UTF-8 with lines that end in a line feed, whose bytes are parsed as they are."""
    separator: Separator
    lines_above: int
    width: int
    least_width: int
    """A row may end early if the cells that it lacks are not numeric ones."""
    style: NumberStyle
    chunk_bytes: int
    divisible_bytes: int
    """The file's size if it can be read from anywhere, and else 0."""
    late_marks: LateMarks | None
    """None if the first rows settle what a point means."""
    in_memory = False

    def pieces(self, count: int) -> Sequence[Sequence[Piece]]:
        count = max(1, min(count, self.divisible_bytes // self.chunk_bytes))
        edges = [self.divisible_bytes * index // count for index in range(count)]
        stops = [*edges[1:], None]
        return [[_Range(self, start, stop)] for start, stop in zip(edges, stops, strict=True)]

    def place(self, row: int) -> str | None:
        line = self.lines_above + 1
        with self.reading(), closing(self.chunks(0, None)) as every:
            for chunk in every:
                count = sum(map(len, self.parse(chunk, [], [0], threads=True)))
                if row < count:
                    found = self.listed(chunk, line).rows[row]
                    return f"line {found.line} of {self.location.label}"
                row, line = row - count, line + chunk.text.count(b"\n")
        return None

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.location.reading("delimited text"):
            try:
                yield
            except UnicodeError as error:
                raise undecodable(self.location.label, self.encoding or "UTF-8") from error

    def chunks(self, start: int, stop: int | None) -> Generator[Chunk, None, None]:
        """The rows that begin after byte `start` and up to byte `stop`, in UTF-8."""
        with self.location.open_decompressed() as file:
            read = self._transcoder(file) if self.encoding else self._reader(file, start, stop)
            every = cut_rows(read, self.chunk_bytes, self.separator.mark, self.location.label)
            for number, (text, last) in enumerate(every):
                yield Chunk(text if number else text.removeprefix(BOM), last and stop is None)

    def parse(
        self, chunk: Chunk, numbers: Sequence[int], labels: Sequence[int], threads: bool
    ) -> Sequence[Cells]:
        small = chunk.last or len(chunk.text) <= chunks.SMALL_BYTES // 16
        if not small and self.width <= ARROW_COLUMNS:
            regular = self._parse_regular(chunk.text, numbers, labels, threads)
            if regular is not None:
                return regular
        return [replace(self.listed(chunk), guarded=True)]

    def listed(self, chunk: Chunk, first_line: int = 1) -> ListedCells:
        rows: list[Row] = []
        ends_numbers = chunk.last and self.least_width > 0
        try:
            rows.extend(self.separator.rows(chunk.text, first_line, strict=True))
        except csv.Error:
            good = list_cells(rows, self.width, self.least_width, ends_numbers=False)
            bad = list(self.separator.rows(chunk.text, first_line))[len(rows)]
            flaw = good.flaw or Flaw(len(good), _BAD_QUOTE)
            return replace(good, rows=[*good.rows, Row(bad.line, [""] * self.width)], flaw=flaw)
        return list_cells(rows, self.width, self.least_width, ends_numbers)

    def _transcoder(self, file: IO[bytes]) -> Callable[[int], bytes]:
        text = io.TextIOWrapper(file, self.encoding)
        for _ in range(self.lines_above):
            text.readline()
        return lambda size: text.read(size).encode()

    def _reader(self, file: IO[bytes], start: int, stop: int | None) -> Callable[[int], bytes]:
        top = sum(len(file.readline()) for _ in range(self.lines_above))
        if (start, stop) == (0, None):
            return file.read
        mark, width = self.separator.mark, 1 if self.separator.spaced else self.width
        end = self.divisible_bytes
        if stop is not None:
            end = next_row_start(file, max(top, stop), mark, width)
        file.seek(next_row_start(file, max(top, start), mark, width) if start else top)
        return lambda size: file.read(max(0, min(size, end - file.tell())))

    def _parse_regular(
        self, text: bytes, numbers: Sequence[int], labels: Sequence[int], threads: bool
    ) -> Sequence[Cells] | None:
        import pyarrow as pa

        from gpupca.sources.tables.arrow import ArrowCells

        mark = self.separator.mark
        if self.separator.spaced and not _has_single_spaces(text, mark):
            text = self.separator.tidy(text)
        stray_quotes = has_stray_quotes(text, mark)
        if stray_quotes and mark != " " and f'{mark} "'.encode() in text:
            return None
        positions = list(dict.fromkeys([*numbers, *labels])) or [0]
        floats = set(numbers) - set(labels)
        for typed in (floats, set()) if floats else (floats,):
            try:
                table = self._read_csv(text, positions, typed, threads)
            except pa.ArrowInvalid:
                continue
            # Arrow lets a stray quote swallow the rows up to the next one.
            if stray_quotes and table.num_rows != text.count(b"\n"):
                return None
            filled = typed and not table.column(str(min(typed))).null_count
            if not filled and _has_empty_row(text, mark):
                return None
            return [ArrowCells(batch, positions, guarded=True) for batch in table.to_batches()]
        return None

    def _read_csv(
        self, text: bytes, positions: Sequence[int], floats: set[int], threads: bool
    ) -> Any:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        reading = arrow_csv.ReadOptions(
            use_threads=threads,
            block_size=max(self.chunk_bytes, len(text)) // (4 if threads else 1) + 1,
            column_names=list(map(str, range(self.width))),
        )
        converting = arrow_csv.ConvertOptions(
            include_columns=list(map(str, positions)),
            column_types={str(p): pa.float64() if p in floats else pa.string() for p in positions},
            null_values=[*MISSING, *self.style.na_values],
            decimal_point=self.style.decimal,
        )
        dividing = arrow_csv.ParseOptions(
            delimiter=self.separator.mark, newlines_in_values=threads and b'"' in text
        )
        return arrow_csv.read_csv(pa.py_buffer(text), reading, dividing, converting)


@dataclass(frozen=True)
class _Range:
    text: DelimitedText
    first_byte: int
    last_byte: int | None
    start = 0

    def read(self, numbers: Sequence[int], labels: Sequence[int]) -> Iterator[Cells]:
        text = self.text
        alone = (self.first_byte, self.last_byte) == (0, None)
        with (
            text.reading(),
            closing(text.chunks(self.first_byte, self.last_byte)) as every,
            closing(_read_ahead(every) if alone else every) as ready,
        ):
            for chunk in ready:
                parsed = text.parse(chunk, numbers, labels, threads=alone)
                if text.late_marks is not None:
                    text.late_marks.check(chunk.text, parsed, numbers)
                yield from parsed


def _read_ahead(every: Iterator[Chunk]) -> Generator[Chunk, None, None]:
    """Decompress or fetch the next chunk while the last one is parsed."""
    with ThreadPoolExecutor(1, "gpupca-read") as pool:
        chunk = next(every)
        while not chunk.last:
            coming = pool.submit(next, every)
            yield chunk
            chunk = coming.result()
        yield chunk


def _has_single_spaces(text: bytes, mark: str) -> bool:
    """As `numpy.savetxt` writes it. Such text needs no tidying."""
    untidy = (b"  ", b"\t", b"\n ", b" \n", b" \r")
    return mark == " " and not text.startswith(b" ") and not any(gap in text for gap in untidy)


def _has_empty_row(text: bytes, mark: str) -> bool:
    empty = rb'[ \t"%b]+\r?\n' % re.escape(mark).encode()
    return bool(re.match(empty, text) or re.search(b"\n" + empty, text))
