"""A web server of datasets that can keep a job waiting, and that notes what it is asked."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.service.running import until


class Remote(ThreadingHTTPServer):
    """Every path gives `content`; `hold` makes a slow one.

    /open/moved.npy redirects, and /open/changing.npy has a new ETag each time.
    """

    def __init__(self, content):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.content, self.asked, self.holds = content, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def hold(self):
        hold = Hold(self, f"/open/held-{len(self.holds)}.npy")
        self.holds[hold.path] = hold
        return hold

    def __exit__(self, *exception):
        for hold in self.holds.values():
            hold.release()
        self.shutdown()
        self.server_close()


class Hold:
    """A dataset whose reader waits until `release`."""

    def __init__(self, remote, path):
        self.path, self.uri = path, remote.url + path
        self._remote, self.released = remote, threading.Event()
        self.release = self.released.set

    def reached(self, times=1):
        until(lambda: self._remote.asked.count(self.path) >= times)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.release()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._answer()

    def do_GET(self):
        with suppress(ConnectionError):
            self.wfile.write(self._answer())

    def _answer(self):
        self.server.asked.append(self.path)
        if hold := self.server.holds.get(self.path):
            hold.released.wait()
        content, size = self.server.content, len(self.server.content)
        if self.path == "/open/moved.npy":
            content = b""
            self.send_response(302)
            self.send_header("Location", f"{self.server.url}/private/x.npy")
        elif span := self.headers.get("Range"):
            first, last = span.removeprefix("bytes=").split("-")
            content = content[int(first) : int(last or size) + 1]
            self.send_response(206)
            self.send_header(
                "Content-Range", f"bytes {first}-{int(first) + len(content) - 1}/{size}"
            )
        else:
            self.send_response(200)
        if self.path == "/open/changing.npy":
            self.send_header("ETag", f'"{len(self.server.asked)}"')
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Content-Length", str(len(content)))
        with suppress(ConnectionError):
            self.end_headers()
        return content

    def log_message(self, *arguments):
        pass
