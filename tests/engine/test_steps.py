import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis
from gpupca.cli.app import run
from gpupca.model import steps
from gpupca.support.arrays import to_host
from tests.support.devices import place
from tests.support.reference import assert_promise


def normalize(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-300)


rng = np.random.default_rng(0)
COUNTS = rng.poisson(rng.gamma(1, 2, (400, 1)) * rng.gamma(1, 1, 12)).astype(np.float32)
COUNTS[7] = 0
STEPS = ["log1p", "l2"]
STEPPED = normalize(np.log1p(COUNTS.astype(float)))
FRAME = pd.DataFrame(COUNTS, columns=list("abcdefghijkl"))


def on_disk(folder):
    FRAME.to_csv(folder / "counts.csv", index=False)
    return folder / "counts.csv"


KINDS = {
    "array": lambda _: COUNTS,
    "integers": lambda _: COUNTS.astype(np.int64),
    "sparse": lambda _: scipy.sparse.csr_array(COUNTS),
    "frame": lambda _: FRAME,
    "dask": lambda _: pytest.importorskip("dask.array").from_array(COUNTS, (70, 5)),
    "file": on_disk,
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
def test_a_fit_and_its_transform_are_those_of_the_changed_rows(make, solver, tmp_path):
    data, weights, before = make(tmp_path), np.arange(400) % 3, COUNTS.copy()
    gpupca.fit(data, 3, steps=STEPS, solver=solver, weights=weights).save(tmp_path / "model.npz")
    model = gpupca.load(tmp_path / "model.npz")
    assert_promise(model, STEPPED, weights=weights)
    expected = (STEPPED - model.mean) @ model.components.T
    assert_allclose(np.asarray(model.transform(data)), expected, atol=1e-6)
    assert_allclose(np.load(model.transform(data, out=tmp_path / "s.npy")), expected, atol=1e-6)
    assert (before == COUNTS).all()


def test_on_each_device(device):
    data = place(COUNTS, device)
    model = gpupca.fit(data, steps="log1p", device=device)
    assert_promise(model, np.log1p(COUNTS.astype(float)))
    assert_allclose(to_host(model.inverse_transform(model.transform(data))), COUNTS, atol=1e-3)
    assert_promise(gpupca.fit(data, 3, steps=STEPS, device=device), STEPPED)


@pytest.mark.parametrize("kind", ["frame", "sparse", "file"])
@pytest.mark.parametrize(
    "answer",
    [
        lambda data, **how: analysis.interpret(data, **how).rows().residual,
        lambda data, **how: analysis.rank(data, **how).scores,
        lambda data, **how: analysis.cluster(data, 2, **how).scores,
        lambda data, **how: analysis.select(data, solver="gram", **how).explained,
        lambda data, **how: analysis.correlate(data, **how).matrix,
        lambda data, **how: analysis.monitor(data, 3, reference=data, **how).check(data).spe,
    ],
)
def test_every_analysis_takes_steps(answer, kind, tmp_path):
    assert_allclose(answer(KINDS[kind](tmp_path), steps=STEPS), answer(STEPPED), atol=1e-7)


@pytest.mark.parametrize("solver", ["auto", "gram"])
@pytest.mark.parametrize("kind", ["frame", "sparse"])
def test_a_target_is_spared_and_a_regression_keeps_its_steps(kind, solver, tmp_path):
    data, predictors = (
        KINDS[kind](tmp_path),
        normalize(np.log1p(np.delete(COUNTS, 2, 1), dtype=float)),
    )
    analysis.regress(data, 2, steps=STEPS, solver=solver).save(tmp_path / "model.npz")
    assert "after 'log1p', 'l2'" in analysis.load_regression(tmp_path / "model.npz").notes[0]
    expected = analysis.regress(predictors, COUNTS[:, 2]).predict(predictors)
    assert_allclose(analysis.load_regression(tmp_path / "model.npz").predict(data), expected, 1e-6)


def test_a_missing_value_stays_one_and_no_step_makes_one():
    data = COUNTS.copy()
    data[5, 1] = np.nan
    model = gpupca.fit(data, 3, steps=STEPS, missing="drop")
    assert_promise(model, np.delete(STEPPED, 5, axis=0))
    data[333, 4] = -1
    for given in (data, scipy.sparse.csr_array(data)):
        with pytest.raises(gpupca.InputError, match=r"'log1p' has no finite result .* row 333"):
            gpupca.fit(given, steps=STEPS, missing="mean")


def test_what_cannot_be_done_is_refused():
    with pytest.raises(gpupca.OptionError, match=r"'log', which is no step. Choose from 'l2'"):
        gpupca.fit(COUNTS, steps="log")
    with pytest.raises(gpupca.OptionError, match="Write that step as l2"):
        gpupca.fit(COUNTS, steps="l2=3")
    with pytest.raises(gpupca.OptionError, match="'l2' cannot be undone"):
        gpupca.fit(COUNTS, 2, steps=STEPS).inverse_transform(np.zeros((1, 2)))


@pytest.mark.parametrize(("given", "version"), [((), 1), (STEPS, 2)])
def test_only_a_model_with_steps_needs_the_newer_format(given, version, tmp_path):
    gpupca.fit(COUNTS, 2, steps=given).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as arrays:
        assert json.loads(arrays["header"].tobytes())["version"] == version


def test_stored_files_with_steps_open():
    stored = Path(__file__).parent / "stored"
    model = gpupca.load(stored / "model-v2.npz")
    rows = np.array([[1.0, 2, 0], [3, 0, 1], [0, 5, 2], [4, 4, 4], [9, 1, 0]])
    assert_promise(model, np.log1p(rows))
    assert_allclose(model.inverse_transform(model.transform(rows)), rows, atol=1e-12)
    # With every component, T² is the squared Mahalanobis distance.
    assert_allclose(analysis.load_monitor(stored / "monitor-v2.npz").check(rows).t2.sum(), 3 * 4)
    regression = analysis.load_regression(stored / "regression-v2.npz")
    assert_allclose(regression.predict(rows), np.log1p(rows).sum(axis=1))


def test_a_new_step_is_one_file(tmp_path, monkeypatch, capsys):
    (tmp_path / "above.py").write_text(
        "KEEPS_ZEROS = False\ndef apply(rows, level):\n    rows[:] = rows.clip(level)\n"
    )
    monkeypatch.setattr(steps, "__path__", [*steps.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sparse = scipy.sparse.csr_array(COUNTS)
    assert_promise(gpupca.fit(sparse, 3, steps="above=0.5"), COUNTS.clip(0.5).astype(float))
    assert run(["fit", str(on_disk(tmp_path)), "--steps", "above=2,log1p", "--json"]) == 0
    assert_allclose(
        json.loads(capsys.readouterr().out)["mean"], np.log1p(COUNTS.clip(2)).mean(0), 1e-5
    )
