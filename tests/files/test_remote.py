"""Against servers that these tests start on loopback. The credentials are dummies."""

import io
import re
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import s3fs
import zarr
from moto.server import ThreadedMotoServer

import gpupca
from gpupca import InputError
from gpupca.options.policy import Policy, PolicyError
from gpupca.sources.locations import remote
from tests.files.support import DENSE, read_back, save_parquet, values_of

NAMES = [
    "plain.npy",
    "fortran.npy",
    "packed.npy.gz",
    "csr.npz",
    "v2.zarr",
    "chunked.hdf5",
    "csr.h5ad",
    "entries.mtx",
    "groups.parquet",
    "table.csv",
]


class Handler(SimpleHTTPRequestHandler):
    """The first step of a path says how to behave, and the rest names the file."""

    def send_head(self):
        self.server.asked.append(self.path)
        _, manner, name = self.path.partition("?")[0].split("/", 2)
        is_chunk = re.search(r"/\d+\.\d+$", name)
        if manner == "moved" or (manner == "chunks-moved" and is_chunk):
            return self.reply(302, b"", Location=f"/elsewhere/{name}")
        if manner == "locked" or (manner == "chunks-locked" and is_chunk):
            return self.reply(403, b"")
        path = Path(self.directory, name)
        if not path.is_file():
            return self.reply(404, b"")
        content = path.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if manner == "whole" or wanted is None:
            return self.reply(200, content)
        first, last = wanted.groups()
        stretch = (
            slice(int(first), int(last or len(content)) + 1) if first else slice(-int(last), None)
        )
        return self.reply(206, content[stretch])

    def reply(self, status, content, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return io.BytesIO(content)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def web(samples):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=samples)) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def s3(samples, tmp_path_factory):
    """The storage options of a bucket that holds the samples."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {
        "key": "dummy",
        "secret": "dummy",
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"proxies": {}},
    }
    extra = tmp_path_factory.mktemp("s3")
    for number, rows in [(2, slice(0, 100)), (10, slice(100, None))]:
        save_parquet(extra / f"{number}.parquet", DENSE[rows])
    zarr.save_group(extra / "group", X=DENSE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, str(extra / "absent"))
        system = s3fs.S3FileSystem(**options)
        system.call_s3("create_bucket", Bucket="bucket")
        for name in NAMES:
            system.put(str(samples / name), f"bucket/shared/{name}", recursive=True)
        system.put(str(extra / "*.parquet"), "bucket/shared/parts/")
        system.put(str(extra / "group"), "bucket/shared/group", recursive=True)
        yield options
    server.stop()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("manner", ["ranges", "whole"])
def test_a_web_server_with_or_without_ranges(web, manner, name):
    policy = Policy(remote_prefixes=[web.url]) if manner == "ranges" else None
    source = gpupca.open(f"{web.url}/{manner}/{name}", policy=policy)
    np.testing.assert_array_equal(read_back(source)[0], values_of(name))
    assert source.paths == ()


def test_shards_are_read_by_ranges(web):
    np.testing.assert_array_equal(
        read_back(gpupca.open(f"{web.url}/ranges/sharded.ZARR"))[0], DENSE
    )


@pytest.mark.parametrize("name", NAMES)
def test_s3(s3, name):
    source = gpupca.open(f"s3://bucket/shared/{name}", storage_options=s3)
    np.testing.assert_array_equal(read_back(source, 2)[0], values_of(name))
    # Whatever is not kept in memory must not be fetched anew for each pass.
    assert source.costly or source.in_memory


@pytest.mark.parametrize("name", ["parts", "parts/", "parts/*.parquet", "group"])
def test_s3_folders_and_patterns(s3, name):
    policy = None if "*" in name else Policy(remote_prefixes=["s3://bucket/shared/"])
    source = gpupca.open(f"s3://bucket/shared/{name}", storage_options=s3, policy=policy)
    np.testing.assert_array_equal(read_back(source, 1)[0], DENSE)


@pytest.mark.parametrize(
    ("name", "file"), [("plain.npy", ""), ("v2.zarr", "/1.1"), ("v2.zarr", "/5.2")]
)
def test_an_s3_object_that_changes(s3, samples, name, file):
    system, key = s3fs.S3FileSystem(**s3), f"bucket/changing/{file[1:]}/{name}".replace("//", "/")
    system.put(str(samples / name), key, recursive=True)
    source = gpupca.open(f"s3://{key}", storage_options=s3)
    model = gpupca.fit(source, 2)
    if file == "/5.2":
        system.rm(key + file)
    else:
        content = system.cat(key + "/0.0") if file else system.cat(key)[:-8] + bytes(8)
        system.pipe(key + file, content)
    with pytest.raises(gpupca.ChangedInputError, match=f"{name} has changed"):
        model.transform(source)


@pytest.mark.parametrize("url", ["s3://bucket/absent.npy", "s3://absent/a.npy"])
def test_s3_names_what_is_absent(s3, url):
    with pytest.raises(InputError, match=f"There is no file {url}"):
        gpupca.open(url, storage_options=s3)


@pytest.mark.parametrize("path", ["moved/plain.npy", "moved/v2.zarr", "chunks-moved/v2.zarr"])
def test_a_redirect_is_followed_only_without_a_policy(web, path):
    url = f"{web.url}/{path}"
    np.testing.assert_array_equal(read_back(gpupca.open(url))[0], DENSE)
    web.asked.clear()
    with pytest.raises(PolicyError, match="redirects"):
        read_back(gpupca.open(url, policy=Policy(remote_prefixes=[web.url])))
    assert not [asked for asked in web.asked if asked.startswith("/elsewhere")]


def test_nothing_is_asked_outside_the_prefixes(web):
    policy = Policy(remote_prefixes=[f"{web.url}/whole/"])
    with pytest.raises(PolicyError):
        gpupca.open(f"{web.url}/forbidden/plain.npy", policy=policy)
    with pytest.raises(PolicyError):
        gpupca.open(f"{web.url}/whole/anndata.zarr", key="%2e%2e/%2e%2e/forbidden", policy=policy)
    assert not [asked for asked in web.asked if "forbidden" in asked]


def test_a_download_stops_at_the_limit(web, scratch):
    with pytest.raises(PolicyError, match="at most 1 kB"):
        gpupca.open(
            f"{web.url}/whole/plain.npy", policy=Policy(remote_prefixes=[web.url], max_bytes=1000)
        )
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("ranges/absent.npy?signature=secret", "There is no file"),
        ("locked/plain.npy?signature=secret", r"refuses access \(403\)"),
        ("chunks-locked/v2.zarr", r"refuses access \(403\)"),
    ],
)
def test_a_refusal_is_explained_without_secrets(web, path, message):
    with pytest.raises(InputError, match=message) as caught:
        gpupca.fit(f"{web.url.replace('//', '//user:secret@')}/{path}", 2)
    assert "secret" not in str(caught.value)


def test_a_signed_url_keeps_its_format_and_its_query(web):
    url = f"{web.url}/signed/packed.npy.gz?X-Credential=a%2Fb%3Ac&v=1.csv"
    np.testing.assert_array_equal(read_back(gpupca.open(url))[0], DENSE)
    assert {asked for asked in web.asked if "/signed/" in asked} == {url.removeprefix(web.url)}


def test_a_server_that_never_answers(monkeypatch):
    monkeypatch.setattr(remote, "_SILENT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.npy"
        with pytest.raises(InputError, match=r"connection failed \(\w*Timeout"):
            gpupca.open(url)


def test_a_server_that_is_down():
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="connection failed"):
            gpupca.open(f"http://127.0.0.1:{unserved.getsockname()[1]}/a.npy")
