import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

import gpupca
from gpupca import InputError, ModelFileError, OptionError
from gpupca.text import TextClassifier, compare, evaluate, read_corpus
from gpupca.text.counting import count_terms
from gpupca.text.criteria import CRITERIA, ClassCounts, best_features
from gpupca.text.evaluation import Evaluation
from gpupca.text.settings import METHODS
from tests.text.corpora import TOPICS, made_up

TEXTS, LABELS = made_up(90)
NEW_TEXTS, NEW_LABELS = made_up(30, seed=1)
CODES = np.unique(LABELS, return_inverse=True)[1]


@pytest.fixture(scope="module")
def classifier():
    return TextClassifier(6).fit(TEXTS, LABELS)


def reference_vectors(weighting="tfidf"):
    counter = CountVectorizer(analyzer=str.split).fit(TEXTS)
    old, new = (counter.transform(texts).toarray() for texts in (TEXTS, NEW_TEXTS))
    holders = (old > 0).sum(axis=0)
    if weighting == "df":
        rates = old / old.sum(axis=1, keepdims=True)
        spread = np.var([rates[code == CODES].mean(axis=0) for code in range(3)], axis=0)
        weighed = [each * np.log(len(old) / holders) * spread for each in (old, new)]
    else:
        idf = np.log((1 + len(old)) / holders)
        weighed = [(each > 0) * (1 + np.log(each.clip(1))) * idf for each in (old, new)]
    return *map(normalize, weighed), counter.get_feature_names_out()


@pytest.mark.parametrize("weighting", ["tfidf", "df"])
def test_vectors_follow_the_definition(weighting):
    _, expected, terms = reference_vectors(weighting)
    vocabulary = TextClassifier(6, weighting=weighting).fit(TEXTS, LABELS).trained_.vocabulary
    vectors = vocabulary.vectors(vocabulary.known(count_terms(NEW_TEXTS))).toarray()
    assert_allclose(vectors[:, [vocabulary.terms.index(t) for t in terms]], expected, atol=1e-5)


def test_agrees_with_the_same_steps_in_scikit_learn(classifier):
    old, new, terms = reference_vectors()
    pca = PCA(12, svd_solver="full").fit(old)
    scores = pca.transform(old)
    kept = best_features(ClassCounts.of(scores.clip(0), CODES), list(CRITERIA), 6)
    svm = LinearSVC(C=4, tol=1e-9, intercept_scaling=0.3).fit(scores[:, kept], LABELS)
    expected = svm.decision_function(pca.transform(new)[:, kept])
    # Our SVM stops early, a few hundredths of the margin from the optimum.
    assert_allclose(classifier.decision_function(NEW_TEXTS), expected, atol=0.05)

    listed = classifier.component_terms(3)
    assert list(listed) == [f"PC{position + 1}" for position in kept]
    assert sorted(kept) != list(range(6))
    for axis, leading in zip(pca.components_[kept], listed.values(), strict=True):
        top = np.argsort(-np.abs(axis))[:3]
        assert leading == [(terms[i], pytest.approx(axis[i], abs=1e-4)) for i in top]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_single_criterion_uses_only_its_best_terms(criterion):
    fitted = TextClassifier(9, method=criterion).fit(TEXTS, LABELS)
    counts = CountVectorizer(analyzer=str.split, vocabulary=fitted.terms_).transform(TEXTS)
    scores = CRITERIA[criterion](ClassCounts.of(normalize(counts, "l1").toarray(), CODES))
    moved = fitted.decision_function(fitted.terms_) != fitted.decision_function([""])
    assert_allclose(np.sort(scores[moved.any(axis=1)]), np.sort(scores)[-9:], rtol=1e-5)
    assert fitted.component_terms() == {}


def test_predicts_and_explains(classifier):
    assert classifier.score(NEW_TEXTS, NEW_LABELS) == 1
    assert classifier.predict(["球队的教练说比赛", "Bread & BUTTER"]).tolist() == ["sport", "food"]
    for label, leading in classifier.class_terms(4).items():
        assert len(leading) == 4
        assert {term for term, _ in leading} <= set(TOPICS[label].split())
    decisions = np.sort(classifier.decision_function(NEW_TEXTS))
    margins = classifier.predict_with_margin(NEW_TEXTS)[1]
    assert_allclose(margins, decisions[:, -1] - decisions[:, -2])


@pytest.mark.parametrize("names", [("no", "yes"), (-1, 7), (False, True), (0.0, 1.0)])
def test_two_classes_of_any_type_survive_saving(names, tmp_path):
    labels = np.array([names[label == "food"] for label in LABELS])
    TextClassifier(np.int64(6)).fit(TEXTS, labels).save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    predicted = loaded.predict(["goal team", "soup rice"]).tolist()
    assert [(label, type(label)) for label in predicted] == [(name, type(name)) for name in names]
    assert_array_equal(np.sign(loaded.decision_function(["goal team", "soup rice"])), [-1, 1])
    assert loaded.class_terms(1)[names[1]][0][0] in TOPICS["food"].split()


def test_nothing_is_learned_from_the_documents_to_classify(classifier):
    together = classifier.decision_function([*NEW_TEXTS, "unheard of words"])
    alone = [classifier.decision_function([text])[0] for text in NEW_TEXTS]
    assert_allclose(together[:-1], alone, atol=1e-6)
    assert "unheard" not in classifier.terms_


def test_unseen_words_count_for_nothing(classifier):
    empty, unseen, plain, padded = classifier.decision_function(["", "zebra", "goal", "zebra goal"])
    assert_array_equal(empty, unseen)
    assert_array_equal(plain, padded)


def test_empty_documents_and_a_class_of_one():
    fitted = TextClassifier().fit([*TEXTS, "", "violin cello"], [*LABELS, "food", "music"])
    assert fitted.predict(["cello violin", "soup"]).tolist() == ["music", "food"]
    assert fitted.n_features_ <= len(fitted.terms_) < 300


@pytest.mark.parametrize("method", METHODS)
def test_two_documents_are_enough(method):
    fitted = TextClassifier(method=method).fit(["好", "差"], ["good", "bad"])
    assert fitted.predict(["差", "好"]).tolist() == ["bad", "good"]


def test_repeated_documents_add_no_features():
    fitted = TextClassifier().fit(["a b c", "d e f", "g h i"] * 5, [0, 1, 2] * 5)
    assert fitted.n_features_ == 2


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.text("ab 北", max_size=6), st.integers(0, 2)), min_size=1, max_size=8),
    st.sampled_from(list(METHODS)),
    st.sampled_from(["tfidf", "df"]),
)
def test_any_tiny_corpus_trains_or_is_refused_clearly(rows, method, weighting):
    texts, labels = zip(*rows, strict=True)
    try:
        fitted = TextClassifier(2, method=method, weighting=weighting).fit(texts, labels)
    except InputError:
        words = {frozenset(count_terms([text]).terms) - {""} for text in texts}
        assert len(set(labels)) == 1 or len(words) == 1 or weighting == "df"
    else:
        assert np.isfinite(fitted.decision_function(texts)).all()


def test_the_vocabulary_is_the_commonest_terms_in_any_order_of_documents():
    texts, labels = ["z y c", "z y b", "z a"], [0, 1, 1]
    for step in (1, -1):
        fitted = TextClassifier(max_terms=4).fit(texts[::step], labels[::step])
        assert fitted.terms_ == ["z", "y", "a", "b"]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        (["a", "b"], ["x", "x"], "at least two classes"),
        (["a", "b"], ["x"], "2 documents but 1 labels"),
        (["a", "b"], ["x", None], "label of document 1 is None"),
        (["a", "b"], [0, float("nan")], "label of document 1 is nan"),
        (["a", "b"], [0.5, 1], "whole number"),
        (["a", "b"], ["x", 1], "mix strings and numbers"),
        (["a", "b"], None, "Give a list"),
        (["", "?"], [0, 1], "no words"),
        (["same words", "Same words"], [0, 1], "do not differ"),
        (["a"] * 2001, range(2001), "at most 2,000 classes"),
    ],
)
def test_bad_corpora(texts, labels, message):
    with pytest.raises(InputError, match=message):
        TextClassifier().fit(texts, labels)


@pytest.mark.parametrize(
    "option",
    [{"n_features": 0}, {"n_features": 0.5}, {"method": "lda"}, {"C": 0}, {"device": "tpu"}],
)
def test_bad_options(option):
    with pytest.raises(OptionError, match=f"{next(iter(option))}="):
        TextClassifier(**option).fit(TEXTS, LABELS)


def test_the_device_reaches_the_engine():
    with pytest.raises(gpupca.DeviceError):
        TextClassifier(device="cuda:99").fit(TEXTS, LABELS)


def test_works_as_a_scikit_learn_estimator(classifier):
    with pytest.raises(NotFittedError):
        clone(classifier).predict(["a"])
    shuffled = pd.DataFrame({"text": TEXTS, "label": LABELS}).sample(frac=1, random_state=0)
    search = GridSearchCV(TextClassifier(), {"n_features": [1, 6]}, cv=2, error_score="raise")
    assert search.fit(shuffled["text"], shuffled["label"]).best_params_ == {"n_features": 6}
    assert pickle.loads(pickle.dumps(classifier)).score(NEW_TEXTS, NEW_LABELS) == 1


def test_saving_loses_nothing(classifier, tmp_path):
    classifier.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    assert_array_equal(loaded.decision_function(TEXTS), classifier.decision_function(TEXTS))
    assert loaded.get_params() == classifier.get_params()
    assert loaded.component_terms(100) == classifier.component_terms(100)
    assert loaded.diagnostics_ == classifier.diagnostics_


def test_a_classifier_stored_in_format_1_still_opens():
    stored = TextClassifier.load(Path(__file__).with_name("format_1.model"))
    decisions = stored.decision_function(["Soup and rice, rice", "银行的股票"])
    assert stored.classes_.tolist() == ["food", "money", "sport"]
    assert_allclose(decisions, [[0.5412, -0.6143, -1.0338], [-1.0445, 0.7558, -0.9231]], atol=1e-4)
    assert next(iter(stored.component_terms())) == "PC2"


def test_other_files_are_refused(classifier, tmp_path):
    path = tmp_path / "model.npz"
    gpupca.fit(np.eye(3)).save(path)
    with pytest.raises(ModelFileError, match="text classifier is needed"):
        TextClassifier.load(path)
    classifier.save(path)
    with np.load(path) as stored:
        parts = dict(stored)
    for name, damaged in [
        ("term_weights", parts["term_weights"][1:]),
        ("intercept", parts["intercept"] * np.nan),
        ("component_terms", parts["component_terms"] + 1000),
        ("vector_weights", parts["vector_weights"].astype(object)),
    ]:
        np.savez(path, **parts | {name: damaged})
        with pytest.raises(ModelFileError, match="damaged"):
            TextClassifier.load(path)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=20))
def test_measures_agree_with_scikit_learn(pairs):
    true, predicted = zip((0, 0), *pairs, strict=True)
    result = Evaluation.of(true, np.array(predicted), np.arange(3))
    expected = precision_recall_fscore_support(
        true, predicted, labels=result.classes, average=None, zero_division=0
    )
    assert_allclose([result.precision, result.recall, result.f1, result.support], expected)
    assert_array_equal(result.confusion, confusion_matrix(true, predicted, labels=result.classes))
    assert result.accuracy == np.mean(np.equal(true, predicted))


def test_evaluation_matches_labels_however_they_are_spelled(classifier):
    assert evaluate(classifier, NEW_TEXTS, map(str.upper, NEW_LABELS)).accuracy == 1
    assert evaluate(TextClassifier(6).fit(TEXTS, CODES), TEXTS, map(str, CODES)).accuracy == 1
    with pytest.raises(InputError, match="not among the classifier's classes"):
        evaluate(classifier, ["a"], ["train"])


@pytest.mark.parametrize(("name", "target"), [("en_bbc", 0.975), ("zh_sogou", 0.85)])
def test_accuracy_on_real_corpora(public_data, name, target):
    path = public_data / f"{name}.jsonl.gz"
    training, test = (read_corpus(path, where={"split": part}) for part in ("train", "test"))
    outcomes = compare(training.texts, training.labels, test.texts, test.labels)
    accuracy = {outcome.method: outcome.accuracy for outcome in outcomes}
    assert outcomes[-1].n_features == 300
    assert accuracy["pca-cfea"] >= max(target, *(accuracy[criterion] for criterion in CRITERIA))
