"""A job's way from submission to its results."""

import io
import json
import time
from contextlib import closing
from dataclasses import fields
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest

import gpupca
from gpupca.options.reading import ReadOptions
from tests.service.checks import assert_failed, assert_problem, assert_right, true_scores
from tests.service.running import is_gone, until


def download(server, job, name):
    response = server.http.get(job["links"][name])
    assert response.headers["content-type"] == "application/octet-stream"
    return io.BytesIO(response.content)


def test_a_job_gives_the_components(server, data, tmp_path):
    response = server.post("x.npy", n_components=4)
    assert response.status_code == 201
    job = server.ended(response.json()["id"])
    assert response.headers["location"] == job["links"]["self"]
    assert job["created"] <= job["started"] <= job["finished"] < job["expires"]
    assert job["request"] == {"dataset": {"uri": "x.npy"}, "n_components": 4}
    result = server.result(job)
    assert_right(result, data)

    (tmp_path / "model").write_bytes(download(server, job, "model").read())
    model = gpupca.load(tmp_path / "model")
    assert result.pop("omitted") == []
    assert result.pop("diagnostics")["solver"] == model.diagnostics.solver
    for name, value in result.items():
        np.testing.assert_array_equal(value, getattr(model, name), err_msg=name)
    np.testing.assert_array_equal(np.load(download(server, job, "components")), model.components)


def test_the_request_has_the_options_of_the_library(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    fit = {field.name for field in fields(gpupca.Options)} - {"progress", "client"}
    read = {field.name for field in fields(ReadOptions)} - {"storage_options", "policy"}
    assert set(schemas["FitRequest"]["properties"]) >= fit
    assert set(schemas["Dataset"]["properties"]) == read | {"uri"}


def test_options_reach_the_fit(server, data):
    weights = [1 + number % 3 for number in range(len(data))]
    dataset = {"uri": "towns.csv", "exclude": ["b"]}
    result = server.result(server.run(dataset, n_components=2, scale=True, weights=weights))
    assert result["feature_names"] == list("acdef")
    assert_right(result, np.delete(data, 1, axis=1), scale=True, weights=weights)


def test_a_number_can_stand_for_a_missing_value(server, root):
    (root / "gaps.csv").write_text("a,b\n1,2\n-999,5\n3,1\n4,7\n")
    job = server.run({"uri": "gaps.csv", "na_values": [-999]}, missing="drop")
    assert_right(server.result(job), np.array([[1.0, 2], [3, 1], [4, 7]]))


def test_several_files_are_read_as_one(server, data):
    result = server.result(server.run(["x.npy", "x.npy"], n_components=2))
    assert_right(result, np.vstack([data, data]))


def test_a_long_list_is_used_but_not_echoed(server, root):
    np.save(root / "tall.npy", np.random.default_rng(0).random((3000, 2)))
    job = server.run("tall.npy", weights=[2] * 3000)
    assert job["request"]["weights"] == "(3,000 items)"
    assert server.result(job)["n_samples"] == 6000


def test_a_large_array_is_offered_in_binary_alone(server, root):
    wide = np.random.default_rng(0).random((8, 60_000))
    np.save(root / "wide.npy", wide)
    job = server.run("wide.npy", n_components=5)
    result = server.result(job)
    assert (result["components"], result["omitted"]) == (None, ["components"])
    assert_right(result | {"components": np.load(download(server, job, "components"))}, wide)


def test_scores_are_stored_on_request(server, data):
    job = server.run("x.npy", n_components=2, scores=True)
    np.testing.assert_allclose(np.load(download(server, job, "scores")), true_scores(data, 2))
    job = server.run("towns.csv", n_components=2, scores=True, scores_format="csv")
    table = pd.read_csv(download(server, job, "scores"), index_col="town")
    np.testing.assert_allclose(table.loc["town 7"], true_scores(data, 2)[7])
    without = server.run("x.npy")["links"]["self"]
    assert_problem(server.http.get(f"{without}/results/scores"), 404, "result-not-found", "scores")


def test_a_later_failure_is_stored_in_the_job(server):
    job = server.run("x.npy", n_components=7)
    assert_failed(job, "bad-option", "7")
    assert job["message"] == job["error"]["detail"]
    assert_problem(server.http.get(job["links"]["self"] + "/result"), 409, "job-unsuccessful")


@pytest.mark.parametrize(
    ("body", "pointer", "mentions"),
    [
        ({"n_components": 0}, "#/n_components", "a whole number from 1"),
        ({"n_components": True}, "#/n_components", "integer"),
        ({"n_components": 10**6}, "#/n_components", "--max-components"),
        ({"solver": "svd"}, "#/solver", "covariance"),
        ({"weights": [1, "2"]}, "#/weights/1", "number"),
        ({"components": 3}, "#/components", "no such field"),
        ({"time_limit": 1e9}, "#/time_limit", "--max-seconds"),
        ({"dataset": "x.npy"}, "#/dataset", '{"uri": "x.npy"}'),
        ({"dataset": {}}, "#/dataset/uri", "required"),
        ({"dataset": {"uri": "x.npy", "decimal": ";"}}, "#/dataset/decimal", "'.' or ','"),
    ],
)
def test_a_bad_field_is_pointed_at(server, body, pointer, mentions):
    response = server.http.post("/v1/jobs", json={"dataset": {"uri": "x.npy"}} | body)
    error = assert_problem(response, 422, "invalid-request", mentions)["errors"][0]
    assert error["pointer"] == pointer


def test_unknown_things_have_their_own_problems(server):
    assert_problem(server.post("absent.npy"), 422, "dataset-not-found", "absent.npy")
    assert_problem(server.post("x.npy", device="cuda"), 422, "device", "no GPU")
    assert_problem(server.http.get("/v1/jobs/nothing/result"), 404, "job-not-found")
    assert_problem(server.http.get("/v2"), 404, "not-found")
    response = server.http.post("/v1/jobs?validate_only=true", json={"dataset": {"uri": "x.npy"}})
    assert_problem(response, 422, "invalid-request", "no such parameter")
    response = server.http.put("/v1/jobs")
    assert_problem(response, 405, "method-not-allowed")
    assert set(response.headers["allow"].split(", ")) == {"GET", "POST"}


def test_a_dry_run_returns_the_plan_and_stores_nothing(server, root):
    before = server.http.get("/v1/jobs").json()
    response = server.post("x.npy", n_components=2, validate_only=True)
    assert response.status_code == 200
    plan, local = response.json(), gpupca.plan(root / "x.npy", 2, device="cpu").to_dict()
    assert plan.keys() == local.keys()
    assert (plan["n_samples"], plan["solver"]) == (200, local["solver"])
    assert server.http.get("/v1/jobs").json() == before
    assert_problem(server.post("x.npy", n_components=7, validate_only=True), 422, "bad-option")
    assert_problem(server.post("../secret.npy", validate_only=True), 403, "dataset-not-allowed")


def test_the_list_is_paged(server):
    newest = [server.run("x.npy")["id"] for _ in range(3)][::-1]
    first = server.http.get("/v1/jobs?limit=2&status=succeeded").json()
    server.run("x.npy")
    second = server.http.get(first["next"]).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]][:3] == newest
    assert {job["status"] for job in second["jobs"]} == {"succeeded"}
    assert_problem(server.http.get("/v1/jobs?limit=501"), 422, "invalid-request", "limit")


def test_a_wait_that_runs_out_leaves_the_job_running(server, hold, data):
    started = time.monotonic()
    response = server.post(hold.uri, {"Prefer": "respond-async, wait=1"})
    assert time.monotonic() - started >= 1
    assert response.headers["preference-applied"] == "wait=1"
    job = response.json()
    assert job["status"] == "running"
    assert_problem(server.http.get(job["links"]["self"] + "/result"), 404, "result-not-ready")
    hold.release()
    response = server.http.get(job["links"]["self"], headers={"Prefer": "wait=9999"})
    assert response.headers["preference-applied"] == "wait=60"
    assert_right(server.result(response.json()), data)


def test_a_key_makes_one_job(server, root):
    np.save(root / "passing.npy", np.eye(3))
    key = {"Idempotency-Key": "once", "Prefer": "wait=30"}
    first = server.post("passing.npy", key, n_components=2)
    (root / "passing.npy").unlink()
    again = server.post("passing.npy", key, n_components=2)
    assert (again.status_code, again.json()) == (201, first.json())
    assert_problem(server.post("passing.npy", key, n_components=1), 422, "key-reused")


def test_a_key_is_held_only_while_its_request_is_in_flight(server, hold):
    key = {"Idempotency-Key": "in flight"}
    headers = {
        **server.http.headers,
        **key,
        "Prefer": "wait=60",
        "Content-Type": "application/json",
    }
    with closing(HTTPConnection("127.0.0.1", server.port)) as first:
        first.request("POST", "/v1/jobs", json.dumps({"dataset": {"uri": hold.uri}}), headers)
        hold.reached()
        assert_problem(server.post(hold.uri, key), 409, "request-in-flight")
    # Well before the first request's wait would have run out.
    until(lambda: server.post(hold.uri, key).status_code == 201, seconds=30)
    assert len(server.http.get("/v1/jobs?status=running").json()["jobs"]) == 1


def test_small_work_passes_a_long_fit_and_large_work_waits(server, hold, root, data):
    np.save(root / "square.npy", np.eye(1300, dtype=np.uint8))
    server.submit(hold.uri)
    hold.reached()
    large = server.submit("square.npy", n_components=1, columns=[0, 1])
    small = server.run("x.npy")
    assert small["worker"] == "light"
    assert_right(server.result(small), data)
    assert server.post("x.npy", validate_only=True).status_code == 200
    assert server.job(large)["status"] == "pending"
    hold.release()
    assert server.ended(large)["worker"] == "main-0"


def test_cancelling_stops_the_work(server, root):
    flat = np.random.default_rng(0).integers(0, 255, (4000, 4000), dtype=np.uint8)
    np.save(root / "flat.npy", flat)
    worker = server.workers()["main-0"]
    running, waiting = (server.submit("flat.npy", tol=1e-10) for _ in range(2))
    progress = until(lambda: server.job(running)["progress"])
    assert progress.keys() == {"stage", "pass_number", "fraction"}
    assert_problem(server.http.delete(f"/v1/jobs/{running}"), 409, "in-use", "cancel")
    for job_id in (waiting, running):
        job = server.http.post(f"/v1/jobs/{job_id}/cancel").json()
        assert job["status"] == "cancelled"
    until(lambda: is_gone(worker))
    assert server.settle().http.post(f"/v1/jobs/{running}/cancel").json() == job
    assert not list(server.state.glob(f"results/{running}*"))


def test_an_ended_job_stays_as_it_is_until_deleted(server):
    job = server.run("x.npy")
    assert server.http.post(job["links"]["self"] + "/cancel").json() == job
    assert server.http.delete(job["links"]["self"]).status_code == 204
    assert_problem(server.http.get(job["links"]["self"]), 404, "job-not-found")
    assert not list(server.state.glob(f"results/{job['id']}*"))


def test_a_dataset_that_changes_fails_its_job(server, remote):
    job = server.run(f"{remote.url}/open/changing.npy", n_components=2, scores=True)
    assert_failed(job, "bad-data", "changing.npy has changed since it was opened")
    assert not list((server.state / "results").glob(f"{job['id']}*"))
