"""Whether the variables are correlated enough for PCA to summarise them."""

from dataclasses import dataclass

import numpy as np

from gpupca.model import Model
from gpupca.support.arrays import Floats
from gpupca.support.wording import listed

_INVOLVED = 1e-6


@dataclass(frozen=True, eq=False)
class Adequacy:
    """The Kaiser-Meyer-Olkin measure and Bartlett's test of sphericity."""

    kmo: float
    """From 0 to 1. Below 0.5, the variables share too little."""
    kmo_by_variable: Floats
    """NaN for a constant column."""
    chi2: float
    df: int
    p_value: float
    """Of the hypothesis that no two variables are correlated."""


def adequacy_of(model: Model) -> Adequacy | str:
    """From a model with all components; otherwise, the reason why there is none."""
    live = model.column_variance > 0
    size = int(live.sum())
    if not model.centered:
        return "they rest on correlations, and the data was not centred"
    if size < 2:
        return "they take at least 2 columns that vary"
    if model.n_samples <= size:
        return (
            f"{model.n_samples:,.15g} rows are too few for {size:,} variables, which makes the "
            "correlation matrix singular"
        )
    if model.n_components < size:
        return f"they take all {size:,} components, and only {model.n_components:,} were computed"
    positive = model.explained_variance > 0
    vectors, variances = model.components[positive][:, live], model.explained_variance[positive]
    if len(variances) < size:
        involved = np.flatnonzero(live)[1 - np.square(vectors).sum(axis=0) > _INVOLVED]
        names = listed([model.recipe.features.variables[position] for position in involved])
        return f"the correlation matrix is singular, since an exact relation ties together {names}"

    from scipy.special import chdtrc

    covariance = (vectors.T * variances) @ vectors
    plain, partial = map(_squared_correlations, (covariance, (vectors.T / variances) @ vectors))
    log_determinant = np.log(variances).sum() - np.log(covariance.diagonal()).sum()
    chi2 = max(0.0, float(-(model.n_samples - 1 - (2 * size + 5) / 6) * log_determinant))
    df = size * (size - 1) // 2
    by_variable = np.full(model.n_features, np.nan)
    with np.errstate(invalid="ignore"):
        by_variable[live] = plain / (plain + partial)
        kmo = float(plain.sum() / (plain.sum() + partial.sum()))
    return Adequacy(kmo, by_variable, chi2, df, float(chdtrc(df, chi2)))


def _squared_correlations(matrix: Floats) -> Floats:
    """Each variable's sum over the others."""
    deviations = np.sqrt(matrix.diagonal())
    squares = np.square(matrix / deviations / deviations[:, None])
    np.fill_diagonal(squares, 0)
    return np.asarray(squares.sum(axis=1))
