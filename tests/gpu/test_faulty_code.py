"""Faults put into our own CUDA code. `auto` still gives the right answer, and `cuda` refuses."""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse

import gpupca
from gpupca import analysis
from gpupca.backends.discovery import probe_gpu
from gpupca.engine.planning import plan
from tests.support.devices import place
from tests.support.reference import assert_promise
from tests.support.spectra import decaying
from tests.support.stand_in.card import CUDARuntimeError

TALL = decaying(3000, 40, offset=5.0, dtype=np.float32)
EMBEDDINGS = decaying(2100, 260, offset=1.0, dtype=np.float32)
LONG = decaying(9000, 150, offset=1.0)
WIDE = EMBEDDINGS.T.copy()
SPARSE = scipy.sparse.random_array((2000, 200), density=0.1, format="csr", dtype="f4", rng=0)
SPARSE = (SPARSE * np.arange(1, 201, dtype="f4") ** -0.5).tocsr()
# Its largest variance is in a column that no other follows.
APART = np.zeros((2000, 100), np.float32)
APART[:1998, :99], APART[1998:, 99] = decaying(1998, 99), (50, -50)


@pytest.fixture
def cuda(card, simulated_backend, monkeypatch):
    """Our CUDA modules, on a card that has passed its first tests and that `auto` prefers."""
    import gpupca.backends.cuda as modules

    def on_gpu(on_cpu, memory):
        return plan.plan_on(on_cpu.problem, plan.this_gpu("cuda:0", memory), "it is faster")

    assert simulated_backend.tensor_cores.pass_trial
    monkeypatch.setattr(plan, "_gpu_if_faster", on_gpu)
    return modules


def _wrap(monkeypatch, owner, name, faulty):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: faulty(sound, *arguments))


def ignored_batch_stride(cuda, monkeypatch):
    def faulty(sound, *arguments):
        return sound(*arguments[:10], 0, *arguments[11:14], 0, *arguments[15:])

    _wrap(monkeypatch, cuda.blas.cublas, "gemmStridedBatchedEx", faulty)


def lost_panel(cuda, monkeypatch):
    def faulty(sound, matrices, total):
        matrices[:, :16, -16:] = 0
        sound(matrices, total)

    _wrap(monkeypatch, cuda.kernels, "add_upper", faulty)


def lost_last_rows(cuda, monkeypatch):
    def faulty(sound, block, card):
        return sound(cuda.shifted.Shifted(block.values[:-30], block.shift), card)

    _wrap(monkeypatch, cuda.kernels, "narrow_scatter", faulty)


def low_sums(cuda, monkeypatch):
    def faulty(sound, *arguments):
        sums, squares = sound(*arguments)
        return sums * 0.99, squares

    _wrap(monkeypatch, cuda.kernels, "column_moments", faulty)


def low_squares(cuda, monkeypatch):
    def faulty(sound, *arguments):
        sums, squares = sound(*arguments)
        return sums, squares * 0.9998

    _wrap(monkeypatch, cuda.kernels, "column_moments", faulty)


def low_sparse_product(cuda, monkeypatch):
    _wrap(monkeypatch, cuda.backend, "spmm", lambda sound, *arguments: sound(*arguments) * 0.9)


def slightly_low_later_products(cuda, monkeypatch):
    seen = []

    def faulty(sound, left, right, out):
        sound(left, right, out)
        if EMBEDDINGS.shape == left.shape:
            seen.append(None)
            out *= 1 if len(seen) == 1 else 0.9995
        return out

    _wrap(monkeypatch, cuda.blas, "gemm", faulty)


def lost_column(cuda, monkeypatch):
    def faulty(sound, left, right, out):
        sound(left, right, out)
        if left.shape == APART.T.shape:
            out[-1] = 0
        return out

    _wrap(monkeypatch, cuda.blas, "gemm", faulty)


def products_not_finite(cuda, monkeypatch):
    _wrap(monkeypatch, cuda.backend, "mirrored", lambda sound, upper: sound(upper) * np.nan)


def products_all_zero(cuda, monkeypatch):
    _wrap(monkeypatch, cuda.backend, "mirrored", lambda sound, upper: sound(upper) * 0)


def stale_upload(cuda, monkeypatch):
    def faulty(sound, uploader, buffer, piece):
        sound(uploader, buffer, piece)
        buffer[0] = 0

    _wrap(monkeypatch, cuda.transfer.Uploader, "_fill", faulty)


GROSS = [
    (ignored_batch_stride, EMBEDDINGS, "covariance"),
    (ignored_batch_stride, LONG, "covariance"),
    (ignored_batch_stride, WIDE, "gram"),
    (lost_panel, TALL, "covariance"),
    (lost_panel, LONG, "covariance"),
    (lost_panel, WIDE, "gram"),
    (lost_panel, SPARSE, "covariance"),
    (lost_last_rows, TALL.astype(float), "covariance"),
    (low_sums, TALL, "covariance"),
    (low_sums, EMBEDDINGS, "randomized"),
    (low_squares, TALL, "covariance"),
    (low_squares, WIDE, "gram"),
    (low_sparse_product, SPARSE, "randomized"),
    (lost_column, APART, "randomized"),
    (products_not_finite, TALL, "covariance"),
    (products_all_zero, WIDE.astype(float), "gram"),
    (stale_upload, TALL, "covariance"),
    (stale_upload, EMBEDDINGS, "randomized"),
]


@pytest.mark.parametrize(("fault", "data", "solver"), GROSS)
def test_a_fault_is_caught(cuda, monkeypatch, fault, data, solver):
    assert gpupca.fit(data, 5, solver=solver).diagnostics.device == "cuda:0"
    fault(cuda, monkeypatch)
    with pytest.raises(gpupca.DeviceError):
        gpupca.fit(data, 5, solver=solver, device="cuda")
    model = gpupca.fit(data, 5, solver=solver)
    assert model.diagnostics.device == "cpu"
    assert "the GPU failed (DeviceError" in model.diagnostics.reason
    assert_promise(model, data)


@pytest.mark.parametrize(
    ("fault", "data", "solver"),
    [(slightly_low_later_products, EMBEDDINGS, "randomized"), (lost_last_rows, TALL, "covariance")],
)
def test_a_fault_that_could_pass_for_rounding_is_not_accepted(
    cuda, monkeypatch, fault, data, solver
):
    fault(cuda, monkeypatch)
    assert_promise(gpupca.fit(data, 5, solver=solver), data)


def test_a_lost_direction_is_seen_beside_far_larger_ones(cuda, monkeypatch):
    data = APART.copy()
    data[:1998, :20] *= 500
    lost_column(cuda, monkeypatch)
    assert_promise(gpupca.fit(data, 21, solver="randomized", tol=0.01), data, tol=0.01)


def test_data_on_a_faulty_gpu_is_fitted_and_transformed_rightly(cuda, monkeypatch):
    data = place(EMBEDDINGS, "cuda")
    _wrap(monkeypatch, cuda.blas, "gemm", lambda sound, *arguments: sound(*arguments).__imul__(0.9))
    model = gpupca.fit(data, 5)
    assert_promise(model, EMBEDDINGS)
    expected = (EMBEDDINGS - model.mean) @ model.components.T
    np.testing.assert_allclose(model.transform(data).get(), expected, atol=1e-5)


def test_analyses_leave_a_faulty_gpu_too(cuda, monkeypatch):
    lost_panel(cuda, monkeypatch)
    np.testing.assert_allclose(analysis.correlate(TALL).matrix, np.corrcoef(TALL.T), atol=1e-6)
    rows = np.column_stack([np.ones(len(TALL)), TALL[:, 1:]]).astype(float)
    expected = np.linalg.lstsq(rows, TALL[:, 0])[0][1:]
    np.testing.assert_allclose(analysis.regress(TALL, 0, 39).coefficients, expected, atol=1e-5)


def _raise(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("error", [CUDARuntimeError(700), TypeError("a wrong argument")], ids=str)
@pytest.mark.parametrize("step", ["free_memory", "scatter"])
def test_any_failure_in_planning_or_fitting_leads_to_the_cpu(
    cuda, monkeypatch, step, error, on_device
):
    data = place(TALL, "cuda") if on_device else TALL
    monkeypatch.setattr(cuda.backend.CudaBackend, step, _raise(error))
    model = gpupca.fit(data, 3, solver="covariance")
    assert model.diagnostics.device == "cpu"
    assert str(error) in model.diagnostics.reason
    assert_promise(model, TALL)
    with pytest.raises(gpupca.DeviceError, match=str(error)):
        gpupca.fit(data, 3, solver="covariance", device="cuda")


def test_memory_taken_by_another_process_leads_to_the_cpu(cuda, card):
    card.taken_by_others = card.memory - 1000
    model = gpupca.fit(TALL, 3)
    assert (model.diagnostics.device, "out of memory" in model.diagnostics.reason) == ("cpu", True)
    assert_promise(model, TALL)


def test_bad_data_is_still_blamed(cuda):
    data = TALL.copy()
    data[7, 3] = np.nan
    with pytest.raises(gpupca.InputError, match="row 7, column 3"):
        gpupca.fit(data, 3)


@pytest.mark.parametrize("asked", ["auto", "cuda"])
def test_a_callback_that_stops_the_fit_is_obeyed(cuda, asked):
    events = []

    def stop_once(event):
        events.append(event)
        if len(events) == 1:
            raise LookupError("cancelled")

    with pytest.raises(LookupError, match="cancelled"):
        gpupca.fit(TALL, 3, progress=stop_once, device=asked)


def test_a_forked_child_tests_the_gpu_for_itself(cuda):
    assert probe_gpu.cache_info().currsize
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        os._exit(probe_gpu.cache_info().currsize)
    assert os.waitpid(child, 0)[1] == 0
