"""`partial_fit` and `sample_weight`, against a float64 SVD of all the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.exceptions import NotFittedError

import gpupca
from gpupca import PCA
from tests.estimator.test_drop_in import table
from tests.support.reference import reference


def assert_exact(pca, data, weights=None, rtol=1e-8):
    truth, count = reference(data, weights=weights), pca.n_components_
    assert_allclose(pca.explained_variance_, truth.variances[:count], rtol=rtol)
    shares = truth.variances[:count] / truth.variances.sum()
    assert_allclose(pca.explained_variance_ratio_, shares, rtol=rtol)
    assert_allclose(pca.components_, truth.components[:count], atol=100 * rtol)
    assert_allclose(pca.mean_, truth.mean, rtol=rtol, atol=1e-12)


def in_batches(pca, data, cuts, weights=None):
    for rows in np.split(np.arange(data.shape[0]), cuts):
        pca.partial_fit(data[rows], sample_weight=None if weights is None else weights[rows])
    return pca


@settings(max_examples=25)
@given(
    st.sampled_from([5, 12, 90]),
    st.sets(st.integers(1, 59), max_size=6),
    st.booleans(),
    st.integers(0, 99),
)
def test_any_batches_give_the_fit_of_all_rows(columns, cuts, weighted, seed):
    data = table(60, columns, seed) + np.linspace(0, 9, 60)[:, None]
    weights = np.random.default_rng(seed).choice([0, 0.4, 1, 3], 60) if weighted else None
    pca = in_batches(PCA(3), data, sorted(cuts), weights)
    assert_exact(pca, data, weights)
    whole = PCA(3).fit(data, sample_weight=weights)
    assert pca.noise_variance_ == pytest.approx(whole.noise_variance_)
    assert pca.n_samples_ == pytest.approx(whole.n_samples_)


@pytest.mark.parametrize("n_components", [None, 0.9, "mle"])
def test_the_count_follows_all_the_rows(n_components):
    data = table(500, 10)
    pca = in_batches(PCA(n_components, whiten=True), data, [3, 200])
    peer = decomposition.PCA(n_components, whiten=True, svd_solver="full")
    assert_allclose(pca.transform(data), peer.fit_transform(data), atol=1e-8)


def test_tiny_variances_and_huge_means_survive_many_batches():
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    data = rng.standard_normal((3000, 6)) * np.geomspace(1e3, 1e-5, 6) @ turn + 1e6
    assert_exact(in_batches(PCA(), data, range(30, 3000, 30)), data, rtol=1e-6)


def test_a_long_sparse_batch_and_a_constant_column():
    data = np.random.default_rng(0).poisson([0.2, 0.5, 1, 2], (90_000, 4)).astype(float)
    data[:, 1] = 14.62
    pca = PCA().partial_fit(scipy.sparse.csr_array(data))
    assert_allclose(pca.explained_variance_, [*reference(data).variances[:3], 0], rtol=1e-9)


def test_single_rows_wait_until_there_are_enough():
    data, pca = table(8, 5), PCA(3)
    in_batches(pca, data[:2], [1])
    with pytest.raises(NotFittedError, match="too few rows"):
        pca.transform(data)
    assert_exact(in_batches(pickle.loads(pickle.dumps(pca)), data[2:], range(1, 6)), data)


def test_a_bad_batch_loses_nothing():
    data = table(100, 4)
    pca = PCA(2).partial_fit(data[:50])
    with pytest.raises(gpupca.InputError, match="infinity at row 1"):
        pca.partial_fit([[0, 0, 0, 0], [1, np.inf, 1, 1]])
    assert_exact(pca.partial_fit(data[50:]), data)


def test_partial_fit_continues_a_fit_exactly_or_refuses():
    data = table(2000, 10)
    assert_exact(PCA().fit(data[:1000]).partial_fit(data[1000:]), data)
    assert_exact(PCA(2).fit(data[:50]).partial_fit(data[50:]), data)
    with pytest.raises(gpupca.OptionError, match="first batch to partial_fit"):
        PCA(2).fit(data[:1000]).partial_fit(data[1000:])
    assert_exact(PCA(2).partial_fit(data[:50]).fit(data[50:]), data[50:])


@pytest.mark.parametrize("shape", [(700, 12), (10, 40)])
def test_whole_weights_repeat_rows(shape):
    data = table(*shape)
    weights = np.random.default_rng(1).integers(0, 4, len(data))
    repeated = data.repeat(weights, axis=0)
    ours = PCA(3).fit(data, sample_weight=weights)
    peer = decomposition.PCA(3, svd_solver="full").fit(repeated)
    assert_allclose(ours.transform(data), peer.transform(data), atol=1e-9)
    assert_allclose(ours.singular_values_, peer.singular_values_)
    assert ours.score(data, sample_weight=weights) == pytest.approx(peer.score(repeated))


def test_weights_that_are_not_counts_are_refused():
    with pytest.raises(gpupca.OptionError, match="rescale"):
        PCA().fit(table(8, 3), sample_weight=np.full(8, 1 / 8))


@pytest.mark.parametrize("seed", range(8))
def test_batches_of_collinear_columns(seed):
    shares = np.random.default_rng(seed).dirichlet(np.ones(38), 189)
    assert_exact(in_batches(PCA(2), shares, [50, 100, 150]), shares)


def test_the_errors_of_many_batches_stay_within_the_promise():
    rng = np.random.default_rng(1)
    turn = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    data = rng.standard_normal((6000, 12)) * np.geomspace(1, 1e-7, 12) @ turn + 3
    pca = in_batches(PCA(), data, np.arange(20, 6000, 20))
    assert_allclose(pca.explained_variance_, reference(data).variances, rtol=1e-4)


def test_weights_that_sum_to_one_but_for_rounding_fit_nothing():
    pca = PCA(2).partial_fit(table(500, 4), sample_weight=np.full(500, 1.000001 / 500))
    with pytest.raises(NotFittedError):
        pca.transform(table(1, 4))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array, pd.DataFrame])
def test_an_empty_batch_changes_nothing(form):
    data = np.random.default_rng(0).standard_normal((40, 5))
    pca = PCA(2).partial_fit(form(data[:0]))
    with pytest.raises(NotFittedError):
        pca.transform(data)
    for rows in (data[:20], data[:0], data[20:], data[:0]):
        pca.partial_fit(form(rows), sample_weight=np.ones(len(rows)))
    assert_exact(pca, data)
    with pytest.raises(ValueError, match="4 features"):
        pca.partial_fit(form(data[:0, :4]))


def test_batches_of_integers_beyond_float64():
    small = np.random.default_rng(0).integers(0, 100, (60, 3)) * [1, 2, 3]
    pca = PCA()
    for rows in np.split(small + 2**61 + 1, 3):
        pca.partial_fit(rows)
    assert_allclose(pca.explained_variance_, reference(small).variances, rtol=1e-8)


@pytest.mark.parametrize(
    ("dtype", "noise"), [("f4", 1), ("f4", 1e-3), ("f8", 1e-5), ("f8", 1e-9), ("f8", 0)]
)
@pytest.mark.parametrize("shape", [(20_000, 100), (300, 2000)])
def test_the_noise_variance_keeps_the_promise(shape, dtype, noise):
    rng = np.random.default_rng(0)
    data = rng.integers(-9, 9, (shape[0], 5)) @ rng.integers(-9, 9, (5, shape[1]))
    data = (data + noise * rng.standard_normal(shape)).astype(dtype)
    pca = PCA(5).fit(data)
    expected = reference(data).variances[5:].mean() if noise else 0
    assert_allclose(pca.noise_variance_, expected, rtol=1e-4)
    assert pca.components_.shape == (5, shape[1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_data_of_just_that_rank_needs_no_other_component(dtype):
    rows = scipy.sparse.random_array((6, 50_000), density=4e-4, rng=0, dtype=dtype).tocsr()
    pca = PCA(5).fit(rows[np.arange(50_000) % 6])
    assert (pca.noise_variance_, pca.model_.diagnostics.solver) == (0, "randomized")


def test_a_fit_with_a_far_mean_is_continued_exactly():
    data = 1.7e9 + 1e-4 * np.random.default_rng(0).standard_normal((60, 3)) * [1, 2, 3]
    assert_exact(PCA().fit(data[:30]).partial_fit(data[30:]), data)


@pytest.mark.parametrize(("row", "weight", "value"), [(0, 1e-30, 1e15), (17, 1e30, 1.0)])
def test_one_extreme_weight_in_a_batch(row, weight, value):
    data, weights = np.random.default_rng(0).standard_normal((60, 3)), np.ones(60)
    data[row], weights[row] = value, weight
    pca = PCA().partial_fit(data[:30], sample_weight=weights[:30]).partial_fit(data[30:])
    assert_allclose(pca.explained_variance_, reference(data, weights=weights).variances, rtol=1e-8)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="there is no extended precision")
def test_a_mixed_frame_keeps_its_large_integers():
    small = np.random.default_rng(0).integers(0, 100, (60, 2))
    frame = pd.DataFrame({"time": small[:, 0] + 2**61, "size": small[:, 1] * 1.0})
    assert_allclose(PCA().fit(frame).explained_variance_, reference(small).variances, rtol=1e-8)
