"""The arithmetic that a device supplies to the passes and solvers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias, TypeVar

from gpupca.errors import DeviceError, MemoryBudgetError
from gpupca.support.arrays import FLOAT64, Array, DType, Floats

Shifter: TypeAlias = Callable[[Array, Array | None], Array]
BlockT = TypeVar("BlockT", bound=tuple[Any, ...])
STACK_ROWS = 64


class DeviceMemoryError(MemoryBudgetError):
    """An allocation failed although the plan allowed it. Smaller blocks may still fit."""


def device_failure(device: str, error: Exception) -> DeviceError:
    return DeviceError(
        f"{device} failed ({type(error).__name__}: {error}). Run `gpupca doctor`, or use "
        "device='cpu'."
    )


def device_dtype(dtype: DType) -> DType:
    """CuPy has neither foreign byte orders nor extended precision."""
    return dtype.newbyteorder("=") if dtype.itemsize <= 8 else FLOAT64


def stacks(block: Array) -> list[Array]:
    """Views of a dense block as stacks of matrices with up to `STACK_ROWS` rows."""
    count = len(block) // STACK_ROWS
    even, rest = block[: count * STACK_ROWS], block[count * STACK_ROWS :]
    both = even.reshape(count, STACK_ROWS, block.shape[1]), rest[None]
    return [stack for stack in both if stack.size]


class Backend(ABC):
    """Arrays given and returned are on this device, except where a method says otherwise."""

    name: str
    """The device: "cpu", or a GPU such as "cuda:0"."""
    block_bytes: int
    """The size of block that this device works on best."""
    densify_above: float
    """The density from which a sparse block's scatter is faster as a dense product."""
    direct_eigh_size = 0
    """Up to this size, `eigh` beats iterating on a formed matrix, however few pairs are wanted."""
    is_trusted = True
    """False if this project's own kernels do the work. Library code then checks their results."""

    @property
    def plain(self) -> "Backend":
        """The same device, with nothing but the array library's own operations."""
        return self

    def failed_check(self, subject: str) -> DeviceError:
        return DeviceError(
            f"{self.name} got {subject} wrong: an independent check disagrees. Run "
            "`gpupca doctor`, or use device='cpu'."
        )

    @property
    @abstractmethod
    def xp(self) -> Any:
        """The array module: NumPy or CuPy."""

    def active(self) -> AbstractContextManager[object]:
        """Make this the calling thread's device. Every other method needs that.

        The device's own errors leave the block as `DeviceError` or `DeviceMemoryError`.
        """
        return nullcontext()

    @abstractmethod
    def upload(self, array: Array, dtype: DType | None = None) -> Array:
        """Bring a dense or sparse array here from any device, copying only if needed."""

    def densified(self, matrix: Array) -> Array:
        """A CSR matrix on the host, in canonical form, as a dense array here."""
        return matrix.toarray()

    @abstractmethod
    def stream(self, blocks: Iterable[BlockT]) -> Iterator[BlockT]:
        """Upload the dense `values` of each block. One is valid until the next is taken.

        Sparse blocks stay on the host, where they are prepared.
        """

    @abstractmethod
    def shifter(self, precision: DType, writable: bool) -> Shifter:
        """A function (dense block, shift or None) -> `block - shift` in `precision`.

        Its result is valid until its next call. It may be the block itself unless `writable`.
        Unless `writable`, a GPU also defers the subtraction to the kernel that reads the block:
        give the result to this backend's methods, or take an array with `upload`, `.T` or `[]`.
        """

    def matmul(self, left: Array, right: Array) -> Array:
        """`left @ right` in the operands' full precision; `left` may be sparse."""
        return left @ right

    @abstractmethod
    def scatter(self, block: Array) -> Array:
        """`block.T @ block` of a dense block, with both triangles filled.

        Its dtype is the block's or float64; its rounding is that of the block's precision.
        """

    @abstractmethod
    def column_sums(self, block: Array, weights: Array = None) -> Array:
        """Of a dense block, with a weight for each row if given, added up in float64."""

    @abstractmethod
    def column_moments(self, block: Array, weights: Array = None) -> tuple[Array, Array]:
        """`column_sums`, and the sums of the unweighted squares in float64."""

    @abstractmethod
    def eigh(self, matrix: Array, count: int) -> tuple[Floats, Array]:
        """At least the `count` largest eigenpairs of a symmetric float64 matrix, largest first.

        The values are on the host; the vectors are rows.
        """
