"""Servers of the tests' own, at addresses that look public or private. None is on any network."""

import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

PUBLIC, PRIVATE = "192.88.99.7", "172.31.255.7"  # The first is from a block that is out of use.


def _make_local(address):
    if os.geteuid() or subprocess.check_output(["ip", "route", "show", "default"]):
        pytest.skip("these servers need root, and a network namespace: use tests/isolated")
    subprocess.run(["ip", "route", "replace", "local", address, "dev", "lo"], check=True)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        body = self.server.files.get(self.path) if self.server.files is not None else b"reached"
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def do_CONNECT(self):
        self.server.requests.append((self.command, self.path, self.headers))
        self.send_error(418)

    def log_message(self, *_):
        pass


@contextmanager
def server_at(address, files=None, tls=None, handler=_Handler):
    """It answers "reached", or with `files`, the content that they have for the path."""
    if not address.startswith("127."):
        _make_local(address)
    with ThreadingHTTPServer((address, 0), handler) as server:
        server.requests, server.files = [], files
        server.place = f"{address}:{server.server_address[1]}"
        server.url = f"{'https' if tls else 'http'}://{server.place}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
