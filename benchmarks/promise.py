"""The accuracy promise on many draws of rows as they come, across solvers, seeds and threads."""

import argparse
import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import gpupca
from benchmarks.harness import describe_machine, print_header, print_row
from tests.support.real_rows import draw
from tests.support.reference import assert_promise, variance_errors

_MOST_CELLS = 4_000_000
_LARGEST_FORMED = 2500


class Outcome(NamedTuple):
    solver: str
    precision: str
    error: float
    claimed: float


def check(seed: int, device: str) -> Outcome:
    """Raises AssertionError if the promise is broken, and GpupcaError if the fit is refused."""
    data, count, options, _ = draw(seed, _MOST_CELLS)
    rng = np.random.default_rng([seed, 1])
    sizes = {"auto": 0, "randomized": 0, "covariance": data.shape[1], "gram": data.shape[0]}
    solver = str(rng.choice([name for name, size in sizes.items() if size <= _LARGEST_FORMED]))
    with threadpool_limits(int(rng.choice([1, 2, 3]))):
        model = gpupca.fit(data, count, solver=solver, device=device, random_state=seed, **options)
    truth = assert_promise(model, data, **options)
    how = model.diagnostics
    return Outcome(
        how.solver, how.precision, variance_errors(model, truth).max(initial=0), how.error
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100_000, help="lower seeds were tuned on")
    parser.add_argument("--draws", type=int, default=5000)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    print(describe_machine())
    routes: dict[tuple[str, str], list[Outcome]] = defaultdict(list)
    broken = refused = 0
    for seed in range(arguments.first, arguments.first + arguments.draws):
        try:
            outcome = check(seed, arguments.device)
        except (AssertionError, gpupca.GpupcaError) as fault:
            broken += isinstance(fault, AssertionError)
            refused += isinstance(fault, gpupca.GpupcaError)
            print(f"Seed {seed} ({draw(seed, _MOST_CELLS).description}): {fault!r}", flush=True)
        else:
            routes[outcome.solver, outcome.precision].append(outcome)
    print_header("Solver", "Precision", "Fits", "Largest error", "Largest error / claimed")
    for route, outcomes in sorted(routes.items()):
        errors = [outcome.error for outcome in outcomes]
        ratios = [outcome.error / outcome.claimed for outcome in outcomes if outcome.claimed]
        print_row([*route, len(outcomes), float(max(errors)), float(max(ratios, default=0))])
    print(f"{arguments.draws} draws: {broken} broke the promise, and {refused} were refused.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
