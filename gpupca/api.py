"""The front door."""

import os
from typing import Any

from gpupca.dataset import Dataset, Plan
from gpupca.model import Model, load_model
from gpupca.options.fit import Options
from gpupca.options.reading import ReadOptions
from gpupca.options.signatures import with_parameters_of
from gpupca.sources import Source


@with_parameters_of(Options)
def fit(data: Any, options: Options) -> Model:
    """Find the principal components of `data`, whose rows are observations.

    `n_components` is a count, a share of the variance such as 0.9, or None for all.
    `gpupca.Options` describes the other options. Every variance returned is within `tol` of the
    true one; where that cannot be had, a `GpupcaError` says what to change.
    """
    return Dataset.open(data, options).solve().model


@with_parameters_of(Options)
def plan(data: Any, options: Options) -> Plan:
    """What `fit` would do with the same arguments, without doing it. Print the result."""
    return Dataset.open(data, options).plan()


@with_parameters_of(ReadOptions)
def open(ref: Any, options: ReadOptions) -> Source:
    """Prepare to read a path, URL or glob, or a list of them, with more than its name.

    The result is accepted wherever data is. `gpupca.ReadOptions` describes the options.
    """
    from gpupca.sources.files import open_source

    return open_source(ref, options)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model written by `Model.save`. No code in the file is ever run."""
    return load_model(path)
