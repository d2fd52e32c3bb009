"""Rows as they come, on which a sample, a first block or a usual case would mislead."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca.backends import CPU
from tests.support.real_rows import KINDS, draw
from tests.support.reference import assert_promise, reference

pytestmark = pytest.mark.usefixtures("as_if_large")


@pytest.mark.parametrize("seed", range(3 * len(KINDS)))
def test_the_promise_holds(solver, seed):
    data, count, options, _ = draw(seed, 60_000)
    if data.shape[solver != "gram"] > 700 and solver != "randomized":
        solver = "auto"
    model = gpupca.fit(data, count, solver=solver, random_state=seed, device="cpu", **options)
    assert_promise(model, data, **options)


@pytest.mark.parametrize("seed", range(100, 100 + len(KINDS)))
def test_a_sound_gpu_passes_its_checks(gpu, tall_solver, seed):
    data, count, options, _ = draw(seed, 30_000)
    solver = "gram" if data.shape[1] > 500 and tall_solver == "covariance" else tall_solver
    assert_promise(gpupca.fit(data, count, solver=solver, device=gpu, **options), data, **options)


def test_the_reference_finds_no_variance_between_copies_of_a_column():
    data = np.random.default_rng(0).standard_normal((300, 2))[:, np.arange(500) % 2]
    variances = reference(data).variances
    assert_allclose(variances[:2], 250 * reference(data[:, :2]).variances)
    assert not variances[2:].any()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_component_that_one_line_holds(transposed):
    spread = np.arange(1, 401.0) ** -2
    spread[8:] *= 0.1
    data = np.random.default_rng(0).standard_normal((8000, 400), "f4") * spread.astype("f4")
    data[6345, -1] = spread[7] * np.sqrt(2 * len(data))
    data = data.T if transposed else data
    for seed in range(2):
        model = gpupca.fit(data, 8, solver="randomized", random_state=seed, device="cpu")
        assert_promise(model, data)


@pytest.mark.parametrize("memory", [None, "3MB"])
def test_sensors_that_are_idle_at_first(tall_solver, memory, monkeypatch):
    monkeypatch.setattr(CPU, "block_bytes", 2 << 20)
    rng = np.random.default_rng(0)
    data = rng.choice([-1, 1], (100_000, 1)) * rng.uniform(0.8, 1.3, 16)
    data = (data + 0.42 * (rng.random(data.shape) < 0.02)).astype("f4")
    data[:40_000] = 0
    assert_promise(gpupca.fit(data, solver=tall_solver, memory=memory, device="cpu"), data)


@pytest.mark.parametrize("row", [0, 10_000, 10_047, 19_999])
@pytest.mark.parametrize("sentinel", [-300, -3000, -99_999])
def test_one_sentinel_row(tall_solver, row, sentinel):
    data = np.random.default_rng(0).standard_normal((20_000, 50), "f4")
    data[row] = sentinel
    assert_promise(gpupca.fit(data, 5, solver=tall_solver, device="cpu"), data)


@pytest.mark.parametrize("width", [20, 600])
@pytest.mark.parametrize("seed", range(3))
def test_a_variance_that_rounding_could_push_below_the_cut(width, seed):
    rng = np.random.default_rng(seed)
    data = rng.standard_normal((4000, width)) / np.arange(1, width + 1)
    data[:, -1] = 3e4 * rng.standard_normal(len(data))
    data[:, -2] = data[:, -1] + 2 * rng.standard_normal(len(data))
    data = data.astype("f4")
    assert_promise(gpupca.fit(data, 2, solver="covariance", device="cpu"), data)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("weight", [1e9, 1e18])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_one_heavy_row(solver, form, weight, scale):
    data = 50 + np.random.default_rng(0).standard_normal((60, 200), "f4")
    weights = np.ones(60)
    weights[37] = weight
    model = gpupca.fit(form(data), 5, weights=weights, scale=scale, solver=solver, device="cpu")
    assert_promise(model, data, weights=weights, scale=scale)
    assert model.column_variance.all()


def test_one_rare_event_is_not_the_rounding_of_a_constant(tall_solver):
    data = np.random.default_rng(0).standard_normal((100_000, 3), "f4")
    data[:, 1:] = 1000
    data[77_777, 1] = 1000.01
    data[::9, 2] = np.nextafter(np.float32(1000), 2000)
    model = gpupca.fit(data, 2, scale=True, solver=tall_solver)
    assert (model.column_variance > 0).tolist() == [True, True, False]
    assert_promise(model, data, scale=True)


def ticks(dtype=np.int64, start=1_700_000_000_000_000_001):
    rng = np.random.default_rng(0)
    small = np.c_[100 * np.arange(300), rng.integers(0, 100, 300), np.zeros(300, int)]
    small = np.c_[small, small[:, 0] + rng.integers(0, 50, 300)]
    return small, small.astype(dtype) + np.array([start, 0, start, start], dtype)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    ("dtype", "start"), [(np.int64, 2**60 + 1), (np.int64, -(2**63)), (np.uint64, 2**64 - 40_001)]
)
def test_integers_beyond_float64(solver, device, dtype, start, form, scale):
    small, data = ticks(dtype, start)
    model = gpupca.fit(form(data), 3, scale=scale, solver=solver, device=device)
    expected = gpupca.fit(small, 3, scale=scale)
    assert_promise(expected, small, scale=scale)
    assert_allclose(model.explained_variance, expected.explained_variance, rtol=1e-4)
    assert_allclose(model.column_variance, expected.column_variance, rtol=1e-6)
    # The mean is stored in float64, so the scores may all be moved by its rounding.
    scores = model.transform(form(data))
    assert_allclose(scores.var(axis=0, ddof=1), expected.explained_variance, rtol=1e-4)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="there is no extended precision")
def test_extended_precision(solver):
    small, data = ticks()
    model = gpupca.fit(data.astype(np.longdouble), 2, solver=solver)
    assert_allclose(model.explained_variance, np.linalg.eigvalsh(np.cov(small.T))[:1:-1], 1e-4)


@pytest.mark.parametrize("kind", ["frame", "csv", "parquet"])
def test_a_table_that_rounds_its_integers_is_refused_only_if_that_matters(kind, tmp_path):
    def fit(frame, **options):
        path = tmp_path / f"table.{kind}"
        if kind != "frame":
            getattr(frame, f"to_{kind}")(path, index=False)
        return gpupca.fit(frame if kind == "frame" else path, columns=list(frame), **options)

    small, data = ticks()
    frame = pd.DataFrame({"sent": data[:, 0], "size": small[:, 1] / 7, "seen": data[:, 3]})
    with pytest.raises(gpupca.AccuracyError, match=r"'se(nt|en)' .* nearest 256.* first value"):
        fit(frame)
    frame[["sent", "seen"]] -= frame[["sent", "seen"]].iloc[0]
    assert_promise(fit(frame), frame.to_numpy())

    exact = frame.to_numpy()[:, :2] * [10**9, 1]
    frame = frame[["sent", "size"]].assign(sent=frame["sent"] * 10**9 + 2**60 + 1)
    assert_promise(fit(frame, scale=True), exact + np.array([2.0**60, 0]), scale=True)


def test_a_flat_direction_does_not_hide_a_smaller_real_one(tall_solver):
    rng = np.random.default_rng(0)
    data = 1e-5 * rng.standard_normal((500, 12))
    data[:, 0] = 1000 * rng.standard_normal(500)
    data[:, 1] = 0.7 * data[:, 0]
    data = data.astype("f4")
    model = gpupca.fit(data, 2, solver=tall_solver, device="cpu")
    assert model.explained_variance.all()
    assert_promise(model, data)


def test_a_far_row_of_little_weight_does_not_spoil_the_filling():
    data, weights = 5 + np.random.default_rng(0).standard_normal((2000, 3)), np.ones(2000)
    data[0], weights[0], data[1::7, 1] = 1e20, 1e-50, np.nan
    model = gpupca.fit(data, 2, weights=weights, missing="mean")
    assert_allclose(model.fill, np.nanmean(data[1:], axis=0), rtol=1e-12)
