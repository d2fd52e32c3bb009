import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca.cli.app import run
from gpupca.report import make_report
from tests.report.pages import AWKWARD, awkward_table, figures_in, text_of

ALL_PLOTS = {"scree", "loadings", "biplot", "scores", "scores-3d"}


@pytest.fixture
def folder(tmp_path, monkeypatch, wine):
    monkeypatch.chdir(tmp_path)
    wine.to_csv("wine.csv", index=False)
    return tmp_path


def test_the_command_writes_one_page(folder, capsys):
    assert run(["report", "wine.csv", "-o", "r.html", "--color", "13", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["files"] == ["r.html"]
    assert {path.name for path in folder.iterdir()} == {"wine.csv", "r.html"}
    page = (folder / "r.html").read_text("utf-8")
    assert "6 components explain 85.1% of the variance in 13 standardised" in text_of(page)
    assert "sample" not in text_of(page)
    assert set(figures_in(page)) == ALL_PLOTS
    assert figures_in(page)["scores"]["data"][0]["name"] == "class_0"
    assert str(folder) not in page


def test_the_workbook_has_the_tables_and_every_row(folder, wine):
    assert run(["report", "wine.csv", "-o", "r.xlsx", "--clusters", "3", "-k", "2"]) == 0
    sheets = pd.read_excel("r.xlsx", sheet_name=None, engine="openpyxl")
    assert {"Variance", "Loadings", "Varimax", "Cluster profiles", "Diagnostics"} <= set(sheets)
    values, rows = wine.drop(columns="cultivar"), sheets["Rows"]
    assert_allclose(sheets["Variance"]["variance"], np.linalg.eigvalsh(values.corr())[::-1])
    assert_allclose(rows[["PC1", "PC2"]], gpupca.fit(values, 2, scale=True).transform(values))
    assert_allclose(
        sheets["Cluster profiles"].iloc[:, 1:], values.groupby(rows["cluster"]).mean().T
    )


def test_text_stays_text_in_the_workbook(tmp_path):
    make_report(awkward_table()).save(tmp_path / "r.xlsx")
    book = openpyxl.load_workbook(tmp_path / "r.xlsx")
    assert not [c for sheet in book for row in sheet.rows for c in row if c.data_type == "f"]
    for sheet in ("Loadings", "Rows"):
        assert [cell.value for cell in book[sheet]["A"][1:8]] == AWKWARD


def test_a_million_rows_give_a_small_page_and_no_workbook(folder, capsys):
    np.save("tall.npy", np.random.default_rng(0).random((1_100_000, 4), np.float32))
    assert run(["report", "tall.npy", "-o", "r.html"]) == 0
    assert (folder / "r.html").stat().st_size < 10e6
    assert "sample of 5,000 of the 1,100,000 rows" in text_of(
        (folder / "r.html").read_text("utf-8")
    )
    assert run(["report", "tall.npy", "-o", "r.xlsx"]) == 1
    assert "Write a .csv or .parquet file instead. A .html report" in capsys.readouterr().err
    assert not (folder / "r.xlsx").exists()


def test_long_names_and_many_columns_give_a_small_page():
    rng = np.random.default_rng(0)
    names = [f"{number} {'很长的名字' * 60}" for number in range(6000)]
    table = pd.DataFrame(rng.random((6000, 150)), names, names[:150])
    page = make_report(table, 0.9, color=names).html()
    assert len(page.encode()) < 10e6
    assert "This shows the strongest 120 of 150 rows and the first 36 of" in text_of(page)


@pytest.mark.parametrize(
    ("data", "plots"),
    [
        ([[1.0], [2], [4]], {"scree", "loadings"}),
        ([[1.0, 5, 2], [2, 5, 0]], {"scree", "loadings"}),
        ([[1.0, 2, 7], [2, 4, 7], [3, 6, 7], [5, 10, 7]], {"scree", "loadings"}),
        ([[1.0, 0], [-1, 0], [0, 1], [0, -1]], ALL_PLOTS - {"scores-3d"}),
        (np.eye(4), ALL_PLOTS),
        (scipy.sparse.random_array((30, 1500), density=0.05, rng=0), ALL_PLOTS),
    ],
)
def test_odd_data_gets_the_plots_that_it_can(data, plots):
    page = make_report(np.array(data) if isinstance(data, list) else data).html()
    assert set(figures_in(page)) == plots
    assert not {"nan", "None", "inf"} & set(text_of(page).split())


def test_weights_count_and_rows_of_no_weight_are_not_drawn(wine):
    report = make_report(wine.assign(count=[0] * 78 + [3] * 100), weights="count", clusters=2)
    page = report.html()
    assert "Rows, by weight300" in text_of(page)
    assert sum(len(trace["x"]) for trace in figures_in(page)["scores"]["data"]) == 100


def test_the_page_keeps_notes_but_not_advice_on_options(wine):
    report = make_report(wine.assign(year=2020 + np.arange(178) % 3))
    assert any("columns=" in note for note in report.notes)
    text = text_of(report.html())
    assert "'year' (year number)." in text
    assert "columns=" not in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-o r.pdf", ".html"),
        ("-o wine.csv", "input"),
        ("-o absent/r.html", "absent"),
        ("-o r.html --color region", "region"),
        ("-o r.html --clusters some", "--clusters"),
    ],
)
def test_errors_are_one_line_and_write_nothing(folder, capsys, line, message):
    before = (folder / "wine.csv").read_bytes()
    assert run(["report", "wine.csv", *line.split()]) != 0
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"wine.csv": before}


def test_published_figures_reach_the_page(public_data):
    text = text_of(make_report(public_data / "companies.xlsx").html())
    assert "2 components explain 85.4%" in text
    assert "PC15.73671.70%71.70%" in text
    assert "净利润率" in text


def test_the_page_has_the_notes_without_their_advice(wine):
    page = text_of(make_report(wine.rename_axis("age").reset_index()).html())
    assert "'age' is taken as the row ids." in page
    assert "id=False" not in page
