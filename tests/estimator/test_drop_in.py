"""gpupca.PCA beside scikit-learn's, and inside its tools."""

import inspect
import pickle
import tracemalloc

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import gpupca
from gpupca import PCA
from tests.support.reference import assert_promise


def table(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    return rng.standard_normal((rows, columns)) * np.geomspace(5, 0.2, columns) @ turn + 3


@estimator_checks.parametrize_with_checks([PCA(), PCA(2, whiten=True)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_scikit_learn_checks_of_names_and_frames(check):
    getattr(estimator_checks, check)("PCA", PCA())


def test_same_constructor_without_inheriting():
    def defaults(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    assert defaults(PCA) == defaults(decomposition.PCA)
    assert not issubclass(PCA, decomposition.PCA)


@pytest.mark.parametrize("shape", [(150, 4), (900, 20), (30, 200)])
@pytest.mark.parametrize("n_components", [1, 3, 0.8])
@pytest.mark.parametrize("whiten", [False, True])
def test_every_attribute_and_method_matches(shape, n_components, whiten):
    data, new = table(*shape), table(9, shape[1], seed=1)
    ours = PCA(n_components, whiten=whiten)
    theirs = decomposition.PCA(n_components, whiten=whiten, svd_solver="full")
    assert_allclose(ours.fit_transform(data), theirs.fit_transform(data), atol=1e-8)
    for name in vars(theirs):
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(new)
    assert_allclose(ours.transform(new), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    assert_array_equal(ours.get_feature_names_out(), theirs.get_feature_names_out())
    # Whitening is a matter of the scores, and must leave the density of the data alone.
    theirs.set_params(whiten=False)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new), rtol=1e-8)
    assert ours.score(new) == pytest.approx(theirs.score(new))


def test_score_with_every_component_is_the_normal_density():
    data = table(400, 6)
    normal = scipy.stats.multivariate_normal(data.mean(axis=0), np.cov(data.T))
    assert_allclose(PCA(whiten=True).fit(data).score_samples(data), normal.logpdf(data))


def test_score_is_finite_on_collinear_columns():
    data = table(100, 3)
    data = np.column_stack([data, data[:, 0], np.ones(100)])
    assert np.isfinite(PCA().fit(data).score_samples(data)).all()


def test_no_components_is_a_sphere_of_noise():
    data = table(900, 20)
    ours, theirs = PCA(0).fit(data), decomposition.PCA(0, svd_solver="full").fit(data)
    assert ours.transform(data).shape == (900, 0)
    assert ours.components_.shape == (0, 20)
    assert ours.score(data) == pytest.approx(theirs.score(data))


@settings(max_examples=30)
@given(st.integers(2, 14), st.integers(20, 300), st.floats(0.05, 2), st.integers(0, 999))
def test_mle_matches(columns, rows, noise, seed):
    rng = np.random.default_rng(seed)
    rank = rng.integers(1, columns + 1)
    data = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns))
    data += noise * rng.standard_normal(data.shape)
    assert PCA("mle").fit(data).n_components_ == decomposition.PCA("mle").fit(data).n_components_


def test_mle_on_constant_columns_tiny_units_and_ties():
    assert PCA("mle").fit(load_digits().data).n_components_ == 61
    wine = StandardScaler().fit_transform(load_wine().data)
    expected = decomposition.PCA("mle").fit(wine).n_components_
    assert PCA("mle").fit(wine * 1e-12).n_components_ == expected
    assert PCA("mle").fit(np.vstack([np.eye(4), -np.eye(4)])).n_components_ in (1, 2, 3)


@pytest.mark.parametrize("fitted", ["float32", "float64", "uint8"])
@pytest.mark.parametrize("given", ["float32", "float64", "int64"])
def test_dtypes_match(fitted, given):
    data = load_digits().data[:200]
    ours, theirs = (cls(3).fit(data.astype(fitted)) for cls in (PCA, decomposition.PCA))
    assert ours.components_.dtype == theirs.components_.dtype
    for method, values in [("transform", data), ("inverse_transform", data[:, :3])]:
        results = (getattr(pca, method)(values.astype(given)) for pca in (ours, theirs))
        assert len({result.dtype for result in results}) == 1


@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack", "randomized"])
def test_every_solver_keeps_the_promise_where_means_dwarf_the_spread(solver):
    data = (table(30_000, 30) + 1000).astype(np.float32)
    assert_promise(PCA(4, svd_solver=solver, copy=False).fit(data).model_, data)


@pytest.mark.parametrize(
    "convert",
    [scipy.sparse.csc_matrix, scipy.sparse.coo_array, np.ndarray.tolist, dask.array.from_array],
)
def test_other_containers(convert):
    data = table(300, 20)
    dense, other = PCA(3).fit(data), PCA(3).fit(convert(data))
    assert_allclose(np.asarray(other.transform(convert(data))), dense.transform(data), atol=1e-8)
    assert other.score(convert(data)) == pytest.approx(dense.score(data))


def test_edits_to_the_attributes_reach_the_scores():
    data = table(200, 5)
    pair = [cls(3).fit(data) for cls in (PCA, decomposition.PCA)]
    for pca in pair:
        pca.transform(data)
        pca.components_[1] *= -1
        pca.mean_ = np.zeros(5)
        pca.set_params(whiten=True)
    assert_allclose(*(pca.transform(data) for pca in pair), atol=1e-9)
    assert_allclose(*(pca.inverse_transform(data[:, :3]) for pca in pair), atol=1e-9)
    assert_allclose(*(pca.fit(data * 2).components_ for pca in pair), atol=1e-9)


def test_grid_search_over_a_pipeline_scores_the_same():
    data, classes = load_wine(return_X_y=True, as_frame=True)

    def search(pca):
        steps = make_pipeline(StandardScaler(), pca, LogisticRegression())
        grid = {"pca__n_components": [1, 3, 0.9, "mle"]}
        return GridSearchCV(steps.set_output(transform="pandas"), grid, cv=3).fit(data, classes)

    ours, theirs = search(PCA()), search(decomposition.PCA())
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    pd.testing.assert_frame_equal(
        ours.best_estimator_[:-1].transform(data), theirs.best_estimator_[:-1].transform(data)
    )


def test_pickle_keeps_the_fit_and_clone_drops_it():
    data = load_iris().data
    pca = PCA(2, whiten=True).fit(data)
    assert_array_equal(pickle.loads(pickle.dumps(pca)).transform(data), pca.transform(data))
    assert not hasattr(clone(pca), "components_")


def test_a_failed_refit_leaves_no_stale_model():
    pca = PCA(2).fit(table(50, 4))
    with pytest.raises(gpupca.InputError, match=r"\(NaN\) at row 2, column 1.*imputer"):
        pca.fit([[0, 1], [2, 3], [4, np.nan]])
    with pytest.raises(NotFittedError):
        pca.transform(np.ones((1, 2)))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_components": 6}, r"between 0 and min\(n_samples, n_features\)=5"),
        ({"n_components": "mle"}, "n_samples >= n_features"),
        ({"n_components": 1.0}, "n_components=1.0 is not allowed"),
        ({"svd_solver": "gram"}, "one of 'auto', 'full'"),
        ({"tol": -1}, "tol=-1"),
        ({"random_state": "seed"}, "random_state='seed'"),
    ],
)
def test_bad_parameters_are_named(parameters, message):
    with pytest.raises(gpupca.OptionError, match=message):
        PCA(**parameters).fit(table(5, 8))


def test_a_dask_array_of_unknown_size():
    data = table(20, 50)
    whole = dask.array.from_array(data, (7, 50))
    unknown = whole[whole[:, 0] < np.inf]
    theirs = decomposition.PCA(2).fit(data)
    assert PCA(2).fit(unknown).noise_variance_ == pytest.approx(theirs.noise_variance_)
    batched = PCA(2).partial_fit(unknown, sample_weight=np.ones(20))
    assert_allclose(batched.explained_variance_, theirs.explained_variance_)
    assert np.isnan(unknown.shape[0])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_model_matches_a_frame_by_name(method):
    frame = pd.DataFrame(table(30, 3), columns=list("abc"))
    pca = getattr(PCA(2), method)(frame)
    assert_allclose(pca.model_.transform(frame[list("cab")]), pca.transform(frame))


def test_a_bool_column_makes_no_python_objects():
    frame = pd.DataFrame(table(20_000, 10)).assign(flag=lambda rows: rows[0] > 3).add_prefix("x")
    PCA(2).fit(frame[:10])
    tracemalloc.start()
    pca = PCA(2).fit(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 8 * frame.size
    assert_promise(pca.model_, frame.to_numpy(float))


def test_whitening_after_components_are_cut_off():
    data = table(30, 4)
    pca = PCA(3, whiten=True).fit(data)
    scores = pca.transform(data)
    pca.components_ = pca.components_[:2]
    assert_allclose(pca.transform(data), scores[:, :2])
