"""What every request passes before any of its body is read, and the record kept of it."""

import hmac
import ipaddress
import logging
import re
import time
from http import HTTPMethod

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpupca.support.sizes import format_size
from gpupca_service import metrics
from gpupca_service.api.errors import Refusal, respond
from gpupca_service.logs import log, record
from gpupca_service.problems import Problem
from gpupca_service.settings import Settings

OPEN_PATHS = ("/healthz", "/readyz", "/openapi.json")
UPLOAD_PATH = "/v1/uploads"

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)
_SAFETY_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class Gate:
    def __init__(self, app: ASGIApp, settings: Settings, token: str) -> None:
        self._app, self._settings = app, settings
        self._token = token.encode()
        named = [settings.host] * (not is_wildcard(settings.host)) + [*settings.allowed_host]
        self._hosts = {*_LOOPBACK, *(_host_name(host) or host.lower() for host in named)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_SAFETY_HEADERS]
            await send(message)

        try:
            headers = Headers(scope=scope)
            self._check_caller(scope, headers)
            await self._app(scope, self._limited(scope, headers, receive), send_marked)
        except ClientDisconnect:
            status = 499
        except Exception as error:
            problem = Problem.of(error)
            if problem.kind == "internal":
                log.exception("request failed")
            if not status:
                await respond(problem)(scope, receive, send_marked)
        finally:
            _note(scope, status, time.perf_counter() - started)

    def _check_caller(self, scope: Scope, headers: Headers) -> None:
        # A web page can make a browser call a local port, or point its own name at one.
        host = headers.get("host", "")
        if (name := _host_name(host)) not in self._hosts:
            raise Problem(
                "host-not-allowed",
                f"The Host {host[:100]!r} is not allowed. If that is this server's name, start it "
                f"with --allowed-host {(name or 'NAME')[:100]}.",
            )
        if any(
            origin not in (f"http://{host}", f"https://{host}")
            for origin in headers.getlist("origin")
        ):
            raise Problem(
                "origin-not-allowed", "The request has a foreign Origin. Call from a program."
            )
        scheme, _, token = headers.get("authorization", "").partition(" ")
        matches = hmac.compare_digest(token.strip().encode("latin-1"), self._token)
        if not (matches and scheme.lower() == "bearer") and scope["path"] not in OPEN_PATHS:
            raise Problem(
                "unauthorized",
                "Send the header 'Authorization: Bearer TOKEN'. The token is the server's "
                "GPUPCA_TOKEN, or else in the file 'token' in its state folder.",
                {"WWW-Authenticate": "Bearer"},
            )

    def _limited(self, scope: Scope, headers: Headers, receive: Receive) -> Receive:
        is_upload = scope["path"] == UPLOAD_PATH
        limit = self._settings.max_upload if is_upload else self._settings.max_body
        declared, received = int(headers.get("content-length", 0)), 0
        if declared > limit:
            raise _too_large(limit, is_upload)
        if scope["method"] == "POST" and (declared or "transfer-encoding" in headers):
            _check_type(headers, is_upload)

        async def receive_counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise Refusal(_too_large(limit, is_upload))
            return message

        return receive_counted


def is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return not host


def _host_name(host: str) -> str | None:
    match = _HOST.fullmatch(host.lower())
    return match and (match[1] or match[2])


def _check_type(headers: Headers, is_upload: bool) -> None:
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if is_upload and media_type.startswith("multipart/"):
        fix = "Send the file's own bytes, not a form: curl --data-binary @FILE, not -F."
    elif not is_upload and media_type != "application/json":
        fix = "Send JSON with the header 'Content-Type: application/json', as curl --json does."
    elif headers.get("content-encoding", "identity") != "identity":
        fix = "Send no Content-Encoding. A compressed file is known by its name, as in x.csv.gz."
    else:
        return
    raise Problem("unsupported-media-type", fix)


def _too_large(limit: int, is_upload: bool) -> Problem:
    flag, fix = ("--max-upload", "Put the file under a data root")
    if not is_upload:
        flag, fix = ("--max-body", "Upload the data as a file")
    return Problem("too-large", f"The body is over {format_size(limit)} ({flag}). {fix}.")


def _note(scope: Scope, status: int, seconds: float) -> None:
    # Labels come from fixed sets, or a stranger could grow the metrics without end.
    route = getattr(scope.get("route"), "path", "other")
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    metrics.REQUESTS.labels(method, route, status).inc()
    metrics.REQUEST_SECONDS.labels(route).observe(seconds)
    is_probe = scope["path"] in OPEN_PATHS and status == 200
    record(
        "request",
        logging.DEBUG if is_probe else logging.INFO,
        method=method,
        path=scope["path"],
        status=status,
        seconds=round(seconds, 4),
        client=(scope.get("client") or [None])[0],
    )
