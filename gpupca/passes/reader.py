"""Running a pass: cutting the source into tasks, and merging or lining up what they return."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gpupca.arrays import DType, to_host
from gpupca.backends import Backend
from gpupca.passes.blocking import Blocking
from gpupca.passes.cluster import Cluster
from gpupca.passes.local import LocalPass
from gpupca.passes.work import Merge, Step, Summary, Task
from gpupca.progress import Progress, ProgressCallback, print_progress
from gpupca.sources import Axis, Block, Part, RowError, Source
from gpupca.sources.parts import is_deferred
from gpupca.sources.stamp import Stamp, check, unchanged

__all__ = ["Merge", "Reader", "Step", "Tally", "Task"]

_SAMPLE_STRETCHES = 16
# Stretches of a file take unequal times, so a thread gets several if their summaries are small.
_TASKS_PER_THREAD = 4
_SMALL_SUMMARY_COLUMNS = 256
_PARTS_PER_THREAD = 16
# A cluster's task cannot be stopped, and is redone whole if its worker dies.
_CLUSTER_TASK_BYTES = 256 << 20
_ORDERED_PART_BYTES = 32 << 20
# Checking this many files takes far less time than a block does.
_FILES_CHECKED_FOR_EACH_BLOCK = 16


@dataclass
class Tally:
    """Counts a fit's passes, across all the routes it tries, and reports on them."""

    callback: ProgressCallback | None = None
    passes: int = 0

    @classmethod
    def of(cls, progress: ProgressCallback | bool | None) -> "Tally":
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
    tally: Tally = field(default_factory=Tally)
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
        task: Task[Summary],
        merge: Merge[Summary],
        *,
        axis: Axis = "rows",
        scatter: bool = False,
        any_order: bool = False,
        shares: int = 1,
    ) -> Summary:
        """Run one pass. Parts and merges have a fixed order, so a repeat gives the same bits.

        `merge` may take over its left argument, but must leave its right one unchanged.
        With `any_order`, a task may get any of the blocks, rather than consecutive ones.
        A task that deals each block out into several `shares` gets longer ones.
        """
        source, tally = self.source, self.tally
        tally.passes += 1
        length, groups = self.blocking(axis).length(scatter, shares), self.groups(axis)
        with self._checked():
            if self.cluster is not None and groups[0]:
                device, report = self.backend.name, partial(tally.report, stage)
                summary = self.cluster.reduce(stage, task, merge, groups, device, length, report)
            else:
                run = LocalPass(stage, self.backend, self.workers, length)
                # A file that cannot be cut, such as an archive, would leave threads idle.
                deal = any_order and not source.in_memory
                look = partial(self._report, stage, run, groups, axis)
                summary = run.reduce(task, merge, groups, source.in_memory, deal, look)
        tally.finish(stage)
        return summary

    def visit(self, stage: str, task: Task[None], length: int) -> None:
        """Run one pass over a source in memory, for a task that takes its blocks in any order."""
        source, tally = self.source, self.tally
        tally.passes += 1
        count = min(math.ceil(source.n_rows / length), _PARTS_PER_THREAD * self.workers)
        parts = source.split(max(count, self.workers) if self.workers > 1 else 1)
        run = LocalPass(stage, self.backend, self.workers, length)
        with self._checked():
            run.share_out(task, parts, partial(self._report, stage, run, [parts], "rows"))
        tally.finish(stage)

    @contextmanager
    def held(self) -> Iterator[list[Part]]:
        """Run one pass that leaves the blocks with the cluster's workers, as these parts."""
        assert self.cluster is not None
        self.tally.passes += 1
        report = partial(self.tally.report, "copying")
        holding = self.cluster.holding(self.groups(), self.blocking().length(True), report)
        with ExitStack() as stack:
            with self._checked():
                parts = stack.enter_context(holding)
            self.tally.finish("copying")
            yield parts

    def map(
        self, stage: str, step: Step[Summary], width: int = 0
    ) -> Generator[tuple[int, Summary]]:
        """Run one pass in row order: each block's position in the source, and its result.

        Tasks work only a little ahead of the caller. `width` is that of the results, if they are
        rows and wider than the data's.
        """
        source, tally = self.source, self.tally
        tally.passes += 1
        row_bytes = max(self._row_bytes(), width * self.precision.itemsize)
        part_rows = max(1, int(min(_ORDERED_PART_BYTES, self.limit_bytes) / row_bytes))
        length = min(self.blocking().length(), part_rows)
        parts = source.split(max(self.workers, math.ceil(source.n_rows / part_rows)))
        # A file that cannot be cut would come back from a cluster in one piece.
        if self.cluster is not None and (len(parts) > 1 or is_deferred(parts)):
            stream = self.cluster.map(stage, step, parts, self.backend.name, length)
        else:
            run = LocalPass(stage, self.backend, self.workers, length)
            stream = run.map(
                step, parts, part_rows // length + 2, source.part_bytes > self.limit_bytes
            )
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
                tally.report(stage, done)
                check(for_each_block)
                yield position, outcome.result
                position += outcome.rows
        tally.finish(stage)

    def blocks(self, stage: str) -> Generator[Block]:
        """Read the source itself in row order, onto the host."""
        with closing(self.map(stage, _to_host)) as results:
            for start, block in results:
                yield block._replace(start=start)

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

    def _report(
        self, stage: str, run: LocalPass, groups: Sequence[Sequence[Part]], axis: Axis
    ) -> None:
        source = self.source
        if self.tally.callback is None:
            return
        if source.rows_guessed:
            self.tally.report(stage, run.groups_done / len(groups))
        elif axis == "rows":
            self.tally.report(stage, run.lines_done(0) / max(1, source.n_rows))
        else:
            self.tally.report(stage, run.lines_done(1) / source.n_columns)


def _skip(_: Backend) -> Callable[[Block], Any]:
    return lambda _: None


def _to_host(_: Backend) -> Callable[[Block], Block]:
    return lambda block: block._replace(values=to_host(block.values))
