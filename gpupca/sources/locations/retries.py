"""Asking a web server again after a failure that may pass. S3's own library does the same."""

from collections.abc import Iterator
from http import HTTPStatus

from gpupca.errors import GpupcaError
from gpupca.support.extras import needs_extra

with needs_extra("remote", "Reading from a web server"):
    import aiohttp
    import tenacity

ATTEMPTS = 5
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30
_PASSING_STATUSES = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600)}
_BROKEN_CONNECTION = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)


def _may_pass(error: BaseException) -> bool:
    """A policy's refusal and a bad certificate are final."""
    for cause in _causes(error):
        if isinstance(cause, GpupcaError | aiohttp.ClientSSLError):
            return False
        if isinstance(cause, aiohttp.ClientResponseError):
            return cause.status in _PASSING_STATUSES
        if isinstance(cause, _BROKEN_CONNECTION):
            return True
    return False


def _wait(state: tenacity.RetryCallState) -> float:
    """Twice as long each time, at random so that tasks spread out, or as long as is asked for."""
    first = _FIRST_WAIT_SECONDS
    seconds = (tenacity.wait_exponential(first) + tenacity.wait_random(0, first))(state)
    for cause in _causes(_failure(state)):
        if isinstance(cause, aiohttp.ClientResponseError) and cause.headers:
            asked = cause.headers.get("Retry-After", "")
            seconds = max(seconds, float(asked) if asked.isdecimal() else 0)
    return min(seconds, _LONGEST_WAIT_SECONDS)


def _forget_frames(state: tenacity.RetryCallState) -> None:
    """A traceback keeps the caller's objects until the collector runs, maybe on fsspec's thread.

    Freeing one of h5py's there takes a lock that h5py holds while it waits for that very thread.
    """
    for cause in _causes(_failure(state)):
        cause.__traceback__ = None


def _failure(state: tenacity.RetryCallState) -> BaseException | None:
    return state.outcome.exception() if state.outcome else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """fsspec reports every failure to learn a file's size as a FileNotFoundError."""
    while error is not None:
        yield error
        error = error.__cause__


retried = tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(ATTEMPTS),
    wait=_wait,
    before_sleep=_forget_frames,
    reraise=True,
)
"""Decorates a function or a coroutine that may safely run twice."""
