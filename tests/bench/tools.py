"""How long an MCP client waits, in a run and outside one."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from subprocess import PIPE

import psutil

from tests.bench.rig import floor, noted, rig, summary, timed
from tests.support.service import SORTIE
from tests.support.waiting import until

_BARE_SERVER = """
import asyncio
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult

async def list_tools(*_):
    return ListToolsResult(tools=[])

async def main():
    server = Server("bare", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

asyncio.run(main())
"""
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}


@contextmanager
def _session(sortie, argv, env):
    """Yields a function that makes a request, once the tools have been listed."""

    def send(**message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

    def ask(method, **params):
        send(id=time.time_ns(), method=method, params=params)
        return json.loads(server.stdout.readline())["result"]

    pipes = {"stdin": PIPE, "stdout": PIPE, "text": True}
    with subprocess.Popen(argv, env=env, cwd=sortie.folder, **pipes) as server:
        ask("initialize", **_HELLO)
        send(method="notifications/initialized")
        assert "tools" in ask("tools/list")
        ask.process = psutil.Process(server.pid)
        yield ask


def _until_listed(*session):
    began = time.perf_counter()
    with _session(*session):
        return time.perf_counter() - began


def _calls(ask, number, waiting):
    def call(name, **arguments):
        (content,) = ask("tools/call", name=name, arguments=arguments)["content"]
        assert json.loads(content["text"])["success"], content

    for label, action in {
        "sortie_status": lambda: call("sortie_status"),
        "fetch_issue": lambda: call("tracker_api", operation="fetch_issue", issue_id=number),
        "add_comment": lambda: call(
            "tracker_api", operation="add_comment", issue_id=number, body="Seen."
        ),
        f"search_issues, {waiting:,} active": lambda: call(
            "tracker_api", operation="search_issues"
        ),
    }.items():
        yield f"  {label}", summary(timed(action, 5))


def tools(folder, waiting=1000):
    with rig(folder) as (sortie, github, agent):
        sortie.serve(github, agent=agent | {"max_concurrent_agents": 1})
        time.sleep(2)  # The fork server loads the SDK when first idle.
        noted(sortie, "started", number := github.open_issue("linger", labels=["ready"]))
        config = json.loads((sortie.workspace(number) / ".sortie/mcp.json").read_text())
        (ours,) = config["mcpServers"].values()
        servers = {
            "in a run": ([ours["command"], *ours["args"]], sortie.env | ours["env"]),
            "outside a run": ([SORTIE, "mcp-server"], sortie.env),
            "floor: a bare server on the same SDK": (
                [sys.executable, "-c", _BARE_SERVER],
                sortie.env,
            ),
        }
        rounds = [[_until_listed(sortie, *s) for s in servers.values()] for _ in range(15)]
        for name, waits in zip(servers, zip(*rounds, strict=True), strict=True):
            yield f"mcp-server to tools/list, {name}", summary(waits)

        for _ in range(waiting - 1):
            github.open_issue(body="x" * 600, labels=["ready"])
        until(lambda: sortie.state()["counts"]["held"] == waiting - 1, 300)
        for name in ("in a run", "outside a run"):
            with _session(sortie, *servers[name]) as ask:
                yield f"Tool calls {name}", ""
                yield from _calls(ask, number, waiting)
                yield "  unshared memory of mcp-server", _unshared(ask.process)
        (runner,) = sortie.processes()[0].children()[0].children()
        yield "Unshared memory of the runner after all that", _unshared(runner)
        yield "  floor: one request to the tracker", floor(github)


def _unshared(process):
    return f"{process.memory_full_info().uss / 2**20:.0f} MiB"
