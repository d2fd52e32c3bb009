"""Passes on a real cluster of processes on the loopback interface."""

import logging
import os
import pickle
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster

import gpupca
from gpupca.engine.executors.cluster import Cluster
from gpupca.support.arrays import is_on_gpu
from tests.out_of_core.streams import Faults, die_if_due
from tests.support.reference import assert_promise
from tests.support.spectra import decaying

DATA = decaying(900, 40, offset=50.0)
WEIGHTS = np.arange(900.0) % 3
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.FATAL}


@pytest.fixture(scope="module")
def shared_client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(shared_client):
    """Also checks that a test leaves nothing on the cluster."""
    shared_client.wait_for_workers(2)
    yield shared_client
    tasks, deadline = shared_client.cluster.scheduler.tasks, time.monotonic() + 20
    while any("gpupca" in str(key) for key in list(tasks)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("step", ["reduce", "holding", "map"])
def test_a_file_that_changes_under_the_workers(client, tmp_path, monkeypatch, step):
    paths, start = [tmp_path / f"{number}.npz" for number in range(3)], getattr(Cluster, step)
    for path in paths:
        np.savez_compressed(path, DATA)

    def change_and_start(*arguments):
        np.savez_compressed(paths[1], -DATA)
        return start(*arguments)

    monkeypatch.setattr(Cluster, step, change_and_start)
    use = {
        "reduce": partial(gpupca.fit, solver="covariance"),
        "holding": partial(gpupca.fit, n_components=2, solver="randomized"),
        "map": partial(gpupca.fit(DATA, 2).transform, out=tmp_path / "scores.npy", memory="1MB"),
    }[step]
    with pytest.raises(gpupca.ChangedInputError, match=r"1\.npz has changed"):
        use(paths, client=client)
    assert sorted(tmp_path.iterdir()) == paths


@pytest.mark.parametrize("solver", ["covariance", "randomized", "gram"])
@pytest.mark.parametrize("costly", [False, True])
def test_workers_do_the_reading(client, stream, solver, costly):
    source = stream(DATA, costly=costly)
    model = gpupca.fit(source, 3, solver=solver, scale=True, client=client)
    assert_promise(model, DATA, scale=True)
    assert os.getpid() not in source.readers
    assert source.reads == (1 if costly or solver == "gram" else model.diagnostics.passes)


def test_a_costly_source_is_kept_by_the_workers_and_not_on_this_disk(client, stream, monkeypatch):
    monkeypatch.setenv("GPUPCA_SCRATCH", "/no/such/folder")
    holed = np.random.default_rng(0).poisson(0.3, (900, 40)).astype(float)
    holed[[1, 500], 3] = np.nan
    source = stream(scipy.sparse.csr_array(holed), costly=True)
    model = gpupca.fit(source, 3, weights=WEIGHTS, missing="mean", client=client)
    present = ~np.isnan(holed[:, 3])
    holed[~present, 3] = np.average(holed[present, 3], weights=WEIGHTS[present])
    assert_promise(model, holed, weights=WEIGHTS)
    assert source.reads == 1


def test_the_current_client_is_used_but_not_for_data_in_memory(client, stream):
    source, stages = stream(DATA), []
    with client.as_current():
        gpupca.fit(source, 3, progress=stages.append)
        before = client.cluster.scheduler.n_tasks
        gpupca.fit(DATA, 3)
    assert client.cluster.scheduler.n_tasks == before
    assert os.getpid() not in source.readers
    assert stages[-1] == gpupca.Progress("covariance", 1, 1.0)


def test_files_and_collections(client, tmp_path):
    np.save(tmp_path / "data.npy", DATA)
    array = da.from_array(DATA, (200, 25))
    inputs = [
        tmp_path / "data.npy",
        client.persist(array + 0),
        array[array[:, 0] > 0],
        dd.from_pandas(pd.DataFrame(DATA), 5),
    ]
    for data in inputs:
        model = gpupca.fit(data, 3, weights=WEIGHTS, client=client)
        assert_promise(model, DATA, weights=WEIGHTS)
        model.transform(data, out=tmp_path / "scores.npy", client=client, memory="200kB")
        scores = np.load(tmp_path / "scores.npy")
        np.testing.assert_allclose(scores, (DATA - model.mean) @ model.components.T, atol=1e-11)
    np.testing.assert_allclose(client.compute(model.transform(array)).result(), scores, atol=1e-11)


def test_errors_name_the_row(client, stream):
    holed = DATA.copy()
    holed[[733, 899], 5] = np.inf
    with pytest.raises(gpupca.InputError, match=r"infinity at row 733, column 5\b"):
        gpupca.fit(stream(holed), 2, client=client)
    for solver in ("covariance", "randomized"):
        source = stream(DATA, costly=True, faults=Faults((555, 721)))
        with pytest.raises(gpupca.InputError, match=r"^Row 555 is damaged\.$"):
            gpupca.fit(source, 2, solver=solver, client=client)


def test_ctrl_c_cancels_the_tasks(client):
    def slowly(chunk):
        time.sleep(0.05)
        return chunk

    def interrupt(_):
        raise KeyboardInterrupt

    # All of it would take longer than the fixture waits.
    array = da.ones((1000, 3), chunks=(1, 3)).map_blocks(slowly, meta=DATA[:0])
    with pytest.raises(KeyboardInterrupt):
        gpupca.fit(array[array[:, 0] > 0], client=client, progress=interrupt)


def test_killing_a_worker_in_mid_pass_changes_no_bit(client, stream, tmp_path):
    graves = tmp_path / "graves"
    graves.mkdir()
    expected = gpupca.fit(stream(DATA), 3, solver="randomized", client=client)
    source = stream(DATA, faults=Faults(deadly_row=600, graves=graves))
    model = gpupca.fit(source, 3, solver="randomized", client=client)
    assert len(list(graves.iterdir())) == 1
    np.testing.assert_array_equal(model.components, expected.components)
    np.testing.assert_array_equal(model.explained_variance, expected.explained_variance)


def test_killing_a_worker_that_holds_the_copy_changes_no_bit(client, stream, tmp_path):
    graves = tmp_path / "graves"
    graves.mkdir()
    options = {"solver": "randomized", "client": client}
    expected = gpupca.fit(stream(DATA, costly=True), 3, **options)

    def kill_a_holder(event):
        if event.pass_number == 2 and event.fraction == 1:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            client.run(die_if_due, graves, workers=[holder], on_error="ignore")

    source = stream(DATA, costly=True)
    model = gpupca.fit(source, 3, progress=kill_a_holder, **options)
    assert source.reads > 1
    np.testing.assert_array_equal(model.components, expected.components)


@pytest.mark.parametrize("solver", ["covariance", "randomized"])
def test_gpu_tasks_take_and_return_numpy(gpu, stream, monkeypatch, solver):
    class HostOnly(pickle.Pickler):
        def reducer_override(self, value):
            assert not is_on_gpu(value)
            return NotImplemented

    def checked(cluster, graph, keys):
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            HostOnly(nowhere).dump([graph.tasks, cluster._client.get(graph.tasks, graph.leaves)])
        return submit(cluster, graph, keys)

    submit = Cluster._submit
    monkeypatch.setattr(Cluster, "_submit", checked)
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        model = gpupca.fit(stream(DATA), 3, solver=solver, device=gpu, client=client)
    assert model.diagnostics.device == gpu
    assert_promise(model, DATA)
    with pytest.raises(gpupca.OptionError, match="client is closed"):
        gpupca.fit(stream(DATA), client=client)


def test_an_address_is_not_a_client(stream):
    with pytest.raises(gpupca.OptionError, match=r"Give a distributed\.Client"):
        gpupca.fit(stream(DATA), client="scheduler")
