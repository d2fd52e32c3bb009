from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca.analysis import load_monitor, monitor
from tests.analysis.support import frame, pca, standardised, table


@settings(max_examples=20)
@given(st.integers(10, 80), st.integers(4, 9), st.integers(1, 3))
def test_statistics_meet_their_definition_and_contributions_add_up(n_rows, n_columns, count):
    normal, new = np.split(table(n_rows + 10, n_columns, seed=n_rows), [n_rows])
    variances, components = (each[:count] for each in pca(standardised(normal)))
    scaled = standardised(new, normal)
    scores = scaled @ components.T
    t2, spe = (scores**2 / variances).sum(axis=1), (scaled - scores @ components) ** 2

    frozen = monitor(normal, count)
    check, parts = frozen.check(new), frozen.contributions(new)
    assert_allclose([check.t2, parts.t2.sum(axis=1)], [t2, t2])
    assert_allclose(check.spe, spe.sum(axis=1))
    assert_allclose(parts.spe, spe, atol=1e-10)


@pytest.mark.parametrize("with_reference", [False, True])
@pytest.mark.parametrize(
    "rest", [np.ones(7), np.append(2.0, np.full(60, 0.3))], ids=["even", "one"]
)
def test_false_alarms_come_at_the_chosen_rate(with_reference, rest):
    rng = np.random.default_rng(0)
    spread = np.append([9, 6], rest)
    normal, reference, new = rng.standard_normal((3, 30_000, len(spread))) * spread
    reference = reference if with_reference else None
    check = monitor(normal, 2, scale=False, reference=reference, false_alarm_rate=0.02).check(new)
    assert_allclose([check.t2_alarm.mean(), check.spe_alarm.mean()], 0.02, atol=0.004)


@pytest.mark.parametrize("noise", [0.3, 1e-3])
def test_limits_from_many_float32_rows_are_those_from_float64(noise):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((100_000, 3)) @ rng.standard_normal((3, 12))
    values = (values + noise * rng.standard_normal(values.shape)).astype(np.float32)
    values[:, -1] = values[:, 0]
    quick, exact = monitor(values, 3), monitor(values.astype(np.float64), 3, solver="randomized")
    assert_allclose([quick.t2_limit, quick.spe_limit], [exact.t2_limit, exact.spe_limit], rtol=1e-4)
    assert_allclose(quick.model.components, exact.model.components, atol=1e-4)


def test_a_drifting_sensor_is_named():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((600, 2)) @ rng.standard_normal((2, 12))
    data = frame(values + 0.05 * rng.standard_normal(values.shape))
    frozen, new = monitor(data[:500], 2, false_alarm_rate=1e-5), data[500:].copy()
    new.loc[590:, "v7"] += 1
    check = frozen.check(new)
    alarms = check.to_dict()["alarms"]
    found = [(alarm["id"], alarm["statistic"], alarm["leading"]) for alarm in alarms]
    assert found == [(row, "SPE", "v7") for row in range(590, 600)]
    assert sum(alarms[0]["contributions"]) == pytest.approx(alarms[0]["value"])
    assert check.overview()["Main causes"].columns[0][0] == "v7"
    assert frozen.check(new[-1:]).spe == pytest.approx(check.spe[-1])


def test_where_the_components_span_the_data_only_a_broken_relation_raises_spe():
    data = frame(table(100, 3)).eval("total = v0 + v1").assign(valve=1.0)
    frozen = monitor(data[:80], 3)
    assert not frozen.check(data[80:]).spe_alarm.any()
    assert frozen.check(data[80:].eval("total = total * 1.01 + 1")).spe_alarm.all()
    assert frozen.check(data[80:].assign(valve=0.9)).spe_alarm.all()


def test_a_missing_value_never_passes_for_normal():
    normal, new = np.split(table(), [190])
    new[4, 1] = np.nan
    with pytest.raises(gpupca.InputError, match=r"missing value \(NaN\) at row 4, column 1"):
        monitor(normal).check(new)
    check = monitor(normal, missing="drop").check(new)
    assert np.flatnonzero(np.isnan(check.t2)).tolist() == [4]
    assert "1 row(s) have a missing value" in check.notes[-1]


def test_an_absurd_float32_reading_raises_an_alarm():
    values = table(60_000).astype(np.float32)
    frozen = monitor(values, 2)
    values[7, 1], values[9, 2] = 3e38, -1e25
    check = frozen.check(values)
    assert check.spe_alarm[[7, 9]].all()
    assert check.t2_alarm[[7, 9]].all()


def test_a_saved_monitor_gives_the_same_verdicts(tmp_path):
    normal, reference = np.split(table(400), 2)
    frozen = monitor(frame(normal), reference=frame(reference))
    frozen.save(tmp_path / "monitor.npz")
    loaded = load_monitor(tmp_path / "monitor.npz")
    assert loaded.to_dict() == frozen.to_dict()
    check = loaded.check(frame(reference).iloc[:, ::-1])
    assert_array_equal(check.alarm, frozen.check(reference).alarm)
    assert check.t2_alarm.sum() == check.spe_alarm.sum() == 2


def test_a_monitor_of_format_1_still_opens():
    """It was made from the rows (±2, 0) and (0, ±1), unscaled, with one component."""
    frozen = load_monitor(Path(__file__).parent / "stored/monitor-v1.npz")
    check = frozen.check(pd.DataFrame({"b": [3.0, 0.0], "a": [4.0, 0.0]}))
    assert_allclose([check.t2, check.spe], [[16 / (8 / 3), 0], [9, 0]])
    assert check.spe_alarm.tolist() == [True, False]


def test_bad_requests_are_refused():
    with pytest.raises(gpupca.OptionError, match=r"false_alarm_rate=0\.99 .* 0\.01 for 99%"):
        monitor(table(), false_alarm_rate=0.99)
    with pytest.raises(gpupca.InputError, match=r"has 50 usable rows.* at least 100"):
        monitor(table(), reference=table(50))


def test_the_read_of_a_reference_is_numbered_after_the_fit():
    normal, reference = np.random.default_rng(0).standard_normal((2, 2_000, 5))
    events = []
    monitor(normal, 2, reference=reference, progress=events.append)
    finished = [event.pass_number for event in events if event.fraction == 1]
    assert len(finished) > 1
    assert finished == list(range(1, len(finished) + 1))
