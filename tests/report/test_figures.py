import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

from gpupca import InputError, OptionError
from gpupca.dataset import draw_sample
from gpupca.report import (
    biplot,
    loadings_heatmap,
    make_report,
    score_plot,
    score_plot_3d,
    scree_plot,
)
from gpupca.report.contents import MOST_POINTS
from gpupca.report.labels import shortened
from gpupca.sources import Block
from gpupca.support.sizes import text_width


@pytest.fixture(scope="module")
def report(wine):
    return make_report(wine, color="cultivar")


@pytest.fixture(scope="module")
def reference(wine):
    """scikit-learn's scores and shares, and each variable's correlations with those scores."""
    values = wine.drop(columns="cultivar")
    pca = PCA(svd_solver="full")
    scores = pca.fit_transform(((values - values.mean()) / values.std()).to_numpy())
    correlations = pd.DataFrame(np.corrcoef(values.T, scores.T)[:13, 13:], values.columns)
    return scores, pca.explained_variance_ratio_, correlations


def test_scree_plot(report, reference):
    kept, left_out, cumulative = scree_plot(report).data
    assert_allclose(kept.y, reference[1][:6])
    assert_allclose(left_out.y, reference[1][6:])
    assert_allclose(cumulative.y, reference[1].cumsum())


def test_each_group_is_drawn_at_its_scores(report, reference, wine):
    flat, solid = score_plot(report, (3, 1)), score_plot_3d(report)
    assert [trace.name for trace in flat.data] == ["class_0", "class_1", "class_2"]
    assert flat.layout.xaxis.title.text == "PC3 (11.1%)"
    for points, cloud in zip(flat.data, solid.data, strict=True):
        scores = reference[0][wine["cultivar"] == points.name].T
        assert_allclose([points.x, points.y], scores[[2, 0]], atol=1e-5)
        assert_allclose([cloud.x, cloud.y, cloud.z], scores[:3], atol=1e-5)


def test_arrows_and_cells_are_correlations(report, reference):
    tips = biplot(report).data[-1]
    assert len(tips.x) == 13
    assert_allclose(np.transpose([tips.x, tips.y]), reference[2].loc[list(tips.hovertext), :1])
    heatmap = loadings_heatmap(report)
    names = [name.strip() for name in heatmap.layout.yaxis.ticktext]
    assert_allclose(heatmap.data[0].z, reference[2].loc[names, :5], atol=1e-4)


@pytest.mark.parametrize("components", [(0, 1), (1, 14), (1,), (1.0, 2)])
def test_components_that_do_not_exist(report, components):
    with pytest.raises(OptionError, match="needs 2 components"):
        score_plot(report, components)


def test_a_class_code_colours_the_rows_but_stays_out_of_the_fit(wine, reference):
    coded = wine.assign(cultivar=wine["cultivar"].str[-1].astype(int))
    report = make_report(coded, color="cultivar")
    assert_allclose(report.interpretation.model.explained_variance_ratio, reference[1][:6])
    assert report.notes == ("'cultivar' colours the rows, and is not analysed.",)
    assert [trace.name for trace in score_plot(report).data] == ["0", "1", "2"]
    chosen = make_report(coded, color="cultivar", columns=["ash", "hue", "cultivar"])
    assert chosen.interpretation.variables == ("ash", "hue", "cultivar")


@pytest.mark.parametrize("kind", ["text", "codes", "array", "sparse"])
def test_data_without_a_header_is_coloured_by_position(wine, reference, tmp_path, kind):
    table = wine if kind == "text" else wine.assign(cultivar=wine["cultivar"].factorize()[0])
    data = tmp_path / "wine.data"
    table.to_csv(data, header=False, index=False)
    if kind in ("array", "sparse"):
        data = table.to_numpy() if kind == "array" else scipy.sparse.csr_array(table.to_numpy())
    report = make_report(data, color=13, clusters=2)
    assert_allclose(report.interpretation.model.explained_variance_ratio, reference[1][:6])
    assert [len(trace.x) for trace in score_plot(report).data] == [59, 71, 48]


def test_a_measurement_makes_a_scale_and_stays_in_the_fit(wine):
    report = make_report(wine, color="proline")
    assert "proline" in report.interpretation.variables
    assert_array_equal(score_plot(report).data[0].marker.color, wine["proline"])


def test_rare_groups_and_blanks_are_grey(wine):
    groups = [*"abcdefghi" * 19, "j", "k", "l", None, np.nan, "", " "]
    traces = score_plot(make_report(wine, color=groups)).data
    assert {trace.name: len(trace.x) for trace in traces} == {
        "(3 others)": 3,
        "(no value)": 4,
        **dict.fromkeys("abcdefghi", 19),
    }


def test_clusters_colour_the_rows(wine):
    report = make_report(wine, clusters=3)
    for trace in score_plot(report).data:
        rows = np.flatnonzero(report.clusters.labels == int(trace.name))
        assert list(trace.hovertext) == [f"row {row}" for row in rows]
        assert wine["cultivar"][rows].value_counts(normalize=True).max() > 0.9


def test_colours_stay_with_their_rows_when_some_are_dropped(tmp_path):
    rng = np.random.default_rng(0)
    side = rng.choice([-1, 1], 3 * MOST_POINTS)
    table = pd.DataFrame(10.0 * side[:, None] + rng.random((len(side), 3)), columns=list("abc"))
    table.loc[::7, "b"] = np.nan
    table.assign(side=np.where(side > 0, "right", "left")).to_csv(tmp_path / "t.csv", index=False)
    report = make_report(tmp_path / "t.csv", color="side", missing="drop", memory="2MB")
    left, right = score_plot(report).data
    assert max(left.x) < 0 < min(right.x)
    assert len(left.x) + len(right.x) == MOST_POINTS
    assert report.sample.n_rows == len(table.dropna())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"color": "cultivr"}, "cultivr"),
        ({"color": [1, 2]}, "178 rows"),
        ({"clusters": 0}, "clusters=0"),
    ],
)
def test_bad_options(wine, options, message):
    with pytest.raises((InputError, OptionError), match=message):
        make_report(wine, **options).html()


def test_the_sample_is_even_and_the_same_for_any_blocks():
    scores = np.arange(40_000.0)[:, None]

    def sample(length):
        starts = range(0, len(scores), length)
        blocks = (Block(scores[start : start + length], start) for start in starts)
        return draw_sample(blocks, MOST_POINTS, np.random.default_rng(0))

    whole = sample(len(scores))
    assert_array_equal(sample(777).positions, whole.positions)
    assert_array_equal(whole.values[:, 0], whole.positions)
    assert_allclose(np.bincount(whole.positions // 10_000), MOST_POINTS / 4, rtol=0.1)


@given(st.text("ab 利润\n", max_size=80), st.integers(4, 40))
def test_shortened_text_fits_and_is_cut_only_if_it_must_be(text, most):
    line, short = " ".join(text.split()), shortened(text, most)
    assert text_width(short) <= most
    assert (short == line) == (text_width(line) <= most)
