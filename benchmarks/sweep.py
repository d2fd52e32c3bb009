"""Fits drawn from seeds, beside the fastest accurate solver of scikit-learn."""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

import gpupca
from benchmarks import workloads
from benchmarks.harness import (
    describe_machine,
    geometric_mean,
    print_header,
    print_row,
    relative_error,
)
from benchmarks.peers import fastest_peer, time_contender

# These keep the float64 reference, and the peer, to a few seconds a draw.
_MOST_CELLS = 1e8
_LONGEST_SHORT_SIDE = 4000
_MOST_WORK = 2e11
_COUNTED_FROM_SECONDS = 0.1
_POWERS = {"steep": 2.0, "harmonic": 1.0, "slow": 0.5, "flat": 0.0}


@dataclass(frozen=True)
class Draw:
    seed: int
    n_rows: int
    n_columns: int
    wanted: float | None
    dtype: str
    layout: str
    spectrum: str
    extra: str

    def __str__(self) -> str:
        traits = [self.dtype, self.layout, self.spectrum * (self.layout != "sparse"), self.extra]
        return f"{self.n_rows:,} x {self.n_columns:,} " + " ".join(filter(None, traits))


def draw(seed: int) -> Draw:
    rng = np.random.default_rng(seed)

    def between(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def one_of(*choices: Any) -> Any:
        return choices[rng.integers(len(choices))]

    while True:
        rows, columns = between(100, 1e7), between(4, 200_000)
        short, cells = min(rows, columns), rows * columns
        if cells <= _MOST_CELLS and short <= _LONGEST_SHORT_SIDE and cells * short <= _MOST_WORK:
            break
    layout = one_of("C", "C", "Fortran", "DataFrame", "sparse" if columns >= 200 else "C")
    count = between(2, short - 1)
    # No peer takes a share, or all components, of a wide sparse matrix.
    any_count = layout != "sparse" or columns <= _LONGEST_SHORT_SIDE
    wanted = one_of(count, count, count, None, one_of(0.5, 0.8, 0.95)) if any_count else count
    dtype = one_of("float32", "float32", "float64", "uint8")
    can_miss = dtype != "uint8" and layout != "sparse"
    extra = one_of("", "", "", "scaled", "weighted", "missing" * can_miss)
    return Draw(seed, rows, columns, wanted, dtype, layout, one_of(*_POWERS), extra)


def make(work: Draw) -> tuple[Any, dict[str, Any], Callable[[Any], Any]]:
    """The data, our options, and what scikit-learn must do first in their place."""
    rng = np.random.default_rng(work.seed)
    rows, columns = work.n_rows, work.n_columns
    if work.layout == "sparse":
        data = workloads.sparse(rows, columns, rows * columns // 25, work.dtype, work.seed)
    else:
        data = workloads.dense(rows, columns, work.dtype, _POWERS[work.spectrum], work.seed)
    if work.extra == "missing":
        data.ravel()[rng.integers(data.size, size=data.size // 100)] = np.nan
    data = {"Fortran": np.asfortranarray, "DataFrame": pd.DataFrame}.get(work.layout, _same)(data)
    if work.extra == "missing":
        return data, {"missing": "mean"}, SimpleImputer().fit_transform
    if work.extra == "scaled":
        return data, {"scale": True}, StandardScaler(with_mean=False).fit_transform
    if work.extra == "weighted":
        weights = rng.integers(1, 3, rows)
        return data, {"weights": weights}, partial(_repeated, np.repeat(np.arange(rows), weights))
    return data, {}, _same


def _same(data: Any) -> Any:
    return data


def _repeated(rows: Any, data: Any) -> Any:
    return (data.to_numpy() if isinstance(data, pd.DataFrame) else data)[rows]


def true_variances(data: Any, prepare: Callable[[Any], Any]) -> Any:
    data = prepare(data.astype(np.float64))
    truth = workloads.true_variances(data.to_numpy() if isinstance(data, pd.DataFrame) else data, 0)
    # Below this, a float64 covariance is no reference.
    return truth[truth > 1e-10 * truth[0]]


def compare(work: Draw) -> tuple[float, float]:
    """Print one row, and return the peer's time and ours."""
    data, options, prepare = make(work)
    truth = true_variances(data, prepare)
    seconds, model = time_contender(partial(gpupca.fit, data, work.wanted, device="cpu", **options))
    # StandardScaler divides by the deviation with n, not n - 1.
    factor = work.n_rows / (work.n_rows - 1) if work.extra == "scaled" else 1.0
    error = relative_error(model.explained_variance * factor, truth)
    peer = fastest_peer(data, work.wanted, truth, prepare)
    ours = [seconds, error, model.diagnostics.solver]
    print_row([work.seed, work, work.wanted or "all", *ours, *peer, peer.seconds / seconds])
    return peer.seconds, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1100, help="seeds below 1100 were tuned on")
    parser.add_argument("--draws", type=int, default=100)
    arguments = parser.parse_args()
    print(describe_machine("scikit-learn"))
    print_header("Seed", "Work", "k", "s", "Error", "Solver", "Peer", "s", "Error", "Speed-up")
    times = [compare(draw(arguments.first + index)) for index in range(arguments.draws)]
    for name, counted in (("over", True), ("under", False)):
        gains = [peer / ours for peer, ours in times if (peer > _COUNTED_FROM_SECONDS) == counted]
        if gains:
            print(
                f"{len(gains)} fits that take the peer {name} {_COUNTED_FROM_SECONDS} s: geometric "
                f"mean {geometric_mean(gains):.2f}, least {min(gains):.2f}"
            )


if __name__ == "__main__":
    main()
