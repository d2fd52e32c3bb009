"""What the service answers."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from gpupca.options.progress import Progress
from gpupca_service.store import Kind, Status
from gpupca_service.workers.handle import WorkerState


class FieldError(BaseModel):
    detail: str
    pointer: str | None = Field(None, description="A JSON pointer into the body.")
    parameter: str | None = Field(None, description="A header, or a part of the URL.")


class ProblemDocument(BaseModel):
    """RFC 9457 problem details. Programs should look at `type`."""

    type: str = Field(examples=["urn:gpupca:problem:job-not-found"])
    title: str
    status: int
    detail: str
    errors: list[FieldError] = []


class JobDocument(BaseModel):
    id: str
    kind: Kind
    status: Status
    message: str
    progress: Progress | None = Field(description="Of the present pass, while the job runs.")
    created: datetime
    started: datetime | None
    finished: datetime | None
    expires: datetime | None
    worker: str | None
    attempts: int = Field(description="How often the job has been started.")
    request: dict[str, Any] = Field(description="As sent, but long lists are left out.")
    error: ProblemDocument | None
    links: dict[str, str] = Field(description="The job itself, and each of its results.")


class JobPage(BaseModel):
    jobs: list[JobDocument] = Field(description="The newest first.")
    next: str | None = Field(description="The path of the next page.")


class PlanDocument(BaseModel):
    """`gpupca.Plan`. Sizes are in bytes."""

    model_config = ConfigDict(extra="allow")

    n_samples: int
    n_features: int
    solver: str
    device: str
    passes: int
    memory: int
    reason: str


class ResultDocument(BaseModel):
    """The attributes of `gpupca.Model`."""

    model_config = ConfigDict(extra="allow")

    components: list[list[float]] | None
    explained_variance: list[float] | None
    explained_variance_ratio: list[float] | None
    singular_values: list[float] | None
    mean: list[float] | None
    scale: list[float] | None
    total_variance: float
    n_samples: float
    n_features: int
    n_components: int
    feature_names: list[str] | None
    diagnostics: dict[str, Any]
    omitted: list[str] = Field(
        description="Arrays that are null for their size. Each is at /results/{name}."
    )


class ScoresDocument(BaseModel):
    component_names: list[str]
    scores: list[list[float | None]] = Field(description="null for a row that is dropped.")


class UploadDocument(BaseModel):
    id: str
    uri: str = Field(description="Give this as a dataset's uri.")
    size: int
    created: datetime
    expires: datetime


class UploadPage(BaseModel):
    uploads: list[UploadDocument] = Field(description="The newest first.")
    next: str | None = Field(description="The path of the next page.")


class Limits(BaseModel):
    """The values of the server's flags of the same names. Sizes are in bytes."""

    max_queue: int
    max_body: int
    max_upload: int
    max_array: int
    max_components: int
    max_seconds: float
    max_result: int
    max_stored: int
    keep_days: float = Field(description="Also the lifetime of an Idempotency-Key.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    version: str


class WorkerDocument(BaseModel):
    name: str
    device: str
    state: WorkerState
    reason: str | None


class GpuDocument(BaseModel):
    available: bool = Field(description="Whether a worker is up on a GPU.")
    reason: str | None = Field(description="Why not.")


class Readiness(BaseModel):
    ready: bool
    reason: str | None
    workers: list[WorkerDocument]
    gpu: GpuDocument
