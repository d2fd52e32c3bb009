"""Growing a Krylov basis until its leading eigenpairs meet the goal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.planning.krylov_sizes import FLAT_EXTRA_STEPS, basis_capacity, cold_steps
from gpupca.engine.solvers.convergence import error_bounds, expected_errors, unresolved_spread
from gpupca.engine.solvers.goal import TOO_FLAT, Goal, Spectrum, StalledError
from gpupca.engine.solvers.krylov import KrylovBasis, Ritz
from gpupca.support.arrays import Array, DType, Floats

# Closer than this, a run of values is taken as repeated: more steps would not separate it.
_REPEATED = 1e-3
# The bounds can be this much lower than their forecast.
_WORTH_BOUNDING = 3.0


class Converged(NamedTuple):
    spectrum: Spectrum
    next_ceiling: float
    """The most that the largest of the other eigenvalues can be."""


class _Check(NamedTuple):
    step: int
    shortfall: float
    residual: float
    """The largest among the wanted pairs, relative to its value."""


@dataclass(frozen=True)
class Iteration:
    times: Callable[[Array], Array]
    size: int
    backend: Backend
    precision: DType
    rng: np.random.Generator
    patience: int
    """The number of steps that take as long as an exact solver."""
    most_rows: int
    """The largest basis that memory allows."""
    step_rows: int
    """The size of basis whose eigenproblem takes as long as a step."""
    exhaustive: bool = False
    """Bring the residuals down to rounding, whatever the tolerance."""

    def random_basis(self, times: Callable[[Array], Array], width: int) -> KrylovBasis:
        """Uniform numbers serve as well as normal ones, and come much faster."""
        start = self.rng.random((min(width, self.size), self.size), self.precision) - 0.5
        return KrylovBasis(times, start, self.backend, self.precision, self.rng)

    def run(self, goal: Goal, width: int) -> Converged:
        """The start is always random: the bounds hold for no other."""
        basis = self.random_basis(self.times, width)
        expected = goal.count if goal.share is None else 1
        unchecked = 0
        history: list[_Check] = []
        for step in range(1, 2 * self.patience + 9):
            capacity = self._capacity(expected, basis.width)
            basis.reserve(capacity)
            basis.extend()
            unchecked += 1
            is_full = basis.count + min(basis.width, self.size - basis.count) > capacity
            is_due = basis.count > expected and unchecked >= (basis.count / self.step_rows) ** 3
            if not (is_due or is_full or basis.is_complete):
                continue
            unchecked = 0
            ritz = basis.ritz()
            count = goal.wanted(ritz.values, ritz.noise)
            expected = count or likely_count(ritz.values, goal, basis.width)
            shortfall = residual = math.inf
            if count is not None and basis.is_complete:
                return _result(basis, ritz, np.zeros(count + 1), goal)
            if count is not None:
                errors = expected_errors(ritz, count, basis.width)
                shortfall = self._shortfall(ritz, errors, goal.tol)
                residual = float((ritz.residuals[:count] / np.abs(ritz.values[:count])).max())
            history.append(_Check(step, shortfall, residual))
            if count is not None and shortfall <= _WORTH_BOUNDING:
                spread = unresolved_spread(ritz, count, basis.width, goal.tol)
                if spread is None:
                    bounds = error_bounds(ritz, count, basis.width, step)
                    if self._shortfall(ritz, bounds[:count], goal.tol) <= 1:
                        return _result(basis, ritz, bounds, goal)
                elif spread < _REPEATED and shortfall <= 1:
                    del basis
                    return self.run(goal, count + 4)
            usual = cold_steps(expected, basis.width)
            if goal.share is not None and usual > step + self.patience:
                raise StalledError(f"the share needs about {expected} components or more")
            # A flat spectrum starts slowly, so it is judged late if there is time for it.
            usual += FLAT_EXTRA_STEPS * (usual + 1.3 * FLAT_EXTRA_STEPS < self.patience)
            if step >= max(usual, self.patience / 4) and _steps_left(history) > self.patience:
                break
            if is_full and self._capacity(expected, basis.width) <= capacity:
                basis.restart(ritz, min((expected + capacity) // 2, capacity - 2 * basis.width))
        raise StalledError(TOO_FLAT)

    def _capacity(self, count: int, width: int) -> int:
        capacity = min(basis_capacity(count, width), self.most_rows, self.size)
        if capacity < min(count + 3 * width, self.size):
            raise StalledError(f"a basis for {count} components does not fit in memory")
        return capacity

    def _shortfall(self, ritz: Ritz, errors: Array, tol: float) -> float:
        """By what factor the worst pair misses the goal. No step can get below the rounding."""
        count = len(errors)
        values, noise = np.abs(ritz.values[:count]), ritz.noise[:count]
        allowed_residual = (0.0 if self.exhaustive else 0.9 * math.sqrt(tol)) * values
        by_value = errors / np.maximum(
            tol * values - noise, np.minimum(noise, tol * values / 4) + noise / 100
        )
        by_residual = (ritz.residuals[:count] / np.maximum(allowed_residual, noise)) ** 2
        return float(max(by_value.max(), by_residual.max()))


def _result(basis: KrylovBasis, ritz: Ritz, bounds: Floats, goal: Goal) -> Converged:
    found = len(bounds) - 1
    values = ritz.values[:found]
    # Rounding may also have pushed a value from above the cut to below it.
    pushed_down = (ritz.values + ritz.noise)[found:].max(initial=-np.inf)
    errors = bounds[:found] + np.maximum(ritz.noise[:found], pushed_down - values)
    count = goal.wanted(values, errors) or found
    ceiling = np.append(values + errors, pushed_down + bounds[found])[count:].max()
    spectrum = Spectrum(values[:count], errors[:count], basis.vectors(ritz, count))
    return Converged(spectrum, float(ceiling))


def _steps_left(history: list[_Check]) -> float:
    """If the errors fall as the squared residuals have over the later half of the steps.

    The errors themselves are a poor guide, since they jump whenever a gap opens or closes.
    """
    before, now = history[(len(history) - 1) // 2], history[-1]
    if now.shortfall <= 1 or before.step == now.step or math.isinf(before.shortfall):
        return 0.0
    if not 0 < now.residual < before.residual:
        return math.inf
    rate = 2 * math.log(before.residual / now.residual) / (now.step - before.step)
    return math.log(now.shortfall) / rate


def likely_count(values: Floats, goal: Goal, width: int) -> int:
    """A guess at the count that reaches the share, from the half of the values that is sound.

    The rest are taken to fall as a power: as fast as the last sound ones do, unless they could then
    not add up to the trace.
    """
    if goal.share is None:
        return goal.count
    sound = values[: len(values) // 2].clip(1e-300)
    if len(values) < 3 * width or len(sound) < 2:
        return len(values)
    steepest = math.log2(max(1.0, sound[len(sound) // 2 - 1] / sound[-1]))
    counts = np.geomspace(len(sound), max(len(sound), goal.count), 200)
    for power in np.linspace(steepest, 0, 20):
        tail = sound[-1] * (counts[:-1] / len(sound)) ** -power
        sums = sound.sum() + np.cumsum(tail * np.diff(counts))
        if sums[-1] >= 1:
            break
    return int(min(goal.count, np.interp(goal.share, sums, counts[1:])))
