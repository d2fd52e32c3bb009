"""Every analysis on rows as they come, against the float64 reference of the promise."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis
from gpupca.report import make_report
from tests.support.real_rows import draw
from tests.support.reference import assert_promise, reference


def drawn(seed):
    """Dense rows, a number of components, the options, and the rows as the reference has them."""
    data, count, options, _ = draw(seed, 150_000)
    data = data.toarray() if scipy.sparse.issparse(data) else data
    options = {"scale": options.get("scale", False), "weights": options.get("weights")}
    truth = reference(data, **options)
    count = min(
        count if isinstance(count, int) else 5,
        5,
        int(np.count_nonzero(truth.variances > 1e-9 * truth.variances[0])),
    )
    return data, count, options, truth


SEEDS = pytest.mark.parametrize("seed", range(500, 516))


@SEEDS
def test_the_models_of_the_analyses(seed):
    data, count, options, truth = drawn(seed)
    found, watch = (
        analysis.interpret(data, count, **options),
        analysis.monitor(data, count, **options),
    )
    ranking, groups = (
        analysis.rank(data, count, **options),
        analysis.cluster(data, 1, count, **options),
    )
    report = make_report(data, count, **options)
    for result in (found, watch, ranking, groups, report.interpretation):
        assert_promise(result.model, data, **options)

    scaled = (data.astype(np.float64) - truth.mean) / truth.scale
    lengths = np.linalg.norm(scaled, axis=1)

    def assert_scores(scores, directions, rows=slice(None)):
        misses = np.abs(scores - scaled[rows] @ directions.T).max(axis=1)
        assert (misses <= 1e-4 * (lengths[rows] + np.sqrt(truth.variances[0]))).all()

    assert_scores(found.rows().scores, found.model.components)
    assert_scores(groups.scores, groups.model.components)
    assert_scores(ranking.scores[:, None], ranking.weights[None], ranking.rows)
    assert_scores(report.sample.values, report.plotted.model.components, report.sample.positions)
    check, components = watch.check(data), watch.model.components
    scores = scaled @ components.T
    spe = np.square(scaled - scores @ components).sum(axis=1)
    assert_allclose(check.t2, scores**2 @ (1 / truth.variances[:count]), 1e-3, 1e-3)
    assert_allclose(check.spe, spe, 1e-3, 1e-8 * truth.variances[0])


@SEEDS
def test_correlations_and_chosen_columns(seed):
    data, count, options, truth = drawn(seed)
    rows = truth.prepared[:, :300]
    lengths = np.linalg.norm(rows, axis=0)
    found = analysis.correlate(data[:, :300], **options).matrix
    varies = ~np.isnan(found.diagonal())
    unit = rows[:, varies] / lengths[varies]
    assert_allclose(found[np.ix_(varies, varies)], unit.T @ unit, atol=1e-4)

    chosen = analysis.select(data, count, **options)
    assert_allclose(chosen.explained_variance, truth.variances[:count], 1e-4)
    basis = np.linalg.qr(truth.prepared[:, chosen.positions]).Q
    explained = np.square(basis.T @ truth.prepared).sum(axis=1).cumsum() / truth.variances.sum()
    assert_allclose(chosen.explained, explained, 1e-3)


@SEEDS
def test_regression_and_the_estimator(seed):
    data, count, options, truth = drawn(seed)
    weights = np.ones(len(data)) if options["weights"] is None else options["weights"]
    scores = (data.astype(np.float64) - truth.mean) / truth.scale @ truth.components[0]
    # It follows from the first component alone, so a near tie among later ones cannot matter.
    found = analysis.regress(data, 3 + scores, count, **options)
    assert_allclose(
        found.explained_variance_ratio, truth.variances[:count] / truth.variances.sum(), 1e-4
    )
    misses = np.average(np.square(found.predict(data) - 3 - scores), weights=weights)
    assert misses <= 1e-4 * truth.variances[0]

    pca = gpupca.PCA(count).fit(data, sample_weight=options["weights"])
    assert_promise(pca.model_, data, weights=options["weights"])
