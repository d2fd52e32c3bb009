"""What fit, transform, reconstruct, plan and info print and write."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import gpupca
from gpupca.cli.display import as_flags, flag_names, print_table


def variances(table):
    return np.linalg.eigvalsh(np.cov(table, rowvar=False))[::-1]


def test_fit_prints_the_variance_table(gpupca_command, frame):
    status, out, err = gpupca_command("fit", "data.csv", "-k", 2)
    first, second, *_ = true = variances(frame)
    shares = [f"{share / true.sum():.2%}" for share in (second, first + second)]
    assert status == 0
    assert out.splitlines()[1].split() == ["component", "variance", "share", "cumulative"]
    assert out.splitlines()[3].split() == ["PC2", f"{second:.6g}", *shares]
    assert err == "Note: Column 'name' is taken as the row ids.\n"


def test_json_has_the_saved_models_attributes(gpupca_command, frame):
    printed = gpupca_command("fit", "data.csv", "-k", 3, "-o", "model.npz", "--json").json
    assert (printed["n_samples"], printed["feature_names"]) == (30, list("abcd"))
    assert_allclose(printed["explained_variance"], variances(frame)[:3])
    assert gpupca_command("info", "model.npz", "--json").json == printed
    model = gpupca.load("model.npz")
    for name in printed.keys() - {"diagnostics"}:
        assert np.array_equal(printed[name], getattr(model, name))


@pytest.mark.parametrize(("given", "count"), [("0.9", 2), ("90%", 2), ("all", 4), ("100%", 4)])
def test_a_count_or_a_share(gpupca_command, frame, given, count):
    assert gpupca_command("fit", "data.csv", "-k", given, "--json").json["n_components"] == count


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--columns", "d,a"], "da"),
        (["--columns", "1-2", "--columns", "d"], "abd"),
        (["--exclude", "b,4"], "ac"),
        (["--id", "1"], "bcd"),
    ],
)
def test_columns_by_name_or_position(gpupca_command, frame, options, names):
    printed = gpupca_command("fit", "data.csv", "--json", *options).json
    assert printed["feature_names"] == list(names)
    assert_allclose(printed["explained_variance"], variances(frame[list(names)]))


def test_reading_options(gpupca_command):
    text = "draft:1:2\n1,5:2:1\nBad:9:9\n3:4,25:2\n-999,9:0:1\n7:1:1\n"
    Path("t.txt").write_text(text, "utf-16-le")
    options = ["--sep", ":", "--decimal", ",", "--encoding", "utf-16-le", "--skip-rows", 1]
    options += ["--no-header", "--na-values", "Bad,Off", "--na-values=-999,9", "--missing", "drop"]
    printed = gpupca_command("fit", "t.txt", "--columns", "0,1", "--json", *options).json
    assert_allclose(printed["explained_variance"], variances([[1.5, 2], [3, 4.25], [7, 1]]))


def test_every_option_of_the_library_is_a_flag(gpupca_command):
    names = {field.name for kind in (gpupca.Options, gpupca.ReadOptions) for field in fields(kind)}
    help_text = gpupca_command("fit", "--help").out
    for name in names - {"progress", "client", "storage_options", "policy"}:
        assert f"--{name.replace('_', '-')} " in help_text


def test_scores_come_with_ids_and_columns_are_matched_by_name(gpupca_command, frame):
    gpupca_command("fit", "data.csv", "-k", 2, "-o", "model.npz", "--scores", "scores.csv")
    scores = pd.read_csv("scores.csv", index_col="name")
    assert list(scores.index) == list(frame.index)
    assert_allclose(scores, PCA(2).fit_transform(frame))
    frame.assign(extra=1.5)[["d", "extra", "c", "b", "a"]].iloc[7:8].to_csv("new.csv")
    assert gpupca_command("transform", "model.npz", "new.csv", "-o", "new.tsv").status == 0
    pd.testing.assert_frame_equal(pd.read_csv("new.tsv", sep="\t", index_col=0), scores.iloc[7:8])


@pytest.mark.parametrize("given", ["scores.csv", "scores.xlsx", "scores.parquet", "data.csv"])
def test_reconstruct_from_scores_or_from_rows(gpupca_command, frame, given):
    scores = given.replace("data", "scores")
    gpupca_command("fit", "data.csv", "-k", 2, "-o", "model.npz", "--scores", scores)
    assert gpupca_command("reconstruct", "model.npz", given, "-o", "rows.csv").status == 0
    rows, peer = pd.read_csv("rows.csv", index_col="name"), PCA(2).fit(frame)
    assert (list(rows.index), list(rows)) == (list(frame.index), list(frame))
    assert_allclose(rows, peer.inverse_transform(peer.transform(frame)))


def test_several_files_are_one_table(gpupca_command, frame):
    frame[:11].to_csv("part1.csv")
    frame[11:][list("dcba")].to_csv("part2.csv", sep=";", decimal=",")
    printed = gpupca_command("fit", "part*.csv", "--json").json
    assert_allclose(printed["explained_variance"], variances(frame))


def test_a_cluster_at_an_address_does_the_work(gpupca_command, frame):
    np.save("data.npy", frame)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        outcome = gpupca_command(
            "fit", "data.npy", "--scheduler", cluster.scheduler_address, "--json"
        )
        assert cluster.scheduler.n_tasks > 0
    assert_allclose(outcome.json["explained_variance"], variances(frame))


def test_dropped_rows_are_counted(gpupca_command, frame):
    frame.mask(frame > 110).to_csv("gaps.csv")
    dropped = (frame["a"] > 110).sum()
    err = gpupca_command("fit", "gaps.csv", "--missing", "drop").err
    assert f"Left out {dropped} row(s) with a missing value" in err


def test_text_stays_text(gpupca_command, frame):
    frame.rename(columns={"a": "=1+1", "b": "\x1b[2J"}, index={"r0": "@SUM(A1)"}).to_csv("t.csv")
    gpupca_command("fit", "t.csv", "-o", "model.npz")
    for output in ("rows.csv", "rows.xlsx"):
        gpupca_command("reconstruct", "model.npz", "t.csv", "-o", output)
        assert gpupca_command("info", output, "--json").json["feature_names"][0] == "=1+1"
    written = pd.read_csv("rows.csv", index_col=0)
    assert (written.columns[0], written.index[0]) == ("'=1+1", "'@SUM(A1)")
    cell = openpyxl.load_workbook("rows.xlsx").active["B1"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert "\\x1b[2J" in gpupca_command("info", "model.npz").out


def test_plan_says_what_fit_then_does(gpupca_command, frame):
    arguments = ["data.csv", "-k", 2, "--solver", "gram", "--json"]
    planned = gpupca_command("plan", *arguments).json
    assert planned["solver"] == gpupca_command("fit", *arguments).json["diagnostics"]["solver"]
    assert "30 x 4" in gpupca_command("plan", "data.csv").out


def test_info_gives_the_use_of_each_column(gpupca_command, frame):
    frame.assign(kind="x").to_csv("t.csv")
    lines = [line.split(None, 2) for line in gpupca_command("info", "t.csv").out.splitlines()]
    assert [lines[2], lines[3], lines[-1]] == [
        ["0", "name", "row ids"],
        ["1", "a", "analysed"],
        ["5", "kind", "left out"],
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fit lost.csv", 1, "no file lost.csv"),
        ("fit data.csv -k 9", 1, "--n-components 9 is more"),
        ("fit data.csv -k some", 2, "neither a count"),
        ("fit data.csv -k 1.5", 2, "neither a count"),
        ("fit data.csv --columns a,bb", 1, "Did you mean 'b'"),
        ("fit data.csv --scores data.csv", 1, "would change the input"),
        ("fit data.csv -o scores.csv", 2, "use --scores"),
        ("fit data.csv -o model.npz --scores lost/scores.csv", 1, "no folder"),
        ("fit data.csv -o model.npz --scores scores.doc", 1, ".csv"),
        ("fit data.csv --memory lots", 1, "lots"),
        ("transform data.csv data.csv -o scores.csv", 1, "model"),
        ("transform data.csv", 2, "Missing argument"),
        ("fti data.csv", 2, "No such command"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(
    gpupca_command, frame, arguments, status, message
):
    before = Path("data.csv").read_bytes()
    outcome = gpupca_command(*arguments.split())
    assert (outcome.status, outcome.out) == (status, "")
    (line,) = outcome.err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


@pytest.mark.parametrize(
    ("message", "spelled"),
    [
        ("Give header=True or header=False.", "Give --header or --no-header."),
        ("Give na_values=['Bad', 'x y'].", "Give --na-values 'Bad' --na-values 'x y'."),
        ("Column 'id=3' is odd; see skip_rows=.", "Column 'id=3' is odd; see --skip-rows."),
    ],
)
def test_messages_name_flags(message, spelled):
    assert as_flags(message, flag_names(None)) == spelled


def test_published_variances_of_the_companies(gpupca_command, public_data):
    arguments = ["fit", public_data / "companies.xlsx", "-k", 0.85, "--scale", "--json"]
    printed = gpupca_command(*arguments).json
    assert_allclose(printed["explained_variance"], [5.7361, 1.0972], atol=5e-5)


def test_a_table_takes_any_iterable_as_a_column(capsys):
    sizes = {"x": 1, "y": 22}
    print_table({"name": sizes, "size": sizes.values()})
    assert capsys.readouterr().out.split() == ["name", "size", "x", "1", "y", "22"]
