"""Whether `memory=` holds: the peak resident memory of awkward inputs, each in a fresh process.

The peak is counted from the level of that process once its libraries are imported.
"""

import argparse
import gzip
import math
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import psutil
import scipy.io
import scipy.sparse

import gpupca
from benchmarks.harness import describe_machine, print_header, print_row
from benchmarks.isolation import in_own_process, peak_bytes
from gpupca.outputs import write_tables

# What gpupca imports only when it first needs it.
_LIBRARIES = (
    "charset_normalizer",
    "sklearn.cluster",
    "dask.threaded",
    "gpupca.analysis",
    "gpupca.api",
    "gpupca.outputs",
    "gpupca.sources.files",
    "pyarrow.csv",
    "scipy.linalg",
)


class Case(NamedTuple):
    name: str
    budget: int
    """In MB."""
    make: Callable[[Path], Any]
    """Takes an empty folder, and gives the input: a path or a lazy collection. Not measured."""
    work: Callable[..., object]
    """Takes the input and `memory=`."""


class Measure(NamedTuple):
    peak: float
    """In MB."""
    seconds: float
    outcome: str
    """"done", or the name of the error with which the work was refused."""


def fit(data: Any, **options: Any) -> None:
    gpupca.fit(data, 2, device="cpu", **options)


def column_chunks(rows: int, columns: int, width: int, _: Path) -> Any:
    rng = da.random.default_rng(0)
    return rng.integers(0, 3, (rows, columns), np.int8, chunks=(rows, width))


def long_rows_last(rows: int, long: int, columns: int) -> Any:
    """Two entries in each row, but the last `long` rows are full."""
    rng, short = np.random.default_rng(0), rows - long
    places = np.repeat(np.arange(short), 2), rng.integers(0, columns, 2 * short)
    top = scipy.sparse.coo_array((np.ones(2 * short, np.float32), places), (short, columns))
    strong = rng.standard_normal((long, 3)) * [9, 5, 2] @ rng.standard_normal((3, columns))
    return scipy.sparse.vstack([top, scipy.sparse.coo_array(strong.astype(np.float32))], "csr")


def sparse_file(layout: str, sizes: tuple[int, int, int], folder: Path) -> Any:
    matrix = long_rows_last(*sizes)
    if layout == "mtx":
        scipy.io.mmwrite(folder / "data.mtx", matrix)
    elif layout == "parts":
        scipy.sparse.save_npz(folder / "1.npz", matrix[: -sizes[1]], compressed=False)
        scipy.sparse.save_npz(folder / "2.npz", matrix[-sizes[1] :], compressed=False)
    else:
        scipy.sparse.save_npz(folder / "data.npz", matrix.asformat(layout))
    return folder


def half_full(rows: int, columns: int, seed: int) -> Any:
    indices = np.tile(np.arange(seed, columns, 2, np.int32), rows)
    values = np.random.default_rng(seed).random(len(indices), np.float32)
    pointers = np.arange(rows + 1, dtype=np.int32) * (columns // 2)
    return scipy.sparse.csr_array((values, indices, pointers), (rows, columns))


def sparse_chunks(rows: int, columns: int, _: Path) -> Any:
    """Far denser than is guessed of a Dask array."""
    draw = dask.delayed(half_full)
    like = scipy.sparse.csr_array((0, 0), dtype=np.float32)
    chunks = [draw(rows, columns, seed) for seed in range(2)]
    return da.concatenate([da.from_delayed(each, (rows, columns), meta=like) for each in chunks])


def long_line(line_bytes: int, rows_before: int, folder: Path) -> Path:
    with gzip.open(folder / "data.csv.gz", "wb") as file:
        file.write(b"".join(b"%d.5,%d\n" % (row % 7, row % 5) for row in range(rows_before)))
        file.write(b"1," * (line_bytes // 2) + b"1\n")
    return folder / "data.csv.gz"


def row_chunks(rows: int, columns: int, height: int, _: Path) -> Any:
    rng = da.random.default_rng(0)
    return rng.random((rows, columns), np.float32, chunks=(height, columns))


def wide_with_target(rows: int, columns: int, folder: Path) -> Path:
    data = np.random.default_rng(0).standard_normal((rows, columns), np.float32)
    data[:, :2000] += data[:, :1]
    np.save(folder / "data.npy", data)
    return folder / "data.npy"


def declared_wide(folder: Path) -> Path:
    text = "%%MatrixMarket matrix coordinate real general\n3 300000000 1\n1 1 1.0\n"
    (folder / "data.mtx").write_text(text, "ascii")
    return folder / "data.mtx"


def analyse(name: str, *arguments: Any, **options: Any) -> None:
    getattr(gpupca.analysis, name)(*arguments, device="cpu", **options)


def named_rows(n_rows: int, folder: Path) -> Path:
    import pandas as pd

    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows, 4), np.float32) + rng.standard_normal((n_rows, 1), "f4")
    table = pd.DataFrame(values, columns=list("abcd"))
    table.insert(0, "name", [f"row {number}" for number in range(n_rows)])
    table.to_parquet(folder / "data.parquet", row_group_size=100_000)
    return folder / "data.parquet"


def write_rows(name: str, data: Path, memory: str) -> None:
    """An analysis with a result for each row, and its tables."""
    options = {"n_clusters": 3} if name == "cluster" else {}
    result = getattr(gpupca.analysis, name)(data, device="cpu", memory=memory, **options)
    result = result.check(data, memory=memory) if name == "monitor" else result
    write_tables(data.with_name("out.parquet"), result.tables())


def sparse_in_memory(_: Path) -> Any:
    """Nearly all its entries lie in the last columns."""
    return long_rows_last(200_000, 30_000, 400).T.tocsr()


_REGRESS = partial(analyse, "regress", target=0)
_GENOTYPES = partial(column_chunks, 500, 2_000_000, 10_000)
_SPARSE = 2_000_000, 400, 20_000
_ITERATE = partial(fit, solver="randomized", tol=0.1)
_GRAM = partial(fit, solver="gram")

CASES = [
    Case("Dask, 500 x 2M int8 in column chunks, gram", 900, _GENOTYPES, _GRAM),
    Case("Dask, 500 x 2M int8 in column chunks, auto", 900, _GENOTYPES, fit),
    Case("Dask, row chunks of 80 MB, gram", 250, partial(row_chunks, 1600, 100_000, 200), _GRAM),
    Case(
        "Dask, sparse chunks that are half full", 200, partial(sparse_chunks, 2500, 4000), _ITERATE
    ),
    Case("CSR .npz, long rows last", 100, partial(sparse_file, "csr", _SPARSE), fit),
    Case("CSC .npz, long rows last", 150, partial(sparse_file, "csc", _SPARSE), fit),
    Case("COO .npz, long rows last", 150, partial(sparse_file, "coo", _SPARSE), fit),
    Case("Matrix Market, long rows last", 200, partial(sparse_file, "mtx", _SPARSE), fit),
    Case("Two .npz files, long rows last", 100, partial(sparse_file, "parts", _SPARSE), fit),
    Case(".csv.gz, one line of 200 MB", 200, partial(long_line, 200_000_000, 0), fit),
    Case(".csv.gz, the same after 1M rows", 200, partial(long_line, 200_000_000, 10**6), fit),
    Case(".csv.gz, a line of 30 MB after 1M rows", 200, partial(long_line, 30_000_000, 10**6), fit),
    Case(".csv.gz, one line of 30 MB", 200, partial(long_line, 30_000_000, 0), fit),
    Case("CSR in memory, long columns last, gram", 150, sparse_in_memory, _GRAM),
    Case("regress, 200 x 200,000", 500, partial(wide_with_target, 200, 200_000), _REGRESS),
    *(
        Case(
            f"{name}, 5M named rows", 150, partial(named_rows, 5_000_000), partial(write_rows, name)
        )
        for name in ("rank", "cluster", "monitor")
    ),
    Case("rank, .mtx that declares 3 x 300M", 200, declared_wide, partial(analyse, "rank")),
    Case("interpret, the same", 200, declared_wide, partial(analyse, "interpret")),
    Case("regress, the same", 200, declared_wide, _REGRESS),
]


def measure(case: Case, folder: Path) -> Measure:
    run = partial(_run, case.work, case.make(folder), case.budget)
    [result] = in_own_process(run, lambda: time.monotonic() + 3600)
    return result


def _run(work: Callable[..., object], data: Any, budget: int) -> Iterator[Measure]:
    for library in _LIBRARIES:
        import_module(library)
    before, started, outcome = psutil.Process().memory_info().rss, time.perf_counter(), "done"
    try:
        work(data, memory=f"{budget}MB")
    except gpupca.GpupcaError as error:
        outcome = type(error).__name__
    yield Measure((peak_bytes() - before) / 1e6, time.perf_counter() - started, outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="Run only the cases whose names have them all.")
    words = parser.parse_args().words
    print(describe_machine("dask"), end="\n\n")
    print_header("Case", "Budget, MB", "Peak, MB", "Seconds", "Outcome")
    for case in CASES:
        if all(word in case.name for word in words):
            with tempfile.TemporaryDirectory() as folder:
                peak, seconds, outcome = measure(case, Path(folder))
            print_row([case.name, case.budget, f"{math.ceil(peak):,}", seconds, outcome])


if __name__ == "__main__":
    main()
