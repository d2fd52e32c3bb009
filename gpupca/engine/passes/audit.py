"""Checking a GPU's column sums and squares against the array library's own reductions."""

import numpy as np

from gpupca.backends import Backend
from gpupca.engine.passes.rounding import SAFE_SQUARES, float64_rounding, unit_roundoff
from gpupca.support.arrays import FLOAT64, Array, DType, Floats, to_host


class MomentAudit:
    def __init__(self, backend: Backend, width: int) -> None:
        self._backend = backend
        self._totals = backend.xp.zeros((2, width))
        self._weight = backend.xp.zeros(())
        self._blocks = 0

    def add(self, block: Array, roots: Array, sums: Array, squares: Array) -> None:
        """`sums` and `squares` are what the backend's own code found for `block`."""
        xp = self._backend.xp
        plain_sums, plain_squares = self._backend.plain.column_moments(block, roots)
        self._totals[0] += sums - plain_sums
        self._totals[1] += squares - plain_squares
        self._weight += block.shape[0] if roots is None else xp.square(roots).sum(dtype=FLOAT64)
        self._blocks += 1

    def agrees(self, squares: Floats, precision: DType) -> bool:
        """Given the sums of squares of all the blocks. Sums that are not finite fail elsewhere."""
        weight = float(self._weight)
        allowed = 4 * (unit_roundoff(precision) + float64_rounding(1 << 20, self._blocks))
        # Tiny squares underflow in the library's product, and not in a kernel's.
        sizes = squares + weight * SAFE_SQUARES[precision][0]
        limits = allowed * np.stack([np.sqrt(sizes * weight), sizes])
        misses = np.abs(to_host(self._totals)) > limits
        return not misses[:, squares < SAFE_SQUARES[precision][1]].any()
