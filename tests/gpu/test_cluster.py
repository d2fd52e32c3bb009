"""Several GPUs: the cluster's graph, with CuPy inside its tasks."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gpupca
from gpupca.support.dask_clients import gpu_cluster
from tests.support.reference import assert_promise
from tests.support.spectra import decaying

DATA = decaying(20_000, 60, offset=2.0, dtype=np.float32)


def check_fits(client, folder):
    np.save(folder / "data.npy", DATA)
    for solver in ("covariance", "randomized"):
        model = gpupca.fit(folder / "data.npy", 4, solver=solver, device="cuda", client=client)
        assert_promise(model, DATA)


def test_on_dask_cuda(real_gpu, tmp_path):
    pytest.importorskip("dask_cuda")
    with gpu_cluster() as client:
        check_fits(client, tmp_path)


@pytest.fixture
def threads_for_gpus(card, monkeypatch):
    """In place of dask-cuda's workers, two in this process, which share the stand-in."""
    distributed = pytest.importorskip("distributed")

    def local_cluster(**options):
        # LocalCUDACluster hands these options on to LocalCluster.
        return distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=False, **options
        )

    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=local_cluster))


def test_the_cluster_keeps_to_loopback_and_runs_gpu_tasks(threads_for_gpus, card, tmp_path):
    with gpu_cluster() as client:
        scheduler = client.cluster.scheduler
        assert scheduler.address.startswith("tcp://127.0.0.1:")
        for node in (scheduler, *client.cluster.workers.values()):
            sockets = node.http_server._sockets.values()
            assert {socket.getsockname()[0] for socket in sockets} == {"127.0.0.1"}
        check_fits(client, tmp_path)
        assert scheduler.n_tasks > 8
    assert client.status == "closed"
    assert card.calls["narrow_scatter"] > 4


@pytest.mark.parametrize("equipped", [False, True])
def test_auto_uses_gpus_only_if_the_workers_have_them(
    h100, threads_for_gpus, monkeypatch, tmp_path, equipped
):
    monkeypatch.setattr("gpupca.engine.executors.cluster.has_gpu", lambda: equipped)
    path = tmp_path / "data.npy"
    np.lib.format.open_memmap(path, "w+", np.float32, (100_000, 2000))
    with gpu_cluster() as client:
        plan = gpupca.plan(path, 1000, client=client)
    assert plan.device == ("cuda:0" if equipped else "cpu")


def test_a_cluster_that_cannot_start_is_a_clear_error(monkeypatch):
    def no_driver(**options):
        raise Exception("NVML Shared Library Not Found")

    pytest.importorskip("distributed")
    monkeypatch.setitem(sys.modules, "dask_cuda", SimpleNamespace(LocalCUDACluster=no_driver))
    with pytest.raises(gpupca.DeviceError, match=r"NVML.*doctor"), gpu_cluster():
        pass
