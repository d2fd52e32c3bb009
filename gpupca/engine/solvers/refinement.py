"""Recovering variances that even a float64 covariance has lost.

Squaring the data halves its digits. But in the basis of the doubtful eigenvectors the data is
small throughout, so its products there round at that small scale. Each pass goes about ten
orders of magnitude further down.
"""

import math

import numpy as np

from gpupca.engine.passes.rounding import float64_rounding
from gpupca.engine.solvers.certify import certified, is_zero
from gpupca.engine.solvers.goal import Goal, Spectrum
from gpupca.engine.solvers.operators import Operator
from gpupca.errors import AccuracyError
from gpupca.support.arrays import FLOAT64, Floats, epsilon

_MOST_PASSES = 12
_EPSILON = epsilon(FLOAT64)
# What remains of a product's rounding when its leading bits are multiplied exactly.
_SPLIT_GAIN = 2.0**-17
_SUM_ROUNDING = float64_rounding(rows=1 << 20)


def refine(whole: Spectrum, operator: Operator, magnitude: Floats, goal: Goal) -> Spectrum:
    """Refine `whole`, which holds every eigenpair, until the wanted ones are certain."""
    for attempt in range(_MOST_PASSES):
        settled = is_zero(whole, operator) | (whole.errors <= goal.tol / 4 * whole.values)
        if settled.all():
            break
        first = int(np.argmin(settled))
        # The cut must not fall below a value that is zero, since the values above it divide.
        first = min(first, int(np.argmin(np.append(whole.errors < whole.values / 4, False))))
        whole = _refined(whole, first, operator, magnitude, split=attempt > 0)
        result = certified(whole, operator, goal)
        if result is not None:
            return result
        if attempt >= 2:
            # What is still in doubt below the reach of a float64 SVD counts as zero.
            lost = whole.values + whole.errors < _EPSILON**2 * whole.values[0]
            lost = np.logical_or.accumulate(lost & (whole.errors > goal.tol / 2 * whole.values))
            result = certified(
                Spectrum(whole.values * ~lost, whole.errors * ~lost, whole.vectors), operator, goal
            )
            if result is not None:
                return result
    relative = whole.errors / np.maximum(np.abs(whole.values), 1e-300) + operator.scale_rounding
    sound = int(np.argmax(relative > goal.tol))
    fewer = f", or keep at most {sound} components" if sound else ""
    raise AccuracyError(
        f"Variance {sound + 1} cannot be resolved to tol={goal.tol:g} in float64; its error may be "
        f"{relative[sound]:.1g}. Give a larger tol{fewer}."
    )


def _refined(
    whole: Spectrum, first: int, operator: Operator, magnitude: Floats, split: bool
) -> Spectrum:
    """Recompute the pairs from `first` on."""
    above, below = whole.vectors[:first], whole.vectors[first:]
    known = whole.values[:first]
    product, scatter = operator.rotated(below, split)
    # The doubtful vectors lean a little towards the large ones. The Schur complement takes that
    # variance out, and `lean` turns them upright.
    coupling = product @ above.T
    lean = coupling / known
    values, turn = np.linalg.eigh(scatter - lean @ coupling.T)
    values, turn = values[::-1], turn.T[::-1]
    vectors = np.vstack([above + lean.T @ below, turn @ (below - lean @ above)])

    deviations = np.sqrt(np.square(turn) @ scatter.diagonal().clip(0) if split else np.abs(values))
    sizes = np.sqrt(np.square(turn) @ (np.square(below) @ magnitude))
    errors = 2 * _EPSILON * (_SPLIT_GAIN if split else 1.0) * sizes * deviations
    errors += (16 + math.sqrt(len(values))) * _EPSILON * max(values[0], scatter.diagonal().max())
    # The scatter is nearly diagonal, so its own sums round at the scale of each value.
    errors += _SUM_ROUNDING * np.square(np.abs(turn) @ np.sqrt(scatter.diagonal().clip(0)))
    # The complement is exact only for values far below the known ones.
    coupling = np.abs(turn @ coupling)
    nearness = np.abs(values)[:, None] / np.maximum(np.abs(known - values[:, None]), 1e-300)
    errors += np.minimum(coupling, coupling**2 / known * nearness).sum(axis=1)

    values, errors = np.concatenate([known, values]), np.concatenate([whole.errors[:first], errors])
    order = np.argsort(-values, kind="stable")
    return Spectrum(values[order], errors[order], vectors[order])
