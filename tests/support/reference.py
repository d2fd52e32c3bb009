"""The independent reference, a float64 SVD, and the accuracy promise as an assertion."""

from typing import NamedTuple

import numpy as np
import scipy.sparse


class Reference(NamedTuple):
    variances: np.ndarray
    components: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    prepared: np.ndarray
    """Centred, scaled, weighted and divided by sqrt(n - 1)."""


def _column_sums(values):
    """NumPy adds in pairs only along contiguous memory. One long chain would round too much."""
    return np.asfortranarray(values).sum(axis=0)


def _svd(values):
    """Long data is first reduced piece by piece, since repeated values round alike in long sums."""
    short, long = sorted(values.shape)
    pieces = long // max(512, 4 * short)
    if pieces < 2:
        return np.linalg.svd(values, full_matrices=False)[1:]
    if len(values) == long:
        return _svd(np.vstack([np.linalg.qr(rows, "r") for rows in np.array_split(values, pieces)]))
    factors = [np.linalg.qr(columns) for columns in np.array_split(values.T, pieces)]
    singular, reduced = _svd(np.hstack([factor.R.T for factor in factors]))
    parts = zip(np.hsplit(reduced, pieces), factors, strict=True)
    return singular, np.hstack([part @ factor.Q.T for part, factor in parts])


def _svd_of_distinct_columns(values):
    """Copies of a column round alike too, and would seem to leave some variance between them."""
    odd = np.random.default_rng(0).integers(1 << 62, size=(len(values), 1), dtype=np.uint64) * 2 + 1
    keys = (values.view(np.uint64) * odd).sum(axis=0)
    _, first, which, copies = np.unique(keys, True, True, True)
    if len(first) == len(keys) or not np.array_equal(values[:, first[which]], values):
        return _svd(values)
    singular, components = _svd(values[:, first] * np.sqrt(copies))
    rest = min(values.shape) - len(singular)
    components = (components / np.sqrt(copies))[:, which]
    return np.pad(singular, (0, rest)), np.pad(components, [(0, rest), (0, 0)])


def reference(data, *, center=True, scale=False, weights=None):
    data = data.toarray() if scipy.sparse.issparse(data) else data
    values = np.asarray(data)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    values, weights = values[weights > 0], weights[weights > 0]
    mean = np.zeros(values.shape[1])
    if center and values.dtype.kind in "iu" and np.abs(values.astype(float)).max() > 2**53:
        # Python's integers subtract exactly.
        mean, values = values[0].astype(float), values.astype(object) - values[0].astype(object)
    values = values.astype(np.float64)
    # Subtracting a row first, then the mean twice, leaves no rounding of a large mean behind.
    for step in range(3 * center):
        offset = values[weights.argmax()].copy()
        if step:
            offset = _column_sums(values * weights[:, None]) / weights.sum()
        values -= offset
        mean += offset
    reach = np.abs(values).max(axis=0)
    values *= np.sqrt(weights / (weights.sum() - 1))[:, None]
    spread = np.sqrt(_column_sums(np.square(values)))
    if scale and np.asarray(data).dtype.kind == "f":
        # The promise's definition of a column that is constant but for rounding.
        rounding = _epsilon(data) * np.abs(mean)
        constant = (spread <= rounding / 2) & (reach <= 4 * rounding)
        values[:, constant], spread[constant] = 0, 0
    divisor = np.where(spread > 0, spread, 1.0) if scale else np.ones(len(spread))
    values /= divisor
    singular, components = _svd_of_distinct_columns(values)
    leaders = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
    return Reference(singular**2, components * np.sign(leaders)[:, None], mean, divisor, values)


def _slack(truth, count):
    """What the reference's own rounding does to each variance."""
    blur = 32 * 2.0**-52 * np.sqrt(truth.variances[0])
    return blur * (2 * np.sqrt(truth.variances[:count]) + blur)


def variance_errors(model, truth):
    """The relative errors of the variances that are not reported as zero."""
    found, count = model.explained_variance, model.n_components
    misses = np.maximum(np.abs(found - truth.variances[:count]) - _slack(truth, count), 0)
    return misses[found > 0] / found[found > 0]


def assert_promise(model, data, *, tol=1e-4, **options):
    """Hold `model` to the promise on `data`. Returns the reference."""
    truth = reference(data, **options)
    count = model.n_components
    found, true, vectors = model.explained_variance, truth.variances[:count], model.components
    epsilon = _epsilon(data)
    slack = _slack(truth, count)

    zero = found == 0
    sizes = np.square(truth.prepared).sum(axis=0) + np.square(truth.mean / truth.scale)
    flat = (8 * epsilon) ** 2 * (np.square(vectors) @ sizes)
    assert (true[zero] <= flat[zero] + slack[zero]).all(), "a variance is wrongly zero"
    errors = variance_errors(model, truth)
    assert errors.max(initial=0) <= tol, f"a variance is off by {errors.max():.1e}"
    assert errors.max(initial=0) <= model.diagnostics.error, (
        f"the error is {errors.max():.1e}, but {model.diagnostics.error:.1e} was claimed"
    )
    assert model.diagnostics.error <= tol

    np.testing.assert_allclose(vectors @ vectors.T, np.eye(count), atol=1e-9)
    images = (truth.prepared @ vectors.T).T @ truth.prepared
    residuals = np.linalg.norm(images - found[:, None] * vectors, axis=1)
    assert (residuals <= np.sqrt(tol) * found + 64 * epsilon * truth.variances[0]).all()
    np.testing.assert_allclose(model.total_variance, truth.variances.sum(), rtol=max(tol, 1e-11))
    spread = np.linalg.norm(truth.prepared, axis=0) * truth.scale
    varies = model.column_variance > 0
    np.testing.assert_allclose(model.column_variance[varies], spread[varies] ** 2, max(tol, 1e-11))
    assert (spread <= 3 * epsilon * np.abs(truth.mean))[~varies].all(), (
        "a column is wrongly constant"
    )
    shares = true / (truth.variances.sum() or 1.0)
    allowed = tol * model.explained_variance_ratio + slack / (model.total_variance or 1.0)
    assert (np.abs(model.explained_variance_ratio - shares) <= allowed)[~zero].all()
    assert (np.abs(model.mean - truth.mean) <= 1e-5 * spread + 1e-15 * np.abs(truth.mean)).all()
    return truth


def _epsilon(data):
    dtype = np.dtype(getattr(data, "dtype", None) or np.asarray(data).dtype)
    return 2.0**-23 if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else 2.0**-52
