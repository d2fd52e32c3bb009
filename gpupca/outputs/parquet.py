"""Parquet files, with a row group for each batch."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from gpupca.errors import OutputError
from gpupca.outputs.cells import arrow_numbers, arrow_texts, as_texts, is_numeric
from gpupca.outputs.tables import Append, Table, distinct
from gpupca.support.arrays import Array

ID_COLUMN_KEY = b"gpupca.id_column"


@contextmanager
def open_table(draft: Path, suffix: str) -> Iterator[Append]:
    with ExitStack() as stack:
        writer: Any = None

        def append(table: Table) -> None:
            nonlocal writer
            arrays = [_as_arrow(column) for column in table.columns]
            # Parquet's readers cannot tell columns of one name apart.
            names = distinct(table.header)
            marks = {ID_COLUMN_KEY: json.dumps(names[0])} if table.has_ids else None
            batch = pa.Table.from_arrays(arrays, names=names, metadata=marks)
            if writer is None:
                file = stack.enter_context(draft.open("wb"))
                # Trying a dictionary on measurements takes longer than writing them.
                writer = pyarrow.parquet.ParquetWriter(file, batch.schema, use_dictionary=False)
                stack.enter_context(writer)
            writer.write_table(_with_schema(batch, writer.schema))

        yield append


def _with_schema(batch: Any, schema: Any) -> Any:
    try:
        return batch if batch.schema == schema else batch.cast(schema)
    except pa.ArrowException as error:
        raise OutputError(
            f"A column changes its type along the rows, which Parquet cannot hold ({error}). "
            "Write a .csv file instead."
        ) from error


def _as_arrow(column: Array) -> Any:
    if is_numeric(column):
        return arrow_numbers(column)
    if not all(isinstance(cell, str) for cell in column):
        try:
            array = pa.array(column)
        except (pa.ArrowException, OverflowError):
            array = None
        if array is not None and array.type not in (pa.null(), pa.string(), pa.binary()):
            return array
    return arrow_texts(as_texts(column))
