"""Files that are read in chunks and parts."""

import csv
import io
import pickle

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpupca
from gpupca.sources.tables import chunks, parsing, row_limits, text_columns
from tests.support.reference import assert_promise
from tests.tables.reading import lines, read

pytestmark = pytest.mark.usefixtures("as_if_large")

VALUES = np.random.default_rng(2).normal(size=(900, 3)).round(4)


def table():
    return [["id", "a", "b", "c"], *([f"r{n}", *row] for n, row in enumerate(VALUES.tolist()))]


@pytest.mark.parametrize("solver", ["covariance", "gram", "randomized"])
def test_fit_keeps_the_promise(save, solver):
    assert_promise(gpupca.fit(save(lines(table())), 2, solver=solver), VALUES)


@pytest.mark.parametrize("parts", [1, 2, 5, 1000])
def test_parts_cover_each_row_once(save, parts):
    found = read(save("A title\n" + lines(table())), parts=parts)
    assert_array_equal(found.values, VALUES)


def test_parts_travel_to_other_processes(save, as_if_large):
    parts = gpupca.open(save(lines(table()))).select(np.array([3, 1])).split(4)
    blocks = [block for part in pickle.loads(pickle.dumps(parts)) for block in part.blocks(99)]
    assert len(parts) == 4
    assert_array_equal(np.concatenate([block.values for block in blocks]), VALUES[:, [2, 0]])


@pytest.mark.parametrize("row", [450, 899])
@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("Bad", r"'b' holds numbers, but has 'Bad' at {}.*na_values.*missing"),
        ("", r"missing value \(NaN\) at {}.*column 'b'"),
        ("1,2", r"{} has 5 cell"),
        ('"1', r"{} has a quote that is never closed"),
    ],
)
def test_a_late_fault_is_named_by_row_and_line(save, row, cell, message):
    rows = table()
    rows[row + 1][2] = cell
    rows.insert(100, [])
    where = rf"[Rr]ow {row} \(line {row + 3} of .*table.csv\)"
    with pytest.raises(gpupca.InputError, match=message.format(where)):
        gpupca.fit(save(lines(rows)))


def test_a_late_fault_in_a_column_that_is_not_used_does_no_harm(save):
    rows = table()
    rows[500][2] = "Bad"
    assert_array_equal(read(save(lines(rows)), columns=["c", "a"]).values, VALUES[:, [2, 0]])


def test_a_column_that_starts_with_stray_text_is_not_left_out(save):
    rows = table()
    for row in rows[1:300]:
        row[2] = "Offline"
    path = save(lines(rows))
    with pytest.raises(gpupca.InputError, match=r"'b' starts without numbers.*na_values"):
        gpupca.fit(path)
    assert gpupca.fit(path, missing="drop", columns=["a"]).n_samples == 900
    assert gpupca.fit(gpupca.open(path, na_values="Offline"), missing="drop").n_samples == 601


def test_a_row_that_lacks_only_the_chosen_values_is_kept(save):
    rows = table()
    rows[500][1:] = ["", "", ""]
    found = read(save(lines(rows)))
    assert np.isnan(found.values[499]).all()
    assert found.ids == [row[0] for row in rows[1:]]


def test_totals_never_count_as_data(save, as_if_large):
    path = save(lines([*table(), ["Total", *VALUES.sum(axis=0)]]))
    if as_if_large == "loaded":
        assert gpupca.fit(path).n_samples == 900
    else:
        with pytest.raises(gpupca.InputError, match=r"line 902 .* labelled as a total"):
            gpupca.fit(path)


def test_a_late_byte_of_another_encoding(save):
    rows = table()
    rows[500][0] = "café"
    path = save(lines(rows), encoding="cp1252")
    with pytest.raises(gpupca.InputError, match="encoding="):
        read(path)
    assert read(path, encoding="cp1252").ids[499] == "café"


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(st.text('ab 中,;"\n', max_size=30), min_size=1, max_size=5),
    first=st.sampled_from([0, 200]),
    sep=st.sampled_from(",;\t"),
    parts=st.integers(1, 9),
)
def test_any_quoted_text_leaves_the_rows_whole(save, texts, first, sep, parts):
    """Also when the first lines give no warning of line breaks inside cells."""
    remarks = ["ok" if row < first else f"x{texts[row % len(texts)]}x" for row in range(900)]
    file = io.StringIO()
    csv.writer(file, delimiter=sep).writerows(
        [*row, remark] for row, remark in zip(table(), ["remark", *remarks], strict=True)
    )
    path = save(file.getvalue())
    assert_array_equal(read(path, parts=parts).values, VALUES)
    assert text_columns(gpupca.open(path), ["remark"])["remark"] == remarks


def test_average_as_a_grade_marks_no_row_of_means(save):
    rows = [
        ["grade", "a", "b", "c"],
        *([["Good", "Average"][n % 2], *v] for n, v in enumerate(VALUES)),
    ]
    assert gpupca.fit(save(lines(rows))).n_samples == 900


@pytest.mark.parametrize("column", [1, 2])
def test_a_seldom_filled_column_without_a_name_is_not_left_out(save, column):
    rows = VALUES.tolist()
    for row in rows[:500] + rows[501:]:
        row[column] = ""
    path = save(lines(rows))
    with pytest.raises(gpupca.InputError, match="missing="):
        gpupca.fit(path)
    assert read(path, columns=[column]).values[500, 0] == VALUES[500, column]


@pytest.mark.parametrize("remark", ['5" disk', ' "one, two"'])
def test_quotes_inside_a_cell_lose_no_row(save, remark):
    rows = [[*row, remark if number % 7 == 3 else "ok"] for number, row in enumerate(table())]
    assert_array_equal(read(save(lines(rows))).values, VALUES)


def test_rows_too_wide_for_arrow(save):
    values = np.random.default_rng(5).integers(-99, 99, (14, parsing.ARROW_COLUMNS + 1))
    assert_array_equal(read(save(lines(values.tolist()))).values, values)


def amounts():
    values = np.abs(VALUES)
    return values, [["id", "a", "b", "c"], *([f"r{n}", *row] for n, row in enumerate(values))]


def test_a_late_total_without_a_label_never_counts_as_data(save, as_if_large):
    values, rows = amounts()
    path = save(lines([*rows, ["", *values.sum(axis=0).round(2)]]))
    if as_if_large == "loaded":
        assert gpupca.fit(path).n_samples == 900
    else:
        with pytest.raises(gpupca.InputError, match=r"Row 900 \(line 902 .* adds up other rows"):
            gpupca.fit(path)


@pytest.mark.parametrize(("place", "added"), [(600, 600), (0, 900)])
def test_a_total_of_more_than_the_first_rows_is_refused(save, place, added):
    values, rows = amounts()
    rows.insert(place + 1, ["Subtotal", *values[:added].sum(axis=0)])
    with pytest.raises(gpupca.InputError, match=rf"Row {place} \(line .* adds up other rows"):
        gpupca.fit(save(lines(rows)))


def test_a_huge_row_that_is_no_total_stays(save):
    _, rows = amounts()
    rows[600][1:] = rows[-1][1:] = [1e5, 2e5, 3e5]
    assert gpupca.fit(save(lines(rows))).n_samples == 900


@pytest.mark.parametrize(("usual", "odd"), [("${}", "€7"), ("{}%", "7")])
def test_a_late_change_of_unit_is_refused(save, usual, odd):
    _, rows = amounts()
    for row in rows[1:]:
        row[2] = usual.format(row[2])
    assert gpupca.fit(save(lines(rows))).n_samples == 900
    rows[701][2] = odd
    with pytest.raises(gpupca.InputError, match=rf"'b' .* mixes units.*'{odd}' at row 700"):
        gpupca.fit(save(lines(rows)))


def counts(first="{}"):
    """Whole numbers from 1 to 99, written in the given way."""
    values = np.random.default_rng(3).integers(1, 100, (900, 3))
    return [["a", "b", "c"], *([first.format(cell) for cell in row] for row in values.tolist())]


@pytest.mark.parametrize(
    ("sep", "first", "late", "meant"),
    [(";", "{}", "1.234", 1234), ("\t", "{}", "12.000", 12_000), ("\t", "{}.125", "999", 999)],
)
def test_a_point_that_only_later_rows_put_in_doubt(save, sep, first, late, meant):
    rows = counts(first)
    rows[800][1] = late
    path = save(lines(rows, sep))
    with pytest.raises(gpupca.InputError, match="may be a decimal one or may group thousands"):
        gpupca.fit(path)
    assert read(path, decimal=",").values[799, 1] == meant


@pytest.mark.parametrize(
    ("first", "late"), [("{}", ["1.234", "0.5"]), ("{}.125", ["12.000", ""]), ("{}.000", ["1.5"])]
)
def test_later_points_that_leave_no_doubt(save, first, late):
    rows = counts(first)
    rows[800][: len(late)] = late
    assert read(save(lines(rows, "\t"))).values[799, 0] == float(late[0])


@pytest.mark.parametrize("place", [0, 1, 500, 900])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("7" * 90_000, "a row of over 40 kB"),
        ("7," * 6000, "a row of over 5,000 cells"),
    ],
    ids=["long", "wide"],
)
def test_a_row_beyond_the_limits_is_refused(save, monkeypatch, place, line, message):
    for module in (row_limits, chunks):
        monkeypatch.setattr(module, "LONGEST_ROW", 40_000)
    monkeypatch.setattr(row_limits, "MOST_CELLS", 5000)
    rows = table()
    rows.insert(place, [line])
    with pytest.raises(gpupca.InputError, match=message):
        gpupca.fit(save(lines(rows)))


@pytest.mark.parametrize("sep", [",", "    "])
def test_the_limits_are_for_each_row(save, monkeypatch, sep):
    values = np.random.default_rng(5).integers(10, 99, (14, 5000))
    for module in (row_limits, chunks):
        monkeypatch.setattr(module, "LONGEST_ROW", 5000 * (2 + len(sep)))
    monkeypatch.setattr(row_limits, "MOST_CELLS", 5000)
    assert_array_equal(read(save(lines(values.tolist(), sep))).values, values)
