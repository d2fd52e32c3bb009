"""Running a pass on a `distributed` cluster.

Tasks take and return NumPy, and change none of their inputs, so any of them may run twice.
"""

import copy
import dataclasses
import itertools
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from gpupca.backends import CPU, Backend, get_backend
from gpupca.backends.discovery import has_gpu
from gpupca.engine.executors.local import REPORT_SECONDS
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
from gpupca.errors import GpupcaError, OptionError
from gpupca.sources import Block, Part, Source
from gpupca.sources.parts import Deferred, is_deferred
from gpupca.support.arrays import is_instance, to_host
from gpupca.support.threads import blas_limit

if TYPE_CHECKING:
    from gpupca.engine.executors.graph import Graph, Key


def find_cluster(client: Any, source: Source) -> "Cluster | None":
    """Where passes run: on `client`, or the current one. Data in memory is never sent there."""
    if client is not None and not is_instance(client, "distributed", "Client"):
        raise OptionError(
            f"client={client!r} is not allowed. Give a distributed.Client, such as "
            "Client('tcp://scheduler:8786'), or None."
        )
    client = None if source.in_memory or not source.portable else client or _current_client()
    if client is None:
        return None
    if client.asynchronous or client.status != "running":
        raise OptionError(
            f"The client is {'asynchronous' if client.asynchronous else client.status}. "
            "Give a running distributed.Client that is not asynchronous."
        )
    return Cluster(client)


def _current_client() -> Any:
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    with suppress(ValueError):
        # A task that waited for other tasks could leave the cluster with no thread to run them.
        distributed.get_worker()
        return None
    with suppress(ValueError):
        return distributed.Client.current()
    return None


class Cluster:
    def __init__(self, client: Any) -> None:
        self._client = client
        # Asked once: the parts, and so every bit of the result, stay the same if workers go.
        self.threads = max(2, sum(client.nthreads().values()))

    def has_gpus(self) -> bool:
        """Whether every worker has a GPU that works."""
        return all(self._client.run(has_gpu).values())

    def reduce(
        self, read: Pass, task: Task[Total], merge: Merge[Total], groups: Sequence[Sequence[Part]]
    ) -> Total:
        graph = _graph(read, task, groups)
        root = graph.tree(partial(_merge_copy, _on_host(merge)))
        # Holding on to the leaves themselves would keep every summary in memory.
        marks = [graph.add("done", index, _mark, leaf) for index, leaf in enumerate(graph.leaves)]
        with _released(self._submit(graph, [root, *marks])) as (future, *marked):
            _wait([future], marked, read.report)
            summary: Total = future.result()
        return summary

    def map(
        self, read: Pass, step: Step[Any], parts: Sequence[Part]
    ) -> Generator[tuple[int, Outcome]]:
        task = partial(_all_outcomes, step)
        # A collection's tasks may share inputs, so its graph goes whole. Files go as needed.
        size = len(parts) if is_deferred(parts) else self.threads
        graphs = (
            _graph(read, task, [[part] for part in parts[start : start + size]])
            for start in range(0, len(parts), size)
        )
        window: deque[Any] = deque()
        with _released(window):
            for number in range(len(parts)):
                for graph in itertools.islice(graphs, len(window) <= self.threads):
                    window.extend(self._submit(graph, graph.leaves))
                taken = window[0].result()
                window.popleft().release()
                yield from ((number, outcome) for outcome in taken)

    @contextmanager
    def holding(self, read: Pass, groups: Sequence[Sequence[Part]]) -> Iterator[list[Part]]:
        """Read each group once, and keep its blocks on the workers as a part."""
        graph = _graph(read, _keep, groups)
        with _released(self._submit(graph, graph.leaves)) as futures:
            _wait(futures, futures, read.report)
            held = {future.key: future for future in futures}
            yield [Deferred(held, (key,), _Kept) for key in held]

    def _submit(self, graph: "Graph", keys: list["Key"]) -> list[Any]:
        import dask

        # The operands of a pass can be large, and belong in the graph: scattered data would be
        # lost with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            return list(self._client.get(graph.tasks, keys, sync=False))


def _graph(read: Pass, task: Task[Any], groups: Sequence[Sequence[Part]]) -> "Graph":
    from gpupca.engine.executors.graph import Graph

    return Graph(read.stage, partial(_read, _on_host(task), read.backend.name, read.length), groups)


@contextmanager
def _released(futures: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Letting go of the futures cancels the tasks that have not started."""
    from concurrent.futures import CancelledError

    from distributed import KilledWorker

    try:
        yield futures
    except KilledWorker as error:
        raise GpupcaError(
            "Workers died again and again on the same task, most likely for lack of memory. "
            "Give them more, or use smaller chunks or a smaller memory=."
        ) from error
    except CancelledError as error:
        raise GpupcaError(
            f"The cluster gave up the work ({error}). Check that it is running, and try again."
        ) from error
    finally:
        for future in futures:
            future.release()


def _wait(wanted: Sequence[Any], marks: Sequence[Any], report: Callable[[float], None]) -> None:
    from distributed import wait

    while not all(future.done() for future in wanted):
        with suppress(TimeoutError), wanted[0].client.as_current():
            wait(wanted, REPORT_SECONDS)
        for future in wanted:
            if future.status == "error":
                future.result()
        report(sum(mark.done() for mark in marks) / len(marks))


def _read(task: Task[Any], device: str, length: int, parts: Sequence[Part]) -> Any:
    # By name, because under dask-cuda each worker has its own GPU 0.
    backend = get_backend(device)
    with blas_limit.single_threaded(), computing(backend):
        return _on_host(task(backend.stream(blocks_of(parts, length)), backend))


def _merge_copy(merge: Merge[Total], left: Total, right: Total) -> Total:
    with computing(CPU):
        return merge(copy.deepcopy(left), right)


def _all_outcomes(step: Step[Any], blocks: Iterator[Block], backend: Backend) -> list[Outcome]:
    return list(outcomes(step, blocks, backend))


def _mark(_: object) -> None:
    return None


def _keep(blocks: Iterator[Block], _: Backend) -> list[Block]:
    return list(blocks)


@dataclasses.dataclass(frozen=True)
class _Kept:
    results: list[list[Block]]

    def blocks(self, length: int) -> Iterator[Block]:
        done = 0
        for values, _, weights, _ in self.results[0]:
            for start in range(0, values.shape[0], length):
                rows = slice(start, start + length)
                yield Block(values[rows], done + start, None if weights is None else weights[rows])
            done += values.shape[0]


def _on_host(value: Any) -> Any:
    """`value` with NumPy in place of CuPy, however deep in calls, records and lists."""
    if isinstance(value, Backend):
        return CPU
    if isinstance(value, partial):
        keywords = {name: _on_host(item) for name, item in value.keywords.items()}
        return partial(value.func, *map(_on_host, value.args), **keywords)
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(map(_on_host, value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        old = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        new = {name: moved for name in old if (moved := _on_host(old[name])) is not old[name]}
        return dataclasses.replace(value, **new) if new else value
    return to_host(value)
