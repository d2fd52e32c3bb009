"""A GPU that fails, in silence or not, never yields a wrong answer."""

import numpy as np
import pytest

import gpupca
from gpupca.backends import DeviceMemoryError
from tests.support.reference import assert_promise
from tests.support.spectra import decaying
from tests.support.stand_in.card import CUDARuntimeError

DATA = decaying(2100, 260, offset=1.0, dtype=np.float32)


def fit(data=DATA):
    return gpupca.fit(data, 5, solver="covariance", device="cuda")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda values, vectors: (values * np.nan, vectors),
        lambda values, vectors: (values, vectors * np.nan),
        lambda values, vectors: (values * 0, vectors * 0),
        lambda values, vectors: (values * (1 + 1e-8), vectors),
        lambda values, vectors: (values, vectors.T),
        lambda values, vectors: (values[::-1], vectors[:, ::-1]),
        lambda values, vectors: (values / 4, vectors * 2),
    ],
    ids=["NaN values", "NaN vectors", "zeros", "slightly off", "garbage", "unsorted", "not unit"],
)
def test_a_silently_wrong_eigh_is_caught(card, simulated_backend, spoil):
    card.spoil_eigh = spoil
    with pytest.raises(gpupca.DeviceError, match="eigensolver on cuda:0 failed"):
        fit()


def test_cusolvers_status_is_read(card, simulated_backend):
    card.eigh_status = 3
    with pytest.raises(gpupca.DeviceError) as caught:
        fit()
    assert "devInfo = 3" in str(caught.value.__cause__)


def test_tensor_cores_that_fail_their_trial_are_not_used(card, simulated_backend):
    card.truncation = 1e-6
    assert_promise(fit(), DATA)
    in_trial = card.calls["gemm float16"]
    fit()
    assert card.calls["gemm float16"] == in_trial > 0


def test_tensor_cores_that_round_badly_on_the_data_give_way_to_float64(card, simulated_backend):
    assert simulated_backend.tensor_cores.pass_trial
    card.truncation = 1e-6
    card.calls.clear()
    model = fit()
    assert card.calls["gemm float16"] > 0
    assert model.diagnostics.precision == "float64"
    assert_promise(model, DATA)


@pytest.mark.parametrize("lost_per_term", [9e-6 / 512, 1.1e-5 / 512], ids=["V100", "A100"])
def test_tensor_cores_that_round_as_older_cards_do_are_used(card, lost_per_term):
    card.truncation = lost_per_term
    model = fit()
    assert model.diagnostics.precision == "float32"
    assert not card.calls["gemm float32"]
    assert_promise(model, DATA)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("width", [40, 150, 260])
def test_no_route_hides_a_missing_value(gpu, width, value):
    data = np.tile(DATA[:, :width], (4, 1))
    data[1234, 17] = value
    with pytest.raises(gpupca.InputError, match="row 1234, column 17"):
        fit(data)


@pytest.mark.parametrize("allocator", [None, print], ids=["CuPy's pool", "RMM"])
def test_out_of_memory_is_retried_with_smaller_blocks(card, simulated_backend, allocator):
    card.allocator = allocator
    data = decaying(60_000, 30, dtype=np.float32)
    card.taken_by_others = card.memory - data.nbytes // 2
    model = fit(data)
    assert card.calls["out of memory"]
    assert "ran out" in model.diagnostics.reason
    assert_promise(model, data)


def test_out_of_memory_ends_in_a_clear_error(card, simulated_backend):
    card.taken_by_others = card.memory - 100_000
    with pytest.raises(gpupca.MemoryBudgetError, match=r"cuda:0 ran out of memory.*device='cpu'"):
        fit()


@pytest.mark.parametrize(
    ("error", "seen"),
    [
        (CUDARuntimeError(2), DeviceMemoryError),
        (CUDARuntimeError(700), gpupca.DeviceError),
        (RuntimeError("from the user's callback"), RuntimeError),
    ],
)
def test_cudas_errors_become_ours(simulated_backend, error, seen):
    with pytest.raises(seen), simulated_backend.active():
        raise error


def test_a_gpu_that_is_not_there_is_refused(card):
    with pytest.raises(gpupca.DeviceError, match=r"device='cuda:1' cannot be used.*doctor"):
        gpupca.fit(DATA, 2, device="cuda:1")
