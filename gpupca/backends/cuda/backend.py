"""The CuPy backend with gpupca's own kernels and calls to cuBLAS and cuSPARSE."""

import cupy
import numpy as np

from gpupca.backends.base import Backend, Shifter
from gpupca.backends.cuda import blas, eigen, kernels
from gpupca.backends.cuda.plain import PlainCudaBackend
from gpupca.backends.cuda.scatter import mirrored, upper_scatter
from gpupca.backends.cuda.shifted import Shifted, subtract
from gpupca.backends.cuda.sparse import spmm
from gpupca.backends.cuda.tensor_cores import TensorCores
from gpupca.errors import DeviceError
from gpupca.support.arrays import Array, DType, is_sparse, working_precision


class CudaBackend(PlainCudaBackend):
    is_trusted = False

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self.tensor_cores = TensorCores(self.card)
        self._plain = PlainCudaBackend(index)

    @property
    def plain(self) -> Backend:
        return self._plain

    def self_test(self) -> None:
        """Use the compiler, cuBLAS and cuSOLVER, which CuPy loads only on first use."""
        values = np.arange(15.0).reshape(5, 3)
        block = self.upload(values)
        products = self.scatter(block), self.matmul(block.T, block)
        if not all(np.allclose(product.get(), values.T @ values) for product in products):
            raise DeviceError("a trial product came out wrong")
        eigen.checked_eigh(products[0], self.name)

    def shifter(self, precision: DType, writable: bool) -> Shifter:
        def shifted(block: Array, shift: Array | None) -> Array:
            if writable:
                return subtract(block, shift, precision)
            if block.dtype != precision:
                return Shifted(subtract(block, shift, precision))
            return Shifted(block, shift)

        return shifted

    def matmul(self, left: Array, right: Array) -> Array:
        precision = np.result_type(left.dtype, right.dtype)
        left, right = self.upload(left, precision), self.upload(right, precision)
        if is_sparse(left) and right.ndim == 2:
            return spmm(left, right)
        if not (left.ndim == right.ndim == 2 and left.size and right.size):
            return left @ right
        return blas.gemm(left, right, cupy.empty((len(left), right.shape[1]), precision))

    def scatter(self, block: Array) -> Array:
        block = _as_shifted(block)
        if not all(block.shape):
            return cupy.zeros((block.shape[1],) * 2)
        if block.shape[1] <= kernels.NARROW_WIDTH:
            return mirrored(kernels.narrow_scatter(block, self.card))
        if self.tensor_cores.suit(block):
            return self.tensor_cores.scatter(block, self._moments(block)[1])
        return mirrored(upper_scatter(block.array, self.card))

    def column_sums(self, block: Array, weights: Array = None) -> Array:
        if weights is not None:
            block = self.upload(block) * weights[:, None]
        return self._moments(_as_shifted(block))[0]

    def column_moments(self, block: Array, weights: Array = None) -> tuple[Array, Array]:
        sums, squares = self._moments(_as_shifted(block))
        return sums if weights is None else self.column_sums(block, weights), squares

    def _moments(self, block: Shifted) -> tuple[Array, Array]:
        block.moments = block.moments or kernels.column_moments(block, self.card)
        return block.moments


def _as_shifted(block: Array) -> Shifted:
    if isinstance(block, Shifted):
        return block
    return Shifted(block.astype(working_precision(block.dtype), copy=False))
