"""Tables of results, and writing them: as the sheets of a workbook, or as a file each."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from gpupca.options.policy import PathText
from gpupca.outputs.formats import TABLE_FORMATS, check_output, check_size, writer_module
from gpupca.storage.atomic import atomic_path
from gpupca.support.wording import component_names

DECIMALS = "0.0000"
PERCENT = "0.00%"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    columns: Sequence[Any]
    """A list or 1-D array for each header. Cells may be of mixed kinds; None is an empty one."""
    formats: Mapping[str, str] = field(default_factory=dict)
    """Excel's number formats by header, such as "0.0%"."""
    has_ids: bool = False
    """Whether the first column holds row ids, which a Parquet file then says."""
    inputs: Sequence[PathText] = ()
    """The files that it was computed from, which it is never written over."""


@dataclass(frozen=True)
class LongTable:
    """A row for each row of some data. Iterating gives it in pieces, in flat memory."""

    header: Sequence[str]
    batches: Callable[[], Iterable[Sequence[Any]]]
    """Gives the columns of consecutive rows, as arrays, each time that it is called."""
    formats: Mapping[str, str] = field(default_factory=dict)
    has_ids: bool = True
    inputs: Sequence[PathText] = ()
    n_rows: int | None = None

    def __iter__(self) -> Iterator[Table]:
        batches = iter(self.batches())
        for columns in itertools.chain([next(batches, [()] * len(self.header))], batches):
            yield Table(self.header, columns, self.formats, self.has_ids, self.inputs)

    @property
    def columns(self) -> list[Any]:
        """All of it, in memory."""
        import numpy as np

        return [np.concatenate(each) for each in zip(*(part.columns for part in self), strict=True)]


Batch: TypeAlias = Table | Mapping[str, Any]
TableLike: TypeAlias = Batch | Iterable[Batch]
"""A table, a dict from header to column, or any number of either with consecutive rows."""
Append: TypeAlias = Callable[[Table], None]


def matrix_table(
    corner: str, rows: Any, names: Sequence[str], matrix: Any, style: str | None = DECIMALS
) -> Table:
    """`matrix` with `rows` down its side and `names` along its top."""
    formats = {} if style is None else dict.fromkeys(names, style)
    return Table([corner, *names], [rows, *matrix.T], formats)


def variance_table(variances: Any, total: float, names: Sequence[str] = ()) -> Table:
    """Each component's share of the total variance, and their running sum."""
    shares = variances / (total or 1.0)
    return Table(
        ["component", "variance", "share", "cumulative"],
        [names or component_names(len(variances)), variances, shares, shares.cumsum()],
        {"share": PERCENT, "cumulative": PERCENT},
    )


def write_tables(
    path: PathText, tables: Mapping[str, TableLike], *, inputs: Iterable[PathText] = ()
) -> list[Path]:
    """Write all of `tables` or none, and return the files.

    A workbook has a sheet for each. In other formats the first table goes to `path`, and each
    further one beside it: "Loadings" of `out.csv` to `out.loadings.csv`.
    """
    own = [table for table in tables.values() if isinstance(table, Table | LongTable)]
    inputs = (*inputs, *(source for table in own for source in table.inputs))
    for long in own:
        if isinstance(long, LongTable) and long.n_rows is not None:
            check_size(path, long.n_rows, len(long.header))
    with open_tables(path, list(tables), tuple(dict.fromkeys(inputs))) as (paths, appends):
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
