"""What a solver must deliver, what it delivers, and why it may hand over to another route."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.support.arrays import Array, Floats


class Spectrum(NamedTuple):
    """Leading eigenpairs of an operator whose trace is 1, largest first."""

    values: Floats
    errors: Floats
    """The most that each value is off."""
    vectors: Array
    """One row for each value."""

    def head(self, count: int) -> "Spectrum":
        return Spectrum(self.values[:count], self.errors[:count], self.vectors[:count])


@dataclass(frozen=True)
class Goal:
    count: int
    """The number of eigenpairs; with a share, the most that there can be."""
    share: float | None
    tol: float

    def wanted(self, values: Floats, errors: Floats) -> int | None:
        """How many of these values to keep, or None if they are too few."""
        if self.share is not None:
            # With its error added, a sum that equals the share exactly counts as reaching it.
            reached = (
                np.cumsum(values + np.minimum(errors, self.tol * np.abs(values))) >= self.share
            )
            if reached.any():
                return min(int(np.argmax(reached)) + 1, self.count)
        return self.count if len(values) >= self.count else None


class PrecisionLostError(Exception):
    """The working precision cannot keep the promise. The message says why."""


class StalledError(Exception):
    """Iteration will not reach the tolerance at a sensible cost. The message says why."""


TOO_FLAT = "the spectrum is too flat for iteration"
