"""What one task of a pass does, on whichever thread or machine it runs."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from gpupca.backends import Backend
from gpupca.sources import Axis, Block, Part, RowError, Source

Total = TypeVar("Total")
Task: TypeAlias = Callable[[Iterator[Block], Backend], Total]
Merge: TypeAlias = Callable[[Total, Total], Total]
Step: TypeAlias = Callable[[Backend], Callable[[Block], Total]]
"""Makes the function that one task applies to each of its blocks."""


class Mapped(NamedTuple):
    """A step's result for one block."""

    rows: int
    result: Any


Outcome: TypeAlias = Mapped | RowError
"""A fault in a row travels as a value, so that the first in row order is the one raised."""


class Pass(NamedTuple):
    """One read of a source."""

    stage: str
    source: Source
    backend: Backend
    length: int
    """The most rows, or columns, in a block."""
    report: Callable[[float], None]
    """Takes the share that is done. It is called now and then, always on the calling thread."""
    axis: Axis = "rows"
    any_order: bool = False
    """Whether a task may get any of the blocks, rather than consecutive ones."""


class Executor(Protocol):
    def reduce(
        self, read: Pass, task: Task[Total], merge: Merge[Total], groups: Sequence[Sequence[Part]]
    ) -> Total:
        """Run `task` on each group, and merge the results in a fixed order."""

    def map(
        self, read: Pass, step: Step[Any], parts: Sequence[Part]
    ) -> Generator[tuple[int, Outcome]]:
        """Each block's outcome with the number of its part, in order and only a little ahead."""


@contextmanager
def computing(backend: Backend) -> Iterator[None]:
    # Overflow and NaN are looked for in the results.
    with backend.active(), np.errstate(all="ignore"):
        yield


def blocks_of(parts: Iterable[Part], length: int) -> Iterator[Block]:
    for part in parts:
        yield from part.blocks(length)


def outcomes(step: Step[Any], blocks: Iterable[Block], backend: Backend) -> Iterator[Outcome]:
    apply = step(backend)
    try:
        for block in backend.stream(blocks):
            yield Mapped(block.values.shape[0], apply(block))
    except RowError as error:
        yield error
