"""Deciding whether a fit reads its source directly or through a copy, and making that copy."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

from gpupca.engine.executors.cluster import Cluster, find_cluster
from gpupca.engine.passes.reader import PassCounter
from gpupca.engine.passes.scan import copied, counted, needs_counting, scan
from gpupca.engine.planning import Plan, make_plan
from gpupca.errors import MemoryBudgetError
from gpupca.options.fit import Options
from gpupca.sources import Source
from gpupca.sources.spill import spill_bytes
from gpupca.storage.scratch import scratch_room
from gpupca.support.sizes import format_size

# Slow on purpose: a copy takes disk space, so it must clearly win.
_COPY_BYTES_PER_SECOND = 2e8
_COPY_SECONDS = 0.02
_LEAST_DECODED_BYTES = 1 << 20


class Stage(NamedTuple):
    """What a solver needs to run its passes."""

    source: Source
    plan: Plan
    counter: PassCounter
    cluster: Cluster | None


def plan_for(source: Source, options: Options) -> Plan:
    """The plan of a fit, with the pass that copies or counts the rows, if it has one."""
    source, plan, copies = _decide(source, options)
    return _with_first_pass(plan, copies) if copies or needs_counting(source) else plan


@contextmanager
def staged(source: Source, options: Options) -> Iterator[Stage]:
    """A copy, if one is made, is gone when the block ends."""
    source, plan, copies = _decide(source, options)
    if not (copies or needs_counting(source)):
        yield Stage(
            source, plan, PassCounter.of(options.progress), find_cluster(options.client, source)
        )
        return
    reader = scan(source, memory=options.memory, client=options.client, progress=options.progress)
    with ExitStack() as cleanup:
        if copies:
            reader = cleanup.enter_context(copied(reader, plan.route.axis == "columns"))
        reader = counted(reader)
        # The rows have been counted by now.
        plan = _with_first_pass(make_plan(reader.source, options), copies)
        yield Stage(reader.source, plan, reader.counter, reader.cluster)


def _decide(source: Source, options: Options) -> tuple[Source, Plan, bool]:
    """The source to read, with `_direct_or_copy` of it. Parts that are too large go by the disk."""
    try:
        return source, *_direct_or_copy(source, options)
    except MemoryBudgetError:
        via_scratch = source.via_scratch()
        # A cluster's workers compute the parts, and share no disk with this process.
        if via_scratch is source or find_cluster(options.client, source) is not None:
            raise
    return via_scratch, *_direct_or_copy(via_scratch, options)


def _direct_or_copy(source: Source, options: Options) -> tuple[Plan, bool]:
    """The plan, and whether it is for a copy. A copy can also be read by columns."""
    if source.sliceable and (source.in_memory or not source.costly):
        return make_plan(source, options), False
    if options.solver == "gram":
        return _only_by_copy(source, options), True
    try:
        direct = make_plan(source, options)
    except MemoryBudgetError:
        return _only_by_copy(source, options), True
    rereads = source.costly and (direct.passes > 1 or needs_counting(source))
    rereads = rereads or _decodes_too_often(source, direct, options)
    copy_seconds = _COPY_SECONDS + spill_bytes(source) / _COPY_BYTES_PER_SECOND
    if not rereads and direct.route.seconds < copy_seconds:
        return direct, False
    through_copy = _plan_of_copy(source, options)
    by_columns = through_copy.route.axis == "columns"
    faster = 2 * through_copy.route.seconds + copy_seconds < direct.route.seconds
    copies = rereads or (faster and (by_columns or source.costly))
    return (through_copy if copies else direct), copies


def _decodes_too_often(source: Source, direct: Plan, options: Options) -> bool:
    """Whether a local file's chunks are better decoded once, into a copy that stays cached."""
    size = spill_bytes(source)
    return (
        bool(source.paths)
        and direct.passes > 2
        and _LEAST_DECODED_BYTES < size < min(direct.budget, scratch_room() / 2)
        and find_cluster(options.client, source) is None
    )


def _only_by_copy(source: Source, options: Options) -> Plan:
    plan = _plan_of_copy(source, options)
    if source.part_bytes > plan.budget:
        raise MemoryBudgetError(
            f"Reading one chunk of the data takes {format_size(source.part_bytes)}, but the budget "
            f"is {format_size(plan.budget)}. Raise memory=, or use smaller chunks of rows."
        )
    return plan


def _plan_of_copy(source: Source, options: Options) -> Plan:
    sizes = copy.copy(source)
    sizes.sliceable, sizes.costly, sizes.part_bytes = True, False, 0
    try:
        return make_plan(sizes, options)
    except MemoryBudgetError:
        if not source.rows_guessed:
            raise
    # A mere guess must refuse nothing: the plan is made again once the rows are counted.
    sizes.n_rows = 2
    return make_plan(sizes, options)


def _with_first_pass(plan: Plan, copies: bool) -> Plan:
    step = "makes a temporary binary copy" if copies else "counts the rows for the weights"
    return replace(
        plan,
        route=replace(plan.route, passes=plan.passes + 1),
        solver_reason=f"{plan.solver_reason}; the first pass {step}",
    )
