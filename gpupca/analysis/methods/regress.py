"""Regress a column on the components of the others, or predict with a saved model.

gpupca regress houses.csv --target price --save price.npz -o coefficients.csv
gpupca regress new.csv --model price.npz -o predictions.csv
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, Unpack

import numpy as np

from gpupca.analysis.opening import open_dataset
from gpupca.analysis.registry import Option, analysis
from gpupca.analysis.result import Result, Shown, Tables, records
from gpupca.analysis.statistics.least_squares import MOST_TRIED, Solved, solve
from gpupca.dataset import Dataset
from gpupca.errors import OptionError
from gpupca.model import NEWEST_VERSION, Features, Recipe
from gpupca.options.fit import FitOptions, RunOptions, is_whole
from gpupca.outputs import DECIMALS, PERCENT, LongTable, Table
from gpupca.sources import Block
from gpupca.sources.origins import files_behind
from gpupca.sources.roles import YEAR
from gpupca.storage.archive import read_archive, stored_floats, write_archive
from gpupca.storage.spool import Spool
from gpupca.support.arrays import Floats, is_instance, to_host

FORMAT = "gpupca regression"

_MOST_FOLDS = 1000
_SUSPICIOUS_FIT = 1e-9
_NO_BETTER = 0.95
_STORED = ("target_mean", "n_components", "r2", "target", "target_deviation", "n_samples")


@dataclass(frozen=True, eq=False)
class Predictions(Result):
    target: str
    id_name: str
    _rows: Spool = field(repr=False)

    def json_parts(self) -> dict[str, Any]:
        rows = self._rows
        return {"target": self.target, "ids": rows.lists(0), "predictions": rows.lists(1)}

    def _tables(self) -> Tables:
        header = [self.id_name, f"predicted {self.target}"]
        return {"Predictions": LongTable(header, self._rows.__iter__, n_rows=len(self._rows))}


@dataclass(frozen=True, eq=False)
class Regression(Result):
    """`intercept + rows @ coefficients`, in the original units, or after any steps."""

    coefficients: Floats
    target_mean: float
    n_components: int
    r2: float
    """On the rows that were fitted."""
    cv_rmse: Floats | None
    """The error on held-out rows with 0, 1, ... components; None if their number was given."""
    explained_variance_ratio: Floats
    """Of the predictors, for each component that is used."""
    recipe: Recipe
    """It scales nothing, since the coefficients do."""
    target: str
    target_deviation: float
    n_samples: float

    @property
    def variables(self) -> tuple[str, ...]:
        return self.recipe.features.variables

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.recipe.features.names

    @property
    def mean(self) -> Floats:
        return self.recipe.mean

    @property
    def deviation(self) -> Floats:
        return np.sqrt(self.recipe.variance)

    @property
    def intercept(self) -> float:
        return self.target_mean - float(self.mean @ self.coefficients)

    @property
    def standardized_coefficients(self) -> Floats:
        """In deviations of the target for each deviation of the predictor."""
        return self.coefficients * self.deviation / self.target_deviation

    @property
    def rmse(self) -> float:
        """On the rows that were fitted."""
        return float(self.target_deviation * np.sqrt((1 - self.r2) * (1 - 1 / self.n_samples)))

    def predict(self, data: Any, **run: Unpack[RunOptions]) -> Any:
        """A NumPy vector, or a Series for a pandas frame. Named columns are matched by name."""
        blocks = self._blocks(Dataset.matching(self.recipe.features, data, **run).without_ids())
        predicted = np.concatenate([np.empty(0), *(block.values[:, 0] for block in blocks)])
        if is_instance(data, "pandas", "DataFrame"):
            import pandas as pd

            return pd.Series(predicted, index=data.index, name=self.target)
        return predicted

    def apply(self, data: Any, **run: Unpack[RunOptions]) -> Predictions:
        """The predictions with their rows' ids, within `memory`."""
        dataset = Dataset.matching(self.recipe.features, data, **run)
        rows, inputs = dataset.spool(), (*self.input_paths, *dataset.input_paths)
        for block in self._blocks(dataset):
            rows.append(block.ids_or_positions(len(block.values)), block.values[:, 0])
        return Predictions(
            self.target, dataset.id_name, rows, notes=dataset.notes, input_paths=inputs
        )

    def printout(self) -> Iterator[Shown]:
        return self._titled("Cross-validation", "Coefficients", "Fit")

    def _tables(self) -> Tables:
        tables: Tables = {
            "Coefficients": Table(
                ["variable", "coefficient", "standardised"],
                [
                    ["(intercept)", *self.variables],
                    np.append(self.intercept, self.coefficients),
                    [None, *self.standardized_coefficients.tolist()],
                ],
                {"standardised": DECIMALS},
            )
        }
        fit: dict[str, Any] = {
            "target": self.target,
            "rows": self.n_samples,
            "components": self.n_components,
            "their share": float(self.explained_variance_ratio.sum()),
            "R2": self.r2,
            "RMSE": self.rmse,
        }
        if self.cv_rmse is not None:
            fit["held-out RMSE"] = float(self.cv_rmse[self.n_components])
            tables["Cross-validation"] = Table(
                ["components", "held-out RMSE"], [np.arange(len(self.cv_rmse)), self.cv_rmse]
            )
        cells = [[value] for value in fit.values()]
        return tables | {"Fit": Table(list(fit), cells, {"their share": PERCENT, "R2": DECIMALS})}

    def json_parts(self) -> dict[str, Any]:
        validation = self._tables().get("Cross-validation")
        return {
            "target": self.target,
            "n_samples": self.n_samples,
            "n_components": self.n_components,
            "feature_names": list(self.variables),
            "coefficients": self.coefficients.tolist(),
            "intercept": self.intercept,
            "standardized_coefficients": self.standardized_coefficients.tolist(),
            "explained_variance_ratio": self.explained_variance_ratio.tolist(),
            "r2": self.r2,
            "rmse": self.rmse,
            "cross_validation": validation and records(validation, ["n_components", "rmse"]),
            "notes": list(self.notes),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, whole or not at all. `load_regression` reads it."""
        features = self.recipe.features
        header = {name: getattr(self, name) for name in (*_STORED, "notes")} | features.to_header()
        header |= {"columns": list(features.positions or range(features.count))}
        names = ("coefficients", "mean", "deviation", "explained_variance_ratio", "cv_rmse")
        arrays = {name: array for name in names if (array := getattr(self, name)) is not None}
        header["missing"] = self.recipe.missing
        write_archive(path, FORMAT, features.version, header, arrays, self.input_paths)

    def _blocks(self, dataset: Dataset) -> Iterator[Block]:
        matrix = self.coefficients[:, None]
        return dataset.scores("predictions", self.recipe, matrix, self.target_mean)


def load_regression(path: str | os.PathLike[str]) -> Regression:
    """Read a model written by `Regression.save`. No code in the file is ever run."""
    with read_archive(path, FORMAT, NEWEST_VERSION) as (header, arrays):
        coefficients = stored_floats(arrays, "coefficients", None)
        width, missing = len(coefficients), header["missing"]
        mean, deviation = (stored_floats(arrays, name, width) for name in ("mean", "deviation"))
        features, fill = Features.from_header(header, width), mean if missing == "mean" else None
        model = Regression(
            coefficients=coefficients,
            cv_rmse=stored_floats(arrays, "cv_rmse", None) if "cv_rmse" in arrays else None,
            explained_variance_ratio=stored_floats(arrays, "explained_variance_ratio", None),
            recipe=Recipe(features, missing, fill, mean, np.ones(width), np.square(deviation)),
            notes=tuple(header["notes"]),
            input_paths=(),
            **{name: header[name] for name in _STORED},
        )
        model.recipe.check()
        if not np.isfinite(model.intercept):
            raise ValueError("its parts contradict each other")
        return model


@analysis(load=load_regression)
def regress(
    data: Any,
    target: Annotated[Any, Option("The column to predict from the others.", "column")],
    n_components: Annotated[
        float | None,
        Option(
            "Components to use: a count, or a share of the variance. Default: by cross-validation.",
            replaces=["folds"],
        ),
    ] = None,
    *,
    folds: Annotated[int, Option("Folds of the cross-validation.")] = 10,
    **options: Unpack[FitOptions],
) -> Regression:
    """Regress `target`, a column's name or position or a number for each row, on the components of
    the other columns.

    Without `n_components`, their number is the one with the least error in cross-validation, where
    row i is held out in fold i mod `folds`. Up to 2,000 columns, all this takes one read.
    """
    if not (is_whole(folds) and 2 <= folds <= _MOST_FOLDS):
        raise OptionError(
            f"folds={folds!r} is not allowed. Give a whole number from 2 to {_MOST_FOLDS:,}."
        )
    in_data = np.ndim(target) == 0
    if target is None:
        raise OptionError("target=None is not allowed. Name the column to predict.")
    # A year, such as a car's, may well predict the target.
    dataset = open_dataset(data, n_components, options, target if in_data else None, [YEAR])
    joint, place = dataset.with_target(None if in_data else _as_target(target, data))
    given = getattr(target, "name", None)
    name = str("target" if given is None else given)
    name = name if dataset.target is None else dataset.name_of(dataset.target)
    solved = solve(dataset, joint, place, name, folds if n_components is None else 1)
    path, count = solved.path, min(solved.n_components, len(solved.path.steps))
    missing, units = dataset.options.missing, np.ones(len(path.mean))
    fill = path.mean if missing == "mean" else None
    return Regression(
        coefficients=path.steps[:count].sum(axis=0),
        target_mean=path.target_mean,
        n_components=count,
        r2=min(1.0, float(path.explained[:count].sum())),
        cv_rmse=None if solved.errors is None else np.sqrt(solved.errors),
        explained_variance_ratio=path.shares[:count],
        recipe=Recipe(dataset.features, missing, fill, path.mean, units, path.variance),
        target=name,
        target_deviation=float(np.sqrt(path.target_variance)),
        n_samples=path.n_samples,
        notes=_notes(dataset, solved),
        input_paths=(*dataset.input_paths, *files_behind(target)),
    )


def _notes(dataset: Dataset, solved: Solved) -> tuple[str, ...]:
    path, count, errors = solved
    notes = list(dataset.notes_on(path.variance, path.n_samples))
    if count > len(path.steps):
        notes.append(f"Only {len(path.steps):,} component(s) vary, so no more are used.")
    if errors is not None and errors[count] >= _NO_BETTER * errors[0]:
        notes.append("On held-out rows, the model predicts hardly better than the target's mean.")
    if errors is not None and count == MOST_TRIED == len(path.steps) < len(path.mean):
        notes.append(f"No more than {MOST_TRIED} components were tried. More may do better.")
    if 1 - path.explained.sum() < _SUSPICIOUS_FIT and len(path.steps) < path.n_samples - 2:
        effects = np.abs(path.steps.sum(axis=0)) * np.sqrt(path.variance)
        notes.append(
            "The target follows exactly from the predictors, above all from "
            f"{dataset.variables[int(effects.argmax())]!r}. If that is a copy or a part of the "
            "target, leave it out."
        )
    return tuple(notes)


def _as_target(target: Any, data: Any) -> Floats:
    frames = is_instance(target, "pandas", "Series") and is_instance(data, "pandas", "DataFrame")
    if frames and len(target) == len(data) and not target.index.equals(data.index):
        raise OptionError(
            "The target's index differs from the data's, so their rows may not match. Make the "
            "target a column of the data, or give its values as an array."
        )
    try:
        values: Floats = np.ma.filled(np.ma.asarray(to_host(target), np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise OptionError(f"The target must hold real numbers, but {error}.") from error
    return np.asarray(values[:, 0] if values.shape[1:] == (1,) else values)
