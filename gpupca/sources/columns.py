"""Choosing a source's columns and weights from what the user wrote."""

import difflib
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca.errors import InputError, OptionError
from gpupca.options.fit import is_whole
from gpupca.sources.base import Source
from gpupca.sources.weighted import WeightedSource, weighted_by_column
from gpupca.support.arrays import Positions


class Choice(NamedTuple):
    source: Source
    positions: Positions | None
    """Where the chosen columns were in the input; None if all are used in their order."""
    notes: tuple[str, ...]


def choose(source: Source, columns: Any, weights: Any) -> Choice:
    """Apply the `columns` and `weights` options."""
    usual = columns is None
    positions = source.usual_columns() if usual else find_columns(source, _as_list(columns))
    weight_column = int(find_columns(source, [weights])[0]) if isinstance(weights, str) else None
    if usual and weight_column is not None:
        positions = np.arange(source.n_columns) if positions is None else positions
        positions = positions[positions != weight_column]
    if (source.n_columns if positions is None else len(positions)) == 0:
        cause = "".join(f" {note}" for note in source.usual_notes if usual)
        raise InputError(f"The data has 0 columns to analyse. PCA needs at least 1.{cause}")
    chosen = source if positions is None else source.select(positions)
    chosen.check_numeric()
    notes = (*source.notes, *(source.usual_notes if usual else ()), *chosen.notes)
    if weight_column is not None and positions is not None:
        chosen = weighted_by_column(source, positions, weight_column)
    elif weights is not None:
        chosen = WeightedSource(chosen, weights)
    return Choice(chosen, positions, tuple(dict.fromkeys(notes)))


def match_columns(
    source: Source,
    count: int,
    names: Sequence[str] | None,
    positions: Sequence[int] | None,
    n_input_columns: int,
) -> Source:
    """The `count` columns that a fit used, in its order: by name if both sides have names.

    `positions` are where they were among the `n_input_columns` of the data that was fitted.
    """
    usual = source.usual_columns()
    if names is not None and source.names is not None:
        if source.names != tuple(names):
            source = source.select(find_columns(source, names))
    elif positions is not None and source.n_columns == n_input_columns:
        source = source.select(np.array(positions))
    elif usual is not None:
        source = source.select(usual)
    if source.n_columns != count:
        chosen = f" (chosen from {n_input_columns})" if positions else ""
        raise InputError(
            f"The data has {source.n_columns} columns, but the model was fitted on "
            f"{count}{chosen}. Give the same columns as for the fit."
        )
    source.check_numeric()
    return source


def find_columns(source: Source, wanted: Iterable[Any]) -> Positions:
    """Positions of columns given by name (text) or by position (whole number)."""
    places: dict[str, list[int]] = {}
    for position, name in enumerate(source.names or ()):
        places.setdefault(name, []).append(position)
    positions = [
        _by_name(item, places) if isinstance(item, str) else _by_position(item, source, places)
        for item in wanted
    ]
    for position, times in Counter(positions).most_common(1):
        if times > 1:
            raise OptionError(
                f"Column {source.column_label(position)} is chosen {times} times. Name it once."
            )
    return np.array(positions, dtype=np.intp)


def _as_list(columns: Any) -> list[Any]:
    single = isinstance(columns, str) or not isinstance(columns, Iterable)
    return [columns] if single else list(columns)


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


def _by_position(position: Any, source: Source, places: dict[str, list[int]]) -> int:
    n_columns, text = source.n_columns, str(position)
    if source.integer_labels and places.get(text, [position]) != [position]:
        raise OptionError(
            f"columns has {text}, which counts as a position, but the column labelled {text} is at "
            f"position {places[text][0]}. Give labels as text, such as {text!r}."
        )
    if not (is_whole(position) and -n_columns <= position < n_columns):
        raise OptionError(
            f"columns has {position!r}. Give positions from 0 to {n_columns - 1}, or names as text."
        )
    return int(position) % n_columns
