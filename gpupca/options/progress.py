"""Progress events, and the plain display behind `progress=True`."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Progress:
    """How far the current pass over the data has come."""

    stage: str
    """What the pass computes, such as "covariance"."""
    pass_number: int
    """Counted from 1. An iterative solver does not know its last number in advance."""
    fraction: float
    """The share of this pass that is done. Every pass ends with 1.0."""


ProgressCallback: TypeAlias = Callable[[Progress], object]


def print_progress(event: Progress) -> None:
    line = f"\rpass {event.pass_number} ({event.stage}): {event.fraction:.0%}"
    print(line, end="\n" if event.fraction == 1 else "", file=sys.stderr, flush=True)
