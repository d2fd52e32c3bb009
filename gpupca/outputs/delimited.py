"""CSV and TSV files that both programs and spreadsheets read rightly."""

import codecs
import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from gpupca.outputs.cell_text import guard
from gpupca.outputs.cells import arrow_numbers, arrow_texts, as_python, is_numeric
from gpupca.outputs.tables import Append, Table
from gpupca.support.arrays import Array

_MOVE_BYTES = 4 << 20


@contextmanager
def open_table(draft: Path, suffix: str) -> Iterator[Append]:
    with draft.open("w+b") as file:
        writer = _Writer(file, "\t" if suffix == ".tsv" else ",")
        yield writer.append
        # Without the mark Excel assumes a local code page. ASCII is better off without it.
        if not writer.is_ascii:
            _prepend(file, codecs.BOM_UTF8)


class _Writer:
    def __init__(self, file: IO[bytes], separator: str) -> None:
        self.is_ascii = True
        self._file = file
        self._separator = separator

    def append(self, table: Table) -> None:
        if self._file.tell() == 0:
            self._write_header([guard(name) for name in table.header])
        arrays = [self._as_arrow(column) for column in table.columns]
        batch = pa.RecordBatch.from_arrays(arrays, names=[""] * len(arrays))
        options = pyarrow.csv.WriteOptions(include_header=False, delimiter=self._separator)
        pyarrow.csv.write_csv(batch, self._file, options)

    def _write_header(self, names: list[str]) -> None:
        # Where Excel splits at semicolons, a formula could start after one that is not quoted.
        plain = not any(mark in name for name in names for mark in ";,\t")
        quoting: Any = csv.QUOTE_MINIMAL if plain else csv.QUOTE_ALL
        line = io.StringIO()
        csv.writer(line, delimiter=self._separator, quoting=quoting).writerow(names)
        text = line.getvalue().removesuffix("\r\n") + "\n"
        self.is_ascii = text.isascii()
        self._file.write(text.encode(errors="replace"))

    def _as_arrow(self, column: Array) -> Any:
        if is_numeric(column):
            return arrow_numbers(column)
        texts = [_as_text(cell) for cell in as_python(column)]
        self.is_ascii = self.is_ascii and all(text.isascii() for text in texts if text)
        return arrow_texts(texts)


def _as_text(cell: object) -> str | None:
    return None if cell is None else guard(str(cell))


def _prepend(file: IO[bytes], mark: bytes) -> None:
    size = file.seek(0, io.SEEK_END)
    for start in reversed(range(0, size, _MOVE_BYTES)):
        file.seek(start)
        piece = file.read(min(_MOVE_BYTES, size - start))
        file.seek(start + len(mark))
        file.write(piece)
    file.seek(0)
    file.write(mark)
