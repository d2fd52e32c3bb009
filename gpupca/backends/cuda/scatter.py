"""`block.T @ block` by cuBLAS, in short chains of rows that are added up in float64."""

import cupy
import cupy.cublas

from gpupca.backends.cuda import blas, kernels
from gpupca.backends.cuda.card import Card
from gpupca.backends.cuda.shifted import lies_by_column
from gpupca.support.arrays import FLOAT32, FLOAT64, Array

_CHAIN = 4096
# The side of the square of results that cuBLAS gives to one multiprocessor.
_TILE = 128
# Products over this many panels of columns cover the triangle with 5/8 of the full work.
_PANELS = 4


def upper_scatter(block: Array, card: Card) -> Array:
    """Only the upper triangle is meaningful."""
    tiles = (block.shape[1] / _TILE) ** 2 / 2
    # One syrk at a time keeps the card busy only if the triangle is large.
    return _by_syrk(block) if tiles >= 2 * card.multiprocessors else by_batches(block, _CHAIN)


def by_batches(block: Array, chain: int) -> Array:
    """The same, with many chains side by side. The scratch is no larger than the block."""
    rows, width = block.shape
    whole = rows - rows % chain
    count = max(1, min(rows // width, rows // chain))
    stacks = [
        block[start : min(start + count * chain, whole)].reshape(-1, chain, width)
        for start in range(0, whole, count * chain)
    ]
    if whole < rows:
        stacks.append(block[whole:][None])
    scratch = cupy.empty((count, width, width), FLOAT64 if block.dtype == FLOAT64 else FLOAT32)
    total = cupy.zeros((width, width))
    panel = kernels.round_up(-(-width // _PANELS), _TILE)
    for stack in stacks:
        products = scratch[: len(stack)]
        for first in range(0, width, panel):
            own = slice(first, first + panel)
            left = stack[:, :, own].transpose(0, 2, 1)
            blas.gemm(left, stack[:, :, first:], products[:, own, first:])
        kernels.add_upper(products, total)
    return total


def mirrored(upper: Array) -> Array:
    return cupy.where(cupy.tri(len(upper), dtype=bool), upper.T, upper)


def _by_syrk(block: Array) -> Array:
    rows, width = block.shape
    by_column = lies_by_column(block)
    product = cupy.zeros((1, width, width), block.dtype)
    total = cupy.zeros((width, width))
    for start in range(0, rows, _CHAIN):
        piece = block[start : start + _CHAIN]
        # CuPy's syrk can misread any operand but a C-contiguous one with a C-contiguous result.
        operand = cupy.ascontiguousarray(piece.T if by_column else piece)
        cupy.cublas.syrk("N" if by_column else "T", operand, out=product[0])
        kernels.add_upper(product, total)
    return total
