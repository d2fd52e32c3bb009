"""Columns get the same roles in every kind of table, and in every command."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis
from gpupca.cli.app import run
from tests.support.reference import assert_promise

rng = np.random.default_rng(0)
ROWS = 1500
VALUES = rng.standard_normal((ROWS, 2)) @ [[2, 1], [0, 1]]
LABELS = {
    "id": rng.permutation(90_000)[:ROWS],
    "year": rng.integers(1990, 2020, ROWS),
    "zip": rng.integers(10_000, 99_999, ROWS),
    "sold": 20240100 + rng.integers(1, 29, ROWS),
    "store_id": rng.integers(5, size=ROWS).astype(float),
    "town": rng.choice(["Ulm", "Kiel"], ROWS),
}
TABLE = pd.DataFrame(LABELS | {"a": VALUES[:, 0], "b": VALUES[:, 1]})


def saved(method, suffix):
    def save(table, folder):
        getattr(table, method)(folder / f"table{suffix}", index=False)
        return folder / f"table{suffix}"

    return save


KINDS = {
    "csv": saved("to_csv", ".csv"),
    "xlsx": saved("to_excel", ".xlsx"),
    "parquet": saved("to_parquet", ".parquet"),
    "pandas": lambda table, _: table,
    "arrow": lambda table, _: pa.Table.from_pandas(table),
    "polars": lambda table, _: pl.from_pandas(table),
    "dask": lambda table, _: dd.from_pandas(table, 3).reset_index(drop=True),
}
EACH_KIND = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


@EACH_KIND
@pytest.mark.parametrize("order", [1, -1], ids=["labels first", "labels last"])
def test_labels_are_left_out_with_one_note(make, order, tmp_path):
    table = TABLE[TABLE.columns[::order]].drop(columns=["store_id"] * (order < 0))
    data = make(table, tmp_path)
    model = gpupca.fit(data)
    assert model.feature_names == ("a", "b")[::order]
    assert_promise(model, VALUES[:, ::order])
    for label in ("'year' (year number)", "'zip' (code number)", "'sold' (date number)", "'town'"):
        assert label in str(model)
    assert model.diagnostics.notes == gpupca.fit(table).diagnostics.notes
    for result in (analysis.interpret(data), analysis.correlate(data), analysis.monitor(data, 1)):
        assert (result.variables, result.notes) == (model.feature_names, model.diagnostics.notes)

    scores = pd.read_csv(model.transform(data, out=tmp_path / "scores.csv"))
    assert scores["id"].tolist() == table["id"].tolist()
    ranking = analysis.rank(data, columns=["a", "b"])
    assert list(map(int, ranking.ids)) == table["id"][ranking.rows].tolist()


@EACH_KIND
def test_a_label_can_be_chosen_and_a_year_predicts(make, tmp_path):
    data = make(TABLE, tmp_path)
    chosen = gpupca.fit(data, columns=["year", "a"])
    assert_promise(chosen, TABLE[["year", "a"]].to_numpy())
    assert not chosen.diagnostics.notes
    regression = analysis.regress(data, "b")
    assert regression.variables == ("year", "a")
    assert "Used here, though other analyses leave it out: 'year'" in regression.notes[-1]
    assert "'year'" not in " ".join(gpupca.fit(data, weights="year").diagnostics.notes)


@EACH_KIND
def test_names_alone_do_not_make_a_label(make, tmp_path):
    table = pd.DataFrame({"a": VALUES[:, 0], "code": VALUES[:, 1], "year": LABELS["year"] - 1980})
    assert gpupca.fit(make(table, tmp_path)).feature_names == ("a", "code", "year")


@pytest.mark.parametrize("command", ["fit", "info", "interpret", "rank", "cluster", "monitor"])
def test_every_command_agrees(command, tmp_path, capsys):
    assert run([command, str(KINDS["csv"](TABLE, tmp_path)), "--json"]) == 0
    out, notes = capsys.readouterr()
    assert json.loads(out)["feature_names"] == ["a", "b"]
    assert "'zip' (code number)" in notes


def test_the_estimator_takes_columns_as_given():
    assert gpupca.PCA().fit(TABLE.drop(columns="town")).n_components_ == 7


def test_a_frame_without_names_is_a_matrix():
    matrix = np.column_stack([np.arange(ROWS), VALUES])
    assert_promise(gpupca.fit(pd.DataFrame(matrix)), matrix)


@pytest.mark.parametrize("kind", ["csv", "pandas"])
def test_a_model_of_a_matrix_still_takes_its_years(kind, tmp_path):
    table = TABLE[["a", "year", "b"]]
    model = gpupca.fit(table.to_numpy())
    assert_allclose(model.transform(KINDS[kind](table, tmp_path)), model.transform(table.values))


@pytest.mark.parametrize("kind", ["parquet", "pandas", "arrow", "polars"])
def test_vectors_are_never_passed_over_for_their_metadata(kind, tmp_path):
    data = KINDS[kind](TABLE[["a", "b"]].assign(embedding=list(VALUES)), tmp_path)
    with pytest.raises(gpupca.InputError, match="'embedding'"):
        gpupca.fit(data)
    assert_promise(gpupca.fit(data, columns=["a", "b"]), VALUES)


def test_empty_and_short_first_partitions_change_nothing():
    table = TABLE.assign(kids=[1, 2, *np.arange(ROWS - 2) % 4])[["kids", *TABLE.columns]]
    parts = [table[:0], table[:2], table[:0], table[2:]]
    model = gpupca.fit(dd.from_map(lambda n: parts[n], range(4), meta=table[:0]))
    assert model.feature_names == ("kids", "a", "b")


def test_odd_frames_transform_as_they_were_fitted():
    twice = TABLE[["a", "b", "year"]].set_axis(["a", "a", "year"], axis=1)
    odd = twice.assign(boxed=[np.array(1.0).astype(object)] * ROWS, huge=10**400)
    for frame in (twice, odd.drop(columns="huge")):
        model = gpupca.fit(frame, columns=None if frame is twice else [0, 1])
        assert_allclose(model.transform(frame), model.transform(VALUES))
    with pytest.raises(gpupca.InputError):
        gpupca.fit(odd)


def test_the_ids_of_a_result_do_not_change_with_the_frame():
    frame = TABLE.copy()
    check = analysis.monitor(frame, 1).check(frame)
    frame.loc[0, "id"] = -1
    assert check.ids[0] == TABLE["id"][0]
