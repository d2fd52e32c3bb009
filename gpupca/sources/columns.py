"""Finding a source's columns by name or by position."""

import difflib
import re
import reprlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupca.errors import InputError, OptionError
from gpupca.options.fit import is_whole
from gpupca.sources.base import Source
from gpupca.support.arrays import Positions


def find_columns(source: Source, wanted: Iterable[Any]) -> Positions:
    """Positions of columns given by name (text) or by position (whole number)."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(source.names or ()):
        places.setdefault(name, []).append(position)
    positions = [
        _by_name(item, places)
        if isinstance(item, str)
        else _by_label_or_position(item, source, places)
        for item in wanted
    ]
    for position, times in Counter(positions).most_common(1):
        if times > 1:
            raise OptionError(
                f"Column {source.column_label(position)} is chosen {times} times. Name it once."
            )
    return np.array(positions, dtype=np.intp)


def find_column(source: Source, column: object, option: str) -> int:
    """The column that an option means: by name, by position, or as x3 if columns have no names."""
    if isinstance(column, str):
        number = source.names is None and re.fullmatch(r"x(0|[1-9][0-9]{0,17})", column)
        if number and int(number[1]) < source.n_columns:
            return int(number[1])
        return int(find_columns(source, [column])[0])
    return _by_position(column, source.n_columns, option)


def _by_name(name: str, places: dict[str, list[int]]) -> int:
    if not places:
        raise InputError(
            f"Column {name!r} is asked for by name, but this data has no column names. "
            "Use positions, or give data with a header."
        )
    if name not in places:
        close = difflib.get_close_matches(name, places, n=1)
        fix = f"Did you mean {close[0]!r}?" if close else "Add it, or use one of those."
        raise InputError(
            f"The data has no column {str(name)!r}; it has {reprlib.repr(list(places))}. {fix}"
        )
    if len(places[name]) > 1:
        raise InputError(
            f"The data has {len(places[name])} columns named {name!r}, at positions "
            f"{places[name]}. Give them different names."
        )
    return places[name][0]


def _by_label_or_position(position: Any, source: Source, places: dict[str, list[int]]) -> int:
    text = str(position)
    if source.integer_labels and places.get(text, [position]) != [position]:
        raise OptionError(
            f"columns has {text}, which counts as a position, but the column labelled {text} is at "
            f"position {places[text][0]}. Give labels as text, such as {text!r}."
        )
    return _by_position(position, source.n_columns, "columns")


def _by_position(position: Any, n_columns: int, option: str) -> int:
    if not (is_whole(position) and -n_columns <= position < n_columns):
        raise OptionError(
            f"{option} has {position!r}. Give positions from 0 to {n_columns - 1}, "
            "or names as text."
        )
    return int(position) % n_columns
