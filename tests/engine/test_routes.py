"""Which route is taken, and what it costs in passes, memory and threads."""

import os
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import gpupca
from gpupca.engine.solvers.goal import Goal
from gpupca.engine.solvers.iteration import likely_count
from gpupca.support import host_memory
from gpupca.support.threads import blas_limit
from tests.support.spectra import decaying


def _shaped(n_rows, n_columns):
    """An array of any size that takes no memory."""
    return np.broadcast_to(np.float32(1), (n_rows, n_columns))


def _harmonic(n_rows, n_columns, dtype=np.float32):
    values = np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)
    return (30 * values / np.sqrt(np.arange(1, n_columns + 1)) + 100).astype(dtype)


@pytest.mark.parametrize("threads", [1, 2, 64])
@pytest.mark.parametrize(
    ("shape", "count", "expected"),
    [
        ((5_000_000, 32), 8, "covariance"),
        ((8_000_000, 10), 4, "covariance"),
        ((300_000, 768), None, "covariance"),
        ((50_000, 20_000), 20, "randomized"),
        ((200, 500_000), 100, "gram"),
    ],
)
def test_choice_of_solver(shape, count, expected, threads):
    with threadpool_limits(threads):
        plan = gpupca.plan(_shaped(*shape), count, device="cpu", memory="20GB")
    assert plan.solver == expected


def test_a_plan_prints_its_choice_and_costs():
    plan = gpupca.plan(_shaped(1_000_000, 100), 0.9, memory="1GB", device="cpu")
    for part in ("1,000,000 x 100", "90% of the variance", "covariance", "passes  1", "of 1 GB"):
        assert part in str(plan)
    assert plan.to_dict()["memory"] == plan.memory < 1e9


@pytest.mark.parametrize(
    ("solver", "shape"), [("covariance", (100, 500_000)), ("gram", (500_000, 100))]
)
def test_a_solver_that_cannot_hold_the_work_refuses_before_reading(solver, shape):
    events = []
    with pytest.raises(gpupca.MemoryBudgetError, match=r"needs .* TB .* budget on cpu is 2 GB"):
        gpupca.fit(_shaped(*shape), 5, solver=solver, memory="2GB", progress=events.append)
    assert not events


@pytest.mark.parametrize(
    ("make", "count", "options"),
    [
        (lambda: _harmonic(100_000, 64), 8, {}),
        (lambda: _harmonic(100_000, 64, np.uint8), 8, {"memory": "2MB"}),
        (lambda: _harmonic(50_000, 64), 8, {"missing": "mean", "weights": np.ones(50_000)}),
        (lambda: _harmonic(4000, 1500), 10, {"solver": "randomized"}),
        (lambda: _harmonic(3000, 500), None, {}),
        (lambda: _harmonic(50, 250_000), 10, {}),
        (lambda: scipy.sparse.random_array((20_000, 3000), density=2e-3, rng=0), 2, {}),
    ],
)
def test_memory_stays_within_the_plan(make, count, options):
    data = make()
    plan = gpupca.plan(data, count, device="cpu", **options)
    gpupca.fit(_harmonic(3000, 1000), 2, device="cpu")  # Imports take memory too.
    tracemalloc.start()
    try:
        gpupca.fit(data, count, device="cpu", **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= plan.memory <= plan.budget


def test_very_wide_data(device):
    data = _harmonic(50, 250_000)
    model = gpupca.fit(data, 10, device=device)
    centred = data - data.mean(axis=0, dtype=np.float64)
    expected = np.linalg.eigvalsh(centred @ centred.T)[::-1][:10] / 49
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-4)


def test_the_covariance_takes_one_pass_with_scaling_and_reports_it():
    events = []
    model = gpupca.fit(_harmonic(50_000, 30), 3, scale=True, progress=events.append)
    assert model.diagnostics.passes == 1
    assert events[-1] == gpupca.Progress("covariance", 1, 1.0)


def test_a_flat_spectrum_is_seen_before_any_step_on_all_rows():
    data = np.random.default_rng(0).standard_normal((40_000, 700), np.float32)
    assert gpupca.plan(data, 3, device="cpu").solver == "randomized"
    how = gpupca.fit(data, 3, device="cpu").diagnostics
    assert (how.solver, how.passes) == ("covariance", 2)
    assert "too flat" in how.reason


def test_the_plan_allows_for_the_memory_of_a_change_of_route():
    data = np.random.default_rng(0).standard_normal((40_000, 700), np.float32)
    plan = gpupca.plan(data, 3, device="cpu", memory="1GB")
    tracemalloc.start()
    model = gpupca.fit(data, 3, device="cpu", memory="1GB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.diagnostics.solver != plan.solver
    assert peak <= plan.memory
    assert "another route" in repr(plan)


def test_when_no_route_can_keep_the_promise_it_raises():
    rng = np.random.default_rng(0)
    data = rng.standard_normal((1500, 3)) @ rng.standard_normal((3, 1500))
    data += 1e-11 * rng.standard_normal(data.shape)
    with pytest.raises(gpupca.AccuracyError, match="Keep fewer components"):
        gpupca.fit(data, 6, memory="20MB", device="cpu")


@pytest.mark.usefixtures("as_if_large")
def test_concurrent_fits_agree_and_restore_the_blas_threads():
    data = decaying(3000, 300, dtype=np.float32)

    def fit(solver):
        return gpupca.fit(data, 5, solver=solver, device="cpu").explained_variance

    with threadpool_limits(2):
        before, running = threadpool_info(), threading.active_count()
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(fit, ["randomized", "covariance"] * 4))
        assert threadpool_info() == before
        assert threading.active_count() <= running
    np.testing.assert_allclose(results, [results[1]] * 8, rtol=1e-4)
    assert_array_equal(results[0], results[2])


def test_the_blas_threads_are_restored_by_whichever_thread_leaves_last():
    hold = blas_limit.single_threaded()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        other.submit(hold.__enter__).result()
        with blas_limit.single_threaded():
            other.submit(hold.__exit__, None, None, None).result()
            assert blas_limit.threads() == 2
        assert blas_limit.threads() == 2


def test_a_child_forked_during_another_threads_fit_gets_its_blas_threads_back():
    hold = blas_limit.single_threaded()
    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        other.submit(hold.__enter__).result()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            os._exit(min(pool["num_threads"] for pool in threadpool_info()))
        other.submit(hold.__exit__, None, None, None).result()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


@pytest.mark.parametrize("share", [0.3, 0.5, 0.95])
@pytest.mark.parametrize("power", [0, 0.5, 1, 2])
def test_the_count_for_a_share_is_guessed_from_a_few_values(power, share):
    values = np.arange(1.0, 2001) ** -power
    values /= values.sum()
    true = np.searchsorted(values.cumsum(), share) + 1
    guess = likely_count(values[:48], Goal(2000, share, 1e-4), 16)
    assert guess == pytest.approx(max(true, 24), rel=0.3)


def test_free_memory_respects_the_control_group(tmp_path, monkeypatch):
    group = tmp_path / "jobs"
    (group / "one").mkdir(parents=True)
    (tmp_path / "membership").write_text("0::/jobs/one\n")
    (group / "one" / "memory.max").write_text("max\n")
    (group / "memory.max").write_text("5000\n")
    (group / "memory.current").write_text("3000\n")
    (group / "memory.stat").write_text("anon 2500\ninactive_file 500\n")
    monkeypatch.setattr(host_memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    assert host_memory.free_host_memory() == 2500
