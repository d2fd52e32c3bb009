"""Say what the components mean: formulas, loadings, varimax, KMO and more.

gpupca interpret survey.xlsx
gpupca interpret survey.xlsx -k 3 --exclude age -o components.xlsx
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Unpack

import numpy as np

from gpupca.analysis.opening import ComponentCount, open_dataset
from gpupca.analysis.registry import DEFAULT_SHARE, Option, analysis, with_fit_options
from gpupca.analysis.result import Result, Shown, Tables, describe_model
from gpupca.analysis.statistics.adequacy import Adequacy, adequacy_of
from gpupca.analysis.statistics.rotation import varimax_rotation
from gpupca.dataset import Dataset, fit_widely
from gpupca.model import Model, Splitter
from gpupca.options.fit import FitOptions
from gpupca.outputs import DECIMALS, PERCENT, LongTable, Table, matrix_table, variance_table
from gpupca.sources import Block
from gpupca.support.arrays import Array, Floats

_MOST_ROWS_UNASKED = 10_000
_FORMULA_TERMS = 60
_MOST_LEADERS = 8
_MOST_ROTATED = 100


class Varimax(NamedTuple):
    loadings: Floats
    """d x k correlations of the variables with the rotated components."""
    variance: Floats
    """What each rotated component explains. The sum is that of the components before."""
    rotation: Floats
    """k x k: `loadings` are the unrotated ones times this."""


class Reconstruction(NamedTuple):
    """What is lost when the rows are rebuilt from the kept components."""

    share_lost: float
    """Of the total variance."""
    rmse: Floats
    """Each variable's root mean squared error, in its own units."""


class RowStatistics(NamedTuple):
    ids: Array
    scores: Floats
    cos2: Floats
    """n x k: the share of a row's squared distance from the centre along each component."""
    contributions: Floats
    """n x k: the percentage of each component's variance that is due to the row."""
    distance: Floats
    """From the centre, in the scaled variables."""
    residual: Floats
    """From the row's reconstruction, in the scaled variables."""


@dataclass(frozen=True, eq=False)
class Interpretation(Result):
    """Matrices have a row for each variable and a column for each kept component."""

    model: Model
    wider_model: Model
    """With all components, unless the data has both very many rows and very many columns."""
    dataset: Dataset = field(repr=False)
    with_rows: bool | None = False
    """Whether the tables and the JSON have the rows. With None, they do, but are not printed."""

    @property
    def variables(self) -> tuple[str, ...]:
        return self.dataset.variables

    @property
    def spectrum(self) -> Floats:
        """The variances of `wider_model`."""
        return self.wider_model.explained_variance

    @cached_property
    def loadings(self) -> Floats:
        """Correlations between variables and components; 0 for a constant column."""
        return self._as_correlations(self._coordinates)

    @property
    def cos2(self) -> Floats:
        """The share of each variable's variance that each component explains."""
        return np.square(self.loadings)

    @cached_property
    def communalities(self) -> Floats:
        """The share of each variable's variance that the kept components explain together."""
        return np.asarray(self.cos2.sum(axis=1).clip(max=1))

    @property
    def contributions(self) -> Floats:
        """The percentage of each component that each variable makes up."""
        return 100 * np.square(self.model.components.T)

    @property
    def reconstruction(self) -> Reconstruction:
        model, wider = self.model, self.wider_model
        lost = model.column_variance * (1 - self.communalities)
        if wider.n_components >= min(model.n_features, model.n_samples):
            # Adding up what is left out keeps the digits that subtracting from 1 loses.
            rest = slice(model.n_components, None)
            lost = self.spectrum[rest] @ np.square(wider.components[rest] * model.scale)
        share = float((lost / np.square(model.scale)).sum() / model.total_variance)
        return Reconstruction(share, np.sqrt(lost * (1 - 1 / model.n_samples)))

    @cached_property
    def varimax(self) -> Varimax | None:
        """None for a single component, and for more than 100."""
        if not 2 <= self.model.n_components <= _MOST_ROTATED:
            return None
        rotation = varimax_rotation(self._coordinates)
        rotated = self._coordinates @ rotation
        return Varimax(self._as_correlations(rotated), np.square(rotated).sum(axis=0), rotation)

    @property
    def adequacy(self) -> Adequacy | None:
        """KMO and Bartlett's test. If they do not exist, `adequacy_note` says why."""
        return None if isinstance(self._adequacy, str) else self._adequacy

    @property
    def adequacy_note(self) -> str | None:
        cause = self._adequacy
        return f"There is no KMO or Bartlett's test: {cause}." if isinstance(cause, str) else None

    def formulas(self) -> list[str]:
        """Each component in the variables; z(x) is x standardised. Long ones are cut short."""
        model, formulas = self.model, []
        for name, row in zip(model.component_names, model.components, strict=True):
            used = np.flatnonzero(row)
            shown = np.sort(used[np.argsort(-np.abs(row[used]), kind="stable")[:_FORMULA_TERMS]])
            terms = [
                f"{_signed(row[place], '.4f' if model.scaled else '.4g')} {self._term(place)}"
                for place in shown
            ]
            if len(shown) < len(used):
                terms.append(f"+ {len(used) - len(shown):,} smaller terms")
            text = " ".join(terms)
            formulas.append(f"{name} = {'-' * text.startswith('-')}{text[2:]}")
        return formulas

    def leading(self) -> list[list[tuple[str, float]]]:
        """For each component, the variables that contribute at least an even share of it.

        They come with their loadings, the largest contribution first, and are 8 at most.
        """
        even = (1 - 1e-9) * 100 / np.count_nonzero(self.model.column_variance)
        leaders = []
        for shares, loadings in zip(self.contributions.T, self.loadings.T, strict=True):
            order = np.argsort(-shares.round(9), kind="stable")[:_MOST_LEADERS]
            order = order[shares[order] >= even]
            leaders.append([(self.variables[place], float(loadings[place])) for place in order])
        return leaders

    def rows(self) -> RowStatistics:
        """Scores, cos² and contributions of all rows. This reads the data again."""
        return RowStatistics(*map(np.concatenate, zip(*self._row_statistics(), strict=True)))

    def row_tables(self) -> LongTable:
        """The same as a table, which comes block by block, in flat memory."""
        kinds = ("", " cos2", " contribution %")
        names = [name + kind for kind in kinds for name in self.model.component_names]
        header, source = [*names, "distance", "residual"], self.dataset.source
        return LongTable(
            [self.dataset.id_name, *header],
            lambda: (
                (ids, *scores.T, *cos2.T, *parts.T, *distances)
                for ids, scores, cos2, parts, *distances in self._row_statistics()
            ),
            dict.fromkeys(header, DECIMALS),
            inputs=self.input_paths,
            n_rows=source.n_rows if source.rows_known else None,
        )

    def printout(self) -> Iterator[Shown]:
        yield from self._titled("Variance")
        yield from ["Formulas", *self.formulas(), ""]
        yield from self._titled("Loadings", "Cos2", "Contributions", "Leading variables")
        yield from self._titled("Varimax", "Varimax variance", "Adequacy", "Reconstruction")
        yield from self._titled("Rows") if self.with_rows else ()
        count, lost = self.model.n_components, self.reconstruction.share_lost
        yield f"{count} component(s) are kept. They lose {lost:.2%} of the variance."

    def _tables(self) -> Tables:
        return self._component_tables | (
            {} if self.with_rows is False else {"Rows": self.row_tables()}
        )

    @cached_property
    def _component_tables(self) -> Tables:
        model, names, variables = self.model, self.model.component_names, self.variables
        leaders = [
            (name, *pair)
            for name, pairs in zip(names, self.leading(), strict=True)
            for pair in pairs
        ]
        tables: Tables = {
            "Variance": variance_table(self.spectrum, model.total_variance),
            "Formulas": Table(["component", "formula"], [names, self.formulas()]),
            "Coefficients": matrix_table("variable", variables, names, model.components.T),
            "Loadings": matrix_table("variable", variables, names, self.loadings),
            "Cos2": matrix_table("variable", variables, names, self.cos2),
            "Contributions": matrix_table("variable", variables, names, self.contributions, "0.00"),
            "Leading variables": Table(
                ["component", "variable", "loading"],
                list(zip(*leaders, strict=True)),
                {"loading": DECIMALS},
            ),
        }
        if self.varimax is not None:
            rotated = [f"RC{number}" for number in range(1, len(names) + 1)]
            tables["Varimax"] = matrix_table("variable", variables, rotated, self.varimax.loadings)
            tables["Varimax variance"] = variance_table(
                self.varimax.variance, model.total_variance, rotated
            )
        if (tests := self.adequacy) is not None:
            tables["Adequacy"] = Table(
                ["KMO", "Bartlett chi2", "df", "p-value"],
                [[tests.kmo], [tests.chi2], [tests.df], [tests.p_value]],
                {"KMO": DECIMALS, "Bartlett chi2": "0.00"},
            )
            tables["KMO by variable"] = matrix_table(
                "variable", variables, ["KMO"], tests.kmo_by_variable[:, None]
            )
        tables["Reconstruction"] = Table(
            ["variable", "explained", "RMSE"],
            [variables, self.communalities, self.reconstruction.rmse],
            {"explained": PERCENT},
        )
        return tables

    def json_parts(self) -> dict[str, Any]:
        rows = {} if self.with_rows is False else {"rows": self._row_parts()}
        adequacy, varimax = self.adequacy, self.varimax
        return describe_model(self.model) | {
            "cumulative_variance_ratio": self.model.explained_variance_ratio.cumsum().tolist(),
            "spectrum": self.spectrum.tolist(),
            "components": self.model.components.tolist(),
            "formulas": self.formulas(),
            "loadings": self.loadings.tolist(),
            "cos2": self.cos2.tolist(),
            "contributions": self.contributions.tolist(),
            "communalities": self.communalities.tolist(),
            "leading": [
                [{"variable": name, "loading": loading} for name, loading in pairs]
                for pairs in self.leading()
            ],
            "varimax": varimax and _plain(varimax._asdict()),
            "adequacy": adequacy and _plain(asdict(adequacy)),
            "adequacy_note": self.adequacy_note,
            "reconstruction": _plain(self.reconstruction._asdict()),
            "notes": list(self.notes),
            **rows,
        }

    @cached_property
    def _adequacy(self) -> Adequacy | str:
        return adequacy_of(self.wider_model)

    @property
    def _coordinates(self) -> Floats:
        return self.model.components.T * np.sqrt(self.model.explained_variance)

    def _as_correlations(self, coordinates: Floats) -> Floats:
        deviations = np.sqrt(self.model.column_variance) / self.model.scale
        return np.asarray(_ratio(coordinates, deviations[:, None]).clip(-1, 1))

    def _term(self, place: int) -> str:
        model, name = self.model, " ".join(self.variables[place].split())
        if model.scaled:
            return f"z({name})"
        return f"({name} {_signed(-model.mean[place], '.6g')})" if model.centered else name

    def _row_statistics(self) -> Iterator[RowStatistics]:
        model = self.model
        for block in self.dataset.split("rows", model.recipe, model.components, _split):
            scores, left = (np.asarray(part, np.float64) for part in block.values)
            squares = np.square(scores)
            squared_distance = squares.sum(axis=1) + left
            weighted = squares if block.weights is None else squares * block.weights[:, None]
            yield RowStatistics(
                ids=block.ids_or_positions(len(scores)),
                scores=scores,
                cos2=_ratio(squares, squared_distance[:, None]),
                contributions=100 * _ratio(weighted, np.square(model.singular_values)),
                distance=np.sqrt(squared_distance),
                residual=np.sqrt(left),
            )

    def _row_parts(self) -> dict[str, Any]:
        spool = self.dataset.spool()
        for statistics in self._row_statistics():
            spool.append(*statistics)
        lists = {name: spool.lists(place) for place, name in enumerate(RowStatistics._fields)}
        return lists | {"id_name": self.dataset.id_name}


@with_fit_options(fixed=["whiten"])
def interpret(
    data: Any,
    n_components: float | None = DEFAULT_SHARE,
    *,
    supplementary: str | int | None = None,
    **options: Unpack[FitOptions],
) -> Interpretation:
    """Fit a model, and describe its components. Only the tables of rows read the data again.

    A `supplementary` column, such as a class code, describes the rows and is kept out of the fit.
    """
    dataset = open_dataset(data, n_components, options, supplementary)
    model, wider = fit_widely(dataset)
    notes = dataset.notes_on(model.column_variance, model.n_samples)
    if model.n_components > _MOST_ROTATED:
        notes += (
            f"Varimax takes up to {_MOST_ROTATED} components. Keep fewer with n_components=.",
        )
    return Interpretation(model, wider, dataset, notes=notes, input_paths=dataset.input_paths)


@analysis(fixed=["whiten"])
def interpret_with_rows(
    data: Any,
    n_components: ComponentCount = DEFAULT_SHARE,
    *,
    rows: Annotated[
        bool | None,
        Option(
            "Give each row's scores, cos2 and contributions. "
            f"Default: in files and JSON, up to {_MOST_ROWS_UNASKED:,} rows."
        ),
    ] = None,
    **options: Unpack[FitOptions],
) -> Interpretation:
    found = interpret(data, n_components, **options)
    notes = (*found.notes, *filter(None, [found.adequacy_note]))
    if rows is None and found.dataset.source.n_rows > _MOST_ROWS_UNASKED:
        rows = False
        notes += ("The table of rows is left out for its length. Ask for it with rows=True.",)
    return replace(found, with_rows=rows, notes=notes)


def _split(split: Splitter, block: Block) -> tuple[Array, Array]:
    return split(block.values)


def _ratio(amount: Floats, whole: Floats) -> Floats:
    """0 where the whole is."""
    return amount / np.where(whole == 0, np.inf, whole)


def _signed(number: float, style: str) -> str:
    return f"{'-' if number < 0 else '+'} {abs(number):{style}}"


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in values.items()}
