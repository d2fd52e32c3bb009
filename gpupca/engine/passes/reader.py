"""Running a pass: cutting the source into tasks, and merging or lining up what they return."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpupca.backends import Backend
from gpupca.engine.executors import Cluster, Executor, LocalExecutor, Pass
from gpupca.engine.executors.work import Merge, Step, Task, Total
from gpupca.engine.passes.blocking import Blocking
from gpupca.options.progress import Progress, ProgressCallback, print_progress
from gpupca.sources import Axis, Block, Part, RowError, Source
from gpupca.sources.parts import is_deferred
from gpupca.sources.stamp import Stamp, check, unchanged
from gpupca.support.arrays import DType, to_host

__all__ = ["Merge", "PassCounter", "Reader", "Step", "Task"]

_SAMPLE_STRETCHES = 16
# Stretches of a file take unequal times, so a thread gets several if their summaries are small.
_TASKS_PER_THREAD = 4
_SMALL_SUMMARY_COLUMNS = 256
_PARTS_PER_THREAD = 16
# A cluster's task cannot be stopped, and is redone whole if its worker dies.
_CLUSTER_TASK_BYTES = 256 << 20
_ORDERED_PART_BYTES = 32 << 20
# An id is a Python string, which can take more than a short row's numbers.
_ID_BYTES = 128
# Checking this many files takes far less time than a block does.
_FILES_CHECKED_FOR_EACH_BLOCK = 16


@dataclass
class PassCounter:
    """Counts a fit's passes, across all the routes it tries, and reports on them."""

    callback: ProgressCallback | None = None
    passes: int = 0

    @classmethod
    def of(cls, progress: ProgressCallback | bool | None) -> "PassCounter":
        return cls(progress if callable(progress) else print_progress if progress else None)

    def report(self, stage: str, fraction: float) -> None:
        """Tell of a pass that is under way. Estimated sizes can make `fraction` too large."""
        if self.callback is not None:
            self.callback(Progress(stage, self.passes, min(fraction, 0.999)))

    def finish(self, stage: str) -> None:
        if self.callback is not None:
            self.callback(Progress(stage, self.passes, 1.0))


@dataclass(frozen=True)
class Reader:
    source: Source
    backend: Backend
    precision: DType
    workers: int
    """Threads of this process that each read a part. With one, BLAS is left to use its own."""
    limit_bytes: int
    """The most that one block may take."""
    counter: PassCounter = field(default_factory=PassCounter)
    sample_stride: int = 1
    """Above 1, only this fraction of a sliceable source is read."""
    cluster: Cluster | None = None
    """Where the tasks run, if not in this process."""

    def blocking(self, axis: Axis = "rows") -> Blocking:
        source = self.source
        cells = max(1, source.n_rows * source.n_columns)
        return Blocking(
            width=source.n_columns if axis == "rows" else source.n_rows,
            itemsize=self.precision.itemsize,
            density=None if source.stored is None else source.stored / cells,
            ideal_bytes=self.backend.block_bytes,
            limit_bytes=self.limit_bytes,
        )

    def reduce(
        self,
        stage: str,
        task: Task[Total],
        merge: Merge[Total],
        *,
        axis: Axis = "rows",
        scatter: bool = False,
        any_order: bool = False,
        shares: int = 1,
    ) -> Total:
        """Run one pass. Parts and merges have a fixed order, so a repeat gives the same bits.

        `merge` may take over its left argument, but must leave its right one unchanged.
        With `any_order`, a task may get any of the blocks, rather than consecutive ones.
        A task that deals each block out into several `shares` gets longer ones.
        """
        length, groups = self.blocking(axis).length(scatter, shares), self.groups(axis)
        read = self._begin(stage, length)._replace(axis=axis, any_order=any_order)
        with self._checked():
            total = self._executor(can_spread=bool(groups[0])).reduce(read, task, merge, groups)
        self.counter.finish(stage)
        return total

    def visit(self, stage: str, task: Task[None], length: int) -> None:
        """Run one pass over a source in memory, for a task that takes its blocks in any order."""
        source, read = self.source, self._begin(stage, length)
        count = min(math.ceil(source.n_rows / length), _PARTS_PER_THREAD * self.workers)
        parts = source.split(max(count, self.workers) if self.workers > 1 else 1)
        with self._checked():
            LocalExecutor(self.workers, self.limit_bytes).share_out(read, task, parts)
        self.counter.finish(stage)

    @contextmanager
    def held(self) -> Iterator[list[Part]]:
        """Run one pass that leaves the blocks with the cluster's workers, as these parts."""
        assert self.cluster is not None
        read = self._begin("copying", self.blocking().length(True))
        holding = self.cluster.holding(read, self.groups())
        with ExitStack() as stack:
            with self._checked():
                parts = stack.enter_context(holding)
            self.counter.finish("copying")
            yield parts

    def map(self, stage: str, step: Step[Total], width: int = 0) -> Generator[tuple[int, Total]]:
        """Run one pass in row order: each block's position in the source, and its result.

        Tasks work only a little ahead of the caller. `width` is that of the results, if they are
        rows and wider than the data's.
        """
        source, counter = self.source, self.counter
        row_bytes = max(self._row_bytes(), width * self.precision.itemsize)
        row_bytes += 0 if source.id_name is None else _ID_BYTES
        part_rows = max(1, int(min(_ORDERED_PART_BYTES, self.limit_bytes) / row_bytes))
        length = min(self.blocking().length(), part_rows)
        parts = source.split(max(self.workers, math.ceil(source.n_rows / part_rows)))
        # A file that cannot be cut would come back from a cluster in one piece.
        executor = self._executor(len(parts) > 1 or is_deferred(parts), part_rows)
        stream = executor.map(self._begin(stage, length), step, parts)
        position, part_start, current, stamps = 0, 0, 0, self._stamps()
        # The caller may stop at any block, and never reach the check at the end.
        few = len(stamps) <= _FILES_CHECKED_FOR_EACH_BLOCK
        for_each_block = [stamp for stamp in stamps if few and stamp.quick]
        with unchanged(stamps), closing(stream):
            for number, outcome in stream:
                if number != current:
                    part_start, current = position, number
                if isinstance(outcome, RowError):
                    raise outcome.labelled(source, 0 if source.rows_known else part_start) from None
                done = (
                    number / len(parts) if source.rows_guessed else position / max(1, source.n_rows)
                )
                counter.report(stage, done)
                check(for_each_block)
                yield position, outcome.result
                position += outcome.rows
        counter.finish(stage)

    def map_blocks(self, stage: str, step: Step[Block], width: int = 0) -> Generator[Block]:
        """`map` for a step that gives blocks, which are told where they start."""
        with closing(self.map(stage, step, width)) as results:
            for start, block in results:
                yield block._replace(start=start)

    def blocks(self, stage: str) -> Generator[Block]:
        """Read the source itself in row order, onto the host."""
        return self.map_blocks(stage, _to_host)

    def groups(self, axis: Axis = "rows") -> list[Sequence[Part]]:
        """The parts that each task reads."""
        wanted = self._task_count(axis)
        if self.sample_stride == 1:
            parts = self.source.split(wanted, axis)
        else:
            stretches = max(_SAMPLE_STRETCHES, self.workers) * self.sample_stride
            parts = self.source.split(stretches, axis)[:: self.sample_stride]
        # A task holds all the chunks that it is given at once.
        count = len(parts) if is_deferred(parts) else max(1, min(wanted, len(parts)))
        return [
            parts[len(parts) * i // count : len(parts) * (i + 1) // count] for i in range(count)
        ]

    def _begin(self, stage: str, length: int) -> Pass:
        self.counter.passes += 1
        return Pass(stage, self.source, self.backend, length, partial(self.counter.report, stage))

    def _executor(self, can_spread: bool, part_rows: int = 0) -> Executor:
        if self.cluster is not None and can_spread:
            return self.cluster
        return LocalExecutor(self.workers, self.limit_bytes, part_rows)

    @contextmanager
    def _checked(self) -> Iterator[None]:
        """Surrounds the tasks of a pass: they must read one version, and name the first fault."""
        try:
            with unchanged(self._stamps()):
                yield
        except RowError as error:
            # Tasks finish in any order, and may not know where their rows begin: read in order.
            for _ in self.map("checking", _skip):
                pass
            raise error.labelled(self.source, 0) from None

    def _stamps(self) -> list[Stamp]:
        return [stamp for stamp in self.source.stamps if not stamp.copied]

    def _task_count(self, axis: Axis) -> int:
        source = self.source
        if self.cluster is not None:
            by_size = math.ceil(source.n_rows * self._row_bytes() / _CLUSTER_TASK_BYTES)
            return max(2 * self.cluster.threads, by_size)
        small = axis == "rows" and source.n_columns <= _SMALL_SUMMARY_COLUMNS
        several = small and self.workers > 1 and not source.in_memory
        return self.workers * (_TASKS_PER_THREAD if several else 1)

    def _row_bytes(self) -> float:
        source, itemsize = self.source, self.precision.itemsize
        if source.stored is None:
            return source.n_columns * itemsize
        return 8 + source.stored / max(1, source.n_rows) * (itemsize + 4)


def _skip(_: Backend) -> Callable[[Block], Any]:
    return lambda _: None


def _to_host(_: Backend) -> Callable[[Block], Block]:
    return lambda block: block._replace(values=to_host(block.values))
