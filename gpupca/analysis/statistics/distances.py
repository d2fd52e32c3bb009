"""Hotelling's T² and the squared prediction error (SPE) of a block's rows, and their causes.

Each function takes the components' variances, then what `Dataset.split` gives.
"""

from typing import NamedTuple

import numpy as np

from gpupca.model import Splitter
from gpupca.sources import Block
from gpupca.support.arrays import Array, Floats


class Contributions(NamedTuple):
    """A row for each row and a column for each variable. Each row adds up to its statistic."""

    t2: Floats
    spe: Floats


class Alarms(NamedTuple):
    """An entry for each statistic that is above its limit, so a row may have two."""

    rows: Array
    """Positions in the block."""
    statistics: Array
    """The name of each: T2 or SPE."""
    values: Floats
    contributions: Floats
    """A column for each variable. Each row adds up to its value."""


def statistics(variances: Floats, split: Splitter, block: Block) -> tuple[Array, Array]:
    scores, spe = split(block.values)
    return np.square(scores) @ (1 / variances).astype(split.precision), spe


def contributions(variances: Floats, split: Splitter, block: Block) -> list[Contributions]:
    split(block.values)  # It refuses a missing value, unless the model allows one.
    pieces = split.scaled_pieces(block.values, np.arange(block.values.shape[0]))
    return [_parts(variances, split, scaled) for _, scaled in pieces]


def alarms(limits: Floats, variances: Floats, split: Splitter, block: Block) -> list[Alarms]:
    values = np.column_stack(statistics(variances, split, block))
    above, found = values > limits, []
    for rows, scaled in split.scaled_pieces(block.values, np.flatnonzero(above.any(axis=1))):
        which, is_spe = np.nonzero(above[rows])
        parts = np.stack(_parts(variances, split, scaled))[is_spe, which]
        names = np.where(is_spe, "SPE", "T2")
        found.append(Alarms(rows[which], names, values[rows[which], is_spe], parts))
    return found


def _parts(variances: Floats, split: Splitter, scaled: Floats) -> Contributions:
    """Both statistics are a vector's squared length, so its squared entries add up to them."""
    scores, rest = split.split_exactly(scaled)
    whitened = (scores / np.sqrt(variances)) @ split.components
    return Contributions(np.square(whitened), np.square(rest))
