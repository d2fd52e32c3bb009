"""Which worker computes where: on GPUs, here the stand-in for CuPy, and on a Dask cluster."""

import io
import shutil
import socket
from pathlib import Path

import distributed
import numpy as np
import pytest
from gpupca_service.settings import Settings
from gpupca_service.workers.devices import Gpus, assign_roles
from gpupca_service.workers.runtime import Runtime

from gpupca.errors import OptionError
from tests.service.checks import assert_problem, assert_right, true_scores
from tests.service.running import Server, until
from tests.support.stand_in.card import CUDARuntimeError
from tests.support.stand_in.kernels import COMPILER

# Each worker gets a simulated card. The search sees two more GPUs, of which the first is faulty.
STAND_IN = """
import sys
if "gpupca_service.workers.main" in sys.orig_argv:
    from tests.support import stand_in
    kept = stand_in.installed()
    kept.__enter__()
    if sys.orig_argv[-1] == "find-gpus":
        from gpupca import doctor
        found = tuple(doctor.Gpu(index, f"cuda:{index}", "", 0) for index in (0, 2))
        doctor.find_gpus = lambda: doctor.Gpus(found, None)
"""


def seen_by(roles):
    return [(role.device, role.environment["CUDA_VISIBLE_DEVICES"]) for role in roles]


def test_each_gpu_gets_a_worker_that_sees_no_other():
    roles = assign_roles(Settings(), Gpus([0, 1]), {})
    assert seen_by(roles) == [("cuda:0", "0"), ("cuda:1", "1"), ("cpu", "0")]
    roles = assign_roles(Settings(workers=3), Gpus([0, 1]), {"CUDA_VISIBLE_DEVICES": "5, GPU-a"})
    assert seen_by(roles[:3]) == [("cuda:0", "5"), ("cuda:1", "GPU-a"), ("cuda:0", "5")]
    assert seen_by(assign_roles(Settings(), Gpus([], "none"), {})) == [("cpu", ""), ("cpu", "")]


def test_a_worker_whose_gpu_has_died_makes_way(card, monkeypatch):
    runtime = Runtime("cuda:0", light=False, scheduler=None)
    runtime.check_gpu()
    assert runtime.is_usable()

    def fail(*_, **__):
        raise CUDARuntimeError(700)

    monkeypatch.setattr(card, "run", fail)
    runtime.check_gpu()
    assert not runtime.is_usable()


def test_the_worker_that_drives_a_cluster_keeps_a_gpu():
    roles = assign_roles(Settings(scheduler="tcp://127.0.0.1:1"), Gpus([1, 2]), {})
    assert seen_by(roles) == [("cluster", "1"), ("cpu", "1")]


@pytest.mark.parametrize("address", ["tcp://dask.example:1", "127.0.0.1.example:1", "ucx://a:1"])
def test_a_scheduler_elsewhere_needs_tls_or_the_operators_word(address):
    """Settings connect to nothing."""
    with pytest.raises(OptionError, match="--trust-network"):
        Settings(scheduler=address)
    assert Settings(scheduler=address, trust_network=True).scheduler == address


@pytest.mark.skipif(not shutil.which(COMPILER), reason=f"the stand-in needs {COMPILER}")
def test_a_job_runs_on_the_gpu_that_it_names(tmp_path, reach, data):
    (tmp_path / "sitecustomize.py").write_text(STAND_IN)
    environment = {
        "PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}",
        "CUDA_VISIBLE_DEVICES": "4,5,6",
    }
    with Server(tmp_path, *reach, environment=environment) as server:
        assert server.settle().http.get("/readyz").json()["gpu"]["available"]
        seen = {
            name: one.environ()["CUDA_VISIBLE_DEVICES"] for name, one in server.workers().items()
        }
        assert seen == {"main-0": "4", "main-1": "6", "light": "4"}
        job = server.run("x.npy", device="cuda:2")
        result = server.result(job)
        assert_right(result, data)
        assert (job["worker"], result["diagnostics"]["device"]) == ("main-1", "cuda:2")
        assert (
            server.post("x.npy", device="cuda:2", validate_only=True).json()["device"] == "cuda:2"
        )
        assert_problem(server.post("x.npy", device="cuda:1"), 422, "device", "cuda:0, cuda:2")


def test_jobs_run_on_the_scheduler_over_mutual_tls_once_it_is_up(tmp_path, reach, data):
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    security = distributed.Security.temporary()
    local = {"host": "127.0.0.1", "security": security, "dashboard_address": "127.0.0.1:0"}
    environment = {}
    for name, text in {
        "CA_FILE": security.tls_ca_file,
        "CLIENT__CERT": security.tls_client_cert,
        "CLIENT__KEY": security.tls_client_key,
    }.items():
        (tmp_path / name).write_text(text)
        environment[f"DASK_DISTRIBUTED__COMM__TLS__{name}"] = str(tmp_path / name)
    flags = (*reach, "--scheduler", f"tls://127.0.0.1:{port}")
    with Server(tmp_path, *flags, environment=environment) as server:
        assert server.http.get("/readyz").status_code == 503
        with distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, scheduler_port=port, **local
        ) as cluster:
            job = server.settle().run("x.npy", n_components=2, scores=True)
            assert cluster.scheduler.n_tasks > 0, job
            assert_right(server.result(job), data)
            scores = np.load(io.BytesIO(server.http.get(job["links"]["scores"]).content))
            np.testing.assert_allclose(scores, true_scores(data, 2))
            assert server.post("x.npy", validate_only=True).status_code == 200
        until(lambda: server.http.get("/readyz").status_code == 503)
