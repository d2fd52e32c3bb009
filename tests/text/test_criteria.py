import math

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab
from sklearn.metrics import mutual_info_score

from gpupca.text.criteria import CRITERIA, ClassCounts, best_features


def sample(seed, n_classes=3):
    rng = np.random.default_rng(seed)
    classes = np.concatenate([np.arange(n_classes), rng.integers(n_classes, size=30)])
    frequencies = rng.random((len(classes), 8)) * (rng.random((len(classes), 8)) < 0.4)
    frequencies[0], frequencies[1] = 0.5, 0
    return frequencies, classes


def by_definition(column, classes):
    present, groups = column > 0, [classes == label for label in set(classes)]
    means = [column[group].mean() for group in groups]
    spread = sum((mean - sum(means) / len(means)) ** 2 for mean in means) / len(means)
    return {
        "mi": max(
            math.log((present & group).mean() / (present.mean() * group.mean()))
            for group in groups
            if (present & group).any()
        ),
        "ig": mutual_info_score(present, classes),
        "chi": chi2_contingency(crosstab(present, classes).count, correction=False).statistic,
        "df": column.mean() * math.log(len(column) / present.sum()) * spread,
    }


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_criteria_match_independent_references(layout, n_classes):
    frequencies, classes = sample(n_classes, n_classes)
    counts = ClassCounts.of(layout(frequencies), classes)
    expected = [by_definition(column, classes) for column in frequencies.T]
    for name, criterion in CRITERIA.items():
        assert_allclose(criterion(counts), [each[name] for each in expected], atol=1e-12)


def test_published_example():
    """Manning, Raghavan and Schütze, Introduction to Information Retrieval, 13.5: "export"."""
    documents = np.array([[49.0 + 141], [27_652 + 774_106]])
    present = np.array([[49.0], [27_652]])
    counts = ClassCounts(documents, present, present)
    assert CRITERIA["chi"](counts)[0] == pytest.approx(284, abs=0.5)
    assert CRITERIA["ig"](counts)[0] / math.log(2) == pytest.approx(0.0001105, abs=5e-8)


def test_a_feature_in_all_documents_or_none_scores_zero():
    counts = ClassCounts.of(np.array([[1.0, 0], [2, 0], [3, 0]]), np.array([0, 0, 1]))
    for criterion in CRITERIA.values():
        assert_allclose(criterion(counts), 0, atol=1e-12)


@given(st.integers(0, 1000), st.integers(1, 10))
def test_the_best_summed_ranks_are_kept(seed, count):
    counts = ClassCounts.of(*sample(seed))
    scores = [criterion(counts) for criterion in CRITERIA.values()]
    sums = [
        sum((each > each[i]).sum() + (each == each[i]).sum() / 2 for each in scores)
        for i in range(8)
    ]
    expected = sorted(range(8), key=sums.__getitem__)[:count]
    assert_array_equal(best_features(counts, list(CRITERIA), count), expected)
