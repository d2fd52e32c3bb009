"""cuSPARSE, and CuPy's sparse arrays over it."""

import itertools

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from tests.support.stand_in import card
from tests.support.stand_in.array import ndarray, on_device
from tests.support.stand_in.libraries import DTYPES, matrices_at, values_at

HANDLE = 0x5BA5
_INT32 = np.dtype(np.int32)
_numbers = itertools.count(1)


def createCsr(
    rows, cols, nnz, csrRowOffsets, csrColind, csrValues, csrRowOffsetsType, csrColIndType,
    idxBase, valueType,
):  # fmt: skip
    assert (csrRowOffsetsType, csrColIndType, idxBase) == (2, 2, 0)
    addresses = csrValues, csrColind, csrRowOffsets
    parts = map(values_at, addresses, (DTYPES[valueType], _INT32, _INT32), (nnz, nnz, rows + 1))
    matrix = scipy.sparse.csr_array(tuple(parts), shape=(rows, cols))
    matrix.check_format(full_check=True)
    return _describe(matrix, addresses)


def createDnMat(rows, cols, ld, values, valueType, order):
    assert order == 2, "only row-major order is modelled"
    return _describe(matrices_at(values, valueType, True, rows, cols, ld, 0, 1)[0], [values])


def _describe(matrix, addresses):
    number = next(_numbers)
    card.current.descriptors[number] = matrix, list(map(card.current.find, addresses))
    return number


def destroy(desc):
    del card.current.descriptors[desc]


def spMM_bufferSize(handle, opA, opB, alpha, matA, matB, beta, matC, computeType, alg):
    return 100


def spMM(handle, opA, opB, alpha, matA, matB, beta, matC, computeType, alg, externalBuffer):
    assert (handle, opB, alg) == (HANDLE, 0, 6)
    simulated, dtype = card.current, DTYPES[computeType]
    (a, of_a), (b, of_b), (c, of_c) = map(simulated.descriptors.get, (matA, matB, matC))
    assert a.dtype == b.dtype == c.dtype == dtype
    simulated.run(of_a + of_b, [*of_c, simulated.find(externalBuffer)])
    simulated.calls["spmm"] += 1
    product = (a.T if opA else a) @ b
    assert product.shape == c.shape
    # Unlike cuBLAS, it does not promise to ignore C when beta is zero.
    c[...] = values_at(alpha, dtype)[0] * product + values_at(beta, dtype)[0] * c


class sparray:
    pass


class _Compressed(sparray):
    """There is no sparse-times-sparse product: cuSPARSE's can return zeros without an error."""

    ndim = 2
    has_canonical_format = None

    def __init__(self, arg1, shape=None):
        self.data, self.indices, self.indptr = arg1
        if not all(isinstance(part, ndarray) and part.ndim == 1 for part in arg1):
            raise ValueError("data, indices, and indptr must be 1-D cupy arrays")
        assert self.data.dtype in (np.float32, np.float64)
        assert self.indices.dtype == self.indptr.dtype == np.int32
        self.shape, self.dtype, self.nnz = shape, self.data.dtype, self.data.size

    def _on_host(self):
        parts = self.data, self.indices, self.indptr
        card.current.run([part._memory for part in parts])
        kind = getattr(scipy.sparse, f"{self.format}_array")
        matrix = kind(tuple(part._values for part in parts), shape=self.shape)
        assert matrix.has_canonical_format, "gpupca tells CuPy that it is"
        return matrix

    @property
    def T(self):
        kind = csc_array if self.format == "csr" else csr_array
        return kind((self.data, self.indices, self.indptr), self.shape[::-1])

    def get(self):
        return self._on_host().copy()

    def tocsr(self):
        assert self.format == "csr", "this would make a transposed copy on the device"
        return self

    def __matmul__(self, other):
        matrix = self._on_host()
        card.current.calls["sparse @"] += 1
        return on_device(lambda dense: np.asfortranarray(matrix @ dense), other)


class csr_array(_Compressed):
    format = "csr"


class csc_array(_Compressed):
    format = "csc"


def LinearOperator(shape, matvec, *, dtype=None):
    return scipy.sparse.linalg.LinearOperator(
        shape, lambda vector: matvec(ndarray(vector.astype(dtype))).get(), dtype=dtype
    )


def eigsh(a, k=6, *, which="LM", maxiter=None, tol=0):
    start = np.ones(a.shape[0], a.dtype)
    pairs = scipy.sparse.linalg.eigsh(a, k, which=which, maxiter=maxiter, tol=tol, v0=start)
    return tuple(map(ndarray, pairs))
