"""Dask arrays and frames on the threaded scheduler."""

import queue
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing
from itertools import pairwise
from types import SimpleNamespace

import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca.engine.executors import local
from gpupca.sources import as_source, dask_array
from gpupca.support.arrays import is_on_gpu, to_host
from tests.support.devices import place
from tests.support.reference import assert_promise
from tests.support.spectra import decaying

DATA = decaying(120, 15, offset=20.0)
MODEL = gpupca.fit(DATA, 4)
SCORES = (DATA - DATA.mean(axis=0)) @ MODEL.components.T
FRAME = pd.DataFrame(DATA, columns=list("abcdefghijklmno"))
SOLVERS = ["covariance", "randomized", "gram"]


def cuts(total):
    """Chunk sizes that add up to `total`; some may be 0."""
    edges = st.lists(st.integers(0, total), max_size=6).map(sorted)
    return edges.map(lambda inner: tuple(np.diff([0, *inner, total]).tolist()))


def of_unknown_size(array):
    heights = (np.nan,) * array.numblocks[0]
    return da.Array(array.dask, array.name, (heights, array.chunks[1]), meta=array._meta)


def counting(collection, calls):
    def note(chunk):
        calls.append(chunk.shape)
        return chunk

    method = getattr(collection, "map_blocks", None) or collection.map_partitions
    counted = method(note, meta=collection._meta)
    calls.clear()
    return counted


def partitions(frame, edges):
    pieces = [frame.iloc[start:stop] for start, stop in pairwise(edges)]
    return dd.from_delayed(list(map(dask.delayed, pieces)), meta=frame.iloc[:0])


@settings(max_examples=30)
@given(cuts(120), cuts(15), st.booleans(), st.booleans(), st.sampled_from(SOLVERS))
def test_any_chunking(rows, columns, unknown, sparse, solver):
    array = da.from_array(DATA, (rows, columns))
    array = of_unknown_size(array) if unknown else array
    array = array.map_blocks(scipy.sparse.csr_array, dtype=float) if sparse else array
    model = gpupca.fit(array, 4, solver=solver)
    assert_promise(model, DATA)
    assert model.n_samples == 120
    np.testing.assert_allclose(MODEL.transform(array).compute(), SCORES, atol=1e-10)
    blocks = [block.values for block in MODEL.transform_blocks(array)]
    np.testing.assert_allclose(np.concatenate(blocks), SCORES, atol=1e-10)


@pytest.mark.parametrize("chunks", [(5, 5), (1, 15), (120, 1), (120, 15)])
def test_small_chunks_lose_no_row(chunks):
    model = gpupca.fit(da.from_array(DATA, chunks), 10)
    assert_promise(model, DATA)
    assert model.n_samples == 120


def test_unknown_numbers_of_columns_and_chosen_columns():
    array = da.from_array(DATA, (50, 4))
    assert_promise(gpupca.fit(array[:, array[0] > 20]), DATA[:, DATA[0] > 20])
    model = gpupca.fit(array, columns=[9, 2, 5])
    assert_promise(model, DATA[:, [9, 2, 5]])
    np.testing.assert_allclose(model.transform(array).compute(), model.transform(DATA), atol=1e-12)


@pytest.mark.parametrize("library", ["zarr", "h5py"])
def test_an_opened_array_is_read_in_bands(library, tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        if library == "zarr":
            stored = zarr.create_array(tmp_path / "data.zarr", data=DATA, chunks=(7, 4))
        else:
            stored = file.create_dataset("data", data=DATA)
        assert not as_source(stored).in_memory
        assert_promise(gpupca.fit(stored, 4), DATA)
        scores = MODEL.transform(stored)
    assert type(scores) is np.ndarray
    np.testing.assert_allclose(scores, SCORES, atol=1e-10)


def test_masked_cells_are_missing():
    mask = np.zeros(DATA.shape, bool)
    mask[[3, 77], [0, 14]] = True
    array = da.ma.masked_array(da.from_array(DATA, (50, 4)), da.from_array(mask, (50, 4)))
    assert_promise(gpupca.fit(array, 3, missing="drop"), DATA[~mask.any(axis=1)])


def test_sparse_chunks_are_not_made_dense():
    matrix = scipy.sparse.random_array((6000, 20_000), density=5e-4, format="csr", rng=0)
    matrix = scipy.sparse.csr_array(matrix * (1 + 1e3 / np.arange(1, 20_001)))
    chunks = [
        da.from_delayed(dask.delayed(matrix[row : row + 3000]), (3000, 20_000), meta=matrix[:0, :0])
        for row in (0, 3000)
    ]
    tracemalloc.start()
    model = gpupca.fit(da.concatenate(chunks), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    expected = gpupca.fit(matrix, 2).explained_variance
    np.testing.assert_allclose(model.explained_variance, expected, rtol=2e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_cupy_chunks(gpu, solver):
    array = da.from_array(DATA, (60, 15)).map_blocks(place, gpu, meta=place(DATA[:0, :0], gpu))
    # The Gram solver reads a copy, which is on the host.
    model = gpupca.fit(array, 4, solver=solver, device=gpu if solver == "gram" else "auto")
    assert model.diagnostics.device == gpu
    assert_promise(model, DATA)
    last = MODEL.transform(array).blocks[1].compute()
    assert is_on_gpu(last)
    np.testing.assert_allclose(to_host(last), SCORES[60:], atol=1e-10)


@pytest.mark.parametrize("kind", ["array", "unknown", "frame"])
def test_each_chunk_is_computed_once(kind, tmp_path):
    calls = []
    array = da.from_array(DATA, (30, 15))
    whole = {"array": array, "unknown": of_unknown_size(array), "frame": dd.from_pandas(FRAME, 4)}
    data = counting(whole[kind], calls)
    gpupca.plan(data, 3)
    lazy = MODEL.inverse_transform(MODEL.transform(data))
    assert type(lazy) is type(data)
    assert not calls
    gpupca.fit(data, 3, scale=True, weights="a" if kind == "frame" else None)
    assert len(calls) == 4
    calls.clear()
    # Every chunk of this depends on all the others.
    MODEL.transform(data - data.mean(axis=0), out=tmp_path / "scores.npy")
    assert len(calls) == 4


def test_chunks_are_not_computed_far_ahead_of_a_slow_caller(monkeypatch):
    calls, held_up = [], threading.Event()

    class Watched(queue.Queue):
        def put(self, item):
            if self.full():
                held_up.set()
            super().put(item)

    monkeypatch.setattr(local, "queue", SimpleNamespace(Queue=Watched, Empty=queue.Empty))
    array = counting(of_unknown_size(da.ones((4000, 15), chunks=(20, 15))), calls)
    with closing(MODEL.transform_blocks(array)) as blocks:
        next(blocks)
        # From here on, the scheduler can start no task until the caller takes a result.
        assert held_up.wait(60)
    assert 3 <= len(calls) < 20


def test_blocks_left_unread_do_not_hold_up_the_exit():
    script = (
        "import dask.array as da, numpy as np, gpupca; data = da.ones((900, 3), chunks=(9, 3));"
        "blocks = gpupca.fit(np.eye(3)).transform_blocks(data[data[:, 0] > 0]); next(blocks)"
    )
    done = subprocess.run([sys.executable, "-c", script], timeout=60, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("solver", "shape"), [("auto", (10**7, 100)), ("gram", (100, 10**5))])
def test_a_chunk_beyond_the_budget_is_refused(solver, shape):
    array = da.ones(shape, chunks=(-1, shape[1] // 2))
    with pytest.raises(gpupca.MemoryBudgetError, match="chunk"):
        gpupca.fit(array, 2, solver=solver, memory="60MB")


@pytest.mark.parametrize("solver", SOLVERS)
def test_frames_with_uneven_and_empty_partitions(solver):
    weights = np.arange(120) % 3
    frame = partitions(FRAME.assign(w=weights, text="x"), [0, 0, 1, 3, 3, 100, 120])
    for given_weights in ("w", weights, frame["w"]):
        model = gpupca.fit(frame, 4, solver=solver, columns=list(FRAME), weights=given_weights)
        assert model.feature_names == tuple(FRAME)
        assert_promise(model, DATA, weights=weights)


def test_a_shuffled_frame_keeps_its_order_and_ids(tmp_path):
    named = FRAME.set_axis(pd.Index([f"row {number}" for number in range(120)], name="name"))
    model = gpupca.fit(named, 4)
    shuffled = named.sample(frac=1, random_state=0).iloc[:, ::-1]
    expected = model.transform(named).loc[shuffled.index]
    frame = partitions(shuffled, [0, 1, 1, 90, 120])
    pd.testing.assert_frame_equal(
        model.transform(frame).compute(), expected, check_index_type=False
    )
    model.transform(frame, out=tmp_path / "scores.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "scores.csv", index_col=0), expected)


def test_any_column_of_a_frame_can_label_its_rows():
    frame = dd.from_pandas(FRAME.assign(kind=list("xyz") * 40), 3)
    source = gpupca.fit(FRAME).features(frame)
    for column, expected in (("kind", list("xyz") * 40), ("b", DATA[:, 1])):
        blocks = MODEL.transform_blocks(source.with_ids(column))
        assert list(np.concatenate([block.ids for block in blocks])) == list(expected)


def test_faults_are_named():
    holed = FRAME.copy()
    holed.iloc[95, 2] = np.nan
    array, frame = da.from_array(holed.to_numpy(), (40, 4)), dd.from_pandas(holed, 3)
    for data, column in ((array, "2"), (of_unknown_size(array), "2"), (frame, "'c'")):
        with pytest.raises(gpupca.InputError, match=f"at row 95, column {column}"):
            gpupca.fit(data)
    with pytest.raises(gpupca.InputError, match="at row 95, column 2"):
        MODEL.transform(array).compute()
    with pytest.raises(gpupca.InputError, match=r"row 15 \(index 95\) of partition 2, column 'c'"):
        MODEL.transform(frame).compute()
    with pytest.raises(gpupca.InputError, match="Column 'text' has dtype"):
        gpupca.fit(frame.assign(text="x"), columns=["a", "text"])
    with pytest.raises(gpupca.InputError, match="3-D"):
        gpupca.fit(da.ones((4, 4, 4)))
    with pytest.raises(gpupca.InputError, match="1-D"):
        gpupca.fit(array[array[:, 0] > 0, 0])
    with pytest.raises(gpupca.InputError, match="complex"):
        gpupca.fit(array * 1j)


def test_an_error_in_the_users_own_task_comes_through():
    broken = da.from_array(DATA, 40).map_blocks(lambda _: 1 / 0, meta=DATA[:0])
    with pytest.raises(ZeroDivisionError):
        gpupca.fit(broken)
    with pytest.raises(ZeroDivisionError):
        list(MODEL.transform_blocks(broken))


@pytest.mark.parametrize("width", [1, 3, 8])
def test_chunks_of_another_width_than_declared_are_refused(width):
    array = da.ones((20, 4), chunks=(10, 4)).map_blocks(lambda _: decaying(10, width), dtype=float)
    with pytest.raises(gpupca.InputError, match=f"declares 4 columns, but its chunks have {width}"):
        gpupca.fit(array, 1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("declared", ["float32", "int16"])
def test_values_that_the_declared_dtype_would_change_are_refused(solver, declared):
    values = DATA + 1e7
    array = da.from_array(values, 40).map_blocks(np.copy, dtype=declared)
    pieces = [dask.delayed(FRAME + 1e7)]
    frame = dd.from_delayed(pieces, meta=FRAME.iloc[:0].astype(declared), verify_meta=False)
    for data in (array, frame):
        with pytest.raises(gpupca.InputError, match=r"holds float64 values.*astype\('float64'\)"):
            gpupca.fit(data, 4, solver=solver)
        with pytest.raises(gpupca.InputError, match="holds float64 values"):
            MODEL.transform(data).compute()
        assert_promise(gpupca.fit(data.astype("float64"), 4, solver=solver), values)


@pytest.mark.parametrize("solver", SOLVERS)
def test_whole_numbers_of_another_dtype_or_under_a_mask(solver):
    values = DATA.round()
    declared = da.from_array(values, 40).map_blocks(np.copy, dtype="int16")
    assert_promise(gpupca.fit(declared, 3, solver=solver), values)
    mask = np.arange(values.size).reshape(values.shape) == 20
    masked = da.ma.masked_array(da.from_array(values.astype(int), 40), da.from_array(mask, 40))
    model = gpupca.fit(masked, 3, solver=solver, missing="drop")
    assert_promise(model, np.delete(values, 1, axis=0))


def test_chunks_of_another_height_than_declared_are_refused():
    array = da.from_array(DATA, (40, 15)).map_blocks(lambda chunk: chunk[:30], dtype=float)
    with pytest.raises(gpupca.InputError, match="declares 40 rows, but its chunks have 30"):
        gpupca.fit(array, 1)
    assert gpupca.fit(array.compute_chunk_sizes(), 1).n_samples == 90


def test_partitions_whose_columns_are_in_another_order():
    pieces = [dask.delayed(FRAME[:60]), dask.delayed(FRAME[60:].iloc[:, ::-1])]
    frame = dd.from_delayed(pieces, meta=FRAME.iloc[:0], verify_meta=False)
    assert_promise(gpupca.fit(frame, 4), DATA)
    np.testing.assert_allclose(MODEL.transform(frame).compute(), SCORES, atol=1e-10)


WIDE = decaying(3000, 400, offset=20.0)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("options", [{}, {"weights": np.arange(3000) % 3}])
def test_chunks_that_do_not_fit_side_by_side_go_by_the_disk(scratch, solver, options):
    calls = []
    array = counting(da.from_array(WIDE, ((2500, 500), 40)), calls)
    model = gpupca.fit(array, 3, solver=solver, memory="12MB", **options)
    assert_promise(model, WIDE, **options)
    assert len(calls) == array.npartitions
    assert not list(scratch.iterdir())


def test_such_chunks_are_also_transformed(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_array, "_STRIP_BYTES", 1 << 20)
    model, chunks = gpupca.fit(WIDE, 3, columns=[7, 399, 2]), (3000, 10)
    stored = zarr.create_array(tmp_path / "data.zarr", data=WIDE, chunks=chunks)
    for data in (da.from_array(WIDE, chunks), stored):
        assert as_source(data).via_scratch().part_bytes < WIDE.nbytes / 4
        model.transform(data, out=tmp_path / "scores.npy", memory="4MB")
        np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), model.transform(WIDE))


def test_a_large_chunk_is_not_computed_while_the_caller_has_another():
    calls = []
    array = counting(da.from_array(WIDE, (500, 400)), calls)
    blocks = gpupca.fit(WIDE, 2).transform_blocks(array, memory="5MB")
    assert all(len(calls) == 1 + block.start // 500 for block in blocks)
