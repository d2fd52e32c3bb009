import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpupca
from gpupca.analysis import correlate, select
from tests.analysis.support import frame, pca, standardised, table
from tests.support.reference import reference
from tests.support.spectra import with_variances


def explained(by, of):
    return np.square(by @ np.linalg.lstsq(by, of)[0]).sum() / np.square(of).sum()


@pytest.mark.parametrize("solver", ["auto", "gram"])
@settings(max_examples=12)
@given(st.integers(10, 50), st.integers(4, 14), st.integers(1, 4), st.booleans())
def test_each_step_is_the_best_that_trying_all_finds(solver, n_rows, n_columns, count, scale):
    values = table(n_rows, n_columns, seed=n_rows)
    centred = standardised(values) if scale else values - values.mean(axis=0)
    scores = centred @ pca(centred)[1][:count].T
    found = select(values, count, scale=scale, solver=solver)
    assert len(found.selected) == count
    for step in range(count):
        before, chosen = found.positions[:step], centred[:, found.positions[: step + 1]]
        best = max(explained(centred[:, [*before, next_]], scores) for next_ in range(n_columns))
        assert explained(chosen, scores) == pytest.approx(best)
        assert found.components_explained[step] == pytest.approx(best)
        assert found.explained[step] == pytest.approx(explained(chosen, centred))


@pytest.mark.parametrize("solver", ["auto", "gram"])
def test_copies_and_constants_are_never_chosen(solver):
    data = frame(table(40, 3))
    data.insert(0, "flat", 0.1)
    found = select(data.assign(copy=2 * data.v1), n_variables=5, solver=solver)
    assert sorted(found.selected) == ["v0", "v1", "v2"]
    assert found.explained[-1] == pytest.approx(1)
    assert "Only 3 variable(s) are chosen" in found.notes[-1]


def test_wide_data_read_a_few_rows_at_a_time_gives_the_same_choice():
    values = table(40, 700)
    assert select(values, 20, solver="gram").selected == select(values, 20).selected


def test_the_matrix_is_numpys_also_far_from_zero():
    values = (table(5000) + 1e4).astype(np.float32)
    assert_allclose(correlate(values).matrix, np.corrcoef(values.astype(float).T), atol=1e-6)


def with_correlations(values):
    """Columns with exactly these correlations to a first one."""
    basis = np.linalg.qr(standardised(table(50, len(values) + 1)))[0]
    others = basis[:, :1] * values + basis[:, 1:] * np.sqrt(1 - np.square(values))
    return frame(np.column_stack([basis[:, 0], others]))


def test_grades_start_at_their_edges():
    values = [0.199, 0.7, -0.4, 0.699, -0.2, 0.399, -0.95]
    found = correlate(with_correlations(np.array(values)), target="v0")
    names, r, grades = found.tables()["Target"].columns
    assert_allclose(r, sorted(values, key=abs, reverse=True))
    assert list(grades) == ["high", "high", "medium", "medium", "low", "low", "negligible"]
    assert list(found.selected) == names == ["v7", "v2", "v4", "v3", "v6", "v5", "v1"]


@settings(max_examples=20)
@given(st.integers(0, 999), st.floats(0.3, 0.95))
def test_kept_columns_are_apart_and_every_dropped_one_has_a_stand_in(seed, threshold):
    data = frame(table(40, 9, seed))
    found, strengths = correlate(data, threshold=threshold), data.corr().abs()
    kept = list(found.selected)
    assert np.triu(strengths.loc[kept, kept], 1).max() <= threshold
    assert sorted(kept + [item.variable for item in found.dropped]) == list(data)
    for variable, stand_in, r in found.dropped:
        assert stand_in in kept
        assert threshold < abs(r) == pytest.approx(strengths.loc[variable, stand_in])


def test_of_very_many_pairs_the_strongest_are_listed_and_all_are_counted():
    values = table(30, 700)
    found = correlate(values)
    strengths = np.sort(abs(np.corrcoef(values.T))[np.triu_indices(700, 1)])[::-1]
    assert_allclose(abs(found.pairs().columns[2]), strengths[:100_000], atol=1e-9)
    assert found.grade_counts["high"] == (strengths >= 0.7).sum()
    assert sum(found.grade_counts.values()) == len(strengths)


def test_a_target_among_very_many_columns_takes_no_matrix():
    values = np.random.default_rng(0).standard_normal((20, 30_000)) + 100
    found, scaled = correlate(values, target=0), standardised(values)
    assert found.matrix is None
    assert_allclose(found.with_target, scaled[:, 0] @ scaled[:, 1:] / 19, atol=1e-9)


def test_bad_requests_are_refused():
    with pytest.raises(gpupca.OptionError, match="threshold=90"):
        correlate(table(), threshold=90)
    with pytest.raises(gpupca.OptionError, match=r"n_variables=7 .* from 1 to 6"):
        select(table(), n_variables=7)
    with pytest.raises(gpupca.MemoryBudgetError, match="correlation matrix of 9,000 columns"):
        correlate(np.eye(3, 9000), memory="50MB")
    with pytest.raises(gpupca.InputError, match="'flat' is constant"):
        correlate(frame(table()).assign(flat=1.0), target="flat")


@pytest.mark.parametrize("count", [80, 2])
def test_ill_conditioned_float32_data(count):
    data = with_variances(50_000, np.logspace(0, -8, 80), dtype=np.float32)
    found = select(data, count, n_variables=70)
    true = reference(data, scale=True).variances[: len(found.explained_variance)]
    np.testing.assert_allclose(found.explained_variance, true, rtol=1e-4)
    assert len(found.selected) == 70
