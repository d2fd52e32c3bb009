"""Tables as people save them: delimited text, workbooks, and the roles of typed columns."""

from collections.abc import Iterable

import numpy as np

from gpupca.sources.base import RowError, Source
from gpupca.sources.cell_values import as_text
from gpupca.sources.tables.delimited import open_text
from gpupca.sources.tables.excel import open_excel

__all__ = ["open_excel", "open_text", "text_columns"]

_ROWS_PER_BLOCK = 1 << 16


def text_columns(source: Source, names: Iterable[str]) -> dict[str, list[str]]:
    """Whole columns of an opened table as text: 01 stays "01", NA stays "NA"."""
    no_numbers = source.select(np.empty(0, np.intp))
    columns: dict[str, list[str]] = {name: [] for name in names}
    for name, texts in columns.items():
        for part in no_numbers.with_ids(name).split(1):
            offset = 0 if source.rows_known else len(texts)
            try:
                for block in part.blocks(_ROWS_PER_BLOCK):
                    texts.extend(map(as_text, block.ids.tolist()))
            except RowError as error:
                raise error.labelled(source, offset) from None
    return columns
