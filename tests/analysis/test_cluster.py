import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score

import gpupca
from gpupca.analysis import cluster
from tests.analysis.support import frame, table


def blobs(sizes, seed=0):
    """Groups far apart, given from the largest, and each row's group from 1."""
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = 25 * np.eye(7)[: len(sizes)] @ np.linalg.qr(rng.standard_normal((7, 7)))[0]
    return (centres[groups] + rng.standard_normal((len(groups), 7))) * np.arange(1, 8), groups + 1


def test_planted_groups_are_found_counted_and_described():
    values, groups = blobs([60, 40, 30, 20])
    found = cluster(values, n_components=5)
    assert_array_equal(found.labels, groups)
    assert found.sizes.tolist() == [60, 40, 30, 20]
    assert_allclose(found.profiles, frame(values).groupby(groups).mean())
    assert_allclose(found.scores, found.model.transform(values), atol=1e-12)
    assert found.silhouette == pytest.approx(silhouette_score(found.scores, groups))


@pytest.mark.parametrize("n_rows", [500, 60_000])
def test_without_clear_groups_it_is_about_as_tight_as_full_k_means(n_rows):
    found = cluster(table(n_rows), 4)
    spread = np.square(found.scores - found.centers[found.labels - 1]).sum()
    assert spread < 1.02 * KMeans(4, n_init=2, random_state=0).fit(found.scores).inertia_


@pytest.mark.parametrize("memory", [None, "4MB"])
def test_a_small_group_among_many_rows_survives(tmp_path, memory):
    values, groups = blobs([70_000, 30_000, 600])
    np.save(tmp_path / "rows.npy", values)
    found = cluster(tmp_path / "rows.npy", 3, 2, memory=memory)
    assert_array_equal(found.labels, groups)
    written = np.concatenate([np.column_stack(part.columns) for part in found.tables()["Scores"]])
    expected = np.column_stack([np.arange(len(values)), found.model.transform(values), groups])
    assert_allclose(written, expected, atol=1e-9)


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_profiles_average_the_values_that_are_there(missing):
    values, groups = blobs([50, 30])
    values[3, 2] = np.nan
    groups[3] *= missing == "mean"
    found = cluster(values, 2, missing=missing)
    assert_array_equal(found.labels, groups)
    assert_allclose(found.profiles, frame(values).groupby(groups).mean().loc[1:])


def test_impossible_counts_are_refused():
    with pytest.raises(gpupca.OptionError, match="more than the 3 different rows"):
        cluster(np.tile(table(3), (5, 1)), 4)
    with pytest.raises(gpupca.OptionError, match="n_clusters=0"):
        cluster(table(), 0)
    with pytest.raises(gpupca.InputError, match="too few rows to choose"):
        cluster(table(2))
