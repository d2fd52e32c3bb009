"""Other ways to a PCA on a GPU. Each takes data on the card, and returns variances on the host."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import cupy
import cupyx.scipy.sparse.linalg

from benchmarks.gpu_workloads import Work

# cuSOLVER refuses much larger matrices.
_LARGEST_EIGH = 20_000
_OVERSAMPLING = 10
_MOST_PRODUCTS = 2000


class Peer(NamedTuple):
    settings: dict[str, Callable[[Any, int], Any]]
    """By name, cheapest first. The first that is accurate stands for the peer."""
    competes: bool = True
    """False if it is reported, but not compared with."""


def gpu_peers(work: Work) -> Iterator[Peer]:
    """The peers that are installed and can take this work."""
    yield from _cupy_and_torch(work)
    # Last, since importing it gives CuPy an allocator with no pool, which slows all that follows.
    if find_spec("cuml") and work.n_columns <= _LARGEST_EIGH:
        yield Peer({"cuML": _cuml})


def _cupy_and_torch(work: Work) -> Iterator[Peer]:
    if work.entries:
        # torch.pca_lowrank centres a sparse matrix by subtracting one with every entry stored.
        tolerances = 1e-3, 1e-4, 1e-5, 1e-6
        yield Peer({f"CuPy eigsh, tol={tol:g}": partial(_lanczos, tol) for tol in tolerances})
        return
    precisions = work.dtype, "float64"
    if work.n_rows >= work.n_columns:
        yield Peer({f"CuPy cov in {name}": partial(_covariance, name) for name in precisions})
    yield Peer({f"CuPy Gram in {name}": partial(_gram, name) for name in precisions})
    if find_spec("torch"):
        yield Peer({f"torch.pca_lowrank, niter={n}": partial(_torch, n) for n in (2, 4, 8, 16)})
        if find_spec("flashlib") and work.dtype == "float32":
            yield Peer({"FlashLib": partial(_flashlib, None)}, competes=False)
            yield Peer({"FlashLib, tol=1e-3": partial(_flashlib, 1e-3)}, competes=False)


def _covariance(precision: str, data: Any, count: int) -> Any:
    values, _ = cupy.linalg.eigh(cupy.cov(data, rowvar=False, dtype=precision))
    return values.get()[::-1][:count]


def _gram(precision: str, data: Any, count: int) -> Any:
    """The smaller Gram matrix, as a careful user would write it: faster than `cov`."""
    n_rows, n_columns = data.shape
    centred = data - cupy.ones(n_rows, precision) @ data / n_rows
    is_wide = n_rows < n_columns
    values, vectors = cupy.linalg.eigh(centred @ centred.T if is_wide else centred.T @ centred)
    if is_wide:
        # A PCA needs its components too.
        (vectors[:, -count:] / cupy.sqrt(values[-count:])).T @ centred
    return values.get()[::-1][:count] / (n_rows - 1)


def _lanczos(tol: float, data: Any, count: int) -> Any:
    n_rows, n_columns = data.shape
    mean = data.T @ cupy.ones(n_rows, data.dtype) / n_rows
    # CuPy's tolerance is absolute, so the operator is scaled to a trace of about 1.
    trace = float(data.data @ data.data)

    def times(vector: Any) -> Any:
        return data.T @ (data @ vector - mean @ vector) / trace

    linalg = cupyx.scipy.sparse.linalg
    operator = linalg.LinearOperator((n_columns, n_columns), matvec=times, dtype=data.dtype)
    values, _ = linalg.eigsh(operator, count, which="LA", maxiter=_MOST_PRODUCTS, tol=tol)
    return sorted(values.get() * trace / (n_rows - 1), reverse=True)


def _torch(iterations: int, data: Any, count: int) -> Any:
    import torch

    rank = min(count + _OVERSAMPLING, *data.shape)
    _, singular, _ = torch.pca_lowrank(torch.from_dlpack(data), q=rank, niter=iterations)
    return singular[:count].double().cpu().numpy() ** 2 / (len(data) - 1)


def _cuml(data: Any, count: int) -> Any:
    import cuml

    return cuml.PCA(n_components=count, output_type="numpy").fit(data).explained_variance_


def _flashlib(tol: float | None, data: Any, count: int) -> Any:
    import flashlib
    import torch

    tensor = torch.from_dlpack(data)
    # It wants centred data, and divides by n.
    values, _ = flashlib.flash_pca(tensor - tensor.mean(dim=0), count, tol=tol)
    return sorted(values.double().cpu().numpy() * len(data) / (len(data) - 1), reverse=True)
