"""Which columns are analysed, which labels the rows, and what stray text does."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpupca
from gpupca.sources.tables import text_columns
from tests.tables.reading import lines, read

VALUES = np.random.default_rng(1).normal(size=(10, 2)).round(3)


def with_first(name, cells):
    return lines(
        [[name, "a", "b"], *([cell, *row] for cell, row in zip(cells, VALUES, strict=True))]
    )


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("", [5, 3, 3, 9, 1, 0, 2, 2, 8, 7]),
        ("year", range(2001, 2011)),
        ("number", [3, 1, 2, 4, 10, 9, 8, 5, 7, 6]),
        ("customer_id", [3, 17, 22, 40, 41, 90, 18, 5, 77, 6]),
        ("code", [f"{number:03}" for number in range(10)]),
        ("country", ["NA", *"bcdefghij"]),
        ("day", [f"2024-01-{day:02}" for day in range(1, 11)]),
        ("day", [20240125, 20240126, 20240127, 20240131, *range(20240201, 20240207)]),
    ],
)
def test_first_column_becomes_the_ids(save, name, cells):
    found = read(save(with_first(name, cells)))
    assert (found.names, found.ids) == (("a", "b"), list(map(str, cells)))
    assert "row ids" in found.notes


def test_first_column_of_measurements_is_analysed(save):
    found = read(save(with_first("age", [3, 17, 22, 40, 41, 90, 18, 5, 77, 6])))
    assert (found.names, found.ids) == (("age", "a", "b"), None)


def test_text_and_dates_are_left_out_and_said_so(save):
    path = save("kind,a,when,b,blank\nx,1.5,1/2/2024,4,\nx,2,1/3/2024,1,\ny,7,1/4/2024,2,\n")
    model = gpupca.fit(path)
    assert model.feature_names == ("a", "b")
    assert "'kind' (text), 'when' (date), 'blank' (empty)" in model.diagnostics.notes[0]
    with pytest.raises(gpupca.InputError, match=r"'kind' .* holds text"):
        gpupca.fit(path, columns=["a", "kind"])


def test_options_override_the_roles(save):
    path = save(with_first("year", range(2001, 2011)))
    assert read(path, columns=["year", "b"]).names == ("year", "b")
    assert read(path, id=False).names == ("year", "a", "b")
    assert read(path, exclude=["b"]).names == ("a",)
    assert read(path, exclude=[0]).ids is None
    assert read(path, id="b")[1:3] == (("a",), list(map(str, VALUES[:, 1])))
    with pytest.raises(gpupca.InputError, match=r"no column 'yeer'.*Did you mean 'year'"):
        read(path, exclude=["yeer"])


def test_repeated_and_missing_names_are_made_distinct(save):
    assert read(save("a,a,,a.1\n5,2,3,1\n1,4,2,2\n")).names == ("a", "a.2", "column 2", "a.1")


@pytest.mark.parametrize("cells", [["1.5", "Bad", *"34567891"], ["Bad"] * 8 + ["2.5", "7"]])
def test_stray_text_is_an_error_with_its_fix(save, cells):
    path = save(with_first("flow", cells))
    row = cells.index("Bad")
    message = rf"'flow' .* 'Bad' at row {row} \(line {row + 2} .*na_values=\['Bad'\].*missing="
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(path, missing="mean")
    assert np.isnan(read(path, na_values="Bad").values).sum() == cells.count("Bad")
    assert_array_equal(read(path, exclude="flow").values, VALUES)


def test_numbers_with_a_unit_are_not_left_out(save):
    with pytest.raises(gpupca.InputError, match="'mass' holds numbers, but has '5 kg'"):
        read(save("a,mass\n7,5 kg\n3,6.5 kg\n4,5 kg\n"))


def test_text_with_one_number_is_text(save):
    titles = ["Emma", "1984", "Ulysses", "Dune", "Beloved", "It", "Kim", "Rebecca", "Ada", "V"]
    assert read(save(with_first("title", titles))).ids == titles


def test_a_number_among_na_values_counts_in_any_spelling(save):
    found = read(save("a,b\n-999.0,2\n4,-999\n1.5,7\n"), na_values=[-999])
    assert_array_equal(np.isnan(found.values), [[1, 0], [0, 1], [0, 0]])


@pytest.mark.parametrize("label", ["Total", "合计", ""])
def test_a_row_of_totals_is_left_out(save, label):
    values = np.abs(VALUES)
    rows = [[number + 1, *row] for number, row in enumerate(values)]
    found = read(save(lines([["n", "a", "b"], *rows, [label, *values.sum(axis=0).round(3)]])))
    assert_array_equal(found.values, values)
    assert "totals, from line 12" in found.notes


def test_a_company_called_total_stays(save):
    assert read(save(with_first("firm", [*"abcdefghi", "Total"]))).ids[-1] == "Total"


def test_text_columns_come_as_written(save):
    path = save('label,text\n01,"one, two\nthree"\nNA,"say ""no"""\n1.0,\n')
    assert text_columns(gpupca.open(path, header=True), ["text", "label"]) == {
        "text": ["one, two\nthree", 'say "no"', ""],
        "label": ["01", "NA", "1.0"],
    }


def test_a_long_document_in_a_single_column(save):
    document = "word, " * 100_000 + "end"
    source = gpupca.open(save(f'text\n"{document}"\nshort\n'), header=True)
    assert text_columns(source, ["text"]) == {"text": [document, "short"]}


def test_parquet_has_the_same_roles(tmp_path):
    days = [datetime.datetime(2024, 1, day) for day in range(1, 11)]
    flow = ["1.5", None, "Bad", *"3456789"]
    table = {"n": range(10), "a": VALUES[:, 0], "day": days, "flow": flow, "kind": ["x"] * 10}
    pq.write_table(pa.table(table), path := tmp_path / "t.parquet", row_group_size=4)
    with pytest.raises(gpupca.InputError, match=r"'flow' .* 'Bad' at row 2\. "):
        gpupca.fit(path, missing="mean")
    found = read(path, na_values=["Bad"])
    assert (found.names, found.ids) == (("a", "flow"), list(range(10)))
    assert_allclose(found.values[:4, 1], [1.5, np.nan, np.nan, 3])
    assert "'day' (date), 'kind' (text)" in found.notes
    assert read(path, id="day", exclude=["flow"]).ids[0] == "2024-01-01 00:00:00"


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2k", "3.4M", "5k"],
        ["USD 1.20", "USD 3.40", "USD 5.00"],
        ["<0.1", "<0.2", "<0.05", "n.d.", "0.4"],
        ["'1.5", "'2.5", "'7"],
        ["12 m2", "40 m2", "7 m2"],
    ],
    ids=lambda cells: cells[0],
)
def test_amounts_that_are_not_understood_are_not_left_out(save, cells):
    rows = [["a", "amount"], *zip(VALUES[:, 0], cells, strict=False)]
    with pytest.raises(gpupca.InputError, match="'amount' holds numbers"):
        read(save(lines(rows)))


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["18-25", "26-35", "36+"], ["A1", "B2", "A1"]]
)
def test_labels_with_digits_are_text(save, cells):
    rows = [["a", "kind"], *zip(VALUES[:, 0], cells, strict=False)]
    assert "'kind' (text)" in read(save(lines(rows))).notes


def test_further_ids_are_left_out_but_can_be_chosen(save):
    rows = [[n, n, 100 + 7 * n, *row] for n, row in enumerate(VALUES)]
    path = save(lines([["", "Unnamed: 0", "order_id", "a", "b"], *rows]))
    assert read(path).names == read(path, id="order_id").names == ("a", "b")
    assert "'order_id' (id number)" in read(path).notes
    assert read(path, columns=["order_id"]).values[1, 0] == 107


def test_statistics_under_a_mean_are_left_out(save):
    statistics = [["Mean", *VALUES.mean(axis=0)], ["SD", *VALUES.std(axis=0)]]
    assert_array_equal(read(save(with_first("n", "abcdefghij") + lines(statistics))).values, VALUES)
    assert read(save(with_first("n", [*"abcdefghi", "Max"]))).ids[-1] == "Max"


@pytest.mark.parametrize(
    "rows",
    [
        "x,1,2\ny,3,4\nEast Total,4,6\nz,1,1\nw,2,5\nWest Total,3,6\nGrand Total,7,12\n",
        "Total,7,12\nx,1,2\ny,3,4\nz,1,1\nw,2,5\n",
    ],
)
def test_totals_among_the_rows_are_refused(save, rows):
    with pytest.raises(gpupca.InputError, match="labelled as a total and adds up other rows"):
        read(save("branch,a,b\n" + rows))


@pytest.mark.parametrize("label", ["", "All regions", "Total (6 firms)"])
@pytest.mark.parametrize("rate", ["", 0.7])
def test_a_last_row_that_adds_up_the_amounts_is_left_out(save, label, rate):
    values = np.column_stack([np.abs(VALUES[:6]), np.linspace(0.5, 0.9, 6)])
    rows = [[name, *row] for name, row in zip("uvwxyz", values, strict=True)]
    total = [label, *values[:, :2].sum(axis=0), rate]
    assert_array_equal(read(save(lines([["n", "a", "b", "rate"], *rows, total]))).values, values)


def test_a_first_row_that_adds_up_the_rest_is_refused(save):
    values = np.abs(VALUES) + 1
    with pytest.raises(gpupca.InputError, match=r"line 2 .* adds up other rows"):
        read(
            save(
                lines(
                    [["n", "a", "b"], ["全国", *values.sum(axis=0)], *(["x", *v] for v in values)]
                )
            )
        )


@pytest.mark.parametrize("seed", range(3))
def test_ordinary_rows_are_not_taken_for_totals(save, seed):
    rng = np.random.default_rng(seed)
    tables = [
        2.0 ** np.arange(25)[:, None] * [1, 8, 3],
        rng.choice([-1, 1], (300, 3)),
        rng.poisson(0.3, (300, 3)),
        rng.integers(1, 6, (6, 3)),
        rng.lognormal(0, 3, (300, 1)).round(2) * [1, 2, 5],
    ]
    for values in tables:
        path = save(lines([["a", "b", "c"], *values.tolist()]))
        assert_array_equal(read(path, id=False).values, values)


def test_votes_and_a_price_index_are_no_ids(save):
    counts = np.random.default_rng(0).permutation(900)[:30].reshape(10, 3)
    assert_array_equal(read(save(lines([["Yes", "No", "Index"], *counts]))).values, counts)


def test_a_first_column_that_may_be_a_variable_has_a_note_with_the_fix(save):
    assert "id=False" in read(save(with_first("age", range(6, 16)))).notes


@pytest.mark.parametrize("cells", [[f"{2010 + n}年" for n in range(10)], ["1班", "2班"] * 5])
def test_years_and_classes_in_chinese_are_labels(save, cells):
    assert_array_equal(read(save(with_first("组", cells))).values, VALUES)


def test_jottings_beside_and_below_the_table_are_left_out(save):
    rows = [[*row, "", "", ""] for row in [["a", "b"], *VALUES.tolist()]]
    rows[2][3:] = ["rate", 0.2]
    found = read(save(lines([*rows, [""] * 5, ["Prepared by Smith", *[""] * 4]])))
    assert_array_equal(found.values, VALUES)
    assert "(side number)" in found.notes
    assert "1 line(s) below" in found.notes


@pytest.mark.parametrize(
    ("top", "sep"),
    [("Sensor log\na b\n", " "), ("a  b\n---  ---\n", "  "), ("a|b\n:--|---\n", "|")],
)
def test_neither_a_title_nor_a_rule_is_the_header(save, top, sep):
    found = read(save(top + lines(VALUES, sep)))
    assert found.names == ("a", "b")
    assert_array_equal(found.values, VALUES)


def test_without_a_header_a_column_of_ids_goes_by_its_position(save):
    path = save(lines([*row, kind] for row, kind in zip(VALUES, "xy" * 5, strict=True)))
    assert text_columns(gpupca.open(path), ["2"]) == {"2": list("xy" * 5)}


def test_a_single_row_keeps_its_id(save):
    assert read(save("order_id,a,b\n17,1.5,2\n")).ids == ["17"]
