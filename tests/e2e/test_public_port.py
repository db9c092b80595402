"""The public port, when clients are slow, many or greedy."""

import asyncio
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
from fastapi import FastAPI, Request

from sortie_engine.supervisor import Supervisor
from sortie_webhooks import errors, listeners
from sortie_webhooks.connections import Limits
from tests.support.service import SECRET, SORTIE
from tests.support.waiting import until

SHEDDING = "shedding load: dropped a connection that kept the HTTP port waiting"
MIB = 1024 * 1024


def head(size, path="/webhooks/github"):
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode()


def test_half_sent_requests_leave_room_for_an_authentic_delivery(sortie, github):
    (wrapper := sortie.folder / "sortie").write_text(
        f'#!/bin/sh\nulimit -n 256\nexec {SORTIE} "$@"\n'
    )
    wrapper.chmod(0o700)
    sortie.program = str(wrapper)
    sortie.configure(github)
    url = f"{sortie.start().url}/webhooks/github"
    service = psutil.Process(sortie.instance.process.pid)
    with ExitStack() as stack:

        def leave_hanging(*parts):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", sortie.port), 30))
            with suppress(ConnectionError):
                for part in parts:
                    client.sendall(part)

        before, body = service.memory_info().rss, bytes(24 * MIB - 1)
        for _ in range(20):
            leave_hanging(head(24 * MIB), body)
        assert service.memory_info().rss - before < 200 * MIB
        large = github.payload(github.open_issue()) | {"more": "x" * 20 * MIB}
        assert github.deliver(url, SECRET, large).status_code == 200

        for _ in range(150):
            leave_hanging(head(10)[:-5])
            leave_hanging(head(10), b"{")
        number = github.open_issue(labels=["ready"])
        assert github.deliver(url, SECRET, github.payload(number)).status_code == 200
        until(lambda: github.labels(number) == {"review"})
    causes = [record["cause"] for record in sortie.logs(SHEDDING)]
    assert causes[:2] == ["requests hold over 96 MiB", "over 128 connections are open"]


@pytest.fixture
async def port():
    """Starts a listener with the given limits. Its one route answers once `gate` is set."""
    app, gate, entered = FastAPI(), asyncio.Event(), asyncio.Event()
    errors.install(app)

    @app.post("/")
    async def answer(request: Request) -> int:
        size = len(await request.body())
        entered.set()
        await gate.wait()
        return size

    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:
        address = listener.getsockname()

        class Port:
            def serving(self, limits):
                return listeners.serving("http", app, listener, Supervisor(), limits)

            async def send(self, data):
                reader, writer = await asyncio.open_connection(*address)
                clients.callback(writer.close)
                writer.write(data)
                return reader, writer

        Port.gate, Port.entered = gate, entered
        yield Port()


async def until_dropped(reader, writer=None):
    """With a writer, it goes on sending a byte at a time."""
    ended = asyncio.ensure_future(reader.read())
    while not (await asyncio.wait([ended], timeout=0.02))[0]:
        if writer:
            writer.write(b"1")
    with suppress(ConnectionError):
        await ended


async def test_a_request_has_deadlines_but_its_answer_has_none(port, caplog):
    async with port.serving(Limits(100, idle_s=1, headers_s=0.3, body_s=0.4)):
        patient, again = await port.send(head(1, "/") + b"x")
        await port.entered.wait()
        await asyncio.gather(
            until_dropped((await port.send(b""))[0]),
            until_dropped(*await port.send(b"POST / HTTP/1.1\r\nX: ")),
            until_dropped(*await port.send(head(10**6, "/"))),
            until_dropped(*await port.send(head(10**6, "/answered-at-once"))),
        )
        port.gate.set()
        assert b"200 OK" in await patient.readuntil(b"\r\n\r\n1")
        again.write(b"POST / HTTP/1.1\r\nX: ")
        await until_dropped(patient, again)
    assert sorted(r.details["cause"] for r in caplog.records if r.message == SHEDDING) == [
        "its body took over 0.4 seconds",
        "its headers took over 0.3 seconds",
    ]


async def test_room_is_never_made_at_the_cost_of_an_answer_or_a_small_request(port):
    async with port.serving(Limits(4, held_bytes=MIB)):
        answered, _ = await port.send(head(1, "/") + b"x")
        await port.entered.wait()
        idle, _ = await port.send(b"")
        small, rest = await port.send(head(2, "/") + b"x")
        await port.send(b"")
        greedy, more = await port.send(head(3 * MIB, "/"))
        await until_dropped(idle)
        more.write(bytes(2 * MIB))
        await until_dropped(greedy)
        rest.write(b"x")
        port.gate.set()
        assert b"200 OK" in await answered.readline()
        assert b"200 OK" in await small.readline()
