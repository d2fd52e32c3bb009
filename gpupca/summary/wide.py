"""A few rows at a time of a covariance that is too large to form."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpupca.engine.passes.prepare import RowPreparation, choose_shift
from gpupca.engine.passes.product import Products
from gpupca.engine.passes.reader import Reader
from gpupca.support.arrays import FLOAT64, Floats, Positions, to_host

CovarianceRows: TypeAlias = Callable[[Positions], Floats]
"""Gives the covariances of some columns (rows) with all of them (columns)."""


def covariance_rows(
    reader: Reader,
    mean: Floats,
    variance: Floats,
    fill: Floats | None,
    n_samples: float,
    drop_missing: bool,
) -> CovarianceRows:
    """Each call of the result is a read. `reader` must work in float64."""
    sparse, varies = reader.source.stored is not None, variance > 0
    shift = choose_shift(mean, np.sqrt(variance), FLOAT64, 8.0, sparse)
    preparation = RowPreparation(FLOAT64, drop_missing, fill, shift)
    offset = mean - (0.0 if shift is None else shift)
    products = Products(reader, preparation, "rows", offset)

    def read(positions: Positions) -> Floats:
        picks = np.zeros((len(positions), len(varies)))
        picks[np.arange(len(positions)), positions] = varies[positions]
        with reader.backend.active():
            rows: Floats = to_host(products.normal_product(reader.backend.upload(picks)))
        return rows * (varies / (n_samples - 1))

    return read
