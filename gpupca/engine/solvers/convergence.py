"""When Ritz values can be believed."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from gpupca.engine.solvers.hidden import chance_of_hiding
from gpupca.engine.solvers.krylov import Ritz
from gpupca.support.arrays import Floats

# Values this many residuals apart have been told apart by the iteration.
_RESOLVED = 10.0
# Inside a cluster, a residual is the deviation of its values, and its top is a few of those away.
_CLUSTER_REACH = 4.0
_ACCEPTED_CHANCE = 1e-6
# Lehmann's bound is sharp on steep spectra, and only some levels are searched for hidden values.
_MARGIN = 1.15
_RISES_SEARCHED = 4.0 ** np.arange(-8, 3)


class _Runs(NamedTuple):
    """Every stretch of consecutive values that is about as long as a block is wide.

    A block finds at most `width` copies of a repeated value, and treats values as repeated until
    its residuals fall below their spread. Such a run may hide more values at its own level.
    """

    tops: Floats
    spreads: Floats
    unresolved: NDArray[np.bool_]


def expected_errors(ritz: Ritz, count: int, width: int) -> Floats:
    """A quick forecast of `error_bounds`, which tells when they are worth working out.

    A pair with residual r, at a gap above everything that has not converged, rises by about
    r² / gap; with no gap, by a few r. A block resolves the values up to its width past `count`.
    """
    residuals, reach = ritz.residuals[:count], _reach(ritz)
    unconverged = reach[min(count + width, len(reach)) - 1]
    gaps = np.maximum(ritz.values[:count] - unconverged, 0.0)
    return np.asarray(residuals**2 / np.maximum(gaps + residuals / _CLUSTER_REACH, 1e-300))


def error_bounds(ritz: Ritz, count: int, width: int, steps: int) -> Floats:
    """How far the first `count` eigenvalues, and the next, can lie above their Ritz values.

    The bounds rest on a level above which every eigenvalue has a Ritz value of its own.
    """
    known = min(count + 2 * width, len(ritz.values))
    values, residuals, reach = ritz.values[:known], ritz.residuals[:known], _reach(ritz)
    rises = residuals[:count].max() * _RISES_SEARCHED
    searched = [values, reach[count - 1 : known], values[count - 1] + rises, values[0] + rises[-4:]]
    levels = np.unique(np.concatenate(searched))

    likely = chance_of_hiding(ritz, levels) > _ACCEPTED_CHANCE
    # That chance takes hidden vectors to be free of the basis. In a tight run they are not.
    in_run = _in_tight_run(ritz, known, width, steps)
    run_top = (values + _CLUSTER_REACH * residuals)[in_run].max(initial=-np.inf)
    floor = max(run_top, levels[0])
    if likely.any():
        floor = max(floor, np.append(levels, np.inf)[np.flatnonzero(likely)[-1] + 1])
    # No Ritz value that lies below a level may be able to rise past it.
    levels = np.append(levels[levels > floor], floor)
    above = np.searchsorted(-ritz.values, -levels)
    levels = levels[np.append(reach, -np.inf)[above] <= levels]
    if not np.isfinite(levels).any() or known == count:
        return np.full(count + 1, np.inf)

    # Temple's simple bound picks the level, for Lehmann's to work from.
    levels = np.sort(levels)[: 4 * width, None]
    gaps = np.maximum(values - levels, 1e-300)
    ceilings = np.sort(np.where(values > levels, values + residuals**2 / gaps, levels), axis=1)
    kept = np.abs(values[:count]).clip(1e-300)
    level = levels[(ceilings[:, ::-1][:, :count] / kept).max(axis=1).argmin(), 0]
    ceilings = _lehmann_ceilings(ritz, known + 2 * width, level)
    return _MARGIN * (ceilings[:known] - values)[: count + 1]


def _reach(ritz: Ritz) -> Floats:
    """For each pair, the highest that it or any later one may rise."""
    return np.maximum.accumulate((ritz.values + ritz.residuals)[::-1])[::-1]


def _lehmann_ceilings(ritz: Ritz, count: int, level: float) -> Floats:
    """The highest eigenvalues that a matrix can have with these first `count` Ritz pairs, and with
    no other eigenvalue above `level`. Unlike r² / gap, they allow for close values that mix.

    See Beattie, "Harmonic Ritz and Lehmann bounds" (1998).
    """
    values, coupling = ritz.values[:count], ritz.cycles[-1].coupling[:count]
    distances = np.where(values == level, -np.inf, values - level)
    corner = coupling.T @ (coupling / distances[:, None]) + level * np.eye(coupling.shape[1])
    bordered = np.block([[np.diag(values), coupling], [coupling.T, corner]])
    ceilings = np.linalg.eigvalsh(bordered)[::-1][: len(values)]
    # A value hardly moves if its rise is lost in this decomposition's own rounding.
    first_order = np.square(coupling[values > level]).sum() / np.abs(distances[values > level]).min(
        initial=np.inf
    )
    return np.clip(ceilings, np.maximum(values, level), np.maximum(values, level) + first_order)


def unresolved_spread(ritz: Ritz, count: int, width: int, tol: float) -> float | None:
    """The relative spread of the tightest run that may hide a value above the last one kept."""
    if width >= count or count <= _run_length(width):
        return None
    tops, spreads, unresolved = _runs(ritz, count, width)
    least = ritz.values[count - 1]
    suspect = unresolved & (tops - least > tol * least / 2 + 2 * ritz.noise[: len(tops)])
    return float((spreads[suspect] / tops[suspect]).min()) if suspect.any() else None


def _in_tight_run(ritz: Ritz, count: int, width: int, steps: int) -> NDArray[np.bool_]:
    """Which values lie in a run too tight for a polynomial of this many steps to separate."""
    length = _run_length(width)
    if count < length:
        return np.zeros(count, bool)
    tops, spreads, unresolved = _runs(ritz, count, width)
    degree = np.maximum(steps - np.arange(len(tops)) / width, 1.0)
    tight = unresolved & (spreads * degree**2 < tops)
    return np.convolve(tight, np.ones(length)) > 0


def _runs(ritz: Ritz, count: int, width: int) -> _Runs:
    length = _run_length(width)
    tops = ritz.values[: count - length + 1]
    spreads = tops - ritz.values[length - 1 : count]
    blur = np.sqrt(sliding_window_view(np.square(ritz.residuals[:count]), length).sum(axis=1))
    return _Runs(tops, spreads, spreads <= _RESOLVED * (blur + ritz.noise[: len(tops)]))


def _run_length(width: int) -> int:
    return max(2, width - 2)
