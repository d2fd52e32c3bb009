"""Results with a value for each row stay within the budget, and never replace their data."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca import analysis
from gpupca.outputs import write_tables
from gpupca.report import make_report
from gpupca.storage.spool import Spool
from gpupca.text import TextClassifier, read_corpus
from tests.analysis.support import table

RESULTS = {
    "rank": lambda data, **how: analysis.rank(data, **how),
    "cluster": lambda data, **how: analysis.cluster(data, 2, **how),
    "check": lambda data, **how: analysis.monitor(data, 1, **how).check(data, **how),
    "predictions": lambda data, **how: analysis.regress(data, 0, 1, **how).apply(data, **how),
}
EACH = pytest.mark.parametrize("result", RESULTS.values(), ids=RESULTS)


@settings(max_examples=25)
@given(st.integers(1, 120_000), st.sampled_from([3, 1000, 2**40]), st.sampled_from([-1, 0, 1]))
def test_a_spool_gives_back_its_rows_in_either_order(n_rows, n_keys, order):
    rng = np.random.default_rng(n_rows)
    keys, spool = rng.integers(n_keys, size=n_rows), Spool(int)
    # Floats that differ only in their last bits are the hard case.
    keys = keys if n_rows % 2 else (-1.0) ** keys * (1 + keys * 2.0**-52)
    keys = np.sort(keys)[::order] if order else keys
    for rows in np.array_split(np.arange(n_rows), 7):
        spool.append(keys[rows], rows, rows.astype(str).astype(object))
    assert_array_equal(np.concatenate([batch[0] for batch in spool]), keys)
    found, rows, ids = map(np.concatenate, zip(*spool.sorted_by(lambda b: b[0]), strict=True))
    assert_array_equal(found, np.sort(keys))
    assert_array_equal(found, keys[rows])
    assert_array_equal(ids.astype(int), rows)
    assert len(set(ids)) == n_rows


@pytest.mark.parametrize("n_values", [3, 5000, 10**9])
def test_ranks_from_the_disk_are_exact_however_long_the_ties(n_values):
    values = np.random.default_rng(0).integers(n_values, size=200_000).astype(float)
    values[::1001] = np.nan
    ranking = analysis.rank(values[:, None], missing="drop", memory="2MB")
    assert_array_equal(ranking.rows, np.argsort(-values, kind="stable")[:-200])
    places = scipy.stats.rankdata(-values, "min", nan_policy="omit")
    assert_array_equal(ranking.ranks, places[ranking.rows])
    assert_array_equal(ranking.unranked, np.arange(0, 200_000, 1001))
    assert pickle.loads(pickle.dumps(ranking)).to_dict() == ranking.to_dict()


@pytest.fixture(scope="module")
def long_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("long") / "rows.npy"
    values = table(1_500_000, 3)
    values[::3] += 8 * values.std(axis=0)
    np.save(path, values)
    return path


@EACH
def test_rows_stream_to_a_file_within_the_budget(result, long_file, tmp_path, scratch):
    expected = next(iter(result(long_file).tables().values()))
    tracemalloc.start()
    write_tables(tmp_path / "out.parquet", result(long_file, memory="10MB").tables())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert not list(scratch.iterdir())
    written = pd.read_parquet(tmp_path / "out.parquet")
    for name, column in zip(expected.header, expected.columns, strict=True):
        assert_allclose(written[name], column, atol=1e-9)


@pytest.mark.parametrize(
    "result",
    [*RESULTS.values(), analysis.interpret, analysis.select, analysis.correlate, analysis.monitor],
)
def test_tables_are_never_written_over_their_data(result, tmp_path):
    path = tmp_path / "data.csv"
    np.savetxt(path, table(), delimiter=",")
    before = path.read_bytes()
    for title, each in result(path).tables().items():
        with pytest.raises(gpupca.OutputError, match="would change the input"):
            write_tables(path, {title: each})
    assert path.read_bytes() == before


def test_nor_are_the_outputs_of_a_model(tmp_path):
    path = tmp_path / "data.csv"
    np.savetxt(path, table(), delimiter=",")
    model, check = gpupca.fit(path), analysis.monitor(table()).check(path)
    for write in (
        lambda: model.transform(table(), out=path),
        lambda: write_tables(path, {"Variance": model.variance_table()}),
        lambda: write_tables(path, check.overview()),
    ):
        with pytest.raises(gpupca.OutputError, match="would change the input"):
            write()


def test_nor_is_anything_else_that_was_learned(tmp_path):
    np.save(tmp_path / "rows.html.npy", np.abs(table()))
    path = (tmp_path / "rows.html.npy").rename(tmp_path / "rows.html")
    rows, before = np.load(path, mmap_mode="r"), path.read_bytes()
    for learned in (
        gpupca.PCA().fit(rows).model_,
        gpupca.PCA().partial_fit(rows).partial_fit(table()).model_,
        pickle.loads(pickle.dumps(gpupca.fit(rows))),
        make_report(rows),
        gpupca.fit(table(), weights=np.load(path, mmap_mode="r")[:, 0]),
        analysis.monitor(table()).check(rows).monitor,
    ):
        with pytest.raises(gpupca.OutputError, match="would change the input"):
            learned.save(path)
    assert path.read_bytes() == before

    path = tmp_path / "corpus.csv"
    path.write_text("text,label\n" + "red apple,a\ngreen apple,a\nblue sky,b\ngrey sky,b\n" * 3)
    corpus = read_corpus(path)
    with pytest.raises(gpupca.OutputError, match="would change the input"):
        TextClassifier(2).fit(corpus.texts, corpus.labels).save(path)
