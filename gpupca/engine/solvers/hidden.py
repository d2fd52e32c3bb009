"""How likely it is that a Krylov basis has missed an eigenvalue.

Let u be a unit eigenvector with the value μ. The Lanczos relation fixes u's coordinates in the
whole basis once those in the next block are given, and they cannot be longer than u. That confines
u's overlap with the start block to an ellipsoid, which shrinks with every step unless μ is close to
many Ritz values. The start is random, so a small ellipsoid is an unlikely place for the overlap.

For one start vector this is the bound of van Dorsselaer, Hochstenbach and van der Vorst,
"Computing probabilistic bounds for extreme eigenvalues of symmetric matrices with the Lanczos
method" (2000).
"""

import numpy as np

from gpupca.engine.solvers.krylov import Cycle, Ritz
from gpupca.support.arrays import Floats

# A level this share of a residual from a Ritz value is as good as on it, and keeps sums in range.
_NEAREST = 1e-4
_CHERNOFF_PARAMETERS = 2.0 ** np.arange(-1, 7)
_BATCH_VALUES = 1 << 17


def chance_of_hiding(ritz: Ritz, levels: Floats) -> Floats:
    """For each level, the most that the chance can be of missing an eigenvalue that lies there."""
    batch = max(1, _BATCH_VALUES // ritz.cycles[-1].coupling.size)
    pieces = [levels[start : start + batch] for start in range(0, len(levels), batch)]
    return np.concatenate([_normal_measure(_squared_axes(ritz, piece)) for piece in pieces])


def _squared_axes(ritz: Ritz, levels: Floats) -> Floats:
    """Of each level's ellipsoid, in units in which the overlap is standard normal."""
    *earlier, last = ritz.cycles
    coordinates = _coordinates(last, levels)
    lengths = coordinates.mT @ coordinates + np.eye(coordinates.shape[-1])
    overlaps = last.start.T @ coordinates
    overlaps = np.linalg.solve(np.linalg.cholesky(lengths), overlaps.mT).mT
    for cycle in reversed(earlier):
        overlaps = cycle.start.T @ _coordinates(cycle, levels) @ overlaps
    return np.asarray(np.square(np.linalg.svd(overlaps, compute_uv=False)) * ritz.size)


def _coordinates(cycle: Cycle, levels: Floats) -> Floats:
    """For each level, the map from u's coordinates in the next block to those in Ritz vectors."""
    distances = levels[:, None] - cycle.values
    nearest = np.maximum(_NEAREST * np.linalg.norm(cycle.coupling, axis=1), 1e-300)
    distances = np.copysign(np.maximum(np.abs(distances), nearest), distances)
    return np.asarray(cycle.coupling / distances[:, :, None])


def _normal_measure(squared_axes: Floats) -> Floats:
    """Chernoff's bound on the chance that a standard normal vector lies in each ellipsoid."""
    parameters = _CHERNOFF_PARAMETERS[:, None, None]
    terms = np.log1p(2 * parameters / squared_axes.clip(1e-100)).sum(axis=2)
    return np.asarray(np.exp((parameters[:, 0] - terms / 2).min(axis=0)))
