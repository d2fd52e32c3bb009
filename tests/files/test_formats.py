import gc
import os
import pickle
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import gpupca
from gpupca.engine.passes.scan import copied, scan
from gpupca.sources.files import dense_matrix, matrix_market, npy, sparse_matrix
from gpupca.sources.files.stored import Cursor
from gpupca.storage import scratch_arrays
from tests.files import support
from tests.files.support import DENSE, FILES, SPARSE, read_back, values_of
from tests.support.reference import assert_promise
from tests.support.spectra import decaying


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_values_that_were_saved(samples, name):
    source, values = gpupca.open(samples / name), values_of(name)
    assert source.paths == (str(samples / name),)
    np.testing.assert_array_equal(read_back(source)[0], values)
    chosen = source.select(np.array([5, 0, 3])).select(np.array([2, 0]))
    np.testing.assert_array_equal(read_back(chosen, 1, 1000)[0], values[:, [3, 5]])
    assert_promise(gpupca.fit(samples / name, 3, scale=True), values, scale=True)


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
@pytest.mark.parametrize(
    "name", ["plain.npy", "fortran.npy", "contiguous.h5", "v3.zarr", "csc.npz"]
)
def test_every_solver_reads_a_file(samples, name, solver):
    model = gpupca.fit(gpupca.open(samples / name, exclude=[1, 2]), 2, solver=solver)
    assert_promise(model, values_of(name)[:, [0, 3, 4, 5, 6]])


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "contiguous.h5"])
def test_column_blocks(samples, name):
    source = gpupca.open(samples / name).select(np.array([0, 1, 4, 6]))
    blocks = [block for part in source.split(2, "columns") for block in part.blocks(2)]
    assert [block.start for block in blocks] == [0, 2, 3]
    np.testing.assert_array_equal(np.hstack([b.values for b in blocks]), DENSE[:, [0, 1, 4, 6]])
    assert not source.select(np.array([1, 0])).sliceable


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32])
def test_the_stored_dtype_is_kept(tmp_path, dtype):
    values = (np.abs(DENSE) // 4).astype(dtype)
    for name in ("plain.npy", "fortran.npz", "v3.zarr", "contiguous.h5"):
        FILES[name](tmp_path / name, values)
        found = read_back(gpupca.open(tmp_path / name))[0]
        np.testing.assert_array_equal(found, values, strict=True)


@given(st.integers(1, 20), st.lists(st.tuples(st.integers(0, 3), st.integers(1, 25)), max_size=12))
def test_a_cursor_reads_no_row_twice(step, moves):
    reads, values, first = [], np.arange(400), 0

    class Recorded:
        def __getitem__(self, rows):
            reads.extend(values[rows])
            return values[rows]

    cursor = Cursor(Recorded(), step, len(values))
    for gap, length in moves:
        first += gap
        np.testing.assert_array_equal(cursor.take(first, first + length), values[first:][:length])
        first += length
    assert len(reads) == len(set(reads))


@settings(max_examples=25)
@given(st.integers(0, 40), st.integers(1, 9), st.integers(0, 150), st.integers(1, 30), st.data())
def test_sparse_entries_in_any_order_with_repeats(
    tmp_path_factory, rows, columns, count, length, data
):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    count = count if rows else 0
    places = (rng.random(count) ** 3 * rows).astype(int), rng.integers(columns, size=count)
    entries = scipy.sparse.coo_array((rng.integers(1, 9, count), places), shape=(rows, columns))
    order = np.argsort(places[0], kind="stable")
    pointers = np.searchsorted(places[0][order], np.arange(rows + 1))
    unsorted = scipy.sparse.csr_array(
        (entries.data[order], places[1][order], pointers), shape=entries.shape
    )
    folder = tmp_path_factory.mktemp("sparse")
    support.save_mtx(folder / "a.mtx", entries, symmetry="general")
    for name, matrix in {"coo": entries, "csr": unsorted, "csc": entries.tocsc()}.items():
        support.save_sparse_npz(folder / f"{name}.npz", matrix)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sparse_matrix, "BATCH_ENTRIES", 16)
        patch.setattr(sparse_matrix, "_MOST_BINS", 7)
        patch.setattr(sparse_matrix, "_POINTERS_AT_A_TIME", 4)
        patch.setattr(matrix_market, "_BATCH_BYTES", 200)
        patch.setattr(scratch_arrays, "_IN_MEMORY_BYTES", 500)
        for path in folder.iterdir():
            found = read_back(gpupca.open(path), 2, length)[0]
            np.testing.assert_array_equal(found, entries.toarray())


@pytest.mark.parametrize("name", ["fortran.npz", "v3.zarr", "chunked.hdf5"])
def test_tall_narrow_chunks_are_turned_on_disk(samples, scratch, monkeypatch, name):
    monkeypatch.setattr(dense_matrix, "_LARGEST_SLAB", 100)
    monkeypatch.setattr(dense_matrix, "_STRIP_BYTES", 1000)
    monkeypatch.setattr(scratch_arrays, "_IN_MEMORY_BYTES", 0)
    source = gpupca.open(samples / name)
    assert source.costly
    np.testing.assert_array_equal(read_back(source, 2, 17)[0], DENSE)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy", "plain.npz", "a.zarr", "a.h5"])
def test_reading_takes_no_more_memory_than_declared(tmp_path, name):
    values = np.ones((200_000, 64))
    chunked = {"a.zarr": support.save_zarr, "a.h5": support.save_hdf5}
    if name in chunked:
        chunked[name](tmp_path / name, values, chunks=(9000, 16))
    else:
        FILES[name](tmp_path / name, values)
    source = gpupca.open(tmp_path / name)
    (part,) = source.split(1)
    assert len(pickle.dumps(part)) < 2000
    tracemalloc.start()
    total = sum(block.values.sum() for block in part.blocks(1024))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == values.size
    assert peak < source.part_bytes + 4 * values[:1024].nbytes < values.nbytes / 2


def test_parts_start_on_chunk_edges(samples):
    parts = gpupca.open(samples / "v3.zarr").split(100)
    assert [next(iter(part.blocks(1))).start for part in parts] == [0, 40, 80, 120, 160, 200]


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_anndata_layers_names_and_ids(tmp_path, name):
    path, others = tmp_path / name, {"obsm/X_umap": DENSE[:, :2]}
    support.save_anndata(path, DENSE, {"counts": SPARSE}, others)
    genes, cells = tuple(f"gene{i}" for i in range(7)), [f"细胞{i}" for i in range(203)]
    for key, values, names in [
        (None, DENSE, genes),
        ("counts", SPARSE.toarray(), genes),
        ("/layers/counts", SPARSE.toarray(), genes),
        ("X_umap", DENSE[:, :2], None),
    ]:
        source = gpupca.open(path, key=key)
        found, ids = read_back(source.with_ids())
        np.testing.assert_array_equal(found, values)
        assert (source.names, ids, source.id_name) == (names, cells, "")
    assert gpupca.open(path, id=False).id_name is None
    assert gpupca.fit(gpupca.open(path, exclude="gene0"), 1).feature_names == genes[1:]
    with pytest.raises(gpupca.InputError, match=r"no array 'raw'.*'layers/counts' \(203, 7\)"):
        gpupca.open(path, key="raw")


def test_a_missing_value_is_named_by_cell_and_gene(tmp_path):
    values = DENSE.copy()
    values[150, 2] = np.nan
    support.save_anndata(tmp_path / "a.h5ad", values)
    with pytest.raises(gpupca.InputError, match=r"(?=.*150 \(id 细胞150\))(?=.*'gene2')"):
        gpupca.fit(tmp_path / "a.h5ad", 2)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "a.zarr"])
def test_several_matrices_need_a_key(tmp_path, name):
    path, arrays = tmp_path / name, {"train": DENSE, "test": DENSE[:9], "y": DENSE[:, 0]}
    if name == "a.h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        (np.savez if name == "a.npz" else zarr.save_group)(path, **arrays)
    with pytest.raises(gpupca.InputError, match=r"2 matrices.*key=.*'train' \(203, 7\)"):
        gpupca.open(path)
    with pytest.raises(gpupca.InputError, match=r"no array 'tran'.*'train'"):
        gpupca.open(path, key="tran")
    with pytest.raises(gpupca.InputError, match="1-D"):
        gpupca.open(path, key="y")
    np.testing.assert_array_equal(read_back(gpupca.open(path, key="test"))[0], DENSE[:9])


@pytest.mark.parametrize(
    ("banner", "lines", "expected"),
    [
        ("real symmetric", "1 1 2.5\r\n\r\n2 1 -1e0\r\n", [[2.5, -1], [-1, 0]]),
        ("integer skew-symmetric", "2 1 3\n  2 1 4", [[0, -7], [7, 0]]),
        ("pattern general", "1\t2\n\n\n2  2\n\n", [[0, 1], [0, 1]]),
    ],
)
def test_matrix_market_kinds(tmp_path, banner, lines, expected):
    path = tmp_path / "a.mtx"
    path.write_bytes(f"%%MatrixMarket matrix coordinate {banner}\n% é\n\n2 2 2\n{lines}".encode())
    np.testing.assert_array_equal(read_back(gpupca.open(path))[0], expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_dense_triangle_in_matrix_market(tmp_path, sign):
    values = DENSE[:7] + sign * DENSE[:7].T
    support.save_mtx(tmp_path / "a.mtx", values)
    assert b"symmetric" in (tmp_path / "a.mtx").read_bytes()
    np.testing.assert_array_equal(read_back(gpupca.open(tmp_path / "a.mtx"))[0], values)


def test_parquet_from_pandas_keeps_its_index_and_leaves_text_out(tmp_path):
    frame = pd.DataFrame({"a": DENSE[:, 0], "kind": "x", "b.c": DENSE[:, 1]})
    frame.index = np.arange(203)[::-1] ** 2
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    source = gpupca.open(tmp_path / "a.parquet")
    model = gpupca.fit(source, 2)
    assert model.feature_names == ("a", "b.c")
    assert_promise(model, DENSE[:, :2])
    ids = read_back(model.features(source).with_ids())[1]
    assert (source.id_name, list(map(int, ids))) == ("", frame.index.tolist())


def test_a_marker_in_an_array_is_missing(tmp_path):
    values = DENSE.astype(np.int16)
    values[7, 1] = -999
    np.save(tmp_path / "a.npy", values)
    model = gpupca.fit(gpupca.open(tmp_path / "a.npy", na_values=-999), 2, missing="drop")
    assert_promise(model, np.delete(values, 7, axis=0))


def test_netcdf_fill_values_are_missing_and_packed_values_are_refused(tmp_path):
    values, path = DENSE.astype(np.float32), tmp_path / "a.nc"
    values[7, 1] = fill = np.float32(9.96921e36)
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=values).attrs["_FillValue"] = [fill]
    with pytest.raises(gpupca.InputError, match="row 7, column 1"):
        gpupca.fit(path, 2)
    assert_promise(gpupca.fit(path, 2, missing="drop"), np.delete(values, 7, axis=0))
    with h5py.File(path, "r+") as file:
        file["X"].attrs["scale_factor"] = 0.01
    with pytest.raises(gpupca.InputError, match="packed values"):
        gpupca.open(path)


@pytest.mark.parametrize(
    "as_xarray_writes",
    [
        {"zarr_format": 2, "fill_value": -9999, "attributes": {"_ARRAY_DIMENSIONS": ["t", "x"]}},
        {"zarr_format": 3, "attributes": {"_FillValue": "AAAAAICHw8A="}},
    ],
)
def test_the_missing_values_of_xarray_in_zarr(tmp_path, as_xarray_writes):
    values = DENSE.astype(np.float32)
    values[7, 1] = -9999
    zarr.create_array(tmp_path / "a.zarr", data=values, **as_xarray_writes)
    model = gpupca.fit(tmp_path / "a.zarr", 2, missing="drop")
    assert_promise(model, np.delete(values, 7, axis=0))


@pytest.mark.parametrize("name", ["plain.npy", "fortran.npy"])
def test_a_long_read_is_shared_among_threads(samples, monkeypatch, name):
    monkeypatch.setattr(npy, "_THREAD_BYTES", 301)
    for length in (50, 1000):
        np.testing.assert_array_equal(read_back(gpupca.open(samples / name), 1, length)[0], DENSE)


def test_chunks_are_decoded_once_for_many_passes_if_there_is_room(tmp_path, monkeypatch):
    values, path, stages = decaying(3000, 200), tmp_path / "a.zarr", []
    support.save_zarr(path, values, chunks=(1000, 200))
    for folder, copies in [(tmp_path, True), (tmp_path / "absent", False)]:
        monkeypatch.setenv("GPUPCA_SCRATCH", str(folder))
        stages.clear()
        assert_promise(gpupca.fit(path, 3, solver="randomized", progress=stages.append), values)
        assert (stages[0].stage == "copying") == copies


def test_a_temporary_copy_goes_with_its_source(samples, scratch):
    source = gpupca.open(samples / "packed.h5.bz2")
    assert len(list(scratch.iterdir())) == 1
    del source
    gc.collect()
    assert not list(scratch.iterdir())


def test_a_wide_file_keeps_all_components(tmp_path):
    values = decaying(12, 40_000, dtype=np.float32)
    np.savez_compressed(tmp_path / "a.npz", values)
    assert_promise(gpupca.fit(tmp_path / "a.npz", 11, memory="200MB"), values)


@pytest.mark.parametrize("name", ["leukaemia.npz", "single_cell_counts.npz"])
def test_public_files(public_data, name):
    path = public_data / name
    values = np.load(path)["X"] if name == "leukaemia.npz" else scipy.sparse.load_npz(path)
    expected = gpupca.fit(values, 5).explained_variance
    np.testing.assert_allclose(gpupca.fit(path, 5).explained_variance, expected, rtol=2e-4)


def test_a_base_install_reads_numpy_files_and_names_the_other_extras(samples, tmp_path):
    program = """
import sys
import gpupca.outputs, gpupca.options.reading
assert "numpy" not in sys.modules
for name in ("zarr", "h5py", "pandas", "s3fs", "aiohttp", "xlsxwriter"):
    sys.modules[name] = None
import gpupca
for name in ("plain.npy", "packed.npz", "csr.npz", "groups.parquet"):
    gpupca.fit(name, 2)
steps = [(gpupca.open, name) for name in ("v3.zarr", "csr.h5ad", "http://127.0.0.1:0/a.npy")]
for call, name in [*steps, (gpupca.outputs.check_output, sys.argv[1] + "/a.xlsx")]:
    try:
        call(name)
    except gpupca.MissingDependencyError as error:
        print(str(error).split()[-1])
"""
    command = [sys.executable, "-c", program, os.fspath(tmp_path)]
    result = subprocess.run(command, cwd=samples, capture_output=True, text=True)
    assert result.stdout.split() == [
        f'".[{extra}]"' for extra in ("zarr", "hdf5", "remote", "excel")
    ], result.stderr


def lopsided():
    """Nearly all the entries are in the last 20 of 9,000 rows."""
    rng = np.random.default_rng(0)
    top = scipy.sparse.random_array((8980, 9000), density=1e-4, rng=rng)
    return scipy.sparse.vstack([top, scipy.sparse.coo_array(rng.random((20, 9000)))], "csr")


@pytest.mark.parametrize("layout", ["coo", "csc"])
def test_long_rows_that_meet_in_one_bin_are_regrouped_again(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(sparse_matrix, "BATCH_ENTRIES", 20_000)
    monkeypatch.setattr(sparse_matrix, "_MOST_BINS", 8)
    matrix = lopsided()
    support.save_sparse_npz(tmp_path / "a.npz", matrix.asformat(layout))
    blocks = [block.values for block in gpupca.open(tmp_path / "a.npz").split(1)[0].blocks(9000)]
    assert max(block.nnz for block in blocks) <= 20_000
    assert (scipy.sparse.vstack(blocks) != matrix).nnz == 0


@pytest.mark.parametrize("axis", ["rows", "columns"])
def test_blocks_of_a_sparse_copy_are_shorter_where_they_are_fuller(tmp_path, axis):
    matrix = lopsided() if axis == "rows" else lopsided().T.tocsr()
    support.save_sparse_npz(tmp_path / "a.npz", matrix)
    with copied(scan(gpupca.open(tmp_path / "a.npz"))) as reader:
        blocks = [block.values for block in reader.source.split(1, axis)[0].blocks(1000)]
        whole = (scipy.sparse.vstack if axis == "rows" else scipy.sparse.hstack)(blocks)
    assert max(block.nnz for block in blocks) < matrix.nnz / 2
    assert (whole != matrix).nnz == 0
