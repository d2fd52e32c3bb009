"""Numeric columns that label the rows, such as ids and years, and so are no variables."""

import re
from contextlib import suppress
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from gpupca.analysis.rows import first_rows
from gpupca.analysis.wording import listed
from gpupca.errors import InputError
from gpupca.options.reading import ReadOptions
from gpupca.sources import Source, as_source
from gpupca.sources.tables.roles import ID_NAME, find_roles
from gpupca.support.arrays import Array, Positions, is_instance

_CODE = re.compile(r"(?i:((zip|post|postal|stock)[\W_]?)?code|zip)|.*(代码|编码|邮编)")
_YEAR = re.compile(r"(?i:((fiscal|financial|calendar)[\W_]?)?year|yr)|(会计|统计)?(年份|年度|年)")
_YEARS = (1800, 2200)
_SAMPLE_ROWS = 1000


class Usual(NamedTuple):
    """The columns to analyse when the user chooses none."""

    source: Source
    """With all its columns, and with a column that identifies the rows as its ids."""
    positions: Positions
    notes: tuple[str, ...]


def usual_columns(
    source: Source, data: Any, spoken_for: Positions, keep_years: bool = False
) -> Usual:
    """Leave out text, ids, codes and years, and without a word the columns `spoken_for`."""
    found = source.usual_columns()
    positions = np.arange(source.n_columns) if found is None else found
    notes = source.usual_notes
    if found is None and (cells := _first_cells(data)):
        source, positions, notes = _frame_columns(cells, source, spoken_for)
    positions = np.setdiff1d(positions, spoken_for)
    labels = _label_columns(source, positions, [ID_NAME, _CODE] + [_YEAR] * (not keep_years))
    # Data with nothing else is not what these names suggest.
    if source.names is None or len(labels) in (0, len(positions)):
        return Usual(source, positions, notes)
    names = [source.names[position] for position in labels]
    if source.id_name is None and (ids := [name for name in names if ID_NAME.fullmatch(name)]):
        with suppress(InputError):
            source = source.with_ids(ids[0])
    note = (
        f"Left out, for labelling the rows rather than measuring them: {listed(names)}. "
        "To analyse such a column, choose it with columns=."
    )
    return Usual(source, np.setdiff1d(positions, labels), (*notes, note))


def labelled(data: Any) -> Source:
    """`data` with all its columns, and with the ids that an analysis of it would show."""
    source = as_source(data)
    if source.id_name is not None:
        return source
    return usual_columns(source, data, np.empty(0, np.intp)).source


def _first_cells(data: Any) -> dict[int, list[Any]]:
    """The top of those columns of a frame that may be ids or no numbers. None marks a gap."""
    if is_instance(data, "dask.dataframe", "DataFrame"):
        data = data.partitions[0].map_partitions(methodcaller("head", _SAMPLE_ROWS)).compute()
    if is_instance(data, "polars", "DataFrame"):
        data = data.head(_SAMPLE_ROWS).to_arrow()
    # Only the first column can be the ids, so the other numeric ones need no look.
    if is_instance(data, "pandas", "DataFrame"):
        places = [p for p, dtype in enumerate(data.dtypes) if p < 2 or dtype.kind not in "biuf"]
        top = data.iloc[:_SAMPLE_ROWS, places].astype(object)
        return dict(zip(places, top.where(top.notna(), None).to_numpy().T.tolist(), strict=True))
    if is_instance(data, "pyarrow", "Table") or is_instance(data, "pyarrow", "RecordBatch"):
        from gpupca.sources.tables.arrow import is_number, to_cells

        columns = enumerate(data[:_SAMPLE_ROWS].columns)
        return {p: to_cells(column) for p, column in columns if p < 2 or not is_number(column.type)}
    return {}


def _frame_columns(cells: dict[int, list[Any]], source: Source, spoken_for: Positions) -> Usual:
    """A frame's columns get the roles that they would have in a file."""
    assert source.names is not None
    looked_at = list(cells)
    names = [source.names[position] for position in looked_at]
    has_id = source.id_name is None and 0 not in spoken_for
    roles = find_roles(
        names,
        list(cells.values()),
        ReadOptions(id=None if has_id else False),
        whole=source.rows_known and source.n_rows <= _SAMPLE_ROWS,
    )
    if roles.id is not None:
        source = source.with_ids(names[roles.id])
    unusual = np.delete(looked_at, list(roles.usual)).astype(np.intp)
    return Usual(source, np.delete(np.arange(source.n_columns), unusual), roles.notes)


def _label_columns(
    source: Source, positions: Positions, patterns: list[re.Pattern[str]]
) -> list[int]:
    """Both the name and the first values must say so."""
    names = source.names or ()
    suspects = [
        position
        for position in (positions.tolist() if names else ())
        if any(pattern.fullmatch(names[position].strip()) for pattern in patterns)
    ]
    if not suspects:
        return []
    chosen = source.select(np.array(suspects))
    chosen.check_numeric()
    columns = first_rows(chosen).T
    return [
        position
        for position, values in zip(suspects, columns, strict=True)
        if _holds_labels(values[np.isfinite(values)], names[position].strip())
    ]


def _holds_labels(values: Array, name: str) -> bool:
    if not len(values) or (values % 1).any():
        return False
    return not _YEAR.fullmatch(name) or bool(_YEARS[0] <= values.min() <= values.max() <= _YEARS[1])
