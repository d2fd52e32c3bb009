from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gpupca
from gpupca.analysis import load_regression, regress
from tests.analysis.support import frame, table

# The second goes through a fit for each fold, as wide data does.
ROUTES = pytest.mark.parametrize("solver", ["auto", "gram"])


def pipeline(count, scale=True):
    steps = SimpleImputer(), StandardScaler(with_std=scale), PCA(count, svd_solver="full")
    return make_pipeline(*steps, LinearRegression())


def held_out_rmse(values, counts, folds):
    x, y = values[:, :-1], values[:, -1]
    split = PredefinedSplit(folds)
    predictions = [cross_val_predict(pipeline(count), x, y, cv=split) for count in counts]
    return np.sqrt(np.square(predictions - y).mean(axis=1))


@ROUTES
@settings(max_examples=15)
@given(st.integers(8, 60), st.integers(4, 12), st.integers(1, 3), st.booleans())
def test_it_predicts_as_a_scikit_learn_pipeline(solver, n_rows, n_columns, count, scale):
    values, new = np.split(table(n_rows + 5, n_columns, seed=n_rows), [n_rows])
    model = regress(values, -1, count, scale=scale, solver=solver)
    peer = pipeline(count, scale).fit(values[:, :-1], values[:, -1])
    expected, spread = peer.predict(new[:, :-1]), values[:, -1].std()
    assert_allclose(model.predict(new), expected, atol=1e-7 * spread)
    assert_allclose(
        model.intercept + new[:, :-1] @ model.coefficients, expected, atol=1e-7 * spread
    )
    assert model.r2 == pytest.approx(peer.score(values[:, :-1], values[:, -1]))
    assert model.rmse == pytest.approx((model.predict(values) - values[:, -1]).std())


@ROUTES
@pytest.mark.parametrize("missing", ["error", "drop", "mean"])
@pytest.mark.parametrize("folds", [3, 7])
def test_cross_validation_learns_nothing_from_held_out_rows(solver, missing, folds):
    values = table(45, 5)
    if missing != "error":
        values[[2, 9, 30, 31], [0, 1, 1, -1]] = np.nan
    used = np.isfinite(values).all(axis=1) if missing == "drop" else np.isfinite(values[:, -1])
    expected = held_out_rmse(values[used], range(1, 5), np.flatnonzero(used) % folds)
    model = regress(values, -1, folds=folds, missing=missing, solver=solver)
    assert_allclose(model.cv_rmse[1:], expected, rtol=1e-7)
    assert model.n_components == 1 + expected.argmin()
    assert model.n_samples == used.sum()


def test_leave_one_out_on_more_columns_than_rows():
    values = table(12, 40)
    model = regress(values, -1, folds=12)
    assert_allclose(model.cv_rmse[[1, 4, 10]], held_out_rmse(values, [1, 4, 10], np.arange(12)))


def test_folds_do_not_depend_on_how_the_rows_are_cut():
    import dask.dataframe as dd

    data = frame(table(1003))
    in_pieces = dd.from_pandas(data, npartitions=7)
    assert_allclose(regress(in_pieces, "v2").cv_rmse, regress(data, "v2").cv_rmse)


def test_data_with_few_different_rows_gets_an_honest_error():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(4000, 2))
    model = regress(x, x.sum(axis=1) + rng.integers(2, size=4000))
    assert model.cv_rmse[-1] == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(("dtype", "noise"), [("float32", 1e-3), ("float64", 1e-6)])
def test_all_components_give_least_squares_on_nearly_collinear_columns(dtype, noise):
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((50_000, 1)) + noise * rng.standard_normal((50_000, 6)) + 50).astype(
        dtype
    )
    y = (x @ np.arange(6.0) + noise * rng.standard_normal(len(x))).astype(dtype)
    exact = x.astype(np.float64)
    expected = np.linalg.lstsq(exact - exact.mean(axis=0), y - y.mean(dtype=np.float64))[0]
    for count in (6, None):
        assert_allclose(
            regress(np.column_stack([x, y]), -1, count).coefficients, expected, atol=1e-3
        )


@ROUTES
def test_a_copied_column_shares_its_coefficient(solver):
    data = frame(table(60, 4))
    plain = regress(data, "v3", 3).coefficients
    model = regress(data.assign(copy=data.v0), "v3", 4, solver=solver)
    assert_allclose(model.coefficients, [plain[0] / 2, *plain[1:], plain[0] / 2])
    assert "Only 3 component(s) vary" in model.notes[-1]
    assert len(regress(data.assign(copy=data.v0, flat=0.1), "v3", solver=solver).cv_rmse) == 4


def test_a_leak_of_the_target_and_a_useless_model_are_pointed_out():
    data = frame(table(60, 4))
    assert "above all from 'cents'" in regress(data.assign(cents=100 * data.v3), "v3").notes[-1]
    data, noise = table(500), np.random.default_rng(1).standard_normal(500)
    assert "hardly better than the target's mean" in regress(data, noise).notes[-1]


def test_a_saved_model_predicts_by_column_name(tmp_path):
    data = frame(table())
    model = regress(data, "v2")
    model.save(tmp_path / "model.npz")
    loaded = load_regression(tmp_path / "model.npz")
    assert loaded.to_dict() == model.to_dict()
    new = data.drop(columns="v2").iloc[::-1, ::-1]
    pd.testing.assert_series_equal(loaded.predict(new), model.predict(data)[::-1])
    with pytest.raises(gpupca.InputError, match="no column 'v0'"):
        loaded.predict(new.drop(columns="v0"))
    with pytest.raises(gpupca.InputError, match=r"missing value \(NaN\) at row 0, column 'v1'"):
        loaded.predict(data.assign(v1=np.nan))
    with pytest.raises(gpupca.ModelFileError, match="holds a gpupca regression"):
        gpupca.load(tmp_path / "model.npz")


def test_a_model_of_format_1_still_opens():
    model = load_regression(Path(__file__).parent / "stored/regression-v1.npz")
    assert_allclose(model.predict(pd.DataFrame({"b": [1.0], "a": [10.0]})), [1 + 2 * 10 - 3 * 1])


def test_a_target_beside_the_data_equals_one_inside_it():
    data = frame(table())
    beside = regress(data.drop(columns="v5"), data.v5)
    assert_allclose(beside.coefficients, regress(data, "v5").coefficients)
    assert beside.target == "v5"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "v9"}, "no column 'v9'"),
        ({"target": "flat"}, "'flat' is constant"),
        ({"target": "text"}, "Column 'text' has dtype"),
        ({"target": np.ones(3)}, r"shape \(3,\), but the data has 20 rows"),
        ({"target": pd.Series(np.arange(20.0), np.arange(20)[::-1])}, "index differs"),
        ({"folds": 1}, "folds=1"),
        ({"n_components": 9}, "n_components=9"),
    ],
)
def test_bad_requests_are_refused(change, message):
    data = frame(table(20)).assign(flat=0.3, text=["a", "b"] * 10)
    with pytest.raises(gpupca.GpupcaError, match=message):
        regress(data, **{"target": "v0"} | change)


def test_weights_that_are_shares_are_refused():
    shares = np.full(60, (1 + 1e-12) / 60)
    with pytest.raises(gpupca.GpupcaError, match="weights"):
        regress(table(60), 1, 2, weights=shares)


@pytest.mark.parametrize("scale", [False, True])
def test_a_predictor_that_moves_in_three_rows_is_used(scale):
    data = np.random.default_rng(0).standard_normal((50_000, 2)).astype("f4")
    data[:, 1] = 1000
    data[[7, 20_000, 40_000], 1] += 0.002
    target = (data.astype(float) - [0, 1000]) @ [1, 1e5]
    found = gpupca.analysis.regress(np.c_[data, target.astype("f4")], 2, 2, scale=scale)
    np.testing.assert_allclose(found.coefficients, [1, 1e5], rtol=1e-4)


def test_integers_beyond_float64_are_refused_with_advice_that_works():
    small = np.random.default_rng(0).integers(0, 1000, (500, 2))
    data, target = small + np.array([2**61, 0]), small @ [0.5, 2]
    with pytest.raises(gpupca.AccuracyError, match=r"Column 0 .* its first value"):
        gpupca.analysis.regress(data, target, 2)
    found = gpupca.analysis.regress(data - data[0], target, 2)
    np.testing.assert_allclose(found.coefficients, [0.5, 2], rtol=1e-8)
    frame = pd.DataFrame({"t": data[:, 0], "x": data[:, 1], "y": target})
    for work in (gpupca.analysis.correlate, lambda rows: gpupca.analysis.regress(rows, "y", 2)):
        with pytest.raises(gpupca.AccuracyError, match="Column 't'"):
            work(frame)
