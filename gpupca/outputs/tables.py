"""Writing named tables: as the sheets of a workbook, or as a file each."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from gpupca.options.policy import PathText
from gpupca.outputs.formats import TABLE_FORMATS, check_output, writer_module
from gpupca.storage.atomic import atomic_path


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    columns: Sequence[Any]
    """A list or 1-D array for each header. Cells may be of mixed kinds; None is an empty one."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """Excel's number formats by header, such as "0.0%"."""
    has_ids: bool = False
    """Whether the first column holds row ids, which a Parquet file then says."""


Batch: TypeAlias = Table | Mapping[str, Any]
TableLike: TypeAlias = Batch | Iterable[Batch]
"""A table, a dict from header to column, or any number of either with consecutive rows."""
Append: TypeAlias = Callable[[Table], None]


def write_tables(
    path: PathText, tables: Mapping[str, TableLike], *, inputs: Iterable[PathText] = ()
) -> list[Path]:
    """Write all of `tables` or none, and return the files.

    A workbook has a sheet for each. In other formats the first table goes to `path`, and each
    further one beside it: "Loadings" of `out.csv` to `out.loadings.csv`.
    """
    with open_tables(path, list(tables), tuple(inputs)) as (paths, appends):
        for table, append in zip(tables.values(), appends, strict=True):
            batches = iter([table] if isinstance(table, Table | Mapping) else table)
            append(_as_table(next(batches, {})))
            for batch in batches:
                append(_as_table(batch))
    return paths


@contextmanager
def open_tables(
    path: PathText, titles: Sequence[str], inputs: Sequence[PathText]
) -> Iterator[tuple[list[Path], list[Append]]]:
    """Yield the files, and for each title a function that takes the table's next rows."""
    suffix = check_output(path, inputs, TABLE_FORMATS)
    module, first = writer_module(suffix), Path(path)
    labels = [re.sub(r"\W+", "-", title.lower())[:60].strip("-") or "table" for title in titles]
    others = [] if suffix == ".xlsx" else distinct(labels[1:])
    paths = [first, *(first.with_name(f"{first.stem}.{label}{first.suffix}") for label in others)]
    # Every writer finishes before any file takes its place.
    with ExitStack() as files, ExitStack() as writers:
        drafts = [files.enter_context(atomic_path(each, inputs)) for each in paths]
        if suffix == ".xlsx":
            appends = writers.enter_context(module.open_sheets(drafts[0], titles))
        else:
            appends = [writers.enter_context(module.open_table(each, suffix)) for each in drafts]
        yield paths, appends


def distinct(names: Iterable[str], fold: Callable[[str], str] = str) -> list[str]:
    """`names` with a number after each repeat."""
    result: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for name in names:
        free = name
        while fold(free) in result:
            repeats[name] = repeats.get(name, 1) + 1
            free = f"{name}_{repeats[name]}"
        result[fold(free)] = free
    return list(result.values())


def _as_table(batch: Batch) -> Table:
    from gpupca.outputs.cells import as_column

    table = batch if isinstance(batch, Table) else Table(list(batch), list(batch.values()))
    columns = [as_column(column) for column in table.columns]
    if len(columns) != len(table.header) or len({len(column) for column in columns}) > 1:
        raise ValueError("A table needs one column for each header, all of the same length.")
    return replace(table, header=[str(name) for name in table.header], columns=columns)
