"""`block.T @ block` of float32 values on tensor cores.

The block is split into two float16 arrays, H + L, and the product is HᵀH + HᵀL + LᵀH; LᵀL is below
float32's rounding. See Ootomo and Yokota, "Recovering single precision accuracy from Tensor Cores"
(2022). Tensor cores round towards zero as they add, so HᵀH is taken in short chains.
"""

from functools import cached_property

import cupy
import numpy as np

from gpupca.backends.cuda import blas, kernels
from gpupca.backends.cuda.card import Card
from gpupca.backends.cuda.scatter import by_batches, mirrored
from gpupca.backends.cuda.shifted import Shifted
from gpupca.support.arrays import FLOAT32, Array

LEAST_WIDTH = 256
ROWS_PER_COLUMN = 4
"""With fewer rows than this, adding up the chains costs more than tensor cores save."""

_CHAIN = 256
# Published models of their rounding give such chains up to 3e-6 on the H100, and 6e-6 on the V100
# and the A100. This limit only finds a broken product: each fit measures its own rounding.
_MOST_ERROR = 1.2e-5
# Tensor cores need rows that start at multiples of 16 bytes.
_ALIGNMENT = 8


class TensorCores:
    def __init__(self, card: Card) -> None:
        self._card = card

    def suit(self, block: Shifted) -> bool:
        rows, width = block.shape
        return (
            self._card.has_fast_tensor_cores
            and block.dtype == FLOAT32
            and LEAST_WIDTH <= width <= rows // ROWS_PER_COLUMN
            and self.pass_trial
        )

    @cached_property
    def pass_trial(self) -> bool:
        """Whether this card and its cuBLAS get every entry of a known product right."""
        rng = np.random.default_rng(0)
        values = rng.standard_normal((4 * _CHAIN + 1, LEAST_WIDTH + 1), FLOAT32)
        # Correlated columns, whose sums grow and so show the rounding.
        values += values[:, :1].copy()
        exact = values.T.astype(np.float64) @ values.astype(np.float64)
        squares = exact.diagonal().copy()
        allowed = _MOST_ERROR * np.sqrt(np.outer(squares, squares))
        blocks = Shifted(cupy.asarray(values)), Shifted(cupy.asarray(values.T.copy()).T)
        products = (self.scatter(block, cupy.asarray(squares)).get() for block in blocks)
        return all((np.abs(product - exact) <= allowed).all() for product in products)

    def scatter(self, block: Shifted, squares: Array) -> Array:
        """`squares` are the columns' sums of squares."""
        rows, width = block.shape
        # Powers of two that give each column a length just under 2^15, within float16's range.
        lengths = cupy.sqrt(squares) + 1e-30
        scale = cupy.frexp(lengths)[0] / lengths * 2.0**15
        shape = kernels.round_up(rows, _CHAIN), kernels.round_up(width, _ALIGNMENT)
        high, low = kernels.split_halves(block, scale.astype(FLOAT32), shape, self._card)
        # This term is 2,000 times smaller, so one long chain rounds it little enough.
        cross = blas.gemm(high.T, low, cupy.empty((shape[1], shape[1]), FLOAT32))
        product = mirrored(by_batches(high, _CHAIN)[:width, :width])
        product += (cross + cross.T)[:width, :width]
        product /= scale
        product /= scale[:, None]
        return product
