"""Fits of a .npy file: against the Dask peers, and of more data than the machine's memory.

make bench NAME=out_of_core ARGS="peers"     2 GB in the page cache
make bench NAME=out_of_core ARGS="memory"    30 GB under memory="1GB"; needs that much disk
make bench NAME=out_of_core ARGS="kinds"     Dask collections, tables and a cluster
"""

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import gpupca
from benchmarks import workloads
from benchmarks.harness import best_time, describe_machine, print_header, print_row, relative_error
from benchmarks.isolation import peak_bytes

COLUMNS, COUNT = 256, 16
BLOCK_ROWS = 100_000


def write_repeated(path: Path, block: Any, times: int) -> Any:
    """Write `block` so many times, unless that was done before. Returns the true variances."""
    n_rows = len(block) * times
    if not path.exists():
        draft = path.with_suffix(".part")
        with draft.open("wb") as file:
            header = {"descr": block.dtype.str, "fortran_order": False, "shape": (n_rows, COLUMNS)}
            np.lib.format.write_array_header_1_0(file, header)
            for _ in range(times):
                block.tofile(file)
        draft.rename(path)
    return workloads.true_variances(block, COUNT) * (len(block) - 1) * times / (n_rows - 1)


def ours(data: Any, **options: Any) -> Any:
    return gpupca.fit(data, COUNT, device="cpu", **options).explained_variance


def as_dask(path: Path, rows: int) -> Any:
    """Views of a memory map. `from_array` would copy the whole file first."""
    import dask
    import dask.array as da

    mapped = np.load(path, mmap_mode="r")
    view = dask.delayed(lambda start: np.asarray(mapped[start : start + rows]))
    return da.concatenate(
        [
            da.from_delayed(view(start), mapped[start : start + rows].shape, mapped.dtype)
            for start in range(0, len(mapped), rows)
        ]
    )


def dask_covariance(array: Any) -> Any:
    import dask.array as da

    return np.linalg.eigh(da.cov(array, rowvar=False).compute())[0][::-1][:COUNT]


def dask_ml_exact(array: Any) -> Any:
    from dask_ml.decomposition import PCA

    return PCA(COUNT, svd_solver="full").fit(array).explained_variance_


def incremental(path: Path) -> Any:
    from sklearn.decomposition import IncrementalPCA

    # Batches of this size take under half the time of the default ones.
    mapped, model = np.load(path, mmap_mode="r"), IncrementalPCA(COUNT)
    for start in range(0, len(mapped), 25_000):
        model.partial_fit(mapped[start : start + 25_000])
    return model.explained_variance_


def compare(contenders: dict[str, Callable[[], Any]], truth: Any) -> None:
    print_header("Contender", "Seconds", "Times the first", "Error")
    first = None
    for name, work in contenders.items():
        seconds, variances = best_time(work, budget=3)
        first = first or seconds
        print_row([name, seconds, seconds / first, relative_error(variances, truth)])


def peers(folder: Path) -> None:
    path = folder / "2GB.npy"
    truth = write_repeated(path, workloads.dense(BLOCK_ROWS, COLUMNS), 20)
    contenders = {"gpupca": partial(ours, path)}
    for rows in (5_000, 25_000, 125_000):
        name = f"dask.array.cov + eigh, chunks of {rows:,} rows"
        contenders[name] = partial(dask_covariance, as_dask(path, rows))
    if find_spec("dask_ml"):
        contenders["dask-ml PCA, exact"] = partial(dask_ml_exact, as_dask(path, 10_000))
    else:
        print("dask-ml is not installed, and is left out.")
    contenders["IncrementalPCA"] = partial(incremental, path)
    compare(contenders, truth)


def kinds(folder: Path) -> None:
    import dask.dataframe as dd
    import pandas as pd
    import pyarrow as pa
    from distributed import Client

    path = folder / "500MB.npy"
    truth = write_repeated(path, workloads.dense(BLOCK_ROWS, COLUMNS), 5)
    array = np.load(path)
    frame = pd.DataFrame(array).rename(columns=str)
    inputs = {
        "NumPy array": array,
        ".npy file": path,
        "Dask array, chunks of 25,000 rows": as_dask(path, 25_000),
        "Dask array, chunks of 1,000 rows": as_dask(path, 1_000),
        "Dask frame, 20 partitions": dd.from_pandas(frame, 20).persist(),
        "Arrow table": pa.Table.from_pandas(frame),
    }
    contenders = {name: partial(ours, data) for name, data in inputs.items()}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **loopback) as client:
        contenders[".npy file, 2 worker processes"] = partial(ours, path, client=client)
        compare(contenders, truth)


def fit_within_budget(path: Path) -> tuple[float, int, Any]:
    started = time.perf_counter()
    variances = ours(path, memory="1GB")
    return time.perf_counter() - started, peak_bytes(), variances


def memory(folder: Path) -> None:
    block = workloads.dense(BLOCK_ROWS, COLUMNS)
    print_header("Rows", "File, GB", "Seconds", "Peak memory of the process, MB", "Error")
    for times in (30, 300):
        path = folder / f"{times // 10}GB.npy"
        truth = write_repeated(path, block, times)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, peak, variances = fresh.submit(fit_within_budget, path).result()
        size, error = path.stat().st_size / 1e9, relative_error(variances, truth)
        print_row([f"{times * BLOCK_ROWS:,}", size, seconds, peak / 1e6, error])


def main() -> None:
    parts = {"peers": peers, "kinds": kinds, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="peers")
    parser.add_argument("--keep", type=Path, help="A folder in which the files are kept for reuse.")
    arguments = parser.parse_args()
    print(describe_machine("dask", "scikit-learn"), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments.keep or Path(folder))


if __name__ == "__main__":
    main()
