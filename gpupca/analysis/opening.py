"""Opening the data of an analysis."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from gpupca.analysis.registry import FIT_DEFAULTS, Option
from gpupca.dataset import Dataset
from gpupca.options.fit import Options
from gpupca.options.progress import Progress, ProgressCallback, print_progress
from gpupca.sources.roles import Kind

ComponentCount: TypeAlias = Annotated[
    float | None,
    Option("Components to keep: a count, a share of the variance such as 0.9, or all."),
]


def open_dataset(
    data: Any,
    n_components: float | None,
    given: Mapping[str, Any],
    target: str | int | None = None,
    also: Collection[Kind] = (),
) -> Dataset:
    """`Dataset.open` with the defaults of an analysis, and passes that are numbered throughout."""
    options = Options(n_components, **{**FIT_DEFAULTS, **given})
    if progress := options.progress:
        numbered = _Numbered(progress if callable(progress) else print_progress)
        options = replace(options, progress=numbered)
    return Dataset.open(data, options, target, also)


class _Numbered:
    """Numbers the passes on from one fit or read to the next."""

    def __init__(self, callback: ProgressCallback) -> None:
        self._callback = callback
        self._finished = 0

    def __call__(self, event: Progress) -> None:
        self._callback(replace(event, pass_number=self._finished + 1))
        self._finished += event.fraction == 1
