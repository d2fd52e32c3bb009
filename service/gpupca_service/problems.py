"""Every way in which a request or a job can fail, as RFC 9457 problem details."""

import errno
from collections.abc import Mapping
from typing import Any

from gpupca import errors
from gpupca.options.policy import PolicyError

TYPE_PREFIX = "urn:gpupca:problem:"

KINDS = {
    "bad-request": (400, "The request cannot be read"),
    "host-not-allowed": (400, "The host name is not allowed"),
    "unauthorized": (401, "The token is missing or wrong"),
    "origin-not-allowed": (403, "Web pages may not call this service"),
    "dataset-not-allowed": (403, "The dataset may not be read"),
    "not-found": (404, "There is no such resource"),
    "job-not-found": (404, "There is no such job"),
    "upload-not-found": (404, "There is no such upload"),
    "result-not-found": (404, "The job has no such result"),
    "result-not-ready": (404, "The job has not finished"),
    "method-not-allowed": (405, "The method is not allowed"),
    "job-unsuccessful": (409, "The job did not succeed"),
    "in-use": (409, "An unfinished job needs this"),
    "request-in-flight": (409, "The first request with this key is still being answered"),
    "too-large": (413, "The body is too large"),
    "unsupported-media-type": (415, "The body is of the wrong type"),
    "invalid-request": (422, "The request is invalid"),
    "key-reused": (422, "The key was used for another request"),
    "dataset-not-found": (422, "There is no such dataset"),
    "bad-data": (422, "The data cannot be used as it is"),
    "bad-option": (422, "An option does not suit the data"),
    "accuracy": (422, "The tolerance cannot be reached"),
    "device": (422, "The GPU is absent or failed"),
    "out-of-memory": (422, "The work does not fit in memory"),
    "missing-package": (422, "The server lacks a package for this"),
    "result-too-large": (422, "The result is too large"),
    "time-limit": (422, "The work took too long"),
    "queue-full": (429, "Too much work is waiting"),
    "internal": (500, "The service failed"),
    "worker-died": (500, "The worker died"),
    "unavailable": (503, "No worker is available"),
    "storage-full": (507, "There is no room to store this"),
    "cannot-write": (507, "A result or a temporary copy cannot be written"),
}

# The most specific class comes first.
_KIND_OF_ERROR = {
    PolicyError: "dataset-not-allowed",
    errors.InputError: "bad-data",
    errors.OptionError: "bad-option",
    errors.AccuracyError: "accuracy",
    errors.DeviceError: "device",
    errors.MemoryBudgetError: "out-of-memory",
    errors.MissingDependencyError: "missing-package",
    errors.OutputError: "cannot-write",
    errors.GpupcaError: "internal",
}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Problem(Exception):
    def __init__(
        self, kind: str, detail: str, headers: Mapping[str, str] | None = None, **members: Any
    ) -> None:
        super().__init__(detail)
        self.kind, self.detail, self.headers, self.members = kind, detail, headers, members
        self.status, self.title = KINDS[kind]

    def document(self) -> dict[str, Any]:
        return {
            "type": TYPE_PREFIX + self.kind,
            "title": self.title,
            "status": self.status,
            # A file name may hold bytes that are no text, which JSON cannot carry.
            "detail": self.detail.encode(errors="replace").decode(),
            **self.members,
        }

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        """What a client is told about `error`. Of an unforeseen one, only the log has the text."""
        if isinstance(error, Problem):
            return error
        for link in (error, error.__cause__):
            if isinstance(link, OSError) and link.errno in _NO_ROOM:
                return disk_full()
        for error_type, kind in _KIND_OF_ERROR.items():
            if isinstance(error, error_type):
                return cls(kind, str(error))
        if isinstance(error, MemoryError):
            return cls(
                "out-of-memory",
                "The work ran out of memory. Set a lower budget with memory, or keep fewer "
                "components.",
            )
        return cls("internal", f"Unexpected {type(error).__name__}. The server's log has more.")


def disk_full() -> Problem:
    return Problem(
        "storage-full",
        "The server's disk has no room for this. Delete finished jobs or uploads, or ask the "
        "operator for more space.",
    )
