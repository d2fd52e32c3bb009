"""Choose the columns that stand for the components, or reduce them by correlation.

gpupca select sensors.csv
gpupca select sensors.csv --threshold 0.9 -o kept.xlsx
gpupca select sensors.csv --target yield
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Unpack

import numpy as np

from gpupca.analysis.correlation import correlate
from gpupca.analysis.opening import ComponentCount, open_dataset
from gpupca.analysis.registry import DEFAULT_SHARE, Option, analysis, with_fit_options
from gpupca.analysis.result import Result, Shown, Tables, records
from gpupca.dataset import Dataset, decompose
from gpupca.errors import OptionError
from gpupca.model import Model
from gpupca.options.fit import FitOptions, is_whole
from gpupca.outputs import PERCENT, Table, variance_table
from gpupca.summary import CovarianceRows
from gpupca.support.arrays import Floats, Positions

_OF_COMPONENTS = ("n_variables", "n_components", "scale", "solver", "random_state")
_ROWS_PER_READ = 64
_READS_KEPT = 8
_NEAR_TIE = 1e-9
# A variable of which less than this share is unexplained adds only rounding.
_LEAST_REST = 1e-9
_FLOAT64_TOL = 1e-6


@dataclass(frozen=True, eq=False)
class Selection(Result):
    """The variables come in the order in which they were chosen."""

    selected: tuple[str, ...]
    positions: Positions
    """Of the selected columns in the input."""
    explained: Floats
    """The share of the total variance that the first 1, 2, ... variables explain by regression."""
    components_explained: Floats
    """The same for the variance of the kept components."""
    explained_variance: Floats
    """Of the kept components. No subset explains more than as many components do."""
    total_variance: float
    n_samples: float

    def printout(self) -> Iterator[Shown]:
        return self._titled("Variance", "Selected")

    def _tables(self) -> Tables:
        shares = ["adds", "of total variance", "of kept components"]
        gains = np.diff(self.explained, prepend=0)
        return {
            "Selected": Table(
                ["variable", *shares],
                [self.selected, gains, self.explained, self.components_explained],
                dict.fromkeys(shares, PERCENT),
            ),
            "Variance": variance_table(self.explained_variance, self.total_variance),
        }

    def json_parts(self) -> dict[str, Any]:
        keys = ["variable", "adds", "explained", "components_explained"]
        return {
            "n_samples": self.n_samples,
            "n_components": len(self.explained_variance),
            "explained_variance_ratio": (self.explained_variance / self.total_variance).tolist(),
            "selected": list(self.selected),
            "positions": self.positions.tolist(),
            "explained": float(self.explained[-1]),
            "steps": records(self._tables()["Selected"], keys),
            "notes": list(self.notes),
        }


class _Space(NamedTuple):
    """The scaled variables and their kept components."""

    model: Model
    live: Positions
    """The variables that are not constant."""
    rounding: float
    rows: CovarianceRows
    """Among the `live` variables, before scaling."""
    rows_per_call: int


@with_fit_options()
def select(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    n_variables: int | None = None,
    **options: Unpack[FitOptions],
) -> Selection:
    """Choose `n_variables` columns, by default one for each kept component.

    Each step adds the variable that explains most of what is still unexplained in the kept
    components. Up to 2,000 columns, this takes one read of the data.
    """
    dataset = open_dataset(data, n_components, options)
    width = dataset.source.n_columns
    if n_variables is not None and not (is_whole(n_variables) and 1 <= n_variables <= width):
        raise OptionError(
            f"n_variables={n_variables!r} is not allowed. Give a whole number from 1 to {width:,}, "
            "the number of columns."
        )
    space = _space(dataset)
    model, variables = space.model, dataset.variables
    wanted = n_variables or model.n_components
    chosen, gains, component_gains = _forward(space, wanted)
    if len(chosen) < wanted and space.rounding > _LEAST_REST:
        # What the others have left to explain may only be lost in float32's rounding.
        space = _space(dataset.with_options(tol=min(dataset.options.tol, _FLOAT64_TOL)))
        model = space.model
        chosen, gains, component_gains = _forward(space, wanted)
    notes = dataset.notes_on(model.column_variance, model.n_samples)
    if len(chosen) < wanted:
        notes += (f"Only {len(chosen):,} variable(s) are chosen: all the others follow from them.",)
    return Selection(
        selected=tuple(variables[place] for place in chosen.tolist()),
        positions=dataset.positions[chosen],
        explained=(np.cumsum(gains) / model.total_variance).clip(max=1),
        components_explained=(np.cumsum(component_gains) / model.explained_variance.sum()).clip(
            max=1
        ),
        explained_variance=model.explained_variance,
        total_variance=model.total_variance,
        n_samples=model.n_samples,
        notes=notes,
        input_paths=dataset.input_paths,
    )


@analysis()
def select_or_correlate(
    data: Any,
    n_components: ComponentCount = DEFAULT_SHARE,
    *,
    n_variables: Annotated[
        int | None,
        Option("How many columns to choose. Default: one for each component.", alias="variables"),
    ] = None,
    correlation: Annotated[
        bool, Option("List the pairs of columns by |r| instead.", replaces=_OF_COMPONENTS)
    ] = False,
    threshold: Annotated[
        float | None,
        Option(
            "By correlation: drop each column whose |r| with one that is kept is above this.",
            replaces=_OF_COMPONENTS,
        ),
    ] = None,
    target: Annotated[
        str | int | None,
        Option(
            "By correlation: order the columns by |r| with this one.",
            "column",
            replaces=_OF_COMPONENTS,
        ),
    ] = None,
    **options: Unpack[FitOptions],
) -> Result:
    if not correlation and threshold is None and target is None:
        return select(data, n_components, n_variables=n_variables, **options)
    found = correlate(data, threshold=threshold, target=target, **options)
    return replace(found, prints_pairs=correlation)


def _space(dataset: Dataset) -> _Space:
    if (found := decompose(dataset)) is not None:
        live, summary = np.flatnonzero(found.model.column_variance), found.summary
        rows = summary.covariance()[np.ix_(live, live)].__getitem__
        return _Space(found.model, live, summary.correlation_error, rows, 1)
    model = dataset.fit()
    live = np.flatnonzero(model.column_variance)
    read = dataset.covariance_rows(model.mean, model.column_variance, model.fill, model.n_samples)
    batch = max(1, min(_ROWS_PER_READ, dataset.budget // (256 * model.n_features)))
    return _Space(model, live, 0.0, lambda places: read(live[places])[:, live], batch)


def _forward(space: _Space, wanted: int) -> tuple[Positions, Floats, Floats]:
    """A pivoted Cholesky factorisation: the pivots, and the variance that each one explains in the
    variables and in the components."""
    model, live = space.model, space.live
    scale = model.scale[live]
    rest = model.column_variance[live] / np.square(scale)
    floor = rest * max(_LEAST_REST, 8 * space.rounding)
    # What is left of the variables has the covariances `links - taken.T @ factor` with the
    # components. Only their squared lengths are kept up to date, which is far less to write.
    links = model.components[:, live] * model.explained_variance[:, None]
    lengths = np.square(links).sum(axis=0)
    factor, taken = np.empty((wanted, len(live))), np.empty((wanted, len(links)))
    chosen: list[int] = []
    known: dict[int, Floats] = {}
    for step in range(wanted):
        free = rest > floor
        if not free.any():
            break
        merit = np.where(free, lengths.clip(0) / np.where(free, rest, 1.0), -1.0)
        best = int(np.argmax(merit >= merit.max() * (1 - _NEAR_TIE)))
        if best not in known:
            # The runners-up are the likeliest to come next, and cost no read of their own.
            leaders = np.argsort(-merit)[: _READS_KEPT * space.rows_per_call].tolist()
            known = {place: known[place] for place in leaders if place in known}
            likely = [place for place in dict.fromkeys([best, *leaders]) if place not in known]
            read = space.rows(np.array(likely[: space.rows_per_call]))
            known |= {place: row.copy() for place, row in zip(likely, read, strict=False)}
        root, earlier = np.sqrt(rest[best]), factor[:step]
        factor[step] = new = (
            known[best] / (scale * scale[best]) - earlier[:, best] @ earlier
        ) / root
        taken[step] = link = (links[:, best] - earlier[:, best] @ taken[:step]) / root
        overlap = link @ links - (taken[:step] @ link) @ earlier
        lengths += new * (new * (link @ link) - 2 * overlap)
        rest -= np.square(new)
        rest[best] = 0
        chosen.append(best)
    gains, component_gains = (
        np.square(rows[: len(chosen)]).sum(axis=1) for rows in (factor, taken)
    )
    return live[chosen], gains, component_gains
