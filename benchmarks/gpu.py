"""gpupca on a GPU, against gpupca on the CPU and against the peers. `make gpu-check` runs it."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpupca
from benchmarks import gpu_report
from benchmarks.harness import describe_machine
from benchmarks.isolation import StoppedError, in_own_process
from gpupca.backends.discovery import get_gpu
from gpupca.storage.atomic import atomic_path

if TYPE_CHECKING:
    from benchmarks.gpu_workloads import Work

# This leaves the tests of `make gpu-check` two and a half of its 8 minutes.
_BUDGET_SECONDS = 330.0
# Of equal shares of the budget, the most that one row may take.
_MOST_SHARES = 3

Result = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=gpu_report.RESULTS)
    parser.add_argument("--rows", type=float, default=1.0, help="share of the rows, for small GPUs")
    parser.add_argument("--seconds", type=float, default=_BUDGET_SECONDS, help="time budget")
    parser.add_argument("--only", default="", help="measure the rows whose name contains this")
    arguments = parser.parse_args()
    try:
        get_gpu("cuda")
    except gpupca.DeviceError as error:
        sys.exit(f"The benchmark needs a GPU. {error}")
    from benchmarks.gpu_workloads import WORKS

    works = [
        work._replace(
            n_rows=int(work.n_rows * arguments.rows),
            entries=work.entries and int(work.entries * arguments.rows),
        )
        for work in WORKS
        if arguments.only in work.name
    ]
    if not works:
        parser.error("--only matches none of: " + ", ".join(work.name for work in WORKS))
    results = run(works, arguments.output, arguments.seconds)
    print(gpu_report.table(results))
    if results["failed"]:
        sys.exit("Not measured, or not within tolerance: " + "; ".join(results["failed"]))


def run(works: "list[Work]", output: Path, budget: float) -> Result:
    """Measure each work, saving after every one."""
    card = get_gpu("cuda").card
    results: Result = {
        "device": card.name,
        "commit": _commit(),
        "host": describe_machine(),
        "bandwidth": card.bandwidth,
        "rows": [],
        "failed": {},
    }
    started, share = time.monotonic(), budget / len(works)
    for number, work in enumerate(works, 1):
        print(f"{work.title} ...", file=sys.stderr, flush=True)
        latest = min(time.monotonic() + _MOST_SHARES * share, started + budget)
        row, fault = _measure(work, started + number * share, latest)
        if row:
            results["rows"].append(row)
        if row and not row["error"] <= gpupca.Options().tol:
            fault = f"the error is {row['error']:.1e}"
        if fault:
            results["failed"][work.title] = fault
            print(f"  {fault}", file=sys.stderr)
        output.parent.mkdir(parents=True, exist_ok=True)
        with atomic_path(output) as draft:
            draft.write_text(json.dumps(results, indent=1) + "\n")
    return results


def _measure(work: "Work", on_schedule: float, latest: float) -> tuple[Result, str | None]:
    """As much of the row as gets done, and what stopped it.

    One CUDA fault spoils its process for good, so each row has its own. scikit-learn comes last
    and can take minutes, so it gets only the time that leaves the later rows theirs.
    """
    from benchmarks.gpu_measure import measure

    row: Result = {}

    def is_done() -> bool:
        return "scikit-learn" in row.get("others", ())

    def deadline() -> float:
        return on_schedule if is_done() else latest

    with tempfile.TemporaryDirectory() as folder:
        try:
            for grown in in_own_process(partial(measure, work, Path(folder)), deadline):
                row = grown
        except StoppedError as error:
            return row, None if is_done() else str(error)
    return row, None


def _commit() -> str | None:
    """None outside a clone."""
    command = "git describe --always --dirty --abbrev=12"
    done = subprocess.run(command, shell=True, capture_output=True, cwd=Path(__file__).parent)
    return done.stdout.decode().strip() or None


if __name__ == "__main__":
    main()
