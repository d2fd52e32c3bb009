"""Launching the CUDA kernels in this folder. CUDA checks no argument, so each has its C type."""

from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from gpupca.backends.cuda.card import Card
from gpupca.backends.cuda.shifted import Shifted, lies_by_column
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, DType

NARROW_WIDTH = 128
"""The most columns that `narrow_scatter` takes."""

_THREADS = 256
_THREADS_PER_MULTIPROCESSOR = 2048
_WARP = 32


def source(name: str, precision: DType) -> str:
    real = "float" if precision == FLOAT32 else "double"
    return f"using Real = {real};\n" + (files(__package__) / f"{name}.cu").read_text("ascii")


@cache
def _kernel(name: str, precision: DType) -> Any:
    return cupy.RawKernel(source(name, precision), name)


def narrow_scatter(block: Shifted, card: Card) -> Array:
    """The upper triangle of `block.T @ block`, in one read."""
    rows, width = block.shape
    padded = round_up(width, 8)
    blocks = min(2 * card.multiprocessors, -(-rows // 512))
    products = cupy.zeros((blocks, padded, padded))
    arguments = (*_describe(block), products)
    _kernel("narrow_scatter", block.dtype)((blocks,), (_THREADS,), arguments)
    upper = cupy.zeros((padded, padded))
    add_upper(products, upper)
    return upper[:width, :width]


def column_moments(block: Shifted, card: Card) -> tuple[Array, Array]:
    """Sums and sums of squares. CuPy's own sum down a tall array leaves most of a GPU idle."""
    rows, width = block.shape
    lanes = min(card.multiprocessors * _THREADS_PER_MULTIPROCESSOR // width, rows // _WARP)
    lanes = max(lanes, min(rows, _WARP) if lies_by_column(block.values) else 1, 1)
    moments = cupy.empty((lanes, 2, width), FLOAT64)
    arguments = (*_describe(block), np.int32(lanes), moments)
    _kernel("column_moments", block.dtype)(_grid(width * lanes), (_THREADS,), arguments)
    both = moments.sum(axis=0)
    return both[0], both[1]


def add_upper(matrices: Array, total: Array) -> None:
    """Add the upper triangles of a stack of matrices to float64 `total`. Both are contiguous."""
    count, width, _ = matrices.shape
    arguments = (matrices, np.int32(count), np.int32(width), total)
    _kernel("add_upper", matrices.dtype)(_grid(width * width), (_THREADS,), arguments)


def split_halves(
    block: Shifted, scale: Array, shape: tuple[int, int], card: Card
) -> tuple[Array, Array]:
    """`block * scale` as the sum of two float16 arrays, padded with zeros to `shape`."""
    by_column = lies_by_column(block.values)
    lines, length = shape[::-1] if by_column else shape
    high, low = (cupy.empty((lines, length), np.float16) for _ in range(2))
    (across,) = _grid(length)
    down = min(lines, -(-32 * card.multiprocessors // across))
    arguments = (*_describe(block), scale, np.int64(lines), np.int64(length), high, low)
    _kernel("split_halves", FLOAT32)((across, down), (_THREADS,), arguments)
    return (high.T, low.T) if by_column else (high, low)


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _grid(threads: int) -> tuple[int]:
    return (-(-threads // _THREADS),)


def _describe(block: Shifted) -> tuple[Any, ...]:
    """The first six arguments of each kernel that reads a block."""
    values, (rows, width) = block.values, block.shape
    steps = (np.int64(stride // values.itemsize) for stride in values.strides)
    shift = cupy.zeros(width, block.dtype) if block.shift is None else block.shift
    return values, np.int64(rows), np.int32(width), *steps, cupy.ascontiguousarray(shift)
