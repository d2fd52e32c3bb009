"""Varimax: turning the kept components so that each loads on few variables."""

import numpy as np

from gpupca.support.arrays import Array, Floats
from gpupca.support.threads import blas_limit

_MOST_STEPS = 1000
_SETTLED = 1e-10
# So many loadings are rotated in float32, and settle only as far as that allows.
_MANY, _MANY_SETTLED = 50_000, 1e-5
# Symmetric loadings start at a stationary point, such as the worst rotation, and would stay there.
_NUDGE = 1e-3


# Its many short products gain little from threads, and on a busy machine they lose tenfold.
@blas_limit.single_threaded()
def varimax_rotation(loadings: Floats) -> Floats:
    """The orthogonal k x k matrix that rotates d x k `loadings`, with Kaiser's normalisation.

    The rotated components come in order of falling variance, and their loadings sum to at least 0.
    """
    lengths = np.linalg.norm(loadings, axis=1)
    # Normalising a row that is only rounding would give it a full vote.
    counted = lengths > 1e-12 * lengths.max()
    directions = loadings[counted] / lengths[counted, None]
    count = loadings.shape[1]
    nudge = np.random.default_rng(0).standard_normal((count, count))
    rotation = _nearest_orthogonal(np.eye(count) + _NUDGE * nudge)
    settled = _SETTLED
    if directions.size > _MANY:
        directions, settled = directions.astype(np.float32), _MANY_SETTLED
    # Plain steps take thousands to settle. Nesterov's momentum is dropped when it overshoots.
    previous, run = rotation, 0
    for _ in range(_MOST_STEPS):
        ahead = _nearest_orthogonal(rotation + run / (run + 3) * (rotation - previous))
        previous, rotation = rotation, _step(directions, ahead)
        if np.abs(rotation - ahead).max() < settled:
            break
        run = run + 1 if np.vdot(rotation - ahead, rotation - previous) > 0 else 0
    rotated = loadings @ rotation
    rotation *= np.where(rotated.sum(axis=0) < 0, -1, 1)
    return rotation[:, np.argsort(-np.square(rotated).sum(axis=0), kind="stable")]


def _step(directions: Array, rotation: Floats) -> Floats:
    rotated = directions @ rotation.astype(directions.dtype)
    cubes = np.square(rotated)
    cubes -= cubes.mean(axis=0)
    cubes *= rotated
    gradient = (directions.T @ cubes).astype(np.float64)
    # Undamped, it swings for ever between two rotations when there are few variables.
    damping = np.linalg.norm(gradient) * np.sqrt(len(rotation)) / len(directions)
    return _nearest_orthogonal(gradient + damping * rotation)


def _nearest_orthogonal(matrix: Floats) -> Floats:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left @ right)
