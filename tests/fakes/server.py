"""A small threaded HTTP server on loopback, for fakes to build on."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: dict
    body: object
    data: bytes = b""


@dataclass
class Reply:
    status: int = 200
    body: object = None
    headers: dict = field(default_factory=dict)


@dataclass
class Trickle:
    """As a reply's body: the answer comes a byte at a time, for as long as the client stays."""

    is_in_headers: bool = False


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def finish(self):
        with suppress(ConnectionError):
            super().finish()

    def _serve(self):
        data, url = self.rfile.read(int(self.headers["content-length"] or 0)), urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(
            self.command,
            url.path,
            dict(parse_qsl(url.query)),
            headers,
            json.loads(data or "null"),
            data,
        )
        reply = self.server.answer(request)
        if isinstance(reply.body, Trickle):
            self._trickle(reply)
        body = b"" if reply.body is None else reply.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(reply.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _trickle(self, reply):
        head = f"HTTP/1.1 {reply.status} Slow\r\nContent-Length: 1000000\r\nX-Wait: "
        self.connection.sendall(head.encode() + (b"" if reply.body.is_in_headers else b"\r\n\r\n"))
        while True:
            self.connection.sendall(b"1")
            time.sleep(0.05)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve  # noqa: N815


class FakeServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Inbox(FakeServer):
    """Receives notifications. It gives the answers in `refusals` first."""

    def __init__(self, *refusals):
        super().__init__()
        self.refusals, self.received = list(refusals), []

    def answer(self, request):
        if self.refusals:
            return self.refusals.pop(0)
        self.received.append(request)
        return Reply(body={"ok": True})
