"""A local input that changes while it is in use gives one version's result, or an error."""

import json
import os
import shutil

import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import gpupca
from gpupca import ChangedInputError, analysis
from gpupca.cli.app import run
from gpupca.engine.executors import local
from gpupca.report import make_report
from gpupca.sources.tables import delimited
from gpupca.text import read_corpus, records
from tests.files import support
from tests.files.support import DENSE, DENSE_FILES, FILES, SPARSE
from tests.support.reference import assert_promise

OTHER = DENSE[::-1] * 3
MODEL = gpupca.fit(DENSE, 2)
# These are parsed or unpacked when they are opened.
COPIED = ("table.csv", "table.csv.zip", "packed.h5.bz2")


def refused(name=""):
    return pytest.raises(ChangedInputError, match=f"{name}.* has changed since it was opened")


@pytest.fixture
def midway(monkeypatch):
    """Takes a function, and calls it once the next pass has read its first block."""
    waiting, blocks_of = [], local.blocks_of

    def blocks(parts, length):
        for block in blocks_of(parts, min(length, 50)):
            for change in waiting[:1]:
                waiting.clear()
                change()
            yield block

    monkeypatch.setattr(local, "blocks_of", blocks)
    yield waiting.append
    assert not waiting


def save(path, values=DENSE):
    dense = path.name in DENSE_FILES or path.name not in FILES
    FILES.get(path.name, support.save_npy)(path, values if dense else SPARSE * values[0, 0])
    return path


def replace(path, values=OTHER):
    """As an exporter does: write it elsewhere, and rename it."""
    (path.parent / "new").mkdir()
    new = save(path.parent / "new" / path.name, values)
    if path.is_dir():
        shutil.rmtree(path)
    new.replace(path)
    new.parent.rmdir()


def keeping_times(path, change):
    before = path.stat()
    change(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    # Where the clock is coarse, its tick may not have passed yet.
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def overwrite_end(path):
    with path.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(np.float64(1e6).tobytes())


def rewrite(path):
    keeping_times(path, overwrite_end)


@pytest.mark.parametrize("name", [name for name in FILES if name not in COPIED])
def test_every_format_that_is_replaced_during_a_fit(tmp_path, midway, name):
    path = save(tmp_path / name)
    midway(lambda: replace(path))
    with refused(name):
        gpupca.fit(path, 2)


@pytest.mark.parametrize("name", COPIED)
def test_what_was_read_whole_beforehand_is_one_version(tmp_path, midway, name):
    path = save(tmp_path / name)
    midway(lambda: replace(path))
    assert_promise(gpupca.fit(path, 2), DENSE)


@pytest.mark.parametrize(
    "change",
    [
        rewrite,
        lambda path: keeping_times(path, replace),
        lambda path: save(path, DENSE[:9]),
        lambda path: path.unlink(),
    ],
    ids=["rewritten with its mtime", "replaced with its mtime", "shortened", "removed"],
)
def test_every_kind_of_change(tmp_path, midway, change):
    path = save(tmp_path / "a.npy")
    midway(lambda: change(path))
    with refused("a.npy"):
        gpupca.fit(path, 2)


def test_rights_links_and_neighbours_are_no_change(tmp_path, midway):
    (tmp_path / "parts").mkdir()
    path = save(tmp_path / "parts" / "1.npy")
    source = gpupca.open(path.parent)
    for harmless in (
        lambda: path.chmod(0o640),
        lambda: os.link(path, tmp_path / "backup"),
        lambda: save(path.with_name("2.npy"), OTHER),
    ):
        midway(harmless)
        assert_promise(gpupca.fit(source, 2), DENSE)
    midway(lambda: rewrite(path))
    with refused("1.npy"):
        gpupca.fit(source, 2)


def test_a_link_that_is_pointed_elsewhere_is_no_change(tmp_path, midway):
    (tmp_path / "latest.npy").symlink_to(save(tmp_path / "1.npy"))
    (tmp_path / "next").symlink_to(save(tmp_path / "2.npy", OTHER))
    midway(lambda: (tmp_path / "next").replace(tmp_path / "latest.npy"))
    assert_promise(gpupca.fit(tmp_path / "latest.npy", 2), DENSE)


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("ref", ["", "*.npy"])
def test_one_member_of_many_with_chosen_columns(tmp_path, midway, ref, count):
    paths = [save(tmp_path / f"{number}.npy") for number in range(count)]
    model = gpupca.fit(DENSE, 2, columns=[3, 1])
    for use in (lambda data: gpupca.fit(data, columns=[3, 1]), model.transform):
        midway(lambda: rewrite(paths[-1]))
        with refused(paths[-1].name):
            use(tmp_path / ref)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("rows", [slice(0, 40), slice(200, None)], ids=["rewritten", "added"])
def test_one_chunk_of_a_store_but_no_other_array(tmp_path, midway, version, rows):
    values = np.vstack([DENSE[:200], np.zeros((3, 7))])
    group = zarr.open_group(tmp_path / "a.zarr", zarr_format=version)
    used, unused = (group.create_array(name, data=values, chunks=(40, 7)) for name in "XY")
    source = gpupca.open(tmp_path / "a.zarr", key="X")
    (tmp_path / "a.zarr" / "X" / ".DS_Store").touch()
    midway(lambda: unused.__setitem__(rows, 1))
    assert_promise(gpupca.fit(source, 2), values)
    midway(lambda: used.__setitem__(rows, 1))
    with refused("X"):
        gpupca.fit(source, 2)


@pytest.mark.parametrize("kind", ["virtual", "link", "raw"])
def test_another_file_that_hdf5_takes_its_values_from(tmp_path, midway, kind):
    other = tmp_path / "other.h5"
    with h5py.File(other, "w") as file:
        file["X"] = DENSE
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if kind == "virtual":
            layout = h5py.VirtualLayout(DENSE.shape, float)
            layout[:] = h5py.VirtualSource(other.name, "X", DENSE.shape)
            file.create_virtual_dataset("X", layout)
        elif kind == "link":
            file["X"] = h5py.ExternalLink(other.name, "X")
        else:
            file.create_dataset("X", data=DENSE, external=other)
    midway(lambda: rewrite(other))
    with refused("other.h5"):
        gpupca.fit(gpupca.open(tmp_path / "a.h5", key="X"), 2)


def mapped(path):
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize(
    ("name", "opened"),
    [
        ("a.npy", lambda path: np.asarray(mapped(path)[:, 1:])),
        ("v3.zarr", da.from_zarr),
        ("v3.zarr", zarr.open_array),
        ("groups.parquet", dd.read_parquet),
        ("groups.parquet", lambda path: dd.read_parquet(path.parent)),
        ("groups.parquet", lambda path: dd.read_parquet(f"{path.parent}/*.parquet")),
        ("table.csv", dd.read_csv),
    ],
)
# Dask's own reader of Parquet uses a keyword that pandas warns of.
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_the_files_behind_an_array_or_a_collection(tmp_path, midway, name, opened):
    data = opened(save(tmp_path / name))
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".json"]
    midway(lambda: [rewrite(path) for path in files])
    with refused():
        gpupca.fit(data, 2)


def test_a_map_is_unharmed_when_another_file_takes_its_name(tmp_path, midway):
    path = save(tmp_path / "a.npy")
    midway(lambda: replace(path))
    assert_promise(gpupca.fit(mapped(path), 2), DENSE)


def test_scores_may_go_into_the_open_file_that_holds_the_data(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"], scores = DENSE, file.create_dataset("scores", (len(DENSE), 2), float)
        for block in MODEL.transform_blocks(file["X"]):
            scores[block.start : block.start + len(block.values)] = block.values
            file.flush()
        np.testing.assert_allclose(scores[:], MODEL.transform(DENSE))


@pytest.mark.parametrize("name", ["a.npy", "v3.zarr"])
@pytest.mark.parametrize("suffix", [".npy", ".csv", ".parquet", ".xlsx", ".zarr"])
def test_no_output_is_written(tmp_path, midway, name, suffix):
    path = save(tmp_path / name)
    midway(lambda: replace(path))
    with refused(name):
        MODEL.transform(path, out=tmp_path / f"scores{suffix}")
    assert list(tmp_path.iterdir()) == [path]


def test_no_block_of_another_version_is_handed_out(tmp_path):
    path = save(tmp_path / "a.npy", np.tile(DENSE, (100, 1)))
    blocks = MODEL.transform_blocks(path, memory="1MB")
    assert len(next(blocks).values) < 100 * len(DENSE)
    rewrite(path)
    with refused("a.npy"):
        next(blocks)


def test_a_streamed_table_is_not_blamed_for_the_rows_that_a_change_broke(
    tmp_path, midway, monkeypatch
):
    monkeypatch.setattr(delimited, "LOADED_BYTES", 0)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1 << 17)
    path = save(tmp_path / "table.csv", np.tile(DENSE, (30, 1)))
    midway(lambda: path.write_text("Bad\n" * 300_000))
    with refused("table.csv"):
        gpupca.fit(path, 2)


@pytest.mark.parametrize("reader", ["find_head", "describe_table"])
def test_a_change_while_a_table_is_being_opened(tmp_path, monkeypatch, reader):
    path, read = save(tmp_path / "table.csv"), getattr(delimited, reader)
    change = replace if reader == "find_head" else lambda path: path.write_text("a\nb\n")
    monkeypatch.setattr(delimited, reader, lambda *a, **k: (change(path), read(*a, **k))[1])
    with refused("table.csv"):
        gpupca.open(path)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_ids_are_of_the_same_version_as_the_numbers(tmp_path, suffix):
    path, ids = tmp_path / f"a{suffix}", [f"r{number}" for number in range(len(DENSE))]
    frame = pd.DataFrame(DENSE, ids, list("abcdefg"))
    write = pd.DataFrame.to_csv if suffix == ".csv" else pd.DataFrame.to_excel
    write(frame, path)
    source = gpupca.open(path)
    write(frame[::-1], path)
    if suffix == ".xlsx":
        assert support.read_back(source.with_ids())[1] == ids
    else:
        with refused("a.csv"):
            source.with_ids()


OPERATIONS = {
    "fit": lambda data, **how: gpupca.fit(data, 2, solver="randomized", **how),
    "rank": analysis.rank,
    "cluster": lambda data, **how: analysis.cluster(data, 2, **how),
    "interpret": lambda data, **how: list(analysis.interpret(data, **how).row_tables()),
    "report": lambda data, **how: make_report(data, clusters=2, color=0, **how).html(),
}


@pytest.mark.parametrize("given", [str, mapped])
@pytest.mark.parametrize("name", OPERATIONS)
def test_a_change_between_any_two_passes(tmp_path, name, given):
    path, ends = save(tmp_path / "a.npy"), []
    OPERATIONS[name](given(path), progress=lambda event: ends.append(event.fraction == 1))
    assert sum(ends) > 1
    for passes in range(1, sum(ends)):
        left = [passes]

        def change(event, left=left):
            left[0] -= event.fraction == 1
            if event.fraction == 1 and not left[0]:
                rewrite(path)

        with refused("a.npy"):
            OPERATIONS[name](given(save(path)), progress=change)


def test_the_command_line_saves_no_model_if_its_scores_find_other_data(
    tmp_path, monkeypatch, capsys
):
    path, fit = save(tmp_path / "a.npy"), gpupca.fit
    monkeypatch.setattr(gpupca, "fit", lambda *a, **k: (fit(*a, **k), replace(path))[0])
    monkeypatch.chdir(tmp_path)
    assert run(["fit", "a.npy", "-o", "model.npz", "--scores", "scores.csv"]) == 1
    assert "a.npy has changed" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("ref", ["", "*/*.jsonl"])
def test_a_corpus_whose_first_file_changes_before_its_last_is_read(tmp_path, monkeypatch, ref):
    first, last = (tmp_path / label / "documents.jsonl" for label in "ab")
    for path in (first, last):
        path.parent.mkdir()
        path.write_text(json.dumps({"text": "words", "label": path.parent.name}))
    decode = records.decode_text

    def decode_and_change(raw, label, encoding):
        if label == str(last):
            first.write_text("{}")
        return decode(raw, label, encoding)

    monkeypatch.setattr(records, "decode_text", decode_and_change)
    with refused("a/documents.jsonl"):
        read_corpus(tmp_path / ref)
