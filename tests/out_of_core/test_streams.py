"""Fits of sources that are read part by part, whose rows may not have been counted."""

import _thread
import shutil
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest
import scipy.sparse
from threadpoolctl import threadpool_info

import gpupca
from gpupca.engine.passes.scan import copied, counted, scan
from gpupca.sources import choose
from tests.out_of_core.streams import Faults, Repeated
from tests.support.reference import assert_promise, reference
from tests.support.spectra import decaying

DATA = decaying(900, 40, offset=50.0)
COUNTS = scipy.sparse.csr_array(np.random.default_rng(0).poisson(0.3, (900, 40)).astype(float))
WEIGHTS = np.random.default_rng(1).integers(0, 4, 900).astype(float)
NAMES = [*(f"c{number}" for number in range(40)), "w"]
SOLVERS = ["covariance", "randomized", "gram"]
each_solver = pytest.mark.parametrize("solver", SOLVERS)
each_kind = pytest.mark.parametrize("matrix", [DATA, COUNTS], ids=["dense", "sparse"])


def with_weights(matrix, weights=WEIGHTS):
    if not scipy.sparse.issparse(matrix):
        return np.column_stack([matrix, weights])
    return scipy.sparse.hstack([matrix, scipy.sparse.csr_array(weights[:, None])], format="csr")


def open_files_in(folder):
    # psutil leaves out files that have no name.
    descriptors = list(Path("/proc/self/fd").glob("*"))
    return [link for link in descriptors if str(folder) in str(link.resolve())]


@each_solver
@each_kind
@pytest.mark.parametrize("traits", [{}, {"known": True}, {"costly": True}], ids=str)
def test_every_solver_keeps_the_promise(stream, matrix, solver, traits):
    source = stream(matrix, **traits)
    model = gpupca.fit(source, 3, solver=solver, scale=True)
    assert_promise(model, matrix, scale=True)
    assert model.n_samples == 900
    copies = solver == "gram" or "costly" in traits
    assert source.reads == (1 if copies else model.diagnostics.passes)


@each_solver
@each_kind
@pytest.mark.parametrize("costly", [False, True])
@pytest.mark.parametrize("by_name", [False, True])
def test_weights(stream, matrix, solver, costly, by_name):
    if by_name:
        source, weights = stream(with_weights(matrix), names=NAMES, costly=costly), "w"
    else:
        source, weights = stream(matrix, costly=costly), WEIGHTS
    model = gpupca.fit(source, 3, solver=solver, weights=weights)
    assert_promise(model, matrix, weights=WEIGHTS)
    assert model.n_samples == WEIGHTS.sum()
    if solver == "covariance":
        assert source.reads == (1 if by_name or costly else 2)


def test_a_weight_column_may_also_be_analysed(stream):
    table = with_weights(DATA)
    model = gpupca.fit(stream(table, names=NAMES), weights="w", columns=["c3", "w", "c0"])
    assert_promise(model, table[:, [3, 40, 0]], weights=WEIGHTS)


@each_solver
@each_kind
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_missing_values(stream, matrix, solver, missing):
    sparse = scipy.sparse.issparse(matrix)
    holed = matrix.toarray() if sparse else matrix.copy()
    holed[[0, 8, 270, 271, 899], [3, 3, 0, 39, 7]] = np.nan
    source = stream(scipy.sparse.csr_array(holed) if sparse else holed, costly=True)
    model = gpupca.fit(source, 3, solver=solver, missing=missing)
    filled = np.where(np.isnan(holed), np.nanmean(holed, axis=0), holed)
    assert_promise(model, filled if missing == "mean" else holed[~np.isnan(holed).any(axis=1)])
    assert source.reads == 1


def test_the_covariance_route_reads_once_and_makes_no_copy(stream, monkeypatch):
    monkeypatch.setenv("GPUPCA_SCRATCH", "/no/such/folder")
    source = stream(DATA, costly=True)
    assert gpupca.plan(source, 0.9, scale=True).passes == 1
    assert source.reads == 0
    assert gpupca.fit(source, 0.9, scale=True, missing="drop").diagnostics.passes == 1
    assert source.reads == 1


def test_wide_data_is_copied_for_the_gram_solver(stream):
    wide = decaying(30, 6000)
    source = stream(wide)
    assert "copy" in gpupca.plan(source).reason
    model = gpupca.fit(source)
    assert (model.diagnostics.solver, model.n_components, source.reads) == ("gram", 30, 1)
    assert_promise(model, wide)


@pytest.mark.parametrize("traits", [{}, {"known": True}, {"costly": True}], ids=str)
@pytest.mark.parametrize("solver", ["covariance", "randomized"])
def test_errors_name_the_first_row_at_fault(stream, traits, solver):
    holed, weights = DATA.copy(), WEIGHTS.copy()
    holed[[733, 899], 5], weights[[411, 800]] = np.nan, -1
    with pytest.raises(gpupca.InputError, match=r"NaN\) at row 733, column 5\b"):
        gpupca.fit(stream(holed, **traits), 2, solver=solver)
    with pytest.raises(gpupca.InputError, match=r"^Row 555 is damaged\.$"):
        gpupca.fit(stream(DATA, faults=Faults((555, 721)), **traits), 2, solver=solver)
    source = stream(with_weights(DATA, weights), names=NAMES, **traits)
    with pytest.raises(gpupca.InputError, match=r"column 'w' have -1.0 at row 411\b"):
        gpupca.fit(source, 2, solver=solver, weights="w")


def test_sizes_are_checked_against_the_true_rows(stream):
    assert gpupca.fit(stream(DATA[:30]), 25).n_components == 25
    assert gpupca.fit(stream(DATA[:30])).n_components == 30
    with pytest.raises(gpupca.OptionError, match="from 1 to 30"):
        gpupca.fit(stream(DATA[:30]), 31)
    with pytest.raises(gpupca.OptionError, match=r"\(899,\), but the data has 900 rows"):
        gpupca.fit(stream(DATA), 2, weights=WEIGHTS[1:])
    for rows in (0, 1):
        for solver in SOLVERS:
            with pytest.raises(gpupca.InputError, match=f"has {rows} row"):
                gpupca.fit(stream(DATA[:rows]), solver=solver)


def test_progress_rises_to_one_in_every_pass_on_the_calling_thread(stream):
    events = []

    def note(event):
        events.append(event)
        assert threading.current_thread() is threading.main_thread()

    model = gpupca.fit(stream(DATA, costly=True), 3, solver="randomized", progress=note)
    assert events[0].stage == "copying"
    assert [(event.pass_number, event.fraction) for event in events] == sorted(
        (event.pass_number, event.fraction) for event in events
    )
    ends = [event.pass_number for event in events if event.fraction == 1]
    assert ends == list(range(1, model.diagnostics.passes + 1))


@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("stage", ["copying", "iteration"])
def test_the_copy_is_gone_however_the_fit_ends(stream, scratch, ending, stage):
    seen = []

    def watch(event):
        if event.stage == stage and event.fraction == 1:
            seen.extend(open_files_in(scratch))
            if ending:
                raise ending

    try:
        gpupca.fit(stream(DATA, costly=True), 3, solver="randomized", progress=watch)
    except (RuntimeError, KeyboardInterrupt) as error:
        assert type(error) is ending  # noqa: PT017
    assert seen
    assert not open_files_in(scratch)
    assert not list(scratch.iterdir())


def test_a_copy_that_has_no_room_is_refused_before_reading(stream, scratch, monkeypatch):
    source = stream(DATA, costly=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: psutil.disk_usage("/")._replace(free=999))
    with pytest.raises(gpupca.OutputError, match=r"needs about 96 kB .* GPUPCA_SCRATCH"):
        gpupca.fit(source, 3, solver="randomized")
    monkeypatch.undo()
    monkeypatch.setenv("GPUPCA_SCRATCH", str(scratch / "absent"))
    with pytest.raises(gpupca.OutputError, match=r"absent.*GPUPCA_SCRATCH"):
        gpupca.fit(source, 3, solver="randomized")
    assert source.reads == 0


def test_ctrl_c_stops_every_thread(stream):
    """The whole read would take minutes."""
    long = np.broadcast_to(DATA[:1], (3_000_000, 40))
    source = stream(long, known=True, faults=Faults(seconds_per_block=0.01))
    before = threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        gpupca.fit(source, 3, progress=lambda _: (_thread.interrupt_main(), time.sleep(1)))
    assert source.reads < 1
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gpupca")]
    assert threadpool_info() == before


def test_one_block_streamed_900_times():
    block = decaying(10_000, 256, offset=1.0, dtype=np.float32)
    model = gpupca.fit(Repeated(block, 900), 4, solver="covariance")
    truth = reference(block, weights=np.full(10_000, 900))
    assert model.n_samples * model.n_features == 9_000_000 * 256 > 2**31
    np.testing.assert_allclose(model.explained_variance, truth.variances[:4], rtol=1e-5)
    np.testing.assert_allclose(model.components, truth.components[:4], atol=1e-4)


@pytest.mark.parametrize("work", ["covariance", "randomized", "scores"])
def test_memory_is_flat_and_within_the_budget(work):
    block = decaying(5000, 64, offset=9.0, dtype=np.float32)
    model = gpupca.fit(Repeated(block, 40), 32)

    def peak(times):
        tracemalloc.start()
        try:
            if work == "scores":
                for _ in model.transform_blocks(Repeated(block, times), memory="12MB"):
                    pass
            else:
                gpupca.fit(Repeated(block, times), 2, solver=work, memory="12MB")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    short, long = peak(20), peak(200)
    assert long < 12e6
    assert long < short + 3e6


def test_own_passes_see_weights_and_can_share_one_copy(stream):
    source = stream(DATA, costly=True)
    with copied(scan(choose(source, None, WEIGHTS).source)) as reader:
        blocks = list(counted(reader).blocks("rows"))
        model = gpupca.fit(reader.source, 3, solver="gram")
    np.testing.assert_array_equal(np.concatenate([block.values for block in blocks]), DATA)
    np.testing.assert_array_equal(np.concatenate([block.weights for block in blocks]), WEIGHTS)
    assert_promise(model, DATA, weights=WEIGHTS)
    assert source.reads == 1


def test_a_small_file_does_not_import_dask(tmp_path):
    np.save(tmp_path / "small.npy", DATA)
    script = (
        "import sys, gpupca; gpupca.fit('small.npy').transform('small.npy', out='scores.npy');"
        "assert not {'dask', 'distributed', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
