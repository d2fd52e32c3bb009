"""A loopback server whose replies fail or whose files change. It also plays an S3 bucket."""

import gc
import itertools
import re
import shutil
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h5py
import numpy as np
import pytest
import zarr

import gpupca
from gpupca import ChangedInputError, InputError, Policy, PolicyError
from gpupca.sources.locations import remote, retries
from tests.files.support import DENSE, FILES, read_back, values_of

NO_KEYS = b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>"


class Handler(BaseHTTPRequestHandler):
    """`server.fault` gives each request its fault: a status, "drop", "cut", "silent" or None."""

    def do_GET(self):
        server = self.server
        server.asked.append(self.path)
        fault, path = server.fault(self), server.folder / self.path.removeprefix("/bucket/")
        if fault == "silent":
            # Until the client gives up.
            self.rfile.read(1)
        elif isinstance(fault, int):
            self.reply(fault, b"", {"Location": "/elsewhere/plain.npy", **server.more_headers})
        elif "list-type" in self.path:
            self.reply(200, NO_KEYS, {})
        elif fault != "drop":
            status, content, headers = self.content(path) if path.is_file() else (404, b"", {})
            self.reply(status, content, headers, len(content) // 2 if fault == "cut" else None)

    do_HEAD = do_GET

    def content(self, path):
        content, headers = path.read_bytes(), {}
        if mark := self.server.mark:
            headers[mark] = f'"{zlib.crc32(content)}"'
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if span is None or not self.server.ranges:
            return 200, content, headers
        return 206, content[int(span[1]) : int(span[2]) + 1], headers

    def reply(self, status, content, headers, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content[:sent] if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def web(samples, tmp_path):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder = shutil.copytree(samples, tmp_path / "served")
        server.asked, server.fault, server.more_headers = [], lambda _: None, {}
        server.mark, server.ranges = "ETag", True
        server.root = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.root}/bucket"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def first_try_of_each(fault):
    """Each request fails once, and then succeeds once."""
    turns = {}

    def choose(request):
        key = request.command, request.path, request.headers.get("Range")
        return next(turns.setdefault(key, itertools.cycle([fault, None])))

    return choose


def in_turn(*faults):
    """These for the next requests, and the last one for all after them."""
    coming = itertools.chain(faults, itertools.repeat(faults[-1]))
    return lambda _: next(coming)


@pytest.mark.parametrize(
    "name", ["plain.npy", "v2.zarr", "csr.h5ad", "groups.parquet", "table.csv"]
)
@pytest.mark.parametrize("fault", [503, 429, "drop", "cut"])
def test_passing_failures_lose_nothing(web, monkeypatch, name, fault):
    monkeypatch.setattr(remote, "READ_AHEAD_BYTES", 4096)
    web.fault = first_try_of_each(fault)
    source = gpupca.open(f"{web.url}/{name}", policy=Policy(remote_prefixes=[web.url]))
    np.testing.assert_array_equal(read_back(source)[0], values_of(name))
    assert gpupca.fit(source, 2).n_samples == len(DENSE)


@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_a_retry_leaves_nothing_of_h5pys_to_the_collector(web, fault):
    """Collecting it on the thread that does the requests would hang the read."""

    def count():
        return sum(type(each) in (h5py.File, h5py.Group, h5py.Dataset) for each in gc.get_objects())

    web.fault = first_try_of_each(fault)
    gc.collect()
    gc.disable()
    try:
        before = count()
        read_back(gpupca.open(f"{web.url}/csr.h5ad"))
        assert count() == before
    finally:
        gc.enable()


@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_download_starts_again(web, scratch, fault):
    web.ranges, web.fault = False, first_try_of_each(fault)
    source = gpupca.open(f"{web.url}/plain.npy")
    np.testing.assert_array_equal(read_back(source)[0], DENSE)
    assert sum(path.stat().st_size > 100 for path in scratch.glob("*/*")) == 1


def test_a_silence_is_a_passing_failure(web, monkeypatch):
    monkeypatch.setattr(remote, "_SILENT_SECONDS", 1)
    source = gpupca.open(f"{web.url}/plain.npy")
    faults = in_turn("silent", None)
    web.fault = lambda request: faults(request) if "Range" in request.headers else None
    np.testing.assert_array_equal(read_back(source)[0], DENSE)


@pytest.mark.parametrize(
    ("status", "tries", "message"), [(503, retries.ATTEMPTS, "status 503"), (403, 1, "refuses")]
)
def test_only_passing_failures_are_tried_again_and_not_for_ever(web, status, tries, message):
    source = gpupca.open(f"{web.url}/v3.zarr")
    web.asked.clear()
    web.fault = lambda request: status if request.path.endswith("c/0/0") else None
    with pytest.raises(InputError, match=message):
        read_back(source)
    assert web.asked.count("/bucket/v3.zarr/c/0/0") == tries


def test_the_wait_is_as_long_as_the_server_asks_up_to_a_limit(web):
    waits, url = [], f"{web.url}/plain.npy"
    info = retries.retried(remote.filesystem(url, None, None).info).retry_with(sleep=waits.append)
    for seconds in (7, 9999):
        web.fault, web.more_headers = in_turn(429, 429, None), {"Retry-After": seconds}
        info(url)
    assert waits == [7, 30]


def test_a_retry_follows_no_redirect_under_a_policy(web):
    source = gpupca.open(f"{web.url}/plain.npy", policy=Policy(remote_prefixes=[web.url]))
    web.asked.clear()
    web.fault = in_turn(None, 503, 302)
    with pytest.raises(PolicyError, match="redirects"):
        read_back(source)
    assert web.asked == ["/bucket/plain.npy"] * 3


def test_a_repeated_download_keeps_to_the_limit(web, scratch):
    web.ranges, web.fault = False, in_turn(None, None, None, 503, None)
    with pytest.raises(PolicyError, match="at most 1 kB"):
        gpupca.open(
            f"{web.url}/plain.npy", policy=Policy(remote_prefixes=[web.url], max_bytes=1000)
        )
    assert not list(scratch.iterdir())


def test_a_web_store_may_not_have_more_chunks_than_the_policy_allows(web):
    with pytest.raises(PolicyError, match="more than 5 files"):
        gpupca.open(f"{web.url}/v3.zarr", policy=Policy(remote_prefixes=[web.url], max_files=5))


@pytest.mark.parametrize("fault", [503, "cut"])
def test_s3s_library_tries_again(web, monkeypatch, tmp_path, fault):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    options = {"anon": True, "endpoint_url": web.root, "config_kwargs": {"proxies": {}}}
    source = gpupca.open("s3://bucket/plain.npy", storage_options=options)
    web.fault = in_turn(None, fault, None)
    np.testing.assert_array_equal(read_back(source, 1)[0], DENSE)


@pytest.mark.parametrize("name", ["plain.npy", "contiguous.h5", "groups.parquet"])
@pytest.mark.parametrize("mark", ["ETag", "Last-Modified", None])
def test_a_file_that_is_replaced(web, tmp_path, name, mark):
    web.mark, out = mark, tmp_path / "scores.npy"
    source = gpupca.open([f"{web.url}/{name}"] * 2)
    model = gpupca.fit(source, 2)
    # With neither header, only the size can tell.
    FILES[name](web.folder / name, -DENSE if mark else np.tile(DENSE, (2, 1)))
    for use in (gpupca.fit, lambda data: model.transform(data, out=out)):
        with pytest.raises(ChangedInputError, match=f"{name} has changed"):
            use(source)
    assert not out.exists()


@pytest.mark.parametrize("change", ["rewritten", "removed"])
@pytest.mark.parametrize("name", ["v2.zarr", "v3.zarr"])
def test_one_chunk_of_a_store(web, name, change):
    source = gpupca.open(f"{web.url}/{name}")
    zarr.open_array(web.folder / name)[200:, 6:] = change == "rewritten"
    with pytest.raises(ChangedInputError, match=f"{name} has changed"):
        gpupca.fit(source, 2)


def test_a_server_that_fails_is_not_taken_for_a_change(web):
    source = gpupca.open(f"{web.url}/plain.npy")
    web.fault = in_turn(503)
    with pytest.raises(InputError, match="status 503"):
        gpupca.fit(source, 2)
