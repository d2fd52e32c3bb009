"""One row of the GPU benchmark: gpupca on the GPU and on the CPU, and each peer."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cupy
import cupyx
import cupyx.scipy.sparse
import numpy as np

import gpupca
from benchmarks import workloads
from benchmarks.gpu_peers import gpu_peers
from benchmarks.gpu_workloads import Work, dense_on_gpu, true_variances_on_gpu
from benchmarks.harness import best_time, relative_error
from benchmarks.isolation import summary
from gpupca.support.arrays import is_sparse

_ACCURATE = 0.01
_UNFINISHED = {"failure": "it did not finish"}

Result = dict[str, Any]


def measure(work: Work, folder: Path) -> Iterator[Result]:
    """The row as it grows. Each contender is entered before it runs, in case it never ends."""
    data, truth = _make(work, folder)
    others: dict[str, Result] = {}
    row = _ours(work, data, truth) | {"peer": None, "peer_seconds": None, "cpu_seconds": None}
    row["others"] = others

    def enter(name: str, fit: Callable[[], Any], warm_up: bool = True) -> Iterator[Result]:
        others[name] = _UNFINISHED
        yield row
        others[name] = _attempt(fit, truth, warm_up)

    for peer in gpu_peers(work):
        for name, method in peer.settings.items():
            yield from enter(name, partial(_after_upload, method, data, work.count))
            if others[name].get("error", np.inf) <= _ACCURATE:
                seconds = others[name]["seconds"]
                if peer.competes and seconds < (row["peer_seconds"] or np.inf):
                    row |= {"peer": name, "peer_seconds": seconds}
                break

    on_host = data.get() if work.place == "device" else data
    yield from enter("gpupca on the CPU", partial(_gpupca, "cpu", on_host, work.count))
    row["cpu_seconds"] = others["gpupca on the CPU"].get("seconds")
    if find_spec("sklearn"):
        from sklearn.decomposition import PCA

        pca = PCA(work.count, random_state=0)
        yield from enter(
            "scikit-learn", lambda: pca.fit(_loaded(on_host)).explained_variance_, warm_up=False
        )
    yield row


def _ours(work: Work, data: Any, truth: Any) -> Result:
    row = {"work": work.title, **_timed(partial(_gpupca, "cuda", data, work.count), truth)}
    row["plan"] = gpupca.plan(data, work.count, device="cuda").to_dict()
    if work.place in ("device", "pinned"):
        row["bytes_per_second"] = data.nbytes / row["seconds"]
    if work.place == "pinned":
        copy = partial(cupy.empty(data.shape, data.dtype).set, data)
        row["bus_bytes_per_second"] = data.nbytes / best_time(partial(_synchronised, copy)).seconds
    return row


def _make(work: Work, folder: Path) -> tuple[Any, Any]:
    """The data, where the work wants it, and its true variances."""
    if work.entries:
        matrix = workloads.sparse(work.n_rows, work.n_columns, work.entries)
        return matrix, workloads.true_variances(matrix, work.count)
    data = dense_on_gpu(work)
    truth = true_variances_on_gpu(data)
    if work.place == "pinned":
        data = data.get(out=cupyx.empty_pinned(data.shape, data.dtype))
    elif work.place == "host":
        data = data.get()
    elif work.place == "disk":
        np.save(folder / "data.npy", data.get())
        data = folder / "data.npy"
    return data, truth


def _gpupca(device: str, data: Any, count: int) -> Any:
    return gpupca.fit(data, count, device=device).explained_variance


def _after_upload(method: Callable[[Any, int], Any], data: Any, count: int) -> Any:
    if not is_sparse(data):
        return method(cupy.asarray(_loaded(data)), count)
    parts = tuple(map(cupy.asarray, (data.data, data.indices, data.indptr)))
    return method(cupyx.scipy.sparse.csr_array(parts, shape=data.shape), count)


def _loaded(data: Any) -> Any:
    return np.load(data, mmap_mode="r") if isinstance(data, Path) else data


def _attempt(fit: Callable[[], Any], truth: Any, warm_up: bool = True) -> Result:
    try:
        return _timed(fit, truth, warm_up)
    except Exception as error:
        return {"failure": summary(error)}


def _timed(fit: Callable[[], Iterable[float]], truth: Any, warm_up: bool = True) -> Result:
    """The first call, which compiles kernels and fills pools, and the best of the later ones."""
    _free_memory()
    first = best_time(partial(_synchronised, fit), most_runs=1)
    warm = best_time(partial(_synchronised, fit), budget=0.5) if warm_up else first
    error = relative_error(warm.result, truth)
    if not np.isfinite(error):
        raise ArithmeticError("the variances are not finite")
    return {"seconds": warm.seconds, "first_seconds": first.seconds, "error": error}


def _synchronised(work: Callable[[], Any]) -> Any:
    result = work()
    cupy.cuda.runtime.deviceSynchronize()
    return result


def _free_memory() -> None:
    """Each library has its own pool, and would starve the next."""
    gc.collect()
    cupy.cuda.runtime.deviceSynchronize()
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
