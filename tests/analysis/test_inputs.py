"""Every analysis gives the same answer on every kind of input."""

import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import gpupca
from gpupca import analysis
from tests.analysis.support import frame, table
from tests.support.devices import place


def checked(data, **options):
    run = {name: options[name] for name in options.keys() & {"memory", "client", "progress"}}
    check = analysis.monitor(data, 2, **options).check(data, **run)
    return np.array([*check.spe[:20], check.monitor.t2_limit])


ANSWERS = {
    "interpret": lambda data, **options: analysis.interpret(data, **options).loadings,
    "rank": lambda data, **options: analysis.rank(data, **options).weights,
    "cluster": lambda data, **options: analysis.cluster(data, 2, **options).profiles,
    "regress": lambda data, **options: analysis.regress(data, 1, 3, **options).coefficients,
    "select": lambda data, **options: analysis.select(data, **options).explained,
    "correlate": lambda data, **options: analysis.correlate(data, **options).matrix,
    "monitor": checked,
}
EACH = pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
VALUES = table(300)
VALUES[:100] += 4 * VALUES.std(axis=0)


@EACH
def test_files_frames_sparse_and_dask(answer, tmp_path):
    np.save(tmp_path / "rows.npy", VALUES)
    frame(VALUES).to_csv(tmp_path / "rows.csv", index=False)
    frame(VALUES).to_parquet(tmp_path / "rows.parquet")
    kinds = [
        *tmp_path.iterdir(),
        frame(VALUES),
        scipy.sparse.csr_array(VALUES),
        da.from_array(VALUES, (47, 4)),
    ]
    for data in kinds:
        assert_allclose(answer(data), answer(VALUES), rtol=1e-7)


@EACH
def test_on_each_device(answer, device):
    for data in (VALUES, place(VALUES, device)):
        assert_allclose(answer(data, device=device), answer(VALUES, device="cpu"), rtol=1e-7)


def test_cross_validation_on_each_device(device):
    values = VALUES.astype(np.float32)
    values[5, 2] = np.nan
    for missing in ("drop", "mean"):
        errors = [analysis.regress(values, 1, missing=missing, device=d) for d in (device, "cpu")]
        assert_allclose(errors[0].cv_rmse, errors[1].cv_rmse, rtol=1e-4)


def test_on_a_cluster(tmp_path):
    from distributed import Client

    np.save(tmp_path / "rows.npy", VALUES)
    answers = [*ANSWERS.values(), lambda data, **given: analysis.regress(data, 1, **given).cv_rmse]
    with Client(
        processes=False, n_workers=2, dashboard_address=None, set_as_default=False
    ) as client:
        for answer in answers:
            assert_allclose(answer(tmp_path / "rows.npy", client=client), answer(VALUES), rtol=1e-7)


@EACH
def test_whole_weights_equal_repeated_rows(answer):
    counts = np.append(np.ones(20, int), np.random.default_rng(0).integers(4, size=280))
    expected = answer(np.repeat(VALUES, counts, axis=0))
    assert_allclose(answer(frame(VALUES).assign(n=counts), weights="n"), expected, rtol=1e-7)


@EACH
def test_a_missing_value_is_refused_dropped_or_filled(answer):
    gappy, filled = VALUES.copy(), VALUES.copy()
    gappy[250, 3] = np.nan
    filled[250, 3] = np.nanmean(gappy[:, 3])
    with pytest.raises(gpupca.InputError, match=r"row 250, column 3\. Use missing='drop'"):
        answer(gappy)
    assert_allclose(answer(gappy, missing="drop"), answer(np.delete(gappy, 250, 0)), rtol=1e-7)
    # Profiles leave the filled value out, which the tests of clusters check.
    if answer is not ANSWERS["cluster"]:
        assert_allclose(answer(gappy, missing="mean"), answer(filled), rtol=1e-7)


@EACH
def test_labels_of_rows_are_no_variables(answer, tmp_path):
    rng = np.random.default_rng(0)
    data = frame(VALUES).assign(
        region=["north", "south"] * 150,
        Year=rng.integers(1990, 2020, 300),
        customer_id=rng.permutation(9000)[:300],
    )
    data.to_csv(tmp_path / "rows.csv", index=False)
    table = pa.Table.from_pandas(data)
    # A year may predict a target.
    kept = np.column_stack([VALUES, data.Year]) if answer is ANSWERS["regress"] else VALUES
    for kind in (data, tmp_path / "rows.csv", table, pl.from_arrow(table), dd.from_pandas(data, 3)):
        assert_allclose(answer(kind), answer(kept), rtol=1e-7)


def test_a_first_column_of_names_labels_the_rows_of_any_frame():
    data = frame(VALUES)
    data.insert(0, "name", [f"n{row}" for row in range(300)])
    expected = [f"n{row}" for row in analysis.rank(VALUES).ids]
    for kind in (data, pa.Table.from_pandas(data), pl.from_pandas(data)):
        assert list(analysis.rank(kind).ids) == expected


@EACH
@pytest.mark.parametrize(
    ("values", "message"),
    [(np.full((9, 5), 0.1), "constant"), (VALUES[:1], "at least 2"), (VALUES[:0], "at least 2")],
    ids=["constant", "one row", "no rows"],
)
def test_data_with_nothing_to_say_is_refused(answer, values, message):
    with pytest.raises(gpupca.GpupcaError, match=f"{message}|n_components"):
        answer(values)


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "80MB.npy"
    values = table(100_000, 200).astype(np.float32)
    values[::3] += 4 * values.std(axis=0)
    np.save(path, values)
    return path


@pytest.mark.parametrize(
    ("name", "passes"),
    {"rank": 2, "cluster": 3, "regress": 1, "select": 1, "correlate": 1, "monitor": 2}.items(),
)
def test_a_file_above_the_budget_is_read_so_many_times(large_file, name, passes):
    events = []
    expected = ANSWERS[name](large_file, tol=1e-2)
    tracemalloc.start()
    found = ANSWERS[name](large_file, tol=1e-2, memory="40MB", progress=events.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert sum(event.fraction == 1 for event in events) == passes
    assert_allclose(found, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "result",
    [
        lambda data, _: analysis.monitor(data),
        lambda data, _: analysis.monitor(data).model,
        lambda data, rows: analysis.monitor(rows, reference=data),
        lambda data, _: analysis.regress(data, 0, 2),
        lambda data, _: analysis.interpret(data).model,
    ],
    ids=["monitor", "its model", "its reference", "regression", "interpretation"],
)
def test_no_result_is_saved_over_its_data(result, mapped, tmp_path):
    rows, path = np.random.default_rng(0).standard_normal((110_000, 10)), tmp_path / "data.npy"
    np.save(path, rows)
    found = result(np.load(path, mmap_mode="r") if mapped else path, rows)
    with pytest.raises(gpupca.OutputError, match="input"):
        found.save(path)
    np.testing.assert_array_equal(np.load(path), rows)
