"""What the runner reads from an agent's home, and copies into it, cannot lead it elsewhere."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from sortie_engine import kinds, protocol
from sortie_engine.runner.agents import gemini
from sortie_engine.runner.agents.port import AgentContext
from sortie_engine.runner.clock import AwakeClock
from sortie_engine.runner.journal import Journal
from sortie_engine.runner.sandbox.boundary import Boundary

WORKSPACE, SESSION = "/srv/work", "0a1b2c3d-session"


class NotStarted(Exception):
    pass


class PrivateHome(Boundary):
    def __init__(self, home):
        super().__init__(self)
        self._home = home

    def agents_home(self):
        return self._home

    async def start_agent(self, *_):
        raise NotStarted


@pytest.fixture
def context(tmp_path):
    (tmp_path / "private").mkdir()
    job = protocol.AgentJob("", (), {}, {}, {}, [], "", 0, 0, 0, wants_evidence=False)
    env, clock = {"HOME": str(tmp_path / "user")}, AwakeClock()
    boundary, journal = PrivateHome(tmp_path / "private"), Journal(clock)
    journal.session_id, listed = SESSION, asyncio.Event()
    return AgentContext(job, Path(WORKSPACE), env, {}, Path(), boundary, journal, clock, listed)


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def saved_sessions(workspace):
    meta = json.dumps({"type": "session_meta", "payload": {"cwd": workspace}})
    return {
        "claude-code": {f".claude/projects/{workspace.replace('/', '-')}/{SESSION}.jsonl": "{}"},
        "codex": {f".codex/sessions/2026/01/02/rollout-1-{SESSION}.jsonl": meta},
        "copilot-cli": {f".copilot/session-state/{SESSION}/workspace.yaml": f"cwd: {workspace}\n"},
        "agent-client-protocol": {
            ".gemini/tmp/p/.project_root": workspace,
            f".gemini/tmp/p/chats/session-1-{SESSION[:8]}.jsonl": "{}",
        },
    }


async def resume(context, name):
    kind = kinds.find("agents", name)
    with pytest.raises(NotStarted):
        await kind.open(context, kind.settings()).start(SESSION)


@pytest.mark.parametrize("name", saved_sessions(""))
@pytest.mark.parametrize("began_in", [WORKSPACE, "/srv/work-of-another"])
async def test_only_a_session_of_this_workspace_is_copied_in(context, tmp_path, name, began_in):
    put(tmp_path / "user", files := saved_sessions(began_in)[name])
    (outside := tmp_path / "outside").mkdir()
    (tmp_path / "private" / next(iter(files)).partition("/")[0]).symlink_to(outside)
    await resume(context, name)
    copied = [path for path in (tmp_path / "private").rglob("*") if path.is_file()]
    assert len(copied) == (len(files) if began_in == WORKSPACE else 0)
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("name", saved_sessions(""))
async def test_a_session_that_went_on_in_the_sandbox_is_not_set_back(context, tmp_path, name):
    put(tmp_path / "user", files := saved_sessions(WORKSPACE)[name])
    put(tmp_path / "private", longer := {file: f"{text}\n" for file, text in files.items()})
    await resume(context, name)
    assert {file: (tmp_path / "private" / file).read_text() for file in files} == longer


def test_geminis_usage_is_read_from_no_link_or_pipe(context, tmp_path):
    def record(request):
        return json.dumps({"id": request, "model": "m", "tokens": {"input": 1}})

    projects, chats = tmp_path / "private/.gemini/tmp", f"p/chats/{SESSION}"
    put(projects, {"p/.project_root": WORKSPACE, f"{chats}/own.jsonl": record("own"), "a/x": ""})
    put(tmp_path, {"outside.jsonl": record("outside")})
    (projects / chats / "link.jsonl").symlink_to(tmp_path / "outside.jsonl")
    os.mkfifo(projects / chats / "pipe.jsonl")
    os.mkfifo(projects / "a/.project_root")
    assert list(gemini.sub_agent_usage(context)) == ["own"]
