"""What each column of a table is for: the rows' ids, a variable, or text to leave out."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from gpupca.options.reading import ReadOptions
from gpupca.sources.columns import find_columns
from gpupca.sources.dense import DenseSource
from gpupca.sources.tables.numbers import Cell, guess_numbers, is_present

Kind: TypeAlias = Literal[
    "number", "text", "date", "date number", "id number", "side number", "empty"
]
"""Dates such as 20240131, ids, and jottings beside the table are left out, but can be chosen."""

ID_NAME = re.compile(r"(?i:(.*[\W_])?id|no\.|nr\.?|#)|.*[a-z]I[Dd]|.*(序号|编号|学号|工号)")

_UNNAMED = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_0__")
# These may also head votes or a price index. Beyond the first column, they need 1, 2, 3 below.
_COUNTER_NAME = re.compile(r"(?i:index)|[Nn]o")
_LABEL_ENDING = re.compile(r"[年月日号班级期组届]份?|年级|年度|季度")
_DATE = re.compile(r"\d{1,4}[-/.年]\d{1,2}[-/.月]\d{1,4}.*|\d{1,2}:\d\d.*")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datetime|timestamp|datum)|.*日期", re.IGNORECASE)
_FIRST_DATE_NUMBER = 10_000
_AMOUNT = re.compile(
    r"([<>~≈≤≥']|[A-Z]{1,2}\$|[A-Z]{3}(?= \S*[.,]))? ?[-+]?\d[\d,']*(?P<fraction>[.,][\d.,]+)? ?"
    r"(?P<unit>[^\d\s][^\d]{0,7}[23]?)?"
)
# With fewer rows, measurements could pass for dates or for shuffled row numbers by chance.
_TELLING_ROWS = 8
_NAMES_IN_NOTE = 8


@dataclass(frozen=True)
class Roles:
    kinds: tuple[Kind, ...]
    id: int | None
    """The position of the column of row ids."""
    usual: tuple[int, ...]
    """The columns to analyse when none are chosen."""
    left_out: tuple[int, ...]
    """Columns that hold no measurements, and that the user has not mentioned."""
    notes: tuple[str, ...]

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
    whole: bool = True,
) -> Roles:
    """Give roles to columns from their first cells, or from all of them if `whole`.

    `index` is a column that the file itself declares to hold the ids.
    """
    headers = [""] * len(columns) if names is None else names
    kinds = [
        _kind(column, name, options.na_values)
        for column, name in zip(columns, headers, strict=True)
    ]
    if not whole:
        # A column may only start late, unless it is a mere gap or a separator at each line's end.
        meant = [*map(bool, headers)] if names else [True] * (len(kinds) - 1) + [False]
        kinds = ["number" if k == "empty" and m else k for k, m in zip(kinds, meant, strict=True)]
    excluded = set(positions_of(names, len(columns), dict.fromkeys(options.exclude)))
    if options.id is None:
        id_column = _find_id(names, columns, kinds) if index is None else index
        id_column = None if id_column in excluded else id_column
    elif options.id is False:
        id_column = None
    else:
        (id_column,) = positions_of(names, len(columns), [options.id])
    rest = [place for place in range(len(columns)) if place != id_column and place not in excluded]
    if names is not None and options.id is not False:
        for place in rest:
            # Each time that pandas reads and writes a table, it may gain another index.
            index_name = _UNNAMED.fullmatch(names[place]) and (names[place] or place == 0)
            named_so = bool(index_name or ID_NAME.fullmatch(names[place]))
            suspect = kinds[place] == "number" and (
                named_so or _COUNTER_NAME.fullmatch(names[place])
            )
            if suspect and _counts_rows(guess_numbers(columns[place]), named_so):
                kinds[place] = "id number"
    for place in _beside_table(headers, kinds):
        kinds[place] = "side number"
    left_out = [place for place in rest if kinds[place] != "number"]
    notes = []
    if id_column is not None and options.id is None:
        name = headers[id_column]
        sure = kinds[id_column] != "number" or _UNNAMED.fullmatch(name) or ID_NAME.fullmatch(name)
        fix = "" if sure else " If it is a variable, give id=False or choose it with columns=."
        notes.append(f"Column {_label(names, id_column)} is taken as the row ids.{fix}")
    # An empty column without a name comes from a separator at the end of each line.
    told = [place for place in left_out if kinds[place] != "empty" or headers[place]]
    if told:
        listed = [f"{_label(names, place)} ({kinds[place]})" for place in told[:_NAMES_IN_NOTE]]
        more = f" and {len(told) - len(listed):,} more" if len(told) > len(listed) else ""
        notes.append(f"Left out of the analysis: {', '.join(listed)}{more}.")
    usual = tuple(place for place in rest if kinds[place] == "number")
    return Roles(tuple(kinds), id_column, usual, tuple(left_out), tuple(notes))


def positions_of(names: Sequence[str] | None, count: int, wanted: Iterable[Any]) -> list[int]:
    """Where columns given by name or position are, in a table that has no source yet."""
    outline = DenseSource(np.empty((0, count)))
    outline.names = None if names is None else tuple(names)
    return list(map(int, find_columns(outline, wanted)))


def as_text(cell: Cell) -> str:
    """A cell as a spreadsheet shows it."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e16:
        return str(int(cell))
    return "" if cell is None else str(cell).strip()


def _kind(cells: Sequence[Cell], name: str, na_values: Sequence[str]) -> Kind:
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
    named = [place for place in filled[1:] if names and ID_NAME.fullmatch(names[place])]
    for place in [first, *named]:
        cells = columns[place]
        numbers = guess_numbers(cells)
        name = names[place] if names else ""
        named_so = bool(ID_NAME.fullmatch(name) or _COUNTER_NAME.fullmatch(name))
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
