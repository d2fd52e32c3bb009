"""Refusing a result that rests on digits which a reader may have rounded off large integers.

Arrays of integers are shifted exactly. But a table has one dtype for all its columns, and float64
holds nanosecond timestamps, for example, only to the nearest 256.
"""

import math
from typing import NoReturn

import numpy as np

from gpupca.engine.passes.rounding import unit_roundoff
from gpupca.errors import AccuracyError
from gpupca.sources import Source
from gpupca.support.arrays import FLOAT64, LARGE_INTEGER, Floats

_LARGEST_INTEGER = 2.0**64


def reading_errors(source: Source, mean: Floats, variance: Floats, tol: float) -> Floats | None:
    """The most that reading has moved each column, in deviations. None if it has moved none."""
    if not source.rounds_integers:
        return None
    sizes = np.hypot(mean, np.sqrt(variance))
    large = (sizes >= LARGE_INTEGER) & (sizes <= _LARGEST_INTEGER) & (variance > 0)
    if not large.any():
        return None
    moved = unit_roundoff(FLOAT64) * sizes / np.sqrt(np.where(large, variance, np.inf))
    if 4 * moved.max() > tol:
        refuse(source, mean, moved)
    return np.asarray(moved)


def share_errors(
    moved: Floats, column_shares: Floats, components: Floats, shares: Floats
) -> Floats:
    """The most that those errors do to the share of each component."""
    along = np.abs(components) @ (moved * np.sqrt(column_shares))
    errors = along * (2 * np.sqrt(shares) + 3 * along) + 3 * moved.max() * shares
    return np.asarray(errors * (shares > 0))


def refuse(source: Source, mean: Floats, moved: Floats) -> NoReturn:
    column = int(moved.argmax())
    size = abs(float(mean[column]))
    raise AccuracyError(
        f"Column {source.column_label(column)} has values near {size:.2g}, which float64 holds "
        f"only to the nearest {math.ulp(size):g}. That is too coarse for this result. Subtract an "
        "offset, such as its first value, from each such column."
    )
