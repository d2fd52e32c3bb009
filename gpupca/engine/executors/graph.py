"""Passes as Dask graphs: a task for each group of parts, then a tree or a chain over them."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from dask.task_spec import DataNode, Task, TaskRef

from gpupca.sources import Part
from gpupca.sources.parts import Deferred

Key: TypeAlias = tuple[str, int]
Work: TypeAlias = Callable[[Sequence[Part]], Any]


class Graph:
    """`leaves[i]` is the key of `work(groups[i])`."""

    def __init__(self, stage: str, work: Work, groups: Sequence[Sequence[Part]]) -> None:
        self._stage, self._token = stage.replace(" ", "_"), uuid.uuid4().hex
        first = groups[0][0]
        self.tasks: dict[Any, Any] = dict(first.graph) if isinstance(first, Deferred) else {}
        # One node holds the operands of all tasks, so that each worker fetches them once.
        shared = self._key("operands", 0)
        self.tasks[shared] = DataNode(shared, work)
        self.leaves = [self._leaf(index, shared, parts) for index, parts in enumerate(groups)]

    def add(self, role: str, index: int, function: Callable[..., Any], *inputs: Any) -> Key:
        key = self._key(role, index)
        self.tasks[key] = Task(key, function, *map(TaskRef, inputs))
        return key

    def tree(self, merge: Callable[[Any, Any], Any]) -> Key:
        """Merge neighbours, level by level. The order is fixed, whoever finishes first."""
        level, count = self.leaves, 0
        while len(level) > 1:
            pairs = enumerate(zip(level[::2], level[1::2], strict=False), count)
            merged = [self.add("merge", index, merge, *pair) for index, pair in pairs]
            level, count = merged + level[2 * len(merged) :], count + len(merged)
        return level[0]

    def chain(self) -> list[Key]:
        """Keys that repeat the leaves, and finish in their order."""
        links: list[Key] = []
        for index, leaf in enumerate(self.leaves):
            links.append(self.add("order", index, _first, leaf, *links[-1:]))
        return links

    def _leaf(self, index: int, shared: Key, parts: Sequence[Part]) -> Key:
        if not isinstance(parts[0], Deferred):
            return self.add("read", index, partial(_read, parts), shared)
        deferred = [part for part in parts if isinstance(part, Deferred)]
        recipes = [(part.build, len(part.keys)) for part in deferred]
        inputs = [key for part in deferred for key in part.keys]
        return self.add("read", index, partial(_build_and_read, recipes), shared, *inputs)

    def _key(self, role: str, index: int) -> Key:
        return f"gpupca_{self._stage}_{role}-{self._token}", index


def _read(parts: Sequence[Part], work: Work) -> Any:
    return work(parts)


def _build_and_read(
    recipes: Sequence[tuple[Callable[[list[Any]], Part], int]], work: Work, *results: Any
) -> Any:
    rest = iter(results)
    return work([build([next(rest) for _ in range(count)]) for build, count in recipes])


def _first(value: Any, *_: Any) -> Any:
    return value
