import json

import pytest

from gpupca import doctor
from gpupca.backends import discovery
from gpupca.cli.app import run
from tests.support.stand_in.card import CUDARuntimeError


def test_a_working_gpu_is_reported(gpu, capsys):
    assert run(["doctor", "--json"]) == 0
    checkup = json.loads(capsys.readouterr().out)
    assert [trial["device"] for trial in checkup["trials"]][:2] == ["cpu", gpu]
    assert all(trial["error"] <= 1e-4 and not trial["fault"] for trial in checkup["trials"])
    assert {"gpupca", "numpy", "CUDA of the driver"} <= set(checkup["versions"])
    assert checkup["blas"]
    found = doctor.find_gpus()
    assert (found.working[0].device, found.reason) == (gpu, None)


def test_a_gpu_with_a_broken_library_fails_the_check(card, capsys):
    card.eigh_status = 1
    assert run(["doctor"]) == 1
    printed = capsys.readouterr()
    assert "eigensolver" in printed.out
    assert "pip install" in printed.out
    assert "cuda:0" in printed.err


@pytest.mark.parametrize(
    ("driver", "error", "fix", "healthy"),
    [
        (0, "cudaErrorInsufficientDriver", "No NVIDIA driver", True),
        (12040, "cudaErrorInsufficientDriver", "needs a driver for CUDA 13", False),
        (13000, "cudaErrorNoDevice", "CUDA_VISIBLE_DEVICES=''", False),
    ],
)
def test_each_fault_has_its_fix(card, monkeypatch, driver, error, fix, healthy):
    from cupy.cuda import runtime

    def fail():
        raise CUDARuntimeError(f"{error}\nand a long listing")

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(runtime, "getDeviceCount", fail)
    monkeypatch.setattr(runtime, "driverGetVersion", lambda: driver)
    checkup = doctor.check_up()
    assert fix in checkup.trials[1].fix
    assert checkup.healthy == healthy
    working, reason = doctor.find_gpus()
    assert not working
    assert reason.endswith(f"{error})")


def test_without_cupy_the_cpu_is_enough(card, monkeypatch, capsys):
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    monkeypatch.setattr("cupy.cuda.runtime.driverGetVersion", lambda: 0)
    assert run(["doctor"]) == 0
    assert 'pip install ".[cuda12]"' in capsys.readouterr().out
