"""The result of a fit."""

import math
import os
from collections.abc import Generator, Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Unpack, get_args

import numpy as np

from gpupca.engine.passes.projection import Then
from gpupca.model.transform import Mapper, Out, RunOptions
from gpupca.options.fit import Missing
from gpupca.sources import Block, Source, as_source
from gpupca.storage.archive import read_archive, write_archive
from gpupca.support.arrays import Array, Floats

FORMAT = "gpupca model"
FORMAT_VERSION = 1

_TABLE_ROWS = 20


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
    mean: Floats
    """What is subtracted from each column; zeros with `center=False`."""
    scale: Floats
    """What each column is divided by; ones with `scale=False`, and for constant columns."""
    column_variance: Floats
    """Of each column about `mean`, before scaling."""
    fill: Floats | None
    """What replaces a missing value with `missing="mean"`."""
    total_variance: float
    """Of all the columns, after scaling."""
    n_samples: int | float
    """The rows used, or the sum of their weights."""
    feature_names: tuple[str, ...] | None
    centered: bool
    scaled: bool
    whiten: bool
    missing: Missing
    columns: tuple[int, ...] | None
    """Where the features were among the input's columns, if they were chosen."""
    n_input_columns: int
    diagnostics: Diagnostics
    input_paths: tuple[str, ...] = ()
    """The files that were fitted, which `save` will not replace. They are not saved."""

    def __post_init__(self) -> None:
        for array in self._arrays().values():
            array.flags.writeable = False

    @property
    def n_components(self) -> int:
        return len(self.components)

    @property
    def n_features(self) -> int:
        return int(self.components.shape[1])

    @property
    def component_names(self) -> tuple[str, ...]:
        return tuple(f"PC{number}" for number in range(1, self.n_components + 1))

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
        return self._mapper.transform(data, out, **run)

    def inverse_transform(self, scores: Any, *, out: Out = None, **run: Unpack[RunOptions]) -> Any:
        """The rows that `scores` stand for, in the original units. Options as for `transform`."""
        return self._mapper.inverse_transform(scores, out, **run)

    def transform_blocks(
        self, data: Any, *, then: Then | None = None, **run: Unpack[RunOptions]
    ) -> Generator[Block]:
        """The scores in row order, a block at a time, with `.values`, `.start` and `.ids`.

        `then(rows, scores)` runs beside the reading, and its result replaces the scores.
        """
        return self._mapper.blocks(data, then, **run)

    def features(self, data: Any) -> Source:
        """The columns of `data` that the model uses, in its order. Nothing is read yet."""
        return self._mapper.features(as_source(data))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to exactly `path`, whole or not at all. `gpupca.load` reads it."""
        write_archive(path, FORMAT, FORMAT_VERSION, *self.to_parts(), self.input_paths)

    def to_parts(self) -> tuple[dict[str, Any], dict[str, Floats]]:
        """The model as JSON-ready values and plain arrays, to store inside another file."""
        arrays = self._arrays()
        left_out = {*arrays, "fill", "input_paths"}
        names = [field.name for field in fields(self) if field.name not in left_out]
        header = {name: getattr(self, name) for name in names}
        return header | {"diagnostics": asdict(self.diagnostics)}, arrays

    @classmethod
    def from_parts(cls, header: Mapping[str, Any], arrays: Mapping[str, Array]) -> "Model":
        """Undo `to_parts`. Raises KeyError, TypeError or ValueError if the parts do not fit."""
        components = _checked(arrays, "components", None)
        count, width = components.shape
        names, columns = header["feature_names"], header["columns"]
        model = cls(
            components=components,
            explained_variance=_checked(arrays, "explained_variance", count),
            mean=_checked(arrays, "mean", width),
            scale=_checked(arrays, "scale", width),
            column_variance=_checked(arrays, "column_variance", width),
            fill=_checked(arrays, "fill", width) if header["missing"] == "mean" else None,
            total_variance=float(header["total_variance"]),
            n_samples=header["n_samples"],
            feature_names=None if names is None else tuple(map(str, names)),
            centered=bool(header["centered"]),
            scaled=bool(header["scaled"]),
            whiten=bool(header["whiten"]),
            missing=header["missing"],
            columns=None if columns is None else tuple(map(int, columns)),
            n_input_columns=int(header["n_input_columns"]),
            diagnostics=Diagnostics(**header["diagnostics"]),
        )
        lists_fit = all(items is None or len(items) == width for items in (names, columns))
        signs_fit = (
            model.scale.min()
            > 0
            <= min(model.explained_variance.min(), model.column_variance.min())
        )
        if not (
            lists_fit and signs_fit and model.n_samples > 1 and model.missing in get_args(Missing)
        ):
            raise ValueError("its parts contradict each other")
        return model

    def __repr__(self) -> str:
        ratios = self.explained_variance_ratio
        rows = [
            f"{name:<9} {variance:>13.6g} {ratio:>8.2%} {cumulative:>11.2%}"
            for name, variance, ratio, cumulative in zip(
                self.component_names, self.explained_variance, ratios, ratios.cumsum(), strict=True
            )
        ]
        if len(rows) > _TABLE_ROWS:
            rows[_TABLE_ROWS - 3 : -2] = ["..."]
        how = self.diagnostics
        return "\n".join(
            [
                f"PCA of {self.n_samples:,.15g} rows x {self.n_features:,} "
                f"{'scaled ' * self.scaled}columns",
                f"{'component':<9} {'variance':>13} {'share':>8} {'cumulative':>11}",
                *rows,
                f"{how.solver} solver on {how.device}, "
                f"{how.passes} pass{'es' * (how.passes != 1)}, "
                f"{how.seconds:.2g} s, estimated error {how.error:.0e}",
                *how.notes,
            ]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Model.from_parts, self.to_parts()

    @cached_property
    def _mapper(self) -> Mapper:
        return Mapper(self)

    def _arrays(self) -> dict[str, Floats]:
        names = ("components", "explained_variance", "mean", "scale", "column_variance", "fill")
        return {name: array for name in names if (array := getattr(self, name)) is not None}


def load_model(path: str | os.PathLike[str]) -> Model:
    with read_archive(path, FORMAT, FORMAT_VERSION) as (header, arrays):
        return Model.from_parts(header, arrays)


def _checked(arrays: Mapping[str, Array], name: str, length: int | None) -> Floats:
    array: Floats = np.asarray(arrays[name]).astype(np.float64, casting="equiv", copy=False)
    fits = array.ndim == 2 if length is None else array.shape == (length,)
    if not (fits and array.size and np.isfinite(array).all()):
        raise ValueError(f"{name} has the wrong shape or values that are not finite")
    return array
