"""A block less a shift, where the subtraction waits for the kernel that reads the block."""

from functools import cached_property
from typing import Any

import cupy

from gpupca.support.arrays import Array, DType


class Shifted:
    def __init__(self, values: Array, shift: Array | None = None) -> None:
        self.values = values
        self.shift = shift
        self.shape: tuple[int, int] = values.shape
        self.dtype: DType = values.dtype
        self.moments: tuple[Array, Array] | None = None
        """The sums and the sums of squares of the columns, once they have been needed."""

    @cached_property
    def array(self) -> Array:
        return self.values if self.shift is None else subtract(self.values, self.shift, self.dtype)

    @property
    def T(self) -> Array:
        return self.array.T

    def __getitem__(self, index: Any) -> Array:
        return self.array[index]


def lies_by_column(block: Array) -> bool:
    return bool(block.strides[0] == block.itemsize)


def subtract(block: Array, shift: Array | None, precision: DType) -> Array:
    """A new array that lies as `block` does."""
    # CuPy's kernels run along the last axis, so that must be the contiguous one.
    by_column = lies_by_column(block)
    lines = block.T if by_column else block
    if shift is None:
        result = lines.astype(precision, order="C")
    else:
        result = cupy.empty(lines.shape, precision)
        cupy.subtract(lines, shift[:, None] if by_column else shift, out=result)
    return result.T if by_column else result
