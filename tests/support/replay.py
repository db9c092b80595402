"""An adapter whose program only repeats given output, on a virtual clock and with no process."""

import asyncio
import json
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import httpx

from sortie_engine import kinds, protocol
from sortie_engine.runner.agents.port import AgentContext
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.failure import RunFailed
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.process.children import Child, by_line
from sortie_engine.runner.sandbox.boundary import Boundary
from tests.simulation.loop import VirtualLoop

KINDS = {
    "claude": "claude-code",
    "codex": "codex",
    "copilot": "copilot-cli",
    "opencode": "opencode",
    "gemini": "agent-client-protocol",
}
_ENV = {"COPILOT_PROVIDER_BASE_URL": "http://model.invalid"}
_CHUNK_BYTES = 65536


def recorded(program):
    """Two turns of the real program, shortened: one runs a command, and one is refused.

    An answer of OpenCode's HTTP server is {"to": the end of the path, "answer": its body}.
    """
    lines = (Path(__file__).parents[1] / f"data/turns/{program}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


class _Program(Child):
    """It stands for the runner's Processes, too."""

    def __init__(self):
        super().__init__(framing=by_line, keep_bytes=1, keeps_start=False)
        self.tools_were_listed = asyncio.Event()

    async def start_agent(self, argv, cwd, env, framing):
        self._framing = framing
        self.tools_were_listed.set()
        return self

    def say(self, message, body):
        header = b"Content-Length: %d\r\n\r\n" % len(body)
        for chunk in _chunks(body + b"\n" if self._framing is by_line else header + body):
            self.pipe_data_received(1, chunk)

    def write(self, data):
        pass

    def exit(self):
        self._exited.set()
        self._ended.set()
        self._lines.put_nowait(None)

    async def wait(self):
        await self._ended.wait()
        return 1


class _Server(_Program):
    def __init__(self):
        super().__init__()
        self._bodies = defaultdict(asyncio.Queue)  # By the end of the path.
        super().say(None, b"listening on http://127.0.0.1:1")

    def say(self, message, body):
        if isinstance(message, dict) and "answer" in message:
            self._bodies[str(message.get("to"))].put_nowait(encoded(message["answer"]))
            return
        for chunk in _chunks(b"data: " + body + b"\n\n"):
            self._bodies["event"].put_nowait(chunk)

    async def answer(self, request):
        bodies = self._bodies[request.url.path.rpartition("/")[2]]

        async def events():
            while True:
                yield await bodies.get()

        is_stream = request.url.path == "/event"
        return httpx.Response(200, content=events() if is_stream else await bodies.get())


def _chunks(data):
    return (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


class Replay:
    """The program says each message and exits, while the adapter takes turns until one fails."""

    def __init__(self, program, messages, workspace):
        self.reports, self.answered, self.failure, self.crashes = [], 0, None, []
        self._program = _Server() if program == "opencode" else _Program()
        transport = httpx.MockTransport(self._answer)
        with (
            patch("httpx.AsyncHTTPTransport", return_value=transport),
            asyncio.Runner(loop_factory=VirtualLoop) as runner,
        ):
            runner.get_loop().set_exception_handler(lambda _, crash: self.crashes.append(crash))
            runner.run(self._play(KINDS[program], messages, workspace))

    async def _answer(self, request):
        return await self._program.answer(request)

    async def _play(self, name, messages, workspace):
        kind, clock = kinds.find("agents", name), AwakeClock()
        job = protocol.AgentJob(name, (), {}, {}, {}, [], "", 0, 0, 0, wants_evidence=False)
        servers, journal = {protocol.TOOL_SERVER: {"command": "tools"}}, Journal(clock)
        program, env = self._program, _ENV | {"HOME": str(workspace)}
        context = AgentContext(
            job,
            workspace,
            env,
            servers,
            Path(),
            Boundary(program),
            journal,
            clock,
            program.tools_were_listed,
        )
        agent = kind.open(context, kind.settings())
        turns = asyncio.create_task(self._take_turns(agent))
        for message in messages:
            await asyncio.sleep(0.01)
            program.say(message, encoded(message))
            await asyncio.sleep(0.01)
            self.reports.append(journal.report())
        program.exit()
        await asyncio.wait_for(turns, 5)
        if name != "opencode":  # It has the program do that.
            await agent.export_session(workspace)

    async def _take_turns(self, agent):
        try:
            await agent.start("")
            for prompt in ("go", "more", "and more"):
                await agent.turn(prompt)
                self.answered += 1
        except RunFailed as failed:
            self.failure = failed.failure
