"""Control limits for Hotelling's T² and the squared prediction error (SPE)."""

import math

import numpy as np

from gpupca.errors import InputError
from gpupca.support.arrays import Floats

# Near and below zero, Jackson and Mudholkar's power transform no longer makes SPE normal.
_LEAST_POWER = 0.05


def t2_limit(count: int, n_samples: float, rate: float) -> float:
    """For a new row from a normal distribution, with `count` components."""
    from scipy.special import fdtri

    factor = count * (n_samples**2 - 1) / (n_samples * (n_samples - count))
    return factor * float(fdtri(count, n_samples - count, 1 - rate))


def spe_limit(variances: Floats, rate: float) -> float:
    """From the variances that the model leaves out: Jackson and Mudholkar (1979)."""
    from scipy.special import chdtri, ndtri

    first = float(variances.sum())
    if first == 0:
        return 0.0
    second, third = (float(((variances / first) ** power).sum()) for power in (2, 3))
    power = 1 - 2 * third / (3 * second**2)
    base = 1 - float(ndtri(rate)) * power * math.sqrt(2 * second) + second * power * (power - 1)
    if power >= _LEAST_POWER and base > 0:
        return first * math.pow(base, 1 / power)
    # Three moments of a shifted chi-squared distribution (Pearson), which holds for any spectrum.
    degrees = second**3 / third**2
    return first * (1 + third / second * (float(chdtri(degrees, rate)) - degrees))


def reference_limit(values: Floats, weights: Floats | None, rate: float) -> float:
    """The lowest of `values` that at most the share `rate` of them exceeds."""
    total = len(values) if weights is None else float(weights.sum())
    # The slack keeps 0.29 * 100 from counting as 28.
    allowed = rate * total * (1 + 1e-12)
    if allowed < 1:
        raise InputError(
            f"The reference has {total:,.15g} usable rows, but a false-alarm rate of {rate:g} "
            f"takes at least {math.ceil(1 / rate):,}. Give more rows, a higher false_alarm_rate=, "
            "or no reference, for the textbook limits."
        )
    if weights is None:
        place = len(values) - 1 - int(allowed)
        return float(np.partition(values, place)[place])
    order = np.argsort(-values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), allowed, "right")]])
