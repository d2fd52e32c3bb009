"""Choosing a source's columns and weights: for a fit, and again for what it has learned."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupca.errors import InputError
from gpupca.sources.base import Source
from gpupca.sources.columns import find_columns
from gpupca.sources.roles import CODE, YEAR, Kind, usual_choice
from gpupca.sources.weighted import WeightedSource, weighted_by_column
from gpupca.support.arrays import Positions


class Choice(NamedTuple):
    source: Source
    positions: Positions | None
    """Where the chosen columns were in the input; None if all are used in their order."""
    notes: tuple[str, ...]


def choose(
    source: Source,
    columns: Any,
    weights: Any,
    target: int | None = None,
    also: Collection[Kind] = (),
) -> Choice:
    """Apply the `columns` and `weights` options. A `target` is never among the chosen.

    `also` is as for `usual_choice`.
    """
    weight_column = int(find_columns(source, [weights])[0]) if isinstance(weights, str) else None
    if columns is None:
        spoken_for = [place for place in (weight_column, target) if place is not None]
        positions, notes = usual_choice(source, spoken_for, also)
    else:
        positions, notes = find_columns(source, as_list(columns)), ()
        if target is not None and target in positions:
            label = source.column_label(target)
            notes = (f"Column {label} is among those chosen, but is not used to explain itself.",)
            positions = positions[positions != target]
    if (source.n_columns if positions is None else len(positions)) == 0:
        raise InputError(
            " ".join(["The data has 0 columns to analyse. PCA needs at least 1.", *notes])
        )
    chosen = source if positions is None else source.select(positions)
    chosen.check_numeric()
    notes = (*source.notes, *notes, *chosen.notes)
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
    same_width = positions is not None and source.n_columns == n_input_columns
    if names is not None and source.names is not None:
        # Where the names stand as they did, they need not be distinct.
        in_place = same_width and [source.names[at] for at in positions or ()] == list(names)
        if in_place:
            source = source.select(np.array(positions))
        elif source.names != tuple(names):
            source = source.select(find_columns(source, names))
    elif same_width:
        source = source.select(np.array(positions))
    else:
        source = _by_count(source, count)
    if source.n_columns != count:
        chosen = f" (chosen from {n_input_columns})" if positions else ""
        raise InputError(
            f"The data has {source.n_columns} columns, but the model was fitted on "
            f"{count}{chosen}. Give the same columns as for the fit."
        )
    source.check_numeric()
    return source


def as_list(columns: Any) -> list[Any]:
    """Of an option that takes one column or several."""
    single = isinstance(columns, str) or not isinstance(columns, Iterable)
    return [columns] if single else list(columns)


def _by_count(source: Source, count: int) -> Source:
    """A model without names was fitted on a matrix, which may have held years and codes too."""
    source = source if source.n_columns == count else source.with_roles()
    usual = source.usual_columns()
    if usual is not None and len(usual) < count:
        usual = usual_choice(source, also=(YEAR, CODE))[0]
    return source if usual is None else source.select(usual)
