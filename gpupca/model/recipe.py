"""All that happens to a row before it is projected: columns, steps, fill, centre and scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

import numpy as np

from gpupca.engine.passes.prepare import choose_shift, less
from gpupca.engine.passes.projection import Projection
from gpupca.model.steps import check_steps, with_steps
from gpupca.options.fit import Missing
from gpupca.sources import Source, match_columns
from gpupca.support.arrays import FLOAT32, FLOAT64, Array, DType, Floats, working_precision
from gpupca.support.wording import variable_name

NEWEST_VERSION = 2
"""Of every file that stores a recipe. Version 2 adds the steps."""

# Centring after the product costs under two bits while the means are within this many deviations.
_SLACK = 3.0
# Factors beyond this range could overflow or vanish in float32 products.
_FLOAT32_FACTORS = (1e-30, 1e30)


@dataclass(frozen=True)
class Features:
    """The part of a recipe that is known before the data is read."""

    count: int
    names: tuple[str, ...] | None
    positions: tuple[int, ...] | None
    """Where they were among the input's columns, if they were chosen."""
    n_input_columns: int
    steps: tuple[str, ...] = ()

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """What results call them."""
        names = self.names or [None] * self.count
        return tuple(map(variable_name, names, self.positions or range(self.count)))

    @property
    def version(self) -> int:
        """The oldest format that holds them. A release must refuse steps that it would ignore."""
        return NEWEST_VERSION if self.steps else 1

    def columns_of(self, source: Source) -> Source:
        """In the order of the fit, and before the steps. Nothing is read yet."""
        return match_columns(source, self.count, self.names, self.positions, self.n_input_columns)

    def of(self, source: Source) -> Source:
        return with_steps(self.columns_of(source), self.steps)

    def to_header(self) -> dict[str, Any]:
        return {
            "feature_names": self.names,
            "columns": self.positions,
            "n_input_columns": self.n_input_columns,
            "steps": self.steps,
        }

    @classmethod
    def from_header(cls, header: Mapping[str, Any], count: int) -> "Features":
        names, positions = header["feature_names"], header["columns"]
        if any(items is not None and len(items) != count for items in (names, positions)):
            raise ValueError("its parts contradict each other")
        steps = tuple(map(str, header.get("steps", ())))
        check_steps(steps)
        return cls(
            count,
            None if names is None else tuple(map(str, names)),
            None if positions is None else tuple(map(int, positions)),
            int(header["n_input_columns"]),
            steps,
        )


@dataclass(frozen=True, eq=False)
class Recipe:
    """Its vectors describe the features after their steps."""

    features: Features
    missing: Missing
    fill: Floats | None
    mean: Floats
    scale: Floats
    variance: Floats
    """About `mean`, before scaling."""

    def check(self) -> None:
        """Raise ValueError for a stored recipe that no fit can have given."""
        if not (self.missing in get_args(Missing) and self.scale.min() > 0 <= self.variance.min()):
            raise ValueError("its parts contradict each other")

    def matrix(self, directions: Floats) -> Floats:
        """What centred rows are multiplied by, for their scores along rows in the scaled space."""
        return np.divide(directions.T, self.scale[:, None], order="C")

    def projection(
        self,
        matrix: Floats,
        source: Source,
        precision: DType,
        constant: float = 0.0,
        slack: float = _SLACK,
    ) -> Projection:
        """`(rows - mean) @ matrix + constant` in `precision`, for rows after their steps."""
        data = working_precision(source.dtype)
        inner = product_precision(np.promote_types(data, precision), matrix)
        shift = self._shift(matrix, inner, slack, source.stored is not None)
        bias = ((0.0 if shift is None else shift) - self.mean) @ matrix + constant
        matrix = matrix.astype(inner, copy=False)
        return Projection(precision, matrix, bias, shift, self.fill, self.missing == "drop")

    def standardised(self, rows: Array) -> Floats:
        """Dense rows on the host, filled, centred and scaled in float64."""
        if self.fill is not None and rows.dtype.kind == "f":
            rows = np.where(np.isfinite(rows), rows, self.fill)
        scaled = less(rows, self.mean)
        scaled /= self.scale
        return scaled

    def _shift(self, matrix: Floats, precision: DType, slack: float, sparse: bool) -> Floats | None:
        """None, which saves a copy of each block, unless a score would lose digits."""
        with np.errstate(all="ignore"):
            of_means, of_spreads = (
                np.einsum("i,ij,ij->j", squares, matrix, matrix)
                for squares in (np.square(self.mean), self.variance)
            )
            near = np.isfinite(of_means) & (of_means <= slack**2 * of_spreads)
        spread = np.sqrt(self.variance)
        return None if near.all() else choose_shift(self.mean, spread, precision, slack, sparse)


def product_precision(wanted: DType, matrix: Floats) -> DType:
    low, high = _FLOAT32_FACTORS
    fits = wanted == FLOAT32 and low < max(matrix.max(), -matrix.min()) < high
    return FLOAT32 if fits else FLOAT64
