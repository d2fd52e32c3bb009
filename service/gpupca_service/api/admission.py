"""The checks that a job passes before it is accepted. None of them opens a dataset."""

import asyncio
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpupca.errors import InputError
from gpupca.options.policy import Policy, PolicyError, is_url
from gpupca_service.api.context import Service
from gpupca_service.api.requests import Dataset, FitRequest, TransformRequest
from gpupca_service.logs import record
from gpupca_service.problems import Problem
from gpupca_service.state import UPLOAD_SCHEME
from gpupca_service.store import Job, Submission, Upload

# Above this, the light worker does not even look.
_LIGHT_FILE_BYTES = 64 * 10**6
_LONGEST_ECHO = 2000


@contextmanager
def holding_key(service: Service, key: str | None) -> Iterator[None]:
    if key is None:
        yield
        return
    if key in service.keys_in_flight:
        raise Problem(
            "request-in-flight", "Send the request again in a moment.", {"Retry-After": "1"}
        )
    service.keys_in_flight.add(key)
    try:
        yield
    finally:
        service.keys_in_flight.remove(key)


async def admit(
    service: Service, request: FitRequest | TransformRequest, key: str | None, model_job: str | None
) -> Job:
    """Queue the job, or find the one that `key` has made already."""
    assert request.dataset
    sent = request.model_dump(exclude_defaults=True)
    fingerprint = hashlib.sha256(json.dumps([model_job, sent], sort_keys=True).encode()).hexdigest()
    if key and (first := service.store.job_with_key(key)):
        if first.fingerprint != fingerprint:
            raise Problem(
                "key-reused", "This Idempotency-Key came with another body. Use a new one."
            )
        return first
    size, uploads = await check(service, request)
    # Nothing waits from here to the insert, so what is checked stays true.
    if model_job:
        fitted_job(service, model_job)
    if (waiting := service.store.count("pending")) >= service.settings.max_queue:
        raise Problem(
            "queue-full",
            f"{waiting:,} jobs are waiting, the most that may (--max-queue). Try again later.",
            {"Retry-After": "5"},
        )
    service.ledger.check_room()
    device = request.device if isinstance(request, FitRequest) else "auto"
    job = service.store.add(
        Submission(
            kind="transform" if model_job else "fit",
            model_job=model_job,
            device=device,
            large=size > _LIGHT_FILE_BYTES or device.startswith("cuda"),
            key=key,
            fingerprint=fingerprint,
            summary=json.dumps(_abridged(request.model_dump(exclude_unset=True))),
            body=json.dumps(request.for_worker()),
            needs=[upload.id for upload in uploads] + ([model_job] if model_job else []),
        )
    )
    record("job accepted", job=job.id, kind=job.kind)
    service.pool.wake()
    await service.store.flush()
    return job


async def check(
    service: Service, request: FitRequest | TransformRequest
) -> tuple[int, list[Upload]]:
    """The bytes that the dataset is known to have, and the uploads among its files."""
    assert request.dataset
    _check_limits(service, request)
    # A data root may be a network disk, slow to answer.
    size = await asyncio.to_thread(_check_references, service.policy, request.dataset)
    uploads = [
        _upload(service, uri) for uri in request.dataset.uris if uri.startswith(UPLOAD_SCHEME)
    ]
    return size + sum(upload.size for upload in uploads), uploads


def fitted_job(service: Service, job_id: str) -> Job:
    job = service.succeeded_job(job_id)
    if job.kind != "fit":
        raise Problem("result-not-found", f"This job has no model. Use the job {job.model_job}.")
    return job


def _check_limits(service: Service, request: FitRequest | TransformRequest) -> None:
    settings = service.settings
    if (request.time_limit or 0) > settings.max_seconds:
        raise _invalid("time_limit", f"Give at most {settings.max_seconds:g} (--max-seconds).")
    if not isinstance(request, FitRequest):
        return
    if (request.n_components or 0) > settings.max_components:
        raise _invalid(
            "n_components", f"Give at most {settings.max_components} (--max-components)."
        )
    gpus = service.pool.gpus
    if request.device.startswith("cuda") and gpus:
        devices = {worker.role.device for worker in service.pool.workers if worker.role.uses_gpu}
        if devices == {"cluster"}:
            devices = {"cuda"}
        if not (request.device in devices or (devices and request.device == "cuda")):
            have = ", ".join(sorted(devices)) or f"no GPU: {gpus.reason}"
            raise Problem(
                "device", f"{request.device} was asked for, but this server has {have}. Use auto."
            )


def _check_references(policy: Policy, dataset: Dataset) -> int:
    size = 0
    for uri in dataset.uris:
        if uri.startswith(UPLOAD_SCHEME):
            continue
        try:
            place = policy.check(uri)
            size += 0 if is_url(place) else Path(place).stat().st_size
        except PolicyError as error:
            raise Problem("dataset-not-allowed", f"{error}{_operator_hint(policy, uri)}") from error
        except InputError as error:
            raise Problem("dataset-not-found", str(error)) from error
        except OSError as error:
            raise Problem("dataset-not-found", f"Cannot read {uri!r}: {error.strerror}.") from error
    return size


def _operator_hint(policy: Policy, uri: str) -> str:
    if is_url(uri):
        return "" if policy.remote_prefixes else " This server has no --allow-remote prefix."
    return "" if policy.roots else " This server has no --data-root, so upload the file."


def _upload(service: Service, uri: str) -> Upload:
    upload_id, _, name = uri.removeprefix(UPLOAD_SCHEME).partition("/")
    upload = service.store.upload(upload_id)
    if upload is None or upload.name != name:
        raise Problem("dataset-not-found", f"There is no upload {uri!r}. {service.why_gone}")
    return upload


def _invalid(field: str, detail: str) -> Problem:
    errors = [{"pointer": f"#/{field}", "detail": detail}]
    return Problem("invalid-request", f"{field}: {detail}", errors=errors)


def _abridged(value: Any) -> Any:
    """A job's document is sent at every poll, so it must stay small."""
    if isinstance(value, dict):
        return {name: _abridged(item) for name, item in value.items()}
    if isinstance(value, list | str) and len(str(value[:_LONGEST_ECHO])) >= _LONGEST_ECHO:
        return f"({len(value):,} {'items' if isinstance(value, list) else 'letters'})"
    return value
