"""The names that the stand-in offers. A test checks each against the real package.

To use another CuPy function in gpupca, add it here with the parameters that the call needs.
"""

from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import SimpleNamespace

import numpy as np

from tests.support.stand_in import card, libraries, sparse
from tests.support.stand_in.array import elementwise, ndarray, on_device
from tests.support.stand_in.kernels import RawKernel

_UFUNCS = (
    "abs", "add", "expm1", "frexp", "isfinite", "isnan", "ldexp", "log1p", "maximum", "minimum",
    "multiply", "rint", "sign", "sqrt", "square", "subtract",
)  # fmt: skip
_ATTRIBUTES = {
    "cudaDevAttrClockRate": 13,
    "cudaDevAttrMultiProcessorCount": 16,
    "cudaDevAttrMemoryClockRate": 36,
    "cudaDevAttrGlobalMemoryBusWidth": 37,
}


def _ufunc(name):
    def apply(*operands, out=None):
        if out is None:
            return on_device(elementwise(getattr(np, name)), *operands)
        return on_device(getattr(np, name), *operands, writes=out, out=out)

    return apply


def _empty(shape, dtype=float, order="C"):
    values = np.empty(shape, dtype, order)
    values.fill(np.nan if values.dtype.kind == "f" else 113)
    return ndarray(values)


def _asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a.astype(dtype or a.dtype, copy=False)
    result = ndarray(np.array(a, dtype))
    card.current.uploaded += result.nbytes
    # CuPy stages the whole array in pinned memory.
    card.current.largest_pinned = max(card.current.largest_pinned, result.nbytes)
    return result


def _empty_pinned(shape, dtype=float):
    array = np.empty(shape, dtype)
    card.current.pin(array)
    return array


def _attribute(attrib, device):
    _Device(device).__enter__()
    values = (1_500_000, 4, 2_000_000, 1024)
    return dict(zip(_ATTRIBUTES.values(), values, strict=True))[attrib]


class _Device:
    def __init__(self, device=None):
        self.id = device or 0

    @property
    def compute_capability(self):
        return str(card.current.capability)

    def __enter__(self):
        if self.id:
            raise card.CUDARuntimeError(101)
        return self

    def __exit__(self, *args):
        pass


class _MemoryPool:
    def malloc(self, size):
        raise NotImplementedError("the stand-in's arrays allocate for themselves")

    def free_bytes(self):
        return 0

    def used_bytes(self):
        return card.current.used

    def get_limit(self):
        return card.current.pool_limit

    def set_limit(self, size=None):
        card.current.pool_limit = size

    def free_all_blocks(self):
        pass


_POOL = _MemoryPool()


class _Generator:
    def __init__(self, *, bit_generator):
        self._rng = np.random.default_rng(bit_generator)

    def standard_normal(self, size=None, dtype=float):
        return ndarray(self._rng.standard_normal(size, dtype))


_CONTENTS = {
    "cupy": {
        "__version__": "stand-in",
        "ndarray": ndarray,
        "RawKernel": RawKernel,
        "asarray": _asarray,
        "from_dlpack": lambda array: array.__dlpack__(),
        "empty": _empty,
        "zeros": lambda shape, dtype=float, order="C": ndarray(np.zeros(shape, dtype, order)),
        "ones": lambda shape, dtype=float: ndarray(np.ones(shape, dtype)),
        "arange": lambda start: ndarray(np.arange(start)),
        "ascontiguousarray": lambda a, dtype=None: on_device(np.ascontiguousarray, a, dtype),
        "concatenate": lambda tup, axis=0, *, dtype=None: on_device(
            np.concatenate, tup, axis, dtype=dtype
        ),
        "copyto": lambda dst, src, *, where=True: on_device(
            np.copyto, dst, src, where=where, writes=dst
        ),
        "cov": lambda a, *, rowvar=True, dtype=None: on_device(
            np.cov, a, rowvar=rowvar, dtype=dtype
        ),
        "tri": lambda N, *, dtype=float: ndarray(np.tri(N, dtype=dtype)),
        "fill_diagonal": lambda a, val: on_device(np.fill_diagonal, a, val, writes=a),
        "where": lambda condition, x, y: on_device(elementwise(np.where), condition, x, y),
        "get_default_memory_pool": lambda: _POOL,
        **{name: _ufunc(name) for name in _UFUNCS},
    },
    "cupy.cublas": {"syrk": libraries.syrk},
    "cupy.random": {
        "Generator": _Generator,
        "default_rng": lambda seed=None: _Generator(bit_generator=seed),
    },
    "cupy.linalg": {
        "eigh": libraries.eigh,
        "eigvalsh": lambda a: libraries.eigh(a)[0],
        "norm": lambda x: on_device(np.linalg.norm, x),
    },
    "cupy.cuda": {
        "Device": _Device,
        "Event": card.Event,
        "Stream": card.Stream,
        "MemoryPool": _MemoryPool,
        "get_allocator": lambda: card.current.allocator or _POOL.malloc,
        "get_current_stream": lambda: card.current.streams[-1],
        "get_cublas_handle": lambda: libraries.HANDLE,
    },
    "cupy.cuda.device": {"get_cusparse_handle": lambda: sparse.HANDLE},
    "cupy.cuda.memory": {"OutOfMemoryError": card.OutOfMemoryError},
    "cupy.cuda.runtime": {
        "CUDARuntimeError": card.CUDARuntimeError,
        "CUDA_R_32F": 0,
        "CUDA_R_64F": 1,
        "CUDA_R_16F": 2,
        "memoryTypeHost": 1,
        **_ATTRIBUTES,
        "deviceGetAttribute": _attribute,
        "deviceSynchronize": lambda: card.current.null_stream.synchronize(),
        "driverGetVersion": lambda: 13000,
        "runtimeGetVersion": lambda: 13000,
        "getDeviceCount": lambda: 1,
        "getDeviceProperties": lambda device: {"name": b"Stand-in (not a GPU)"},
        "memGetInfo": lambda: (card.current.memory - card.current.used, card.current.memory),
        "pointerGetAttributes": lambda ptr: SimpleNamespace(type=int(card.current.is_pinned(ptr))),
    },
    "cupyx": {"errstate": libraries.errstate, "empty_pinned": _empty_pinned},
    "cupyx.scipy": {},
    "cupyx.scipy.sparse": {
        "sparray": sparse.sparray,
        "csr_array": sparse.csr_array,
        "csc_array": sparse.csc_array,
    },
    "cupyx.scipy.sparse.linalg": {
        "LinearOperator": sparse.LinearOperator,
        "eigsh": sparse.eigsh,
    },
    "cupy_backends": {},
    "cupy_backends.cuda": {},
    "cupy_backends.cuda.libs": {},
    "cupy_backends.cuda.libs.cublas": {
        "CUBLAS_OP_N": 0,
        "CUBLAS_OP_T": 1,
        "CUBLAS_COMPUTE_32F": 68,
        "CUBLAS_COMPUTE_64F": 70,
        "CUBLAS_GEMM_DEFAULT": -1,
        "gemmEx": libraries.gemmEx,
        "gemmStridedBatchedEx": libraries.gemmStridedBatchedEx,
    },
    "cupy_backends.cuda.libs.cusparse": {
        "CUSPARSE_INDEX_32I": 2,
        "CUSPARSE_INDEX_BASE_ZERO": 0,
        "CUSPARSE_OPERATION_NON_TRANSPOSE": 0,
        "CUSPARSE_OPERATION_TRANSPOSE": 1,
        "CUSPARSE_ORDER_ROW": 2,
        "createCsr": sparse.createCsr,
        "createDnMat": sparse.createDnMat,
        "destroyDnMat": sparse.destroy,
        "destroySpMat": sparse.destroy,
        "spMM": sparse.spMM,
        "spMM_bufferSize": sparse.spMM_bufferSize,
    },
}

MODULES = {}
for _name, _contents in _CONTENTS.items():
    MODULES[_name] = module_from_spec(ModuleSpec(_name, None, is_package=True))
    vars(MODULES[_name]).update(_contents)
    _parent, _, _child = _name.rpartition(".")
    if _parent:
        setattr(MODULES[_parent], _child, MODULES[_name])
