"""Tensors of other libraries, such as torch, shared through DLPack without a copy."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupca.backends import from_dlpack
from gpupca.errors import InputError
from gpupca.sources.base import matrix_shape
from gpupca.sources.dense import DenseSource
from gpupca.support.arrays import FLOAT32, Array, Positions, is_instance

_CUDA_DEVICE_TYPES = (2, 13)


class TensorSource(DenseSource):
    def __init__(self, tensor: Any) -> None:
        self._library = sys.modules[type(tensor).__module__.partition(".")[0]]
        self._narrow = None
        try:
            if is_instance(tensor, "torch", "Tensor"):
                self._library, tensor = sys.modules["torch"], tensor.detach()
                # NumPy has no bfloat16 or 8-bit floats, so these are widened block by block.
                if tensor.is_floating_point() and tensor.dtype.itemsize < 4:
                    self._narrow, tensor = tensor, tensor[:0].float()
            on_gpu = tensor.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
            self._share: Callable[[Any], Array] = from_dlpack if on_gpu else np.from_dlpack
            array = self._share(tensor)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"Cannot share this {type(tensor).__name__} through DLPack: {error}. Give a dense "
                "tensor on the CPU or a CUDA device, or a SciPy sparse matrix."
            ) from error
        super().__init__(array)
        if self._narrow is not None:
            self.n_rows, self.n_columns = matrix_shape(self._narrow.shape)
            self.dtype, self.copies_blocks = FLOAT32, True

    def read_stored(self, rows: slice, columns: slice | Positions) -> Array:
        if self._narrow is None:
            return super().read_stored(rows, columns)
        return self._share(self._narrow[rows][:, columns].float())

    def wrap(self, result: Array, names: Sequence[str] | None) -> Any:
        return getattr(self._library, "from_dlpack", lambda array: array)(result)
