"""A few Krylov steps on a sample, for an early sign that iteration will not pay.

Only the choice of solver depends on the sample. Its vectors are thrown away, since a start from
them would converge before a direction that the sample lacks has shown itself.
"""

import math

import numpy as np
from numpy.typing import NDArray

from gpupca.engine.planning import Route
from gpupca.engine.planning import krylov_sizes as sizes
from gpupca.engine.planning.problem import GUESS_FOR_SHARE
from gpupca.engine.solvers.goal import TOO_FLAT, Goal, StalledError
from gpupca.engine.solvers.iteration import Iteration, likely_count
from gpupca.engine.solvers.operators import Operator
from gpupca.support.arrays import Floats

# After these steps, the values of pure noise are below this share of the largest it can give.
_NOISE_EDGE = 0.96


def refuse_if_flat(iteration: Iteration, operator: Operator, goal: Goal, route: Route) -> None:
    """Raises StalledError if an exact solver will be faster."""
    width, stride = route.width, route.sample_stride
    count = goal.count if goal.share is None else min(goal.count, GUESS_FOR_SHARE)
    steps = sizes.forecast_steps(count, width)
    # With time even for a flat spectrum, no forecast could change the route.
    slowest = sizes.cold_steps(count, width) + sizes.FLAT_EXTRA_STEPS
    is_settled = goal.share is None and slowest <= iteration.patience + 2
    if stride == 1 or operator.size < (steps + 2) * width or is_settled:
        return
    basis = iteration.random_basis(operator.sampled(stride).times, width)
    basis.reserve(steps * width)
    for _ in range(steps):
        basis.extend()
    ritz = basis.ritz()

    values, flat = _without_noise(ritz.values * stride, operator.size, operator.extent // stride)
    count = goal.wanted(values, np.zeros(len(values))) or likely_count(values, goal, width)
    needed = sizes.cold_steps(count, width) + sizes.FLAT_EXTRA_STEPS * flat[:count][-1]
    if needed > iteration.patience + 2:
        raise StalledError(TOO_FLAT)


def _without_noise(values: Floats, size: int, lines: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Which values noise alone gives in so small a sample, and the most that each can truly be.

    The two limits are those of Marchenko and Pastur, and of Baik, Ben Arous and Péché.
    """
    rest = (1 - values.cumsum()) / (size - 1 - np.arange(len(values)))
    reach = 1 + math.sqrt(size / lines)
    flat = values < _NOISE_EDGE * rest * reach**2
    return np.where(flat, np.minimum(values, rest * reach), values), flat
