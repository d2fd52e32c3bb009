"""Running a pass in this process: on the calling thread, on a few more, or as a Dask graph.

Dask is imported only for a pass that is out of core and has more than one task.
"""

import functools
import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from gpupca.engine.executors.work import (
    Merge,
    Outcome,
    Pass,
    Step,
    Task,
    Total,
    blocks_of,
    computing,
    outcomes,
)
from gpupca.sources import Block, Part
from gpupca.sources.parts import is_deferred
from gpupca.support.threads import blas_limit

if TYPE_CHECKING:
    from gpupca.engine.executors.graph import Graph, Key

REPORT_SECONDS = 0.1


class _StoppedError(Exception):
    """Ends a thread's work once the pass has failed or been abandoned."""


class _Dealer:
    """Hands the blocks of one stream to several threads in strict turns, so that sums repeat."""

    def __init__(self, blocks: Iterator[Block], hands: int) -> None:
        self._blocks = blocks
        self._turns = [threading.Semaphore(seat == 0) for seat in range(hands)]
        self._over = False

    def hand(self, seat: int) -> Iterator[Block]:
        while self._turns[seat].acquire() and not self._over:
            if (block := next(self._blocks, None)) is None:
                return
            self._turns[(seat + 1) % len(self._turns)].release()
            yield block

    def close(self) -> None:
        """End every hand. Whoever leaves, for whatever reason, must call this."""
        self._over = True
        for turn in self._turns:
            turn.release()


class LocalExecutor:
    """It serves one pass."""

    def __init__(self, workers: int, limit_bytes: int, part_rows: int = 0) -> None:
        """`part_rows` is the most that a thread maps ahead of the caller."""
        self._workers, self._limit_bytes, self._part_rows = workers, limit_bytes, part_rows
        self._lines: dict[int, list[int]] = {}
        self._stopped = False
        self._groups_done = 0

    def reduce(
        self, read: Pass, task: Task[Total], merge: Merge[Total], groups: Sequence[Sequence[Part]]
    ) -> Total:
        report, in_memory = self._begin(read, len(groups)), read.source.in_memory
        # A file that cannot be cut, such as an archive, would leave threads idle. They share the
        # blocks of one group.
        deal = read.any_order and not in_memory
        hands = self._workers // len(groups) if deal and not is_deferred(groups[0]) else 1
        if len(groups) == 1 and hands <= 1 and not is_deferred(groups[0]):
            return self._read(task, groups[0], report)
        merge = partial(self._merge, merge)
        if hands > 1:
            dealers = [_Dealer(blocks_of(parts, self._length), hands) for parts in groups]
            seats = itertools.product(dealers, range(hands))
            calls = [partial(self._play, task, dealer, seat) for dealer, seat in seats]
            return functools.reduce(merge, self._watch(calls, report))
        self._workers = min(self._workers, len(groups))
        if in_memory:
            calls = [partial(self._read, task, parts) for parts in groups]
            return functools.reduce(merge, self._watch(calls, report))
        from gpupca.engine.executors.graph import Graph

        graph = Graph(self._stage, partial(self._read, task), groups)
        summary: Total = self._watch([partial(self._run, graph, graph.tree(merge))], report)[0]
        return summary

    def share_out(self, read: Pass, task: Task[None], parts: Sequence[Part]) -> None:
        """Whichever thread is free takes the next part, so that a busy core holds up nothing."""
        from concurrent.futures import ThreadPoolExecutor

        waiting, report = iter(parts), self._begin(read, 1)
        with self._blas_share(), ThreadPoolExecutor(self._workers, "gpupca") as pool:
            try:
                helpers = [pool.submit(self._read, task, waiting) for _ in range(self._workers - 1)]
                self._read(task, waiting, report)
                for helper in helpers:
                    helper.result()
            finally:
                self._stopped = True

    def map(
        self, read: Pass, step: Step[Any], parts: Sequence[Part]
    ) -> Generator[tuple[int, Outcome]]:
        self._begin(read, len(parts))
        batch = self._part_rows // read.length + 2
        # No large part of a collection is begun while the caller has one in hand.
        large_parts = read.source.part_bytes > self._limit_bytes
        self._workers = min(self._workers, len(parts))
        if is_deferred(parts):
            return self._map_graph(step, parts, large_parts)
        streams = (self._outcomes(step, [part]) for part in parts)
        return self._map_threads(streams, batch) if self._workers > 1 else self._map_here(streams)

    def _begin(self, read: Pass, n_groups: int) -> Callable[[], None]:
        """Returns the function that reports how far the pass has come."""
        self._stage, self._backend, self._length = read.stage, read.backend, read.length
        source, dimension = read.source, int(read.axis == "columns")

        def report() -> None:
            lines = sum(counts[dimension] for counts in list(self._lines.values()))
            extent = max(1, (source.n_rows, source.n_columns)[dimension])
            read.report(self._groups_done / n_groups if source.rows_guessed else lines / extent)

        return report

    def _read(
        self, task: Task[Total], parts: Iterable[Part], report: Callable[[], None] | None = None
    ) -> Total:
        summary = self._compute(task, blocks_of(parts, self._length), report)
        self._groups_done += 1
        return summary

    def _play(self, task: Task[Total], dealer: _Dealer, seat: int) -> Total:
        with closing(dealer):
            return self._compute(task, dealer.hand(seat))

    def _compute(
        self, task: Task[Total], blocks: Iterable[Block], report: Callable[[], None] | None = None
    ) -> Total:
        with computing(self._backend):
            return task(self._backend.stream(self._watched(blocks, report)), self._backend)

    def _merge(self, merge: Merge[Total], left: Total, right: Total) -> Total:
        with computing(self._backend):
            return merge(left, right)

    def _watched(
        self, blocks: Iterable[Block], report: Callable[[], None] | None = None
    ) -> Iterator[Block]:
        counts = self._lines.setdefault(threading.get_ident(), [0, 0])
        for block in blocks:
            if self._stopped:
                raise _StoppedError
            if report is not None:
                report()
            yield block
            counts[0] += block.values.shape[0]
            counts[1] += block.values.shape[1]

    def _blas_share(self) -> AbstractContextManager[None]:
        """A lone worker leaves BLAS its own threads."""
        return blas_limit.single_threaded() if self._workers > 1 else nullcontext()

    def _watch(
        self, calls: Sequence[Callable[[], Total]], report: Callable[[], None]
    ) -> list[Total]:
        from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait

        with self._blas_share(), ThreadPoolExecutor(len(calls), "gpupca") as pool:
            try:
                futures = [pool.submit(call) for call in calls]
                while True:
                    done, running = wait(futures, REPORT_SECONDS, FIRST_EXCEPTION)
                    for future in done:
                        future.result()
                    if not running:
                        return [future.result() for future in futures]
                    report()
            finally:
                # After a failure or Ctrl-C, the other threads stop at their next block.
                self._stopped = True

    def _run(
        self, graph: "Graph", key: "Key", finished: Callable[[Any, Any], None] | None = None
    ) -> Any:
        """Run Dask's threaded scheduler, which starts no task while `finished` holds it up."""
        from concurrent.futures import ThreadPoolExecutor

        from dask.threaded import get

        def after_task(key: Any, result: Any, *_: Any) -> None:
            if self._stopped:
                raise _StoppedError
            if finished is not None:
                finished(key, result)

        with ThreadPoolExecutor(self._workers, "gpupca") as pool:
            try:
                callbacks = [(None, None, None, after_task, None)]
                return get(graph.tasks, key, pool=pool, callbacks=callbacks)
            except BaseException:
                self._stopped = True
                raise

    def _outcomes(self, step: Step[Any], parts: Sequence[Part]) -> Iterator[Outcome]:
        return outcomes(step, self._watched(blocks_of(parts, self._length)), self._backend)

    def _take(self, stream: Iterator[Outcome], count: int | None) -> list[Outcome]:
        with self._blas_share(), computing(self._backend):
            return list(itertools.islice(stream, count))

    def _map_here(self, streams: Iterator[Iterator[Outcome]]) -> Generator[tuple[int, Outcome]]:
        for number, stream in enumerate(streams):
            while taken := self._take(stream, 1):
                yield number, taken[0]

    def _map_threads(
        self, streams: Iterator[Iterator[Outcome]], batch: int
    ) -> Generator[tuple[int, Outcome]]:
        # No thread ever waits for the caller, who may never come back.
        from concurrent.futures import Future, ThreadPoolExecutor

        numbered = enumerate(streams)
        window: deque[tuple[int, Iterator[Outcome], Future[list[Outcome]]]] = deque()
        with ThreadPoolExecutor(self._workers, "gpupca") as pool:

            def fill() -> None:
                for number, stream in itertools.islice(numbered, self._workers - len(window)):
                    window.append((number, stream, pool.submit(self._take, stream, batch)))

            try:
                fill()
                while window:
                    number, stream, future = window.popleft()
                    taken = future.result()
                    if len(taken) == batch:
                        window.appendleft((number, stream, pool.submit(self._take, stream, batch)))
                    fill()
                    yield from ((number, outcome) for outcome in taken)
            finally:
                self._stopped = True

    def _map_graph(
        self, step: Step[Any], parts: Sequence[Part], large_parts: bool
    ) -> Generator[tuple[int, Outcome]]:
        from gpupca.engine.executors.graph import Graph

        def work(group: Sequence[Part]) -> list[Outcome]:
            return self._take(self._outcomes(step, group), None)

        graph = Graph(self._stage, work, [[part] for part in parts])
        links = graph.chain()
        wanted = set(links)
        results: queue.Queue[list[Outcome] | BaseException] = queue.Queue(1)

        handled = threading.Semaphore(0)

        def deliver(key: Any, result: list[Outcome]) -> None:
            if key in wanted:
                results.put(result)
                if large_parts:
                    handled.acquire()

        def schedule() -> None:
            try:
                self._run(graph, links[-1], deliver)
            except BaseException as error:
                results.put(error)

        # A daemon, since it waits for a caller who may never come back.
        scheduler = threading.Thread(target=schedule, name="gpupca", daemon=True)
        scheduler.start()
        try:
            for number in range(len(parts)):
                taken = results.get()
                if isinstance(taken, BaseException):
                    raise taken
                yield from ((number, outcome) for outcome in taken)
                # The graph keeps this list until the next is ready, and its blocks keep the chunk.
                taken.clear()
                handled.release()
        finally:
            self._stopped = True
            handled.release()
            while scheduler.is_alive() and threading.main_thread().is_alive():
                with suppress(queue.Empty):
                    results.get_nowait()
                scheduler.join(0.01)
