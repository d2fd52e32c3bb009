"""Arrow, Polars and DLPack input, and streaming results to files."""

import decimal
import io
import tracemalloc
import types

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import zarr

import gpupca
from gpupca.sources.dense import DenseSource
from tests.support.reference import assert_promise
from tests.support.spectra import decaying

DATA = decaying(500, 4, offset=7.0)
FRAME = pd.DataFrame(DATA, columns=list("abcd"))
MODEL = gpupca.fit(FRAME, 2)
SCORES = (DATA - DATA.mean(axis=0)) @ MODEL.components.T

TABLES = {
    "table": lambda columns: pa.concat_tables([pa.table(columns)[:7], pa.table(columns)[7:]]),
    "batch": pa.record_batch,
    "polars": lambda columns: pl.from_arrow(pa.table(columns)),
}


class Tensor:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_tables_come_back_as_their_kind(make, solver):
    table = make({"name": ["x"] * 500} | {name: FRAME[name].to_numpy() for name in "dcba"})
    with pytest.raises(gpupca.InputError, match="Column 'name' has type"):
        gpupca.fit(table, columns=["a", "name"])
    assert gpupca.fit(table).feature_names == tuple("dcba")
    model = gpupca.fit(table, 2, columns=list("abcd"), solver=solver)
    assert model.feature_names == tuple("abcd")
    assert_promise(model, DATA)
    scores = MODEL.transform(table)
    assert type(scores) is type(table)
    np.testing.assert_allclose(np.array(scores["PC2"]), SCORES[:, 1], atol=1e-12)
    assert list(pa.table(MODEL.inverse_transform(scores)).column_names) == list("abcd")
    [block] = MODEL.transform_blocks(MODEL.features(table).with_ids("name"))
    assert list(block.ids) == ["x"] * 500


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_nulls_are_missing_in_every_numeric_type(make, count):
    rows = np.random.default_rng(0).integers(0, 2, (40, 5)) * np.array([3, 2**40 + 1, 1, 1, 5])
    holes = np.eye(40, 5, -3, dtype=bool)
    columns = {
        "float": pa.array(rows[:, 0], pa.float32(), mask=holes[:, 0]),
        "long": pa.array(rows[:, 1], mask=holes[:, 1]),
        "byte": pa.array(rows[:, 2], pa.uint8(), mask=holes[:, 2]),
        "flag": pa.array(rows[:, 3] > 0, mask=holes[:, 3]),
        "money": pa.array(
            [None if row == 7 else decimal.Decimal(int(rows[row, 4])) for row in range(40)]
        ),
    }
    table = make(dict(list(columns.items())[:count]))
    with pytest.raises(gpupca.InputError, match="at row 3, column 'float'"):
        gpupca.fit(table)
    model = gpupca.fit(table, missing="drop", scale=True)
    assert_promise(model, rows[~holes[:, :count].any(axis=1), :count], scale=True)


@pytest.mark.parametrize(
    ("data", "fix"),
    [
        (pl.from_pandas(FRAME).lazy(), r"collect\(\)"),
        (io.BytesIO(), "path"),
        (iter(["a.npy"]), "list"),
        ({"a": [1, 2]}, "data frame"),
        (zarr.group(), "one of its arrays"),
    ],
)
def test_other_kinds_are_refused_with_their_fix(data, fix):
    with pytest.raises(gpupca.InputError, match=fix):
        gpupca.fit(data=data)


def test_any_dlpack_array():
    assert_promise(gpupca.fit(Tensor(DATA), 2), DATA)
    np.testing.assert_allclose(MODEL.transform(Tensor(DATA)), SCORES, atol=1e-12)
    with pytest.raises(gpupca.InputError, match="DLPack"):
        gpupca.fit(Tensor(DATA.astype(">f8")))


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "int32"])
def test_torch(dtype):
    import torch

    tensor = torch.tensor(DATA * 10, requires_grad=True).to(getattr(torch, dtype)).T.clone().T
    values = tensor.detach().double().numpy()
    model = gpupca.fit(tensor, 2, columns=[3, 0, 1], weights=torch.ones(500))
    assert_promise(model, values[:, [3, 0, 1]])
    scores = model.transform(torch.nn.Parameter(tensor, requires_grad=False))
    assert type(scores) is torch.Tensor
    np.testing.assert_allclose(scores.numpy(), model.transform(values), atol=1e-4)
    with pytest.raises(gpupca.InputError, match="dense"):
        gpupca.fit(tensor.to_sparse())


READERS = {
    ".npy": lambda path: pd.DataFrame(np.load(path)),
    ".zarr": lambda path: pd.DataFrame(zarr.open_array(path)[:]),
    ".parquet": pd.read_parquet,
    ".csv": pd.read_csv,
}


@pytest.mark.parametrize("suffix", READERS)
def test_streaming_there_and_back(stream, tmp_path, suffix):
    model = gpupca.fit(FRAME, whiten=True)
    scores, rows = tmp_path / f"scores{suffix}", tmp_path / f"rows{suffix}"
    assert model.transform(stream(DATA), out=scores, memory="100kB") == scores
    np.testing.assert_allclose(READERS[suffix](scores), model.transform(DATA), atol=1e-12)
    model.inverse_transform(scores, out=rows)
    np.testing.assert_allclose(READERS[suffix](rows), DATA, atol=1e-12)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_ids_travel_there_and_back(tmp_path, suffix):
    frame = FRAME.set_axis(pd.Index([f"item {499 - row}" for row in range(500)], name="item"))
    frame.iloc[5, 1] = np.nan
    model = gpupca.fit(frame, missing="drop")
    model.transform(frame, out=tmp_path / f"scores{suffix}")
    model.inverse_transform(tmp_path / f"scores{suffix}", out=tmp_path / "rows.csv")
    frame.iloc[5] = np.nan
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "rows.csv", index_col=0), frame)


@pytest.mark.parametrize("known", [False, True])
def test_a_stream_gives_an_array_or_blocks(stream, known):
    source = stream(scipy.sparse.csr_array(DATA), known=known)
    np.testing.assert_allclose(MODEL.transform(source), SCORES, atol=1e-12)
    for block in MODEL.transform_blocks(source):
        expected = SCORES[block.start :][: len(block.values)]
        np.testing.assert_allclose(block.values, expected, atol=1e-12)
    assert source.reads == 2


def test_many_threads_keep_the_row_order(stream, monkeypatch):
    monkeypatch.setattr("gpupca.engine.passes.scan._VALUES_PER_THREAD", 1)
    monkeypatch.setattr(
        "gpupca.engine.passes.scan.blas_limit", types.SimpleNamespace(threads=lambda: 3)
    )
    for data in (np.tile(DATA, (40, 1)), stream(np.tile(DATA, (40, 1)))):
        blocks = list(MODEL.transform_blocks(data))
        starts = np.cumsum([0] + [len(block.values) for block in blocks])
        assert [block.start for block in blocks] == list(starts[:-1])
        found = np.concatenate([block.values for block in blocks])
        np.testing.assert_allclose(found, np.tile(SCORES, (40, 1)), atol=1e-12)


def test_a_failure_leaves_the_old_output(stream, tmp_path):
    holed, folder = DATA.copy(), tmp_path / "out"
    holed[499, 3] = np.nan
    folder.mkdir()
    (folder / "scores.csv").write_text("old")
    with pytest.raises(gpupca.InputError, match="row 499, column 3"):
        MODEL.transform(stream(holed), out=folder / "scores.csv")
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("scores.csv", "old")]


def test_the_input_is_never_replaced(tmp_path):
    npy, store, csv, parquet = (
        tmp_path / f"data.{end}" for end in ["npy", "zarr", "csv", "parquet"]
    )
    np.save(npy, DATA)
    zarr.save_array(store, DATA)
    FRAME.to_csv(csv, index=False)
    FRAME.to_parquet(parquet)
    inputs = [
        (npy, npy),
        (np.load(npy, mmap_mode="r")[1:], npy),
        (zarr.open_array(store), store),
        (da.from_zarr(store) + 1, store),
        (dd.read_csv(csv) + 1, csv),
        (dd.read_parquet(parquet) + 1, parquet),
    ]
    for data, path in inputs:
        with pytest.raises(gpupca.OutputError, match="input"):
            MODEL.transform(data, out=path)
        with pytest.raises(gpupca.OutputError, match="input"):
            gpupca.fit(data, 2).save(path)


def test_notes_and_usual_columns_reach_the_model(tmp_path):
    class Table(DenseSource):
        notes, usual_notes = ("Read as UTF-16.",), ("Left out: 0.",)

        def usual_columns(self):
            return np.array([1, 2, 3])

    model = gpupca.fit(Table(DATA))
    assert_promise(model, DATA[:, 1:])
    model.save(tmp_path / "model.npz")
    assert gpupca.load(tmp_path / "model.npz").diagnostics.notes == Table.notes + Table.usual_notes
    assert repr(model).endswith("Left out: 0.")
    assert gpupca.fit(Table(DATA), columns=[0, 1]).diagnostics.notes == Table.notes
    assert gpupca.fit(DATA[:, 1:]).transform(Table(DATA)).shape == (500, 3)


@pytest.mark.parametrize("name", [None, "id"])
def test_the_index_of_a_table_from_pandas_labels_its_rows(tmp_path, name):
    shuffled = FRAME.rename_axis(name).sample(frac=1, random_state=0)
    table = pa.Table.from_pandas(shuffled)
    model = gpupca.fit(table, 2)
    assert_promise(model, DATA)
    assert "taken as the row ids" in model.diagnostics.notes[0]
    scores = pd.read_csv(model.transform(table, out=tmp_path / "scores.csv"), index_col=0)
    np.testing.assert_allclose(scores.sort_index(), SCORES, atol=1e-9)
    assert model.inverse_transform(model.transform(table)).column_names == list("abcd")


def test_128_bit_integers():
    counts = np.round(100 * DATA)
    assert_promise(gpupca.fit(pl.DataFrame(counts).cast(pl.Int128), 2), counts)


@pytest.mark.parametrize("make", [pd.DataFrame, dd.from_pandas])
def test_integer_labels_are_not_taken_for_other_positions(make):
    frame = make(pd.DataFrame(DATA, columns=[1, 2, 3, 4]))
    with pytest.raises(gpupca.OptionError, match="labels as text, such as '1'"):
        gpupca.fit(frame, columns=frame.columns[:2])
    assert_promise(gpupca.fit(frame, columns=["1", "2"]), DATA[:, :2])
    assert_promise(gpupca.fit(make(pd.DataFrame(DATA)), columns=[0, 1]), DATA[:, :2])


def test_weights_with_the_index_in_another_order_are_refused():
    weights, ordered = pd.Series(np.arange(len(DATA)) % 4), FRAME.sort_values("a")
    with pytest.raises(gpupca.OptionError, match="another order"):
        gpupca.fit(ordered, weights=weights)
    assert_promise(gpupca.fit(ordered, weights=weights.loc[ordered.index]), DATA, weights=weights)
    assert_promise(gpupca.fit(FRAME.rename(str), weights=weights), DATA, weights=weights)


def test_scores_of_other_components_are_not_taken_by_position():
    others = pd.DataFrame(SCORES, columns=["PC2", "PC3"])
    with pytest.raises(gpupca.InputError, match="no column 'PC1'"):
        MODEL.inverse_transform(others)


def test_crowded_rows_of_a_sparse_matrix_stay_within_the_plan():
    crowded = scipy.sparse.csr_array(decaying(2000, 1000).astype(np.float32))
    data = scipy.sparse.vstack([crowded, scipy.sparse.csr_array((100_000, 1000), dtype="f4")])
    options = {"solver": "randomized", "memory": "15MB"}
    gpupca.fit(data[:50], 2, **options)
    tracemalloc.start()
    gpupca.fit(data, 2, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < gpupca.plan(data, 2, **options).memory


def test_an_xarray_is_fitted_and_not_loaded_if_dask_holds_it():
    import xarray

    in_memory = xarray.DataArray(DATA, dims=("time", "station"))
    assert_promise(gpupca.fit(in_memory, 2), DATA)
    np.testing.assert_array_equal(MODEL.transform(in_memory), MODEL.transform(DATA))
    labelled = in_memory.chunk({"time": 100})
    assert_promise(gpupca.fit(labelled, 2), DATA)
    assert isinstance(MODEL.transform(labelled), da.Array)


@pytest.mark.parametrize("ids", [pd.RangeIndex(1, 501), pd.RangeIndex(5000, 0, -10)])
def test_ids_that_pandas_saved_as_a_range_reach_the_scores(tmp_path, ids):
    path = tmp_path / "data.parquet"
    FRAME.set_axis(ids.rename("id")).to_parquet(path, row_group_size=120)
    model = gpupca.fit(path, 2)
    assert_promise(model, DATA)
    scores = pd.read_csv(model.transform(path, out=tmp_path / "scores.csv"), index_col="id")
    np.testing.assert_array_equal(scores.index, ids)
    np.testing.assert_allclose(scores, SCORES, atol=1e-9)
