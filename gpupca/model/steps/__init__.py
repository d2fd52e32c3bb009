"""What may be done to each row before it is centred. Each module here is a step of that name.

A step's module has:

- `apply(rows)`, which changes a float64 block in place. The block is a NumPy or CuPy array, in
  which a missing value must stay missing. A step written as `name=3` is also given that number.
- `KEEPS_ZEROS`. If it is true, the block may be a CSR array too.
- `undo(rows)`, if the step can be undone.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from gpupca.errors import OptionError
from gpupca.sources import Block, RowError, Source
from gpupca.sources.parts import ChangedSource
from gpupca.sources.weighted import WeightedSource
from gpupca.support.arrays import (
    FLOAT64,
    Array,
    array_library,
    column_of,
    entries_of,
    is_sparse,
    row_of_entries,
    to_dense,
    to_host,
    with_column,
    with_entries,
)
from gpupca.support.wording import listed


def with_steps(source: Source, steps: Sequence[str], spare_last: bool = False) -> Source:
    """`spare_last` leaves the last column, a target, as it is."""
    if not steps:
        return source
    if isinstance(source, WeightedSource):
        return WeightedSource(with_steps(source.inner, steps, spare_last), source.weights)
    sparse = all([_parse(step)[0].KEEPS_ZEROS for step in steps])  # noqa: C419 (checks each)
    stepped = ChangedSource(source, partial(_apply, tuple(steps), sparse, spare_last))
    stepped.stored = source.stored if sparse else None
    return stepped


def check_steps(steps: Sequence[str]) -> None:
    for step in steps:
        _parse(step)


def undoing(steps: Sequence[str]) -> Callable[[Array], None] | None:
    """The function that undoes `steps` in place; None if there are none."""
    if lasting := [step for step in steps if not hasattr(_parse(step)[0], "undo")]:
        raise OptionError(
            f"The model's step {listed(lasting)} cannot be undone, so scores cannot be turned back "
            "into rows. For the rows after the steps, use scores @ components * scale + mean."
        )
    return partial(_undo, tuple(steps)) if steps else None


@cache
def _parse(step: str) -> tuple[Any, tuple[float, ...]]:
    name, *numbers = map(str.strip, step.split("="))
    known = sorted(module.name for module in pkgutil.iter_modules(__path__))
    if name not in known:
        raise OptionError(f"steps has {step!r}, which is no step. Choose from {listed(known)}.")
    module = import_module(f"{__name__}.{name}")
    signature = inspect.signature(module.apply)
    try:
        arguments = tuple(map(float, numbers))
        signature.bind(None, *arguments)
    except (TypeError, ValueError):
        form = name + "=NUMBER" * (len(signature.parameters) - 1)
        raise OptionError(f"steps has {step!r}. Write that step as {form}.") from None
    return module, arguments


def _apply(steps: tuple[str, ...], sparse: bool, spare_last: bool, block: Block) -> Block:
    values = block.values[:, :-1] if spare_last else block.values
    values = values if sparse else to_dense(values)
    entries = entries_of(values).astype(FLOAT64)
    rows, xp = with_entries(values, entries), array_library(entries)
    present = xp.isfinite(entries)
    for step in steps:
        module, arguments = _parse(step)
        module.apply(rows, *arguments)
        # It would pass for a missing value, and might be dropped or filled in without a word.
        if (lost := present & ~xp.isfinite(entries)).any():
            first = int(np.argwhere(to_host(lost))[0, 0])
            row = int(row_of_entries(rows, first)) if is_sparse(rows) else first
            raise RowError(
                block.start + row,
                f"The step {step!r} has no finite result for a value in row ",
                ". Correct that value, or leave the step out.",
            )
    if spare_last:
        rows = with_column(rows, column_of(block.values, rows.shape[1]))
    return block._replace(values=rows)


def _undo(steps: tuple[str, ...], rows: Array) -> None:
    for module, arguments in map(_parse, reversed(steps)):
        module.undo(rows, *arguments)
