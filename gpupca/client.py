"""A client of the job service that `gpupca serve` starts."""

import json
import math
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import quote

import httpx

from gpupca.errors import GpupcaError, InputError, OptionError
from gpupca.storage.atomic import atomic_path
from gpupca.support.sizes import format_size

if TYPE_CHECKING:
    from gpupca.model import Model
    from gpupca.support.arrays import Floats

Dataset: TypeAlias = str | os.PathLike[str] | Sequence[str] | Mapping[str, Any]
"""A uri, several, or a dict of `uri` and options of `gpupca.open`."""
Job: TypeAlias = dict[str, Any]
"""The service's job document."""

_WAIT_SECONDS = 30
# Longer than the service lets a dry run wait and work.
_TIMEOUT = httpx.Timeout(150, connect=10)
_PASSING = ("queue-full", "request-in-flight", "unavailable")
_GATEWAY_STATUSES = (502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class ServiceError(GpupcaError):
    """The service refused a request, a job did not succeed, or the service cannot be reached."""

    def __init__(self, detail: str, kind: str = "unreachable", status: int | None = None) -> None:
        super().__init__(detail)
        self.kind = kind
        """The last part of the problem's type, such as "bad-data"."""
        self.status = status


class Client:
    """`Client(url, token).fit("x.npy", 10)` returns a Model.

    `token` defaults to GPUPCA_TOKEN. While the queue is full, or a server that has answered before
    is away, a request is tried again for `patience` seconds. That never submits a job twice.
    """

    def __init__(self, url: str, token: str | None = None, *, patience: float = 120) -> None:
        token = (token or os.environ.get("GPUPCA_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise OptionError("Give the service's token, in ASCII, as token= or in GPUPCA_TOKEN.")
        if not _is_web_url(url):
            raise OptionError(f"{url!r} is no URL. Give one such as http://127.0.0.1:8000.")
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=_TIMEOUT,
            # The token of a local service must not travel to a proxy.
            trust_env=httpx.URL(url).host not in _LOOPBACK,
        )
        self._patience = patience
        self._has_answered = False

    def fit(self, dataset: Dataset, n_components: float | None = None, **options: Any) -> "Model":
        """Like `gpupca.fit`, on the server. Ctrl-C cancels the job."""
        job_id = self.submit(dataset, n_components, **options)
        self._wait_or_cancel(job_id)
        return self.model(job_id)

    def submit(self, dataset: Dataset, n_components: float | None = None, **options: Any) -> str:
        """Queue a fit and return the job's id."""
        return self._submit("/v1/jobs", dataset, options | {"n_components": n_components})

    def plan(
        self, dataset: Dataset, n_components: float | None = None, **options: Any
    ) -> dict[str, Any]:
        """What `fit` would do with the same arguments."""
        body = {"dataset": _describe(dataset), "n_components": n_components, **options}
        return self._json("POST", "/v1/jobs", body | {"validate_only": True})

    def job(self, job_id: str) -> Job:
        return self._json("GET", _path(job_id))

    def jobs(self, status: str | None = None) -> Iterator[Job]:
        """All the jobs, the newest first."""
        path: str | None = "/v1/jobs?limit=500" + (f"&status={quote(status)}" if status else "")
        while path:
            page = self._json("GET", path)
            yield from page["jobs"]
            path = page["next"]

    def wait(self, job_id: str) -> Job:
        """The job once it has succeeded. Raises ServiceError if it fails or is cancelled."""
        while True:
            job = self._json("GET", _path(job_id), headers={"Prefer": f"wait={_WAIT_SECONDS}"})
            if job["status"] == "succeeded":
                return job
            if job["status"] == "failed":
                raise _as_error(job["error"])
            if job["status"] == "cancelled":
                raise ServiceError(f"The job {job_id} was cancelled.", "cancelled")

    def cancel(self, job_id: str) -> Job:
        return self._json("POST", _path(job_id, "cancel"))

    def delete(self, job_id: str) -> None:
        self._json("DELETE", _path(job_id))

    def model(self, job_id: str) -> "Model":
        """The model of a fit that has succeeded."""
        from gpupca.api import load

        with tempfile.TemporaryDirectory() as folder:
            self._fetch(job_id, "model", Path(folder, "model.npz"))
            return load(Path(folder, "model.npz"))

    def download(self, job_id: str, name: str, path: str | os.PathLike[str]) -> None:
        """Write the result "model", "components" or "scores" to `path`, whole or not at all."""
        with atomic_path(path) as draft:
            self._fetch(job_id, name, draft)

    def transform(self, job_id: str, rows: Any) -> "Floats":
        """The scores of an array, a sparse matrix, a data frame, or a list of lists or of dicts."""
        import numpy as np

        if hasattr(rows, "shape"):
            named = hasattr(rows, "columns")
            names = self._json("GET", _path(job_id, "result"))["feature_names"] if named else None
            rows = _rows_of(rows, names)
        answer = self._json("POST", _path(job_id, "transform"), {"rows": rows})
        return np.array(answer["scores"], dtype=np.float64)

    def submit_transform(self, job_id: str, dataset: Dataset, **options: Any) -> str:
        """Queue the scoring of a dataset and return the new job's id."""
        return self._submit(_path(job_id, "transform"), dataset, options)

    def upload(self, path: str | os.PathLike[str]) -> str:
        """Send a file and return the uri to use for it."""
        local = Path(path).expanduser()
        if not local.is_file():
            raise InputError(f"{path} is no file. Check the path.")
        # The server refuses at once, but its answer is read only after the last byte is sent.
        limit = self._json("GET", "/v1/limits")["max_upload"]
        if local.stat().st_size > limit:
            detail = (
                f"{path} is over {format_size(limit)} (--max-upload). Put it under a data root."
            )
            raise ServiceError(detail, "too-large", 413)

        def send() -> httpx.Response:
            with local.open("rb") as file:
                return self._http.post("/v1/uploads", params={"name": local.name}, content=file)

        return str(self._insist(send).json()["uri"])

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _submit(self, path: str, dataset: Dataset, options: dict[str, Any]) -> str:
        if options.get("validate_only"):
            raise OptionError("validate_only makes no job. Call Client.plan for a dry run.")
        body = {"dataset": _describe(dataset), **options}
        return str(self._json("POST", path, body, {"Idempotency-Key": uuid.uuid4().hex})["id"])

    def _wait_or_cancel(self, job_id: str) -> None:
        try:
            self.wait(job_id)
        except KeyboardInterrupt:
            with suppress(httpx.HTTPError):
                self._http.post(_path(job_id, "cancel"), timeout=5)
            raise

    def _fetch(self, job_id: str, name: str, path: Path) -> None:
        def send() -> httpx.Response:
            with self._http.stream("GET", _path(job_id, "results", name)) as response:
                if response.is_success:
                    with path.open("wb") as file:
                        file.writelines(response.iter_bytes())
                else:
                    response.read()
            return response

        self._insist(send)

    def _json(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        content = None if body is None else json.dumps(_plain(body))
        sent = {"Content-Type": "application/json", **(headers or {})}
        response = self._insist(
            lambda: self._http.request(method, path, content=content, headers=sent)
        )
        return dict(response.json()) if response.content else {}

    def _insist(self, send: Callable[[], httpx.Response]) -> httpx.Response:
        deadline, pause = None, 0.05
        while True:
            try:
                response = send()
            except httpx.TransportError as cause:
                error = ServiceError(
                    f"Cannot reach the service at {self._http.base_url}: {cause}. "
                    "Check the URL, and that gpupca serve is running."
                )
                passing = self._has_answered
            else:
                self._has_answered = True
                if response.is_success:
                    return response
                error = _refusal(response)
                passing = error.kind in _PASSING or error.status in _GATEWAY_STATUSES
                asked = response.headers.get("Retry-After", "")
                pause = int(asked) if asked.isdecimal() else pause
            deadline = deadline or time.monotonic() + self._patience
            if not passing or time.monotonic() + pause > deadline:
                raise error
            time.sleep(pause)
            pause = min(2 * pause, 1)


def _is_web_url(url: str) -> bool:
    try:
        return httpx.URL(url).scheme in ("http", "https")
    except httpx.InvalidURL:
        return False


def _path(job_id: str, *rest: str) -> str:
    return "/v1/jobs/" + "/".join(quote(step, safe="") for step in (job_id, *rest))


def _describe(dataset: Dataset) -> Mapping[str, Any]:
    if isinstance(dataset, Mapping):
        return dataset
    uris = dataset if isinstance(dataset, list | tuple) else [dataset]
    if not all(isinstance(uri, str | os.PathLike) for uri in uris):
        raise InputError(
            f"The service reads files, not a {type(dataset).__name__}. Save the data, and give "
            "the uri that Client.upload returns for it."
        )
    return {"uri": dataset}


def _rows_of(data: Any, names: Sequence[str] | None) -> list[Any]:
    """Objects of the model's columns if both sides have names, or else lists of all columns."""
    from gpupca.sources import as_source, find_columns
    from gpupca.sources.stamp import unchanged
    from gpupca.support.arrays import FLOAT64, to_dense, to_host

    source = as_source(data)
    keys = source.names and names
    if keys:
        source = source.select(find_columns(source, keys))
    source.check_numeric()
    rows = []
    with unchanged(source.stamps):
        for part in source.split(1):
            for values, *_ in part.blocks(max(1, source.n_rows)):
                rows += to_host(to_dense(values)).astype(FLOAT64).tolist()
    return [dict(zip(keys, row, strict=True)) for row in rows] if keys else rows


def _plain(value: Any) -> Any:
    """`value` in JSON's types. NaN and infinity, which both mean missing, become null."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if hasattr(value, "tolist"):
        is_mask = getattr(value, "ndim", 0) and value.dtype == bool
        return _plain((value * 1 if is_mask else value).tolist())
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise OptionError(f"A {type(value).__name__} cannot be sent. Give numbers, text and lists.")


def _refusal(response: httpx.Response) -> ServiceError:
    if response.headers.get("Content-Type") == "application/problem+json":
        return _as_error(response.json())
    detail = (
        f"{response.url} answered {response.status_code}, but not as gpupca does. Check the URL."
    )
    return ServiceError(detail, "foreign-answer", response.status_code)


def _as_error(problem: Mapping[str, Any]) -> ServiceError:
    return ServiceError(problem["detail"], problem["type"].rpartition(":")[2], problem["status"])
