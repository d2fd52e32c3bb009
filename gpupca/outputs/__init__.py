"""Writing results: whole or not at all, never over an input, and with text kept as text.

A format's library, and NumPy, load only when something is written.
"""

from gpupca.outputs.formats import ROW_FORMATS, TABLE_FORMATS, check_output, check_size
from gpupca.outputs.rows import RowWriter, open_rows
from gpupca.outputs.tables import (
    DECIMALS,
    PERCENT,
    LongTable,
    Table,
    TableLike,
    matrix_table,
    variance_table,
    write_tables,
)

__all__ = [
    "DECIMALS",
    "PERCENT",
    "ROW_FORMATS",
    "TABLE_FORMATS",
    "LongTable",
    "RowWriter",
    "Table",
    "TableLike",
    "check_output",
    "check_size",
    "matrix_table",
    "open_rows",
    "variance_table",
    "write_tables",
]
