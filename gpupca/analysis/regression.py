"""Principal component regression."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Unpack

import numpy as np

from gpupca.analysis.dataset import Dataset, open_dataset
from gpupca.analysis.labels import labelled
from gpupca.analysis.least_squares import MOST_TRIED, Solved, solve
from gpupca.analysis.rows import Linear, gather, id_header, ids_or_positions
from gpupca.analysis.wording import DECIMALS, PERCENT, constant_notes, records, variable_names
from gpupca.errors import OptionError
from gpupca.model.transform import RunOptions
from gpupca.options.fit import is_whole
from gpupca.outputs import Table
from gpupca.sources import Axis, Block, Part, Source, as_source, match_columns
from gpupca.sources.base import DerivedSource
from gpupca.sources.origins import files_behind
from gpupca.sources.parts import changed
from gpupca.storage.archive import read_archive, write_archive
from gpupca.support.arrays import FLOAT64, Array, Floats, Positions, is_instance, is_sparse, to_host

FORMAT = "gpupca regression"
FORMAT_VERSION = 1

_MOST_FOLDS = 1000
_SUSPICIOUS_FIT = 1e-9
_NO_BETTER = 0.95
_VECTORS = ("coefficients", "mean", "deviation")
_ARRAYS = (*_VECTORS, "explained_variance_ratio", "cv_rmse")


@dataclass(frozen=True, eq=False)
class Regression:
    """`intercept + rows @ coefficients`, in the original units."""

    coefficients: Floats
    target_mean: float
    n_components: int
    r2: float
    """On the rows that were fitted."""
    cv_rmse: Floats | None
    """The error on held-out rows with 0, 1, ... components; None if their number was given."""
    explained_variance_ratio: Floats
    """Of the predictors, for each component that is used."""
    mean: Floats
    deviation: Floats
    target: str
    target_deviation: float
    n_samples: float
    feature_names: tuple[str, ...] | None
    columns: tuple[int, ...]
    """Where the predictors were among the input's columns."""
    n_input_columns: int
    missing: str
    notes: tuple[str, ...]
    input_paths: tuple[str, ...] = ()
    """The files that were fitted, which `save` will not replace. They are not saved."""

    @property
    def variables(self) -> tuple[str, ...]:
        return variable_names(self.feature_names, self.columns, len(self.columns))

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
        predicted = gather(self._blocks(as_source(data), **run), 1).values[:, 0]
        if is_instance(data, "pandas", "DataFrame"):
            import pandas as pd

            return pd.Series(predicted, index=data.index, name=self.target)
        return predicted

    def prediction_tables(self, data: Any, **run: Unpack[RunOptions]) -> Iterator[Table]:
        """The predictions with their rows' ids, block by block, in flat memory."""
        source = labelled(data)
        for values, start, _, ids in self._blocks(source, **run):
            yield self._table(source, values, ids_or_positions(ids, len(values), start))

    def prediction_table(self, data: Any, **run: Unpack[RunOptions]) -> Table:
        """The same in one table."""
        source = labelled(data)
        values, _, ids = gather(self._blocks(source, **run), 1)
        return self._table(source, values, ids_or_positions(ids, len(values)))

    def tables(self) -> dict[str, Table]:
        tables = {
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

    def to_dict(self) -> dict[str, Any]:
        validation = self.tables().get("Cross-validation")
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
        header = {name: getattr(self, name) for name in _header_fields()}
        arrays = {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}
        write_archive(path, FORMAT, FORMAT_VERSION, header, arrays, self.input_paths)

    def _table(self, source: Source, predicted: Floats, ids: Array) -> Table:
        header = [id_header(source), f"predicted {self.target}"]
        return Table(header, [ids, predicted[:, 0]], has_ids=True)

    def _blocks(self, source: Source, **run: Unpack[RunOptions]) -> Iterator[Block]:
        predictors = match_columns(
            source, len(self.columns), self.feature_names, self.columns, self.n_input_columns
        )
        fill = self.mean if self.missing == "mean" else None
        matrix, gaps_allowed = self.coefficients[:, None], self.missing == "drop"
        linear = Linear(self.mean, self.deviation, matrix, fill, gaps_allowed, self.target_mean)
        return linear.blocks(predictors, "predictions", **run)


def regress(
    data: Any, target: Any, n_components: float | None = None, *, folds: int = 10, **options: Any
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
    dataset = open_dataset(
        data,
        n_components,
        options,
        fixed=("center", "whiten"),
        target=target if in_data else None,
        keep_years=True,
    )
    if in_data:
        source, place = dataset.with_target()
    else:
        source, place = (
            _WithTarget(dataset.source, _as_target(target, data)),
            len(dataset.positions),
        )
    solved = solve(dataset, source, place, folds if n_components is None else 1)
    path, count = solved.path, min(solved.n_components, len(solved.path.steps))
    name = getattr(target, "name", None)
    return Regression(
        coefficients=path.steps[:count].sum(axis=0),
        target_mean=path.target_mean,
        n_components=count,
        r2=min(1.0, float(path.explained[:count].sum())),
        cv_rmse=None if solved.errors is None else np.sqrt(solved.errors),
        explained_variance_ratio=path.shares[:count],
        mean=path.mean,
        deviation=np.sqrt(path.variance),
        target=dataset.target_name or str("target" if name is None else name),
        target_deviation=float(np.sqrt(path.target_variance)),
        n_samples=int(path.n_samples) if float(path.n_samples).is_integer() else path.n_samples,
        feature_names=dataset.source.names,
        columns=tuple(dataset.positions.tolist()),
        n_input_columns=dataset.whole.n_columns,
        missing=dataset.options.missing,
        notes=_notes(dataset, solved),
        input_paths=(*dataset.input_paths, *files_behind(target)),
    )


def load_regression(path: str | os.PathLike[str]) -> Regression:
    """Read a model written by `Regression.save`. No code in the file is ever run."""
    with read_archive(path, FORMAT, FORMAT_VERSION) as (header, arrays):
        parts: dict[str, Any] = {
            name: tuple(header[name]) if isinstance(header[name], list) else header[name]
            for name in _header_fields()
        }
        numbers = {name: arrays[name].astype(FLOAT64) for name in _ARRAYS if name in arrays}
        model = Regression(**{"cv_rmse": None, **parts, **numbers})
        shapes = {numbers[name].shape for name in _VECTORS} | {(len(model.variables),)}
        finite = all(np.isfinite(array).all() for array in numbers.values())
        if len(shapes) > 1 or not (finite and np.isfinite(model.intercept)):
            raise ValueError("its parts contradict each other")
        return model


def _header_fields() -> list[str]:
    return [
        field.name for field in fields(Regression) if field.name not in (*_ARRAYS, "input_paths")
    ]


def _notes(dataset: Dataset, solved: Solved) -> tuple[str, ...]:
    path, count, errors = solved
    notes = [
        *dataset.notes,
        *constant_notes(dataset.variables, path.variance),
        *dataset.missing_notes(path.n_samples),
    ]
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


class _WithTarget(DerivedSource):
    """A source with an array as its last column."""

    def __init__(self, source: Source, target: Floats) -> None:
        if not source.rows_known:
            raise OptionError(
                "The rows of this data are not counted yet, so an array cannot be matched to them. "
                "Make the target a column of the data, and give its name."
            )
        if target.shape != (source.n_rows,):
            raise OptionError(
                f"The target has shape {target.shape}, but the data has {source.n_rows} rows. Give "
                "one number per row, or a column's name."
            )
        super().__init__(source)
        self._target = target
        self.n_columns, self.names = source.n_columns + 1, None
        self.dtype, self.sliceable, self.copies_blocks = FLOAT64, False, True

    def split(self, count: int, axis: Axis = "rows") -> Sequence[Part]:
        return [changed(part, partial(_append, self._target)) for part in self.inner.split(count)]

    def select(self, positions: Positions) -> Source:
        return self.inner.select(positions)

    def column_label(self, position: int) -> str:
        last = position == self.inner.n_columns
        return "of the target" if last else self.inner.column_label(position)


def _append(target: Floats, block: Block) -> Block:
    values = to_host(block.values)
    column = target[block.start : block.start + values.shape[0], None]
    if not is_sparse(values):
        return block._replace(values=np.hstack([values, column]))
    from scipy.sparse import csr_array, hstack

    return block._replace(values=hstack([values, csr_array(column)], format="csr"))
