"""What each column of a table is for: the rows' ids, a variable, or a label to leave out.

This is the one rule for text files, workbooks, Parquet and data frames, in every command.
"""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np

from gpupca.options.reading import ReadOptions
from gpupca.sources.base import Source
from gpupca.sources.cell_values import Cell, as_text, guess_numbers, is_present
from gpupca.sources.columns import find_columns
from gpupca.sources.dense import DenseSource
from gpupca.support.arrays import Floats, Positions
from gpupca.support.wording import listed

Kind: TypeAlias = Literal[
    "number",
    "vector",
    "text",
    "date",
    "empty",
    "date number",
    "id number",
    "code number",
    "year number",
    "side number",
]
"""The last five are left out, but can be chosen. Side numbers are jottings beside the table."""

_NUMBER: Kind = "number"
YEAR: Kind = "year number"
CODE: Kind = "code number"
FRAME_OPTIONS = ReadOptions()
SAMPLE_ROWS = 1000
"""The roles of typed columns are found from this many rows."""

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|no\.|nr\.?|#)|.*[a-z]I[Dd]|.*(序号|编号|学号|工号)")
_CODE_NAME = re.compile(r"(?i:((zip|post|postal|stock)[\W_]?)?code|zip)|.*(代码|编码|邮编)")
_YEAR_NAME = re.compile(
    r"(?i:((fiscal|financial|calendar)[\W_]?)?year|yr)|(会计|统计)?(年份|年度|年)"
)
_YEARS = (1800, 2200)
_COMPACT_DATES = (19000101, 20991231)
_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_0__")
# These may also head votes or a price index. Beyond the first column, they need 1, 2, 3 below.
_COUNTER_NAME = re.compile(r"(?i:index)|[Nn]o")
_LABEL_ENDING = re.compile(r"[年月日号班级期组届]份?|年级|年度|季度")
_DATE = re.compile(r"\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}.*|\d{1,2}:\d\d.*")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datetime|timestamp|datum))|.*日期")
_FIRST_DATE_NUMBER = 10_000
_AMOUNT = re.compile(
    r"([<>~≈≤≥']|[A-Z]{1,2}\$|[A-Z]{3}(?= \S*[.,]))? ?[-+]?\d[\d,']*(?P<fraction>[.,][\d.,]+)? ?"
    r"(?P<unit>[^\d\s][^\d]{0,7}[23]?)?"
)
# With fewer rows, measurements could pass for dates or for shuffled row numbers by chance.
_TELLING_ROWS = 8
_TELLING_NAME = re.compile(
    "|".join(
        f"(?:{name.pattern})"
        for name in (_ID_NAME, _CODE_NAME, _YEAR_NAME, _UNNAMED, _COUNTER_NAME, _DATE_NAME)
    )
)


@dataclass(frozen=True)
class Roles:
    kinds: tuple[Kind, ...]
    id: int | None
    """The position of the column of row ids."""
    usual: tuple[int, ...]
    """The columns to analyse when none are chosen."""
    left_out: Mapping[int, Kind]
    """Columns that hold no measurements, and that the user has not mentioned."""
    notes: tuple[str, ...]
    """On the ids."""

    @property
    def numeric(self) -> list[int]:
        """The columns that can be read as numbers."""
        return [place for place, kind in enumerate(self.kinds) if kind.endswith("number")]


def find_roles(
    names: Sequence[str] | None,
    columns: Sequence[Sequence[Cell]],
    options: ReadOptions,
    *,
    index: int | None = None,
    has_ids: bool = False,
    whole: bool = True,
) -> Roles:
    """Give roles to columns from their first cells, or from all of them if `whole`.

    `index` is a column that the file itself declares to hold the ids, and `has_ids` says that they
    come from elsewhere. A column that is given without cells is known to hold measurements.
    """
    headers = [""] * len(columns) if names is None else names
    kinds = [
        _kind(column, name, options.na_values) if len(column) else "number"
        for column, name in zip(columns, headers, strict=True)
    ]
    if not whole:
        # A column may only start late, unless it is a mere gap or a separator at each line's end.
        meant = [*map(bool, headers)] if names else [True] * (len(kinds) - 1) + [False]
        kinds = ["number" if k == "empty" and m else k for k, m in zip(kinds, meant, strict=True)]
    exclude = dict.fromkeys(options.exclude)
    excluded = set(positions_of(names, len(columns), exclude) if exclude else ())
    finds_id = options.id is None and not has_ids
    if finds_id:
        id_column = _find_id(names, columns, kinds) if index is None else index
        id_column = None if id_column in excluded else id_column
    elif options.id is None or options.id is False:
        id_column = None
    else:
        (id_column,) = positions_of(names, len(columns), [options.id])
    rest = [place for place in range(len(columns)) if place != id_column and place not in excluded]
    if names is not None:
        numeric = [place for place in rest if kinds[place] == "number"]
        # With id=False, the column that would have given the ids is a variable.
        variable = _find_id(names, columns, kinds) if options.id is False else None
        looked_at = [place for place in numeric if len(columns[place]) and place != variable]
        labels = _labels(names, {place: columns[place] for place in looked_at}, options)
        # A table with nothing else is not what these names suggest.
        if len(labels) < len(numeric):
            kinds = [labels.get(place, kind) for place, kind in enumerate(kinds)]
        if finds_id and id_column is None:
            id_column = next((place for place in labels if kinds[place] == "id number"), None)
    for place in _beside_table(headers, kinds):
        kinds[place] = "side number"
    notes = []
    if id_column is not None and finds_id:
        name = headers[id_column]
        sure = kinds[id_column] != "number" or _UNNAMED.fullmatch(name) or _ID_NAME.fullmatch(name)
        # A frame has no read options.
        other = "" if options is FRAME_OPTIONS else "give id=False or "
        fix = "" if sure else f" If it is a variable, {other}choose it with columns=."
        notes.append(f"Column {_label(names, id_column)} is taken as the row ids.{fix}")
    # Vectors may be the very data that the user means, so they are refused rather than left out.
    usual = tuple(place for place in rest if kinds[place] in ("number", "vector"))
    # An empty column without a name comes from a separator at the end of each line.
    others = sorted(set(rest) - {*usual, id_column})
    left_out = {
        place: kinds[place] for place in others if kinds[place] != "empty" or headers[place]
    }
    return Roles(tuple(kinds), id_column, usual, left_out, tuple(notes))


def typed_roles(
    names: Sequence[str] | None,
    samples: Floats,
    is_number: Sequence[bool],
    read_cells: Callable[[list[int]], Sequence[Sequence[Cell]]],
    options: ReadOptions,
    *,
    n_rows: float,
    index: int | None = None,
    has_ids: bool = False,
) -> Roles:
    """`find_roles` for columns that have types, which spares most of them a look at their cells.

    `samples` has an early value of each numeric column: NaN if there is none, 0 if it is unknown.
    `read_cells` gives the first `SAMPLE_ROWS` cells of some columns, with None for a gap.
    """
    whole = n_rows <= SAMPLE_ROWS
    with np.errstate(invalid="ignore"):
        is_whole = ~(samples % 1 > 0)
        dated = is_whole & (_COMPACT_DATES[0] <= samples) & (samples <= _COMPACT_DATES[1])
        suspect = is_whole | (samples > _FIRST_DATE_NUMBER)
    telling = ~np.array(is_number, bool) | dated | (np.isnan(samples) & whole)
    if names is not None:
        # The first column that is not empty may count the rows.
        first = np.argmin(np.isnan(samples) & is_number) if len(samples) else 0
        telling[: first + 1] |= is_whole[: first + 1]
        suspects = np.flatnonzero(suspect & ~telling).tolist()
        telling[[at for at in suspects if _TELLING_NAME.fullmatch(names[at].strip())]] = True
    places = np.flatnonzero(telling).tolist()
    if not places and index is None and options is FRAME_OPTIONS:
        return Roles((_NUMBER,) * len(samples), None, tuple(range(len(samples))), {}, ())
    columns: list[Sequence[Cell]] = [()] * len(samples)
    for place, cells in zip(places, read_cells(places) if places else (), strict=True):
        starts_late = is_number[place] and not whole and all(cell is None for cell in cells)
        columns[place] = () if starts_late else cells if is_number[place] else cells or [None]
    return find_roles(names, columns, options, index=index, has_ids=has_ids)


def usual_choice(
    source: Source, spoken_for: Collection[int] = (), also: Collection[Kind] = ()
) -> tuple[Positions | None, tuple[str, ...]]:
    """The columns to analyse when none are chosen, or None for all, and the notes that say why.

    Those `spoken_for` are left out without a word. Labels of the kinds in `also` are analysed.
    """
    usual = source.usual_columns()
    if usual is None and not spoken_for:
        return None, source.usual_notes
    used = np.full(source.n_columns, usual is None)
    used[[] if usual is None else usual] = True
    left_out = {
        place: kind
        for place, kind in (source.left_out.items() if usual is not None else ())
        if not (used[place] or place in spoken_for)
    }
    kept = [place for place, kind in left_out.items() if kind in also]
    used[kept], used[list(spoken_for)] = True, False
    notes = source.usual_notes
    if told := {place: kind for place, kind in left_out.items() if not used[place]}:
        names = listed([f"{_label(source.names, at)} ({kind})" for at, kind in told.items()], str)
        choosable = any(kind.endswith("number") for kind in told.values())
        fix = " To analyse such numbers, choose them with columns=." * choosable
        notes += (f"Left out of the analysis: {names}.{fix}",)
    if kept:
        names = listed([f"{_label(source.names, at)} ({left_out[at]})" for at in kept], str)
        notes += (f"Used here, though other analyses leave it out: {names}.",)
    return np.flatnonzero(used), notes


def are_class_codes(values: Floats, most: int) -> bool:
    """Whether a column that a user has named to group the rows by holds codes, not amounts."""
    codes = np.unique(values[np.isfinite(values)])
    return len(codes) <= most and len(codes) < len(values) / 2 and not (codes % 1).any()


def positions_of(names: Sequence[str] | None, count: int, wanted: Iterable[Any]) -> list[int]:
    """Where columns given by name or position are, in a table that has no source yet."""
    outline = DenseSource(np.empty((0, count)))
    outline.names = None if names is None else tuple(names)
    return list(map(int, find_columns(outline, wanted)))


def _kind(cells: Sequence[Cell], name: str, na_values: Sequence[str]) -> Kind:
    if any(map(_is_vector, cells[:_TELLING_ROWS])):
        return "vector"
    numbers = guess_numbers(cells, na_values)
    if None not in numbers:
        if not any(map(is_present, numbers)):
            return "empty"
        return "date number" if _are_dates(numbers, name) else "number"
    present = list(filter(is_present, numbers))
    others = [cell for cell, number in zip(cells, numbers, strict=True) if number is None]
    texts = set(map(as_text, others))
    # A few words that recur among numbers are a sensor's faults, however many rows they fill.
    recurring = 2 * len(texts) <= len(others) and len(texts) <= max(3, len(set(present)))
    if present and (3 * len(present) >= len(others) or recurring):
        return "number"
    if all(isinstance(cell, datetime.date | datetime.time) for cell in others):
        return "date"
    if all(map(_DATE.fullmatch, texts)):
        return "date"
    return "number" if _are_amounts(texts, some_bare=bool(present)) else "text"


def _is_vector(cell: Cell) -> bool:
    is_list = isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim)
    return bool(
        is_list and len(cell) and isinstance(cell[0], Real) and not isinstance(cell[0], bool)
    )


def _labels(
    names: Sequence[str], columns: Mapping[int, Sequence[Cell]], options: ReadOptions
) -> dict[int, Kind]:
    """Numeric columns that label the rows. Both the name and the values must say so."""
    labels: dict[int, Kind] = {}
    for place, cells in columns.items():
        name = names[place].strip()
        if not _TELLING_NAME.fullmatch(name):
            continue
        numbers = guess_numbers(cells, options.na_values)
        present = np.array([*filter(is_present, numbers)], np.float64)
        if not len(present) or (present % 1).any():
            continue
        # Each time that pandas reads and writes a table, it may gain another index.
        is_index = bool(_UNNAMED.fullmatch(name) and (name or place == 0))
        counts = (is_index or _COUNTER_NAME.fullmatch(name)) and _counts_rows(numbers, is_index)
        if (counts or _ID_NAME.fullmatch(name)) and options.id is not False:
            labels[place] = "id number"
        elif _CODE_NAME.fullmatch(name):
            labels[place] = CODE
        elif (
            _YEAR_NAME.fullmatch(name) and _YEARS[0] <= present.min() <= present.max() <= _YEARS[1]
        ):
            labels[place] = YEAR
    return labels


def _beside_table(headers: Sequence[str], kinds: Sequence[Kind]) -> list[int]:
    """Numeric columns without a name, beyond the named ones and an empty one."""
    end = max((place + 1 for place, name in enumerate(headers) if name), default=len(kinds))
    if "empty" not in kinds[end : end + 1]:
        return []
    return [place for place in range(end, len(kinds)) if kinds[place] == "number"]


def _are_dates(numbers: Sequence[Any], name: str) -> bool:
    """Dates written as 20240131, or as a spreadsheet's days or Unix seconds under such a name."""
    if _DATE_NAME.fullmatch(name) and min(filter(is_present, numbers)) > _FIRST_DATE_NUMBER:
        return True
    if not all(_COMPACT_DATE.fullmatch(as_text(n)) for n in numbers if is_present(n)):
        return False
    return sum(map(is_present, numbers)) >= _TELLING_ROWS


def _are_amounts(texts: set[str], some_bare: bool) -> bool:
    """Amounts such as "12 kg" or "<0.5" are numbers with stray text, and must not be left out.

    Whole numbers with various endings, such as 1st or 12B, are labels. So are 2024年 and 3班.
    """
    amounts = [match for text in texts if (match := _AMOUNT.fullmatch(text))]
    if len(texts) + some_bare < 2 or 2 * len(amounts) <= len(texts):
        return False
    fractions = any(match["fraction"] or "," in match[0] for match in amounts)
    unit, *others = {match["unit"] or "" for match in amounts}
    return fractions or not (others or _LABEL_ENDING.fullmatch(unit))


def _counts_rows(values: Sequence[float | None], named_so: bool) -> bool:
    """Whether a column of numbers labels the rows rather than measures them."""
    numbers = np.array(values, dtype=np.float64)
    # A row of totals has no number.
    numbers = numbers[:-1] if len(numbers) > _TELLING_ROWS and np.isnan(numbers[-1]) else numbers
    if not (np.isfinite(numbers).all() and (numbers == numbers.round()).all()):
        return False
    if len(numbers) < 2:
        return named_so
    steps = np.diff(np.sort(numbers))
    if (steps == 1).all() and (len(numbers) >= _TELLING_ROWS or (np.diff(numbers) == 1).all()):
        return True
    return named_so and bool(steps.all())


def _find_id(
    names: Sequence[str] | None, columns: Sequence[Sequence[Cell]], kinds: Sequence[Kind]
) -> int | None:
    filled = [place for place, kind in enumerate(kinds) if kind != "empty"]
    if len(filled) < 2:
        return None
    first = filled[0]
    if names is not None and _UNNAMED.fullmatch(names[first]):
        return first
    others = (place for place in filled[1:] if len(columns[place]))
    named = [place for place in others if names and _ID_NAME.fullmatch(names[place])]
    for place in [first, *named]:
        if not len(cells := columns[place]):
            continue
        numbers = guess_numbers(cells)
        name = names[place] if names else ""
        named_so = bool(_ID_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name))
        if kinds[place] == "vector":
            continue
        if kinds[place] != "number" or (named_so and None in numbers):
            texts = [text for text in map(as_text, cells) if text]
            if len(set(texts)) == len(texts) > len(cells) / 2:
                return place
        elif names is not None and _counts_rows(numbers, named_so):
            return place
    return None


def _label(names: Sequence[str] | None, position: int) -> str:
    name = names[position] if names else ""
    return repr(name[:60]) if name else f"{position} (unnamed)" if names else str(position)
