import codecs
import csv
import datetime
import os
import resource
import signal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

import gpupca
from gpupca import OutputError
from gpupca.outputs import ROW_FORMATS, Table, check_output, open_rows, rows, workbook, write_tables
from gpupca.outputs.cell_text import guard, unguard
from tests.files.support import DENSE, read_back

NAMES = ["=1+1", "净利润率", "'=quoted", "-1.5", '@a, "b"', "+x", "<r><t>a</t></r>"]
IDS = np.array([f"=公司{number}" for number in range(len(DENSE))], object)


def write(path, values=DENSE, ids=IDS, names=NAMES, **options):
    id_name = None if ids is None else "id"
    with open_rows(
        path, values.shape[1], values.dtype, names=names, id_name=id_name, **options
    ) as writer:
        for start in range(0, len(values), 37):
            writer.write(values[start : start + 37], None if ids is None else ids[start:][:37])


def read_independently(path):
    if path.suffix == ".npy":
        return np.load(path), None, None
    if path.suffix == ".zarr":
        array = zarr.open_array(path, mode="r")
        return array[:], array.attrs["gpupca"]["columns"], zarr.open_array(path / "ids")[:].tolist()
    if path.suffix in (".csv", ".tsv"):
        separator = "," if path.suffix == ".csv" else "\t"
        frame = pd.read_csv(path, sep=separator, dtype=str)
        frame = frame.rename(columns=unguard).assign(id=frame["id"].map(unguard))
    else:
        frame = (
            pd.read_parquet(path)
            if path.suffix == ".parquet"
            else pd.read_excel(path, engine="openpyxl")
        )
    return frame.iloc[:, 1:].to_numpy(float), list(frame.columns[1:]), frame["id"].tolist()


def listing(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def short_batches(monkeypatch):
    monkeypatch.setattr(rows, "_BATCH_ROWS", 64)


@pytest.mark.parametrize("suffix", ROW_FORMATS)
def test_rows_come_back_with_their_names_and_ids(tmp_path, short_batches, suffix):
    path = tmp_path / f"out{suffix}"
    write(path)
    assert list(tmp_path.iterdir()) == [path]
    source = gpupca.open(path)
    usual = source.usual_columns()
    source = source if usual is None else source.select(usual)
    ours, our_ids = read_back(source.with_ids())
    for values, names, ids in [read_independently(path), (ours, source.names, our_ids)]:
        # A workbook holds 16 digits.
        np.testing.assert_allclose(values, DENSE, rtol=1e-15 * (suffix == ".xlsx"))
        assert suffix == ".npy" or (list(names), ids) == (NAMES, IDS.tolist())


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_a_line_break_in_a_name_is_written_and_is_read_as_a_space(tmp_path, suffix):
    path = tmp_path / f"out{suffix}"
    write(path, DENSE[:, :2], names=["+x\ny", "z"])
    assert read_independently(path)[1] == ["+x\ny", "z"]
    assert gpupca.fit(path).feature_names == ("+x y", "z")


@pytest.mark.parametrize("suffix", ROW_FORMATS)
def test_rows_of_missing_values_keep_their_place(tmp_path, suffix):
    values = DENSE.astype(np.float32)
    values[[0, 50, -1]] = np.nan
    write(tmp_path / f"out{suffix}", values, None, None)
    found = read_back(gpupca.open(tmp_path / f"out{suffix}"))[0]
    np.testing.assert_array_equal(found.astype(np.float32), values)


@pytest.mark.parametrize("suffix", ROW_FORMATS)
def test_no_rows_give_a_valid_file(tmp_path, suffix):
    write(tmp_path / f"out{suffix}", DENSE[:0], IDS[:0])
    assert read_independently(tmp_path / f"out{suffix}")[0].shape == (0, 7)


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize("suffix", ROW_FORMATS)
def test_an_interrupt_leaves_everything_as_it_was(tmp_path, short_batches, suffix, exists):
    path = tmp_path / f"out{suffix}"
    if exists:
        write(path, DENSE[:5], IDS[:5])
    before = listing(tmp_path)

    def interrupted():
        with open_rows(path, 7, float) as writer:
            writer.write(DENSE)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert listing(tmp_path) == before
    write(path)
    assert len(read_independently(path)[0]) == len(DENSE)


@pytest.mark.parametrize("suffix", ROW_FORMATS)
def test_a_full_disk_leaves_nothing(tmp_path, suffix):
    check_output(tmp_path / f"out{suffix}")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OutputError, match="free space"):
            write(tmp_path / f"out{suffix}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_replaced(tmp_path):
    data, store = tmp_path / "data.csv", tmp_path / "data.zarr"
    write(data)
    write(store)
    (tmp_path / "soft.csv").symlink_to(data)
    os.link(data, tmp_path / "hard.csv")
    before = listing(tmp_path)
    for name, inputs in [
        *((name, [data]) for name in ("data.csv", "soft.csv", "hard.csv", "data.zarr/../data.csv")),
        ("data.zarr", [store]),
        ("data.zarr/scores.npy", [store]),
        ("data.zarr", [store / "ids"]),
    ]:
        with pytest.raises(OutputError, match="would change the input"):
            write(tmp_path / name, inputs=inputs)
    assert listing(tmp_path) == before


def test_a_model_is_not_saved_over_its_data(tmp_path):
    np.savez(tmp_path / "data.npz", DENSE)
    before, model = listing(tmp_path), gpupca.fit(tmp_path / "data.npz", 2)
    with pytest.raises(OutputError, match="would change the input"):
        model.save(tmp_path / "data.npz")
    assert listing(tmp_path) == before
    model.save(tmp_path / "model.npz")
    assert os.fsencode(tmp_path) not in (tmp_path / "model.npz").read_bytes()


def test_an_unrelated_folder_is_never_removed(tmp_path):
    zarr.save(tmp_path / "theirs.zarr", DENSE)
    write(tmp_path / "ours.zarr")
    for name in ("ours.zarr", "photos.zarr", "photos.csv"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "precious.txt").write_text("keep")
    before = listing(tmp_path)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(OutputError, match="folder with other contents"):
            write(path)
    assert listing(tmp_path) == before


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    (tmp_path / "out.CSV").touch(0o600)
    write(tmp_path / "out.CSV")
    assert (tmp_path / "out.CSV").stat().st_mode & 0o777 == 0o600


def test_bad_paths_are_refused_before_any_work(tmp_path):
    os.mkfifo(tmp_path / "pipe.csv")
    for path, message in [
        (tmp_path / "out.txt", r"\.csv, \.tsv, \.xlsx"),
        (tmp_path / "absent" / "out.csv", "no folder"),
        (tmp_path / "pipe.csv", "another kind of file"),
        ("s3://bucket/out.csv", "local"),
    ]:
        with pytest.raises(OutputError, match=message):
            check_output(path)


def test_rows_past_excels_limit_are_refused(tmp_path, monkeypatch):
    with pytest.raises(OutputError, match=r"1,048,575 rows.*\.csv or \.parquet"):
        write(tmp_path / "out.xlsx", n_rows=1_048_576)
    with pytest.raises(OutputError, match="16,384 columns"):
        write(tmp_path / "out.xlsx", np.zeros((1, 16_384)), IDS[:1], None)
    monkeypatch.setattr(workbook, "_MOST_ROWS", 202)
    with pytest.raises(OutputError, match="202 rows"):
        write(tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
    write(tmp_path / "out.xlsx", DENSE[:202], IDS[:202])


@given(st.text("'=+-@ \t\r1.ea＝", max_size=6))
def test_guarded_text_is_no_formula_and_is_restored(text):
    guarded = guard(text)
    assert unguard(guarded) == text
    if guarded.lstrip().startswith(tuple("=+-@＝")):
        float(guarded)


def test_csv_has_a_byte_order_mark_only_if_excel_needs_one(tmp_path, short_batches):
    ids = np.array([f"r{number}" for number in range(len(DENSE))], object)
    write(tmp_path / "ascii.csv", ids=ids, names=None)
    ids[-1] = "北京"
    write(tmp_path / "late.csv", ids=ids, names=None)
    plain = (tmp_path / "ascii.csv").read_bytes()
    assert plain.startswith(b"id,x0,x1,")
    expected = codecs.BOM_UTF8 + plain.replace(b"r202", "北京".encode())
    assert (tmp_path / "late.csv").read_bytes() == expected


TABLES = {
    "Ranking": Table(
        ["=name", "share", "share", "when"],
        [
            ["=1+1", "http://a.b"],
            [0.25, np.nan],
            np.array([10**17 + 1, 2]),
            np.array(["2024-03-01", "NaT"], "M8[ns]"),
        ],
        {"share": "0.0%"},
    ),
    "a/b: " + "x" * 40: {"mixed": [1.5, "-a", None, True, np.float32(2)]},
    "Streamed": [{"n": np.arange(2)}, {"n": np.arange(2, 5)}],
}


def test_tables_as_a_workbook(tmp_path):
    assert write_tables(tmp_path / "out.xlsx", TABLES) == [tmp_path / "out.xlsx"]
    ranking, mixed, streamed = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert list(ranking.values) == [
        ("=name", "share", "share", "when"),
        ("=1+1", 0.25, "100000000000000001", datetime.datetime(2024, 3, 1)),
        ("http://a.b", None, 2, None),
    ]
    assert [cell.data_type for cell in ranking["A"]] == ["s"] * 3
    assert (ranking["B2"].number_format, ranking["A1"].font.bold) == ("0.0%", True)
    assert (ranking.freeze_panes, ranking["A3"].hyperlink) == ("B2", None)
    assert mixed.title == "a b  " + "x" * 26
    assert [cell.value for cell in mixed["A"]] == ["mixed", 1.5, "-a", None, True, 2]
    assert [cell.value for cell in streamed["A"]] == ["n", 0, 1, 2, 3, 4]


def test_tables_as_csv_files(tmp_path):
    paths = write_tables(tmp_path / "out.csv", TABLES)
    assert [path.name for path in paths] == [
        "out.csv",
        f"out.a-b-{'x' * 40}.csv",
        "out.streamed.csv",
    ]
    ranking, mixed, streamed = (list(csv.reader(path.read_text().splitlines())) for path in paths)
    assert ranking[:2] == [
        ["'=name", "share", "share", "when"],
        ["'=1+1", "0.25", "100000000000000001", "2024-03-01 00:00:00"],
    ]
    assert mixed[1:3] == [["1.5"], ["'-a"]]
    assert streamed == [[cell] for cell in "n01234"]


def test_tables_as_parquet_files(tmp_path):
    frame = pd.read_parquet(write_tables(tmp_path / "out.parquet", TABLES)[0])
    assert list(frame.columns) == ["=name", "share", "share_2", "when"]
    assert frame.iloc[0].tolist() == ["=1+1", 0.25, 10**17 + 1, pd.Timestamp("2024-03-01")]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_all_tables_are_written_or_none(tmp_path, suffix):
    def failing():
        yield {"a": [1]}
        raise gpupca.InputError("a bad row")

    with pytest.raises(gpupca.InputError, match="a bad row"):
        write_tables(tmp_path / f"out{suffix}", {**TABLES, "Last": failing()})
    assert not list(tmp_path.iterdir())


def test_a_stored_zarr_output_still_opens():
    source = gpupca.open(Path(__file__).with_name("scores-version-1.zarr"))
    values, ids = read_back(source.with_ids())
    assert (source.names, source.id_name, ids) == (("PC1", "PC2"), "city", ["北京", "Oslo"])
    np.testing.assert_array_equal(values, [[1, 2], [3, 4]])
