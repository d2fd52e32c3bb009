"""Products cut into pieces that OpenBLAS's small-matrix kernels take.

A general product first copies its operands into packed panels. When one side is narrow, that copy
costs as much as the arithmetic. On AVX-512, OpenBLAS skips it for products of up to a million
multiply-adds, and NumPy runs a stack of such products in one call. They use one thread.
"""

import numpy as np

from gpupca.support.arrays import Array

_SMALL_PRODUCT = 1_000_000
_WIDEST_RIGHT = 64
_LEAST_ROWS = 16
# Four vector registers, and the width of data up to which strips beat syrk.
_STRIP_BYTES = 128
_WIDEST_STRIPED = {4: 128, 8: 256}
_STRIP_ROWS = 128


def suits_stacking(left: Array, right: Array) -> bool:
    return bool(
        1 < right.shape[1] <= _WIDEST_RIGHT
        and left.size * right.shape[1] > _SMALL_PRODUCT
        and left.dtype == right.dtype
        and right.flags.c_contiguous
    )


def stacked_matmul(left: Array, right: Array) -> Array:
    """`left @ right` for a narrow `right`."""
    rows, depth = left.shape
    pieces = -(-depth * right.shape[1] * _LEAST_ROWS // _SMALL_PRODUCT)
    step = -(-depth // pieces)
    height = 1 << (_SMALL_PRODUCT // (step * right.shape[1])).bit_length() >> 1
    whole = rows - rows % height
    result = np.empty((rows, right.shape[1]), right.dtype)
    if whole:
        stack = left[:whole].reshape(-1, height, depth)
        top = result[:whole].reshape(len(stack), height, -1)
        np.matmul(stack[:, :, :step], right[:step], out=top)
        for start in range(step, depth, step):
            top += stack[:, :, start : start + step] @ right[start : start + step]
    np.matmul(left[whole:], right, out=result[whole:])
    return result


def suits_strips(block: Array) -> bool:
    rows, columns = block.shape
    return bool(
        columns * block.itemsize > 64
        and columns <= _WIDEST_STRIPED[block.itemsize]
        and rows >= 4 * _STRIP_ROWS
        and block.flags.c_contiguous
    )


def striped_scatter(block: Array) -> Array:
    """`block.T @ block` for a narrow block, as strips of its upper triangle."""
    rows, columns = block.shape
    whole = rows - rows % _STRIP_ROWS
    stack = block[:whole].reshape(-1, _STRIP_ROWS, columns)
    width = _STRIP_BYTES // block.itemsize // (2 if columns * block.itemsize <= _STRIP_BYTES else 1)
    result = np.empty((columns, columns), block.dtype)
    for start in range(0, columns, width):
        stop = min(start + width, columns)
        # One column too many keeps NumPy from seeing a symmetric product, for which it calls syrk.
        strip = (stack[:, :, : stop + 1].mT @ stack[:, :, start:stop]).sum(axis=0)
        result[:stop, start:stop] = strip[:stop]
        result[start:stop, :start] = strip[:start].T
    return result if whole == rows else result + block[whole:].T @ block[whole:]
