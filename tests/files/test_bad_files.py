import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import gpupca
from gpupca import InputError, OptionError
from tests.files import support
from tests.files.support import DENSE, FILES, SPARSE

SINGLE_FILES = [name for name in FILES if "zarr" not in name.lower() and "store-" not in name]


@pytest.mark.parametrize("name", sorted(set(SINGLE_FILES) - {"table.csv"}))
def test_a_file_that_is_cut_short_is_named(samples, tmp_path, name):
    content = (samples / name).read_bytes()
    for size in (0, 20, len(content) // 2, len(content) - 40):
        (tmp_path / name).write_bytes(content[:size])
        with pytest.raises(InputError, match=name):
            gpupca.fit(tmp_path / name, 2)


@pytest.mark.parametrize("name", ["plain.npz", "packed.npz", "stored.npz", "packed.npy.gz"])
def test_a_checksum_catches_a_changed_byte(samples, tmp_path, name):
    content = bytearray((samples / name).read_bytes())
    content[len(content) * 2 // 3] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        gpupca.fit(tmp_path / name, 2)


@pytest.mark.parametrize("file", ["zarr.json", "c/2/1"])
def test_a_damaged_zarr_store(samples, tmp_path, file):
    store = shutil.copytree(samples / "v3.zarr", tmp_path / "a.zarr")
    (store / file).write_bytes((store / file).read_bytes()[:30])
    with pytest.raises(InputError, match=r"a\.zarr as a Zarr store"):
        gpupca.fit(store, 2)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize(
    ("array", "position", "value"),
    [("indices", 9, 10**6), ("indices", 9, -1), ("indptr", 3, 10**6), ("indptr", 0, 1)],
)
def test_sparse_indices_are_checked(tmp_path, layout, array, position, value):
    matrix = SPARSE.asformat(layout, copy=True)
    getattr(matrix, array)[position] = value
    scipy.sparse.save_npz(tmp_path / "a.npz", matrix)
    with pytest.raises(InputError, match=r"a\.npz is damaged"):
        gpupca.fit(tmp_path / "a.npz", 2)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("1 1 1\n2 x 1\n", "'x'"),
        ("1 1 1\n9 1 1\n", "outside its shape"),
        ("1 1 1\n", "declares 2 entries, but has 1"),
        ("1 1 1\n2 1 1\n3 1 1\n", "more than the 2 entries"),
        ("1 1 1\n2 1 1,5\n", "'1,5'"),
        ("1 1 1\n2 1 1 7\n", "3 columns but 4"),
    ],
)
def test_bad_matrix_market_lines(tmp_path, lines, message):
    path = tmp_path / "a.mtx"
    path.write_text(f"%%MatrixMarket matrix coordinate real general\n3 2 2\n{lines}")
    with pytest.raises(InputError, match=message):
        gpupca.fit(path, 1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (DENSE[:, 0], "1-D"),
        (DENSE.reshape(29, 7, 7), "3-D"),
        (DENSE[:0], "0 row"),
        (DENSE[:, :0], "0 columns"),
        (DENSE.astype(complex), "complex"),
        (DENSE.astype(str), "text"),
    ],
)
def test_arrays_that_are_no_matrix_of_numbers(tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(InputError, match=message):
        gpupca.fit(tmp_path / "a.npy", 1)


class LeavesMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["plain.npy", "plain.npz", "frame.pkl"])
def test_a_pickle_is_never_loaded(tmp_path, name):
    mark = tmp_path / "mark"
    FILES.get(name, support.save_npy)(tmp_path / name, np.full((3, 2), LeavesMark(mark)))
    with pytest.raises(InputError, match="never loaded"):
        gpupca.fit(gpupca.open(tmp_path / name, key="X" if name == "plain.npz" else None))
    assert not mark.exists()


def test_a_virtual_dataset_whose_source_is_gone(tmp_path):
    support.save_hdf5(tmp_path / "real.h5", DENSE)
    layout = h5py.VirtualLayout(DENSE.shape, float)
    layout[:] = h5py.VirtualSource("real.h5", "run/values", DENSE.shape)
    with h5py.File(tmp_path / "view.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    np.testing.assert_array_equal(support.read_back(gpupca.open(tmp_path / "view.h5"))[0], DENSE)
    (tmp_path / "real.h5").unlink()
    with pytest.raises(InputError, match=r"real\.h5, which is missing"):
        gpupca.open(tmp_path / "view.h5")


def test_a_file_that_shrinks_while_it_is_read(tmp_path):
    np.save(tmp_path / "a.npy", DENSE)
    blocks = gpupca.fit(DENSE, 2).transform_blocks(tmp_path / "a.npy")
    os.truncate(tmp_path / "a.npy", 5000)
    with pytest.raises(InputError, match="has changed since it was opened") as caught:
        list(blocks)
    assert "ends before its last value" in str(caught.value.__cause__)


def test_references_that_lead_nowhere(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    (tmp_path / "empty").mkdir()
    gpupca.fit(DENSE, 2).save(tmp_path / "model.npz")
    for ref, message in [
        (tmp_path / "absent.npy", "There is no file"),
        (tmp_path / "absent.zarr", "There is no Zarr array"),
        (tmp_path / "*.npy", "No file matches"),
        (tmp_path / "pipe.csv", "pipe or a device"),
        (tmp_path / "empty", "holds no data files"),
        (tmp_path / "model.npz", "saved model"),
        ("unheard-of://a/b.npy", "no known kind of URL"),
        ("", "no path or URL"),
        ([], "empty list"),
        (DENSE, "ndarray"),
    ]:
        with pytest.raises(InputError, match=message):
            gpupca.open(ref)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.npy", {"key": "X"}),
        ("plain.npy", {"id": 0}),
        ("plain.npy", {"skip_rows": 1}),
        ("groups.parquet", {"skip_rows": 1}),
        ("csr.npz", {"na_values": [0]}),
        ("csr.npz", {"key": "X"}),
        ("table.csv", {"header": 0}),
        ("table.csv", {"decimal": ";"}),
        ("table.csv", {"encoding": "hex"}),
        ("table.csv", {"exclude": [1.5]}),
        ("table.csv", {"skip_rows": -1}),
        ("table.csv", {"policy": "strict"}),
    ],
)
def test_an_option_that_cannot_apply_is_refused(samples, name, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        gpupca.open(samples / name, **options)


@pytest.mark.parametrize("name", ["x.npy", "x.zarr"])
def test_a_file_that_is_saved_again_after_it_was_opened(tmp_path, name):
    save, path = np.save if name == "x.npy" else zarr.save_array, tmp_path / name
    save(path, np.eye(6, 3))
    os.utime(path, (0, 0))
    source = gpupca.open(path)
    model = gpupca.fit(source, 1)
    save(path, np.eye(9, 3), **({} if name == "x.npy" else {"overwrite": True}))
    for use in (gpupca.fit, model.transform):
        with pytest.raises(InputError, match="has changed since it was opened"):
            use(source)
