"""Refusing a result that rests on digits which a reader may have rounded off large integers.

Arrays of integers are shifted exactly. But a table has one dtype for all its columns, and float64
holds nanosecond timestamps, for example, only to the nearest 256.
"""

import math

import numpy as np

from gpupca.arrays import FLOAT64, Floats
from gpupca.errors import AccuracyError
from gpupca.passes.rounding import unit_roundoff
from gpupca.solvers.columns import Columns
from gpupca.sources import Source

_LARGE = 2.0**52
_LARGEST_INTEGER = 2.0**64


def errors_from_reading(
    source: Source, columns: Columns, components: Floats, shares: Floats, room: Floats
) -> Floats:
    """The most that each share is off. Raises AccuracyError if that exceeds its `room`."""
    # A source that copies nothing gives the user's own numbers.
    if source.dtype != FLOAT64 or not source.copies_blocks:
        return np.zeros(len(shares))
    sizes = np.hypot(columns.mean, np.sqrt(columns.variance))
    large = np.flatnonzero((sizes >= _LARGE) & (sizes <= _LARGEST_INTEGER) & (columns.variance > 0))
    if not len(large):
        return np.zeros(len(shares))
    steps = unit_roundoff(FLOAT64) * sizes[large]
    relative = steps / np.sqrt(columns.variance[large])
    factors = steps / columns.scale[large] / math.sqrt(columns.total_variance)
    moved = np.abs(components[:, large]) @ factors
    errors = moved * (2 * np.sqrt(shares) + 3 * moved) + 3 * relative.max() * shares
    errors *= shares > 0
    if (errors > room).any():
        column = int(large[relative.argmax()])
        raise AccuracyError(
            f"Column {source.column_label(column)} has values near {sizes[column]:.2g}, which are "
            f"read only to the nearest {np.spacing(sizes[column]):g}. That is too coarse for these "
            "variances. Subtract an offset, such as its first value, from each such column."
        )
    return np.asarray(errors)
