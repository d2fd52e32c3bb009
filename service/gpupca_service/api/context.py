"""What the routes share."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, TypeAlias

from fastapi import Depends, Query, Request

from gpupca.options.policy import Policy
from gpupca_service.ledger import Ledger
from gpupca_service.problems import Problem
from gpupca_service.settings import Settings
from gpupca_service.store import LAST_NUMBER, Job, Store, Upload
from gpupca_service.workers.pool import Pool


@dataclass
class Service:
    settings: Settings
    policy: Policy
    store: Store
    ledger: Ledger
    pool: Pool
    keys_in_flight: set[str] = field(default_factory=set)

    def job(self, job_id: str) -> Job:
        if job := self.store.job(job_id):
            return job
        raise Problem("job-not-found", f"There is no job {job_id[:80]!r}. {self.why_gone}")

    def succeeded_job(self, job_id: str) -> Job:
        job = self.job(job_id)
        if job.finished is None:
            raise Problem(
                "result-not-ready",
                f"The job is {job.status}. Wait for it with the header 'Prefer: wait=60'.",
                {"Retry-After": "1"},
            )
        if job.status != "succeeded":
            raise Problem(
                "job-unsuccessful",
                f"The job's status is {job.status}, so it has no result. See /v1/jobs/{job.id}.",
            )
        return job

    async def delete(self, item: Job | Upload) -> None:
        if needing := self.store.needed_by(item):
            raise Problem("in-use", f"The job {needing} needs this. Wait for it, or cancel it.")
        await self.ledger.delete(item)

    @property
    def why_gone(self) -> str:
        return f"It may have been deleted, or have expired after {self.settings.keep_days:g} days."

    def expiry(self, since: float | None) -> Any:
        return moment(since and since + self.settings.keep_seconds)


def moment(seconds: float | None) -> Any:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


async def _service(request: Request) -> Any:
    return request.app.state.service


async def refuse_unknown_parameters(request: Request) -> None:
    """To ignore ?validate_only=true would run the job that it was meant to hold back."""
    known = [parameter.name for parameter in request.scope["route"].dependant.query_params]
    for name in request.query_params.keys() - known:
        detail = f"There is no such parameter. This path takes {', '.join(known) or 'none'}."
        errors = [{"parameter": name[:200], "detail": detail}]
        raise Problem("invalid-request", f"{name[:200]}: {detail}", errors=errors)


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Statuses to document. `create_app` gives them their schema."""
    return {status: {} for status in statuses}


Context: TypeAlias = Annotated[Service, Depends(_service)]
Limit: TypeAlias = Annotated[int, Query(ge=1, le=500, description="The most items on a page.")]
Cursor: TypeAlias = Annotated[
    int | None, Query(ge=1, le=LAST_NUMBER, description="Where the page starts, from `next`.")
]
