"""The result of a fit."""

import math
import os
from collections.abc import Generator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from gpupca.model.recipe import NEWEST_VERSION, Features, Recipe
from gpupca.model.transform import Out, Transformer
from gpupca.options.fit import Missing, RunOptions
from gpupca.outputs import Table
from gpupca.outputs.printing import table_lines
from gpupca.outputs.tables import variance_table
from gpupca.sources import Block, Source, as_source
from gpupca.storage.archive import read_archive, stored_floats, write_archive
from gpupca.support.arrays import Array, Floats
from gpupca.support.wording import component_names

FORMAT = "gpupca model"

_TABLE_ROWS = 15


@dataclass(frozen=True)
class Diagnostics:
    """How a model was computed."""

    solver: str
    """The solver that gave the answer."""
    device: str
    precision: str
    passes: int
    """Reads of the whole data."""
    error: float
    """A bound on the largest relative error among the variances."""
    seconds: float
    reason: str
    """Why this solver and device were used."""
    notes: tuple[str, ...] = ()
    """How the data was read, such as which columns were left out."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", tuple(map(str, self.notes)))


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Principal components. It never changes, and its arrays are read-only float64 NumPy."""

    components: Floats
    """k x d, orthonormal rows, in order of falling variance."""
    explained_variance: Floats
    total_variance: float
    """Of all the columns, after scaling."""
    n_samples: int | float
    """The rows used, or the sum of their weights."""
    recipe: Recipe
    centered: bool
    scaled: bool
    whiten: bool
    diagnostics: Diagnostics
    input_paths: tuple[str, ...] = ()
    """The files that were fitted, which no output of the model replaces. They are not saved."""

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.flags.writeable = False

    @property
    def mean(self) -> Floats:
        """What is subtracted from each column; zeros with `center=False`."""
        return self.recipe.mean

    @property
    def scale(self) -> Floats:
        """What each column is divided by; ones with `scale=False`, and for constant columns."""
        return self.recipe.scale

    @property
    def column_variance(self) -> Floats:
        """Of each column about `mean`, before scaling."""
        return self.recipe.variance

    @property
    def fill(self) -> Floats | None:
        """What replaces a missing value with `missing="mean"`."""
        return self.recipe.fill

    @property
    def missing(self) -> Missing:
        return self.recipe.missing

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self.recipe.features.names

    @property
    def columns(self) -> tuple[int, ...] | None:
        """Where the features were among the input's columns, if they were chosen."""
        return self.recipe.features.positions

    @property
    def n_input_columns(self) -> int:
        return self.recipe.features.n_input_columns

    @property
    def steps(self) -> tuple[str, ...]:
        return self.recipe.features.steps

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return int(self.components.shape[1])

    @property
    def component_names(self) -> tuple[str, ...]:
        return component_names(self.n_components)

    @property
    def explained_variance_ratio(self) -> Floats:
        """Each variance as a share of `total_variance`."""
        return self.explained_variance / (self.total_variance or 1.0)

    @property
    def singular_values(self) -> Floats:
        return np.sqrt(self.explained_variance) * math.sqrt(self.n_samples - 1)

    def transform(self, data: Any, *, out: Out = None, **run: Unpack[RunOptions]) -> Any:
        """The scores of `data`, as the kind of array or frame that was given: lazy for Dask.

        Named columns are matched by name. Sparse data and files give a NumPy array. With `out`,
        the scores and row ids are streamed to that file, and its path is returned.
        `memory`, `client` and `progress` are as for `fit`.
        """
        return self.transformer.transform(data, out, **run)

    def inverse_transform(self, scores: Any, *, out: Out = None, **run: Unpack[RunOptions]) -> Any:
        """The rows that `scores` stand for, in the original units. Options as for `transform`."""
        return self.transformer.inverse_transform(scores, out, **run)

    def transform_blocks(self, data: Any, **run: Unpack[RunOptions]) -> Generator[Block]:
        """The scores in row order, a block at a time, with `.values`, `.start` and `.ids`."""
        return self.transformer.blocks(data, **run)

    def features(self, data: Any) -> Source:
        """The columns of `data` that the model uses, in its order. Nothing is read yet."""
        return self.recipe.features.columns_of(as_source(data))

    def truncated(self, count: int) -> "Model":
        """The same model with its first `count` components."""
        if count >= self.n_components:
            return self
        # A view would keep the other components alive.
        components, variances = self.components[:count].copy(), self.explained_variance[:count]
        return replace(self, components=components, explained_variance=variances)

    def with_features(self, **changes: Any) -> "Model":
        """The same model with other `Features`, such as `names`."""
        features = replace(self.recipe.features, **changes)
        return replace(self, recipe=replace(self.recipe, features=features))

    def variance_table(self) -> Table:
        table = variance_table(self.explained_variance, self.total_variance)
        return replace(table, inputs=self.input_paths)

    def lines(self, most_rows: int = _TABLE_ROWS) -> list[str]:
        """The model as it is printed, without the notes."""
        how = self.diagnostics
        return [
            f"PCA of {self.n_samples:,.15g} rows x {self.n_features:,} "
            f"{'scaled ' * self.scaled}columns{', after ' * bool(self.steps)}"
            + ", ".join(self.steps),
            *table_lines(self.variance_table(), most_rows),
            f"{how.solver} solver on {how.device}, {how.passes} pass{'es' * (how.passes != 1)}, "
            f"{how.seconds:.2g} s, estimated error {how.error:.0e}",
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, whole or not at all. `gpupca.load` reads it."""
        version = self.recipe.features.version
        write_archive(path, FORMAT, version, *self.to_parts(), self.input_paths)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """The model as JSON-ready values and plain arrays, to store inside another file."""
        names = ("total_variance", "n_samples", "centered", "scaled", "whiten", "missing")
        header = {name: getattr(self, name) for name in names} | self.recipe.features.to_header()
        return header | {"diagnostics": asdict(self.diagnostics)}, self._arrays()

    @classmethod
    def from_parts(
        cls,
        header: Mapping[str, Any],
        arrays: Mapping[str, Array],
        input_paths: tuple[str, ...] = (),
    ) -> "Model":
        """Undo `to_parts`. Raises KeyError, TypeError or ValueError if the parts do not fit."""
        components = stored_floats(arrays, "components", None, None)
        count, width = components.shape
        recipe = Recipe(
            Features.from_header(header, width),
            header["missing"],
            stored_floats(arrays, "fill", width) if header["missing"] == "mean" else None,
            *(stored_floats(arrays, name, width) for name in ("mean", "scale", "column_variance")),
        )
        recipe.check()
        model = cls(
            components=components,
            explained_variance=stored_floats(arrays, "explained_variance", count),
            total_variance=float(header["total_variance"]),
            n_samples=header["n_samples"],
            recipe=recipe,
            centered=bool(header["centered"]),
            scaled=bool(header["scaled"]),
            whiten=bool(header["whiten"]),
            diagnostics=Diagnostics(**header["diagnostics"]),
            input_paths=input_paths,
        )
        if not (model.explained_variance.min() >= 0 and model.n_samples > 1):
            raise ValueError("its parts contradict each other")
        return model

    def __repr__(self) -> str:
        return "\n".join([*self.lines(), *self.diagnostics.notes])

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_parts, (*self.to_parts(), self.input_paths)

    @cached_property
    def transformer(self) -> Transformer:
        units = np.sqrt(self.explained_variance) if self.whiten else np.ones(self.n_components)
        return Transformer(self.recipe, self.components, units, self.input_paths)

    def _arrays(self) -> dict[str, Floats]:
        names = ("components", "explained_variance", "mean", "scale", "column_variance", "fill")
        return {name: array for name in names if (array := getattr(self, name)) is not None}


def load_model(path: str | os.PathLike[str]) -> Model:
    with read_archive(path, FORMAT, NEWEST_VERSION) as (header, arrays):
        return Model.from_parts(header, arrays)
