import json
import os
import pickle
import re
import shutil

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import gpupca
from gpupca import InputError, OptionError
from gpupca.options.policy import Policy, PolicyError
from tests.files import support
from tests.files.support import DENSE, FILES, read_back, values_of
from tests.files.test_bad_files import LeavesMark


@pytest.fixture
def root(tmp_path):
    """A data root, with a private file and a folder of a similar name beside it."""
    for name in ("data", "data-private"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "a.npy", DENSE)
    return tmp_path / "data"


def fit(ref, root, limits=None, **options):
    return gpupca.fit(gpupca.open(ref, policy=Policy(roots=[root], **limits or {}), **options), 1)


@pytest.mark.parametrize("name", FILES)
def test_every_format_is_read_under_a_policy(samples, name):
    source = gpupca.open(name, policy=Policy(roots=[samples]))
    np.testing.assert_array_equal(read_back(source, 1, 1000)[0], values_of(name))


def test_only_what_is_under_a_root_is_allowed(root):
    (root / "out").symlink_to(root.with_name("data-private"))
    (root / "in.npy").symlink_to(root / "a.npy")
    (root / "loop").symlink_to(root / "loop")
    policy = Policy(roots=root)
    for ref in ("a.npy", "in.npy", "./sub/../a.npy", root / "a.npy"):
        assert policy.check(ref) == str(root / "a.npy")
    for ref in [
        "../data-private/a.npy",
        "../data-private/absent.npy",
        f"{root}-private/a.npy",
        "out/a.npy",
        "loop/../out/a.npy",
        f"file://{root}/a.npy",
        "simplecache::a.npy",
        "*.npy",
        "a.npy\0",
        "\ud800",
        "",
        "a/" * 5000,
    ]:
        with pytest.raises(PolicyError):
            policy.check(ref)
        with pytest.raises(PolicyError):
            gpupca.open(["a.npy", ref], policy=policy)
    for ref in ("absent.npy", "~/a.npy", "x" * 300):
        with pytest.raises(InputError, match="There is no") as caught:
            policy.check(ref)
        assert not isinstance(caught.value, PolicyError)
    with pytest.raises(PolicyError):
        Policy().check(root / "a.npy")


def test_only_plain_urls_under_a_prefix_are_allowed():
    """`check` judges the text alone, and asks no server."""
    policy = Policy(remote_prefixes=["s3://bucket/shared", "http://127.0.0.1:1/data/"])
    assert policy.check("S3://bucket/shared/year=1/a b.npy") == "s3://bucket/shared/year=1/a b.npy"
    assert policy.check("http://127.0.0.1:1/data/a%20b.zarr/").endswith("/data/a%20b.zarr")
    for url in [
        "s3://bucket/shared-not/a.npy",
        "s3://bucket2/shared/a.npy",
        "s3://bucket/shared/../a.npy",
        "s3://bucket/shared/*.npy",
        "s3://bucket/shared/a.npy?versionId=1",
        "s3://bucket/shared/a.npy::file:///a.npy",
        "reference://bucket/shared/a.npy",
        "https://127.0.0.1:1/data/a.npy",
        "http://127.0.0.1:12/data/a.npy",
        "http://127.0.0.1:1@127.0.0.1:2/data/a.npy",
        *(
            f"http://127.0.0.1:1/data/{up}a.npy"
            for up in ("%2e%2e/", "..%2f", "%252e%252e/", "..;/", "..\\", ".. /", "/", "\n")
        ),
    ]:
        with pytest.raises(PolicyError):
            policy.check(url)


@pytest.mark.parametrize(
    "settings",
    [
        {"remote_prefixes": ["s3://"]},
        {"remote_prefixes": "file:///"},
        {"roots": [""]},
        {"max_bytes": 0},
    ],
)
def test_a_mistaken_policy_is_refused(settings):
    with pytest.raises(OptionError):
        Policy(**settings)


@pytest.mark.parametrize("kind", ["link", "pipe"])
def test_files_inside_stores_and_folders_are_checked(root, kind):
    support.save_zarr(root / "a.zarr", DENSE)
    (root / "parts").mkdir()
    support.save_parquet(root / "parts" / "0.parquet", DENSE)
    for name, inner in [("a.zarr", "c/1/1"), ("parts", "0.parquet")]:
        fit(name, root)
        moved = shutil.move(root / name / inner, root.with_name("data-private"))
        (root / name / inner).symlink_to(moved) if kind == "link" else os.mkfifo(
            root / name / inner
        )
        with pytest.raises(PolicyError, match=r"link to outside|no ordinary file"):
            fit(name, root)


def test_a_zarr_key_cannot_leave_the_roots(root):
    zarr.save_group(root / "a.zarr", X=DENSE)
    support.save_zarr(root.with_name("data-private") / "b.zarr", DENSE)
    with pytest.raises(PolicyError):
        fit("a.zarr", root, key="../../data-private/b.zarr")


@pytest.mark.parametrize("key", ["linked", "folder/values", "soft", "external", "virtual"])
def test_hdf5_cannot_reach_other_files(root, key):
    private = root.with_name("data-private")
    support.save_hdf5(private / "b.h5", DENSE)
    DENSE.tofile(private / "raw")
    with h5py.File(root / "a.h5", "w") as file:
        file["linked"] = h5py.ExternalLink(str(private / "b.h5"), "run/values")
        file["folder"] = h5py.ExternalLink(str(private / "b.h5"), "run")
        file["soft"] = h5py.SoftLink("/linked")
        file.create_dataset("external", DENSE.shape, float, external=str(private / "raw"))
        layout = h5py.VirtualLayout(DENSE.shape, float)
        layout[:] = h5py.VirtualSource(str(private / "b.h5"), "run/values", DENSE.shape)
        file.create_virtual_dataset("virtual", layout)
    np.testing.assert_array_equal(read_back(gpupca.open(root / "a.h5", key=key))[0], DENSE)
    with pytest.raises(PolicyError, match="not allowed"):
        fit("a.h5", root, key=key)


def test_anndata_names_cannot_come_from_another_file(root):
    support.save_anndata(root.with_name("data-private") / "b.h5ad", DENSE)
    support.save_anndata(root / "a.h5ad", DENSE)
    with h5py.File(root / "a.h5ad", "r+") as file:
        del file["var/_index"]
        file["var/_index"] = h5py.ExternalLink("../data-private/b.h5ad", "var/_index")
    with pytest.raises(PolicyError, match="link"):
        fit("a.h5ad", root)


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        {"filters": [{"id": "delta", "dtype": "<f8"}, {"id": "pickle"}]},
        {"compressor": {"id": "pickle"}},
        {"dtype": "|O", "fill_value": "", "filters": [{"id": "vlen-utf8"}, {"id": "pickle"}]},
    ],
)
@pytest.mark.filterwarnings("ignore:The Pickle codec is deprecated")
def test_a_zarr_pickle_is_never_loaded(root, change, guarded):
    store, mark = root / "a.zarr", root / "mark"
    support.save_zarr(store, DENSE, DENSE.shape, zarr_format=2, compressors=None)
    policy = Policy(roots=[root]) if guarded else None
    opened_before = gpupca.open(store, policy=policy)
    (store / ".zarray").write_text(json.dumps(json.loads((store / ".zarray").read_text()) | change))
    (store / "0.0").write_bytes(pickle.dumps(LeavesMark(mark)))
    with pytest.raises(InputError, match=r"with pickle|'pickle'"):
        gpupca.open(store, policy=policy)
    with pytest.raises(InputError, match=r"with pickle|has changed") as caught:
        gpupca.fit(opened_before, 1)
    assert re.search("with pickle|'pickle'", f"{caught.value} {caught.value.__cause__}")
    assert not mark.exists()


def test_an_unlisted_codec_is_refused(root):
    support.save_zarr(root / "a.zarr", DENSE, zarr_format=2, compressors={"id": "base64"})
    gpupca.fit(root / "a.zarr", 1)
    with pytest.raises(PolicyError, match="codec 'base64'"):
        fit("a.zarr", root)


def test_small_files_that_declare_huge_data_are_refused(root):
    huge, chunky = {"shape": (10**9, 10**4), "chunks": (10, 10)}, {"shape": (10**6, 10**3)}
    zarr.create_array(root / "huge.zarr", dtype=float, **huge)
    zarr.create_array(root / "chunky.zarr", dtype=float, chunks=(10**6, 10**3), **chunky)
    with h5py.File(root / "huge.h5", "w") as file, h5py.File(root / "chunky.h5", "w") as other:
        file.create_dataset("X", dtype=float, **huge)
        other.create_dataset("X", dtype=float, chunks=(10**6, 200), **chunky)
    scipy.sparse.save_npz(root / "huge.npz", scipy.sparse.coo_array((10**13, 5)))
    banner = "%%MatrixMarket matrix {} real general\n{}\n"
    (root / "huge.mtx").write_text(banner.format("coordinate", f"9 9 {10**13}"))
    (root / "chunky.mtx").write_text(banner.format("array", "100000 100000"))
    for path in [*root.glob("huge.*"), *root.glob("chunky.*")]:
        with pytest.raises(PolicyError, match=r"at most 1.* is allowed"):
            gpupca.open(path, policy=Policy(roots=[root]))


@pytest.mark.parametrize("name", ["packed.npz", "packed.npy.gz", "packed.h5.bz2", "table.csv.zip"])
def test_the_limit_applies_to_the_decompressed_size(root, scratch, name):
    FILES[name](root / name, np.tile(DENSE[:2], (1000, 1)))
    assert (root / name).stat().st_size < 50_000
    with pytest.raises(PolicyError, match="at most 50 kB"):
        fit(name, root, {"max_bytes": 50_000})
    assert not list(scratch.iterdir())


def test_limits_apply_to_a_list_as_a_whole(root):
    with pytest.raises(PolicyError, match="more than 2 files"):
        fit(["a.npy"] * 3, root, {"max_files": 2})
    with pytest.raises(PolicyError, match="at most 20 kB"):
        fit(["a.npy"] * 3, root, {"max_bytes": 20_000})
