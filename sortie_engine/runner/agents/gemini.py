"""What Gemini CLI does beyond the Agent Client Protocol. Other programs are not touched by it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

from sortie_engine.protocol import Usage
from sortie_engine.runner.agents import failures
from sortie_engine.runner.agents.port import AgentContext, Json
from sortie_engine.runner.agents.session_files import SessionFiles, Sessions
from sortie_engine.runner.agents.values import count, label

TESTED_VERSION = "0.72.0"
_LIMITED = re.compile(r"\[Retry (\d+)/\d+\] (.*(?i:429|quota|exhausted).*)\. Retrying in (\d+)s")
_WITH_TOKENS = re.compile(rb'^.*"tokens".*$', re.MULTILINE)
_CHATS = "gemini-chats"
_MARKER = ".project_root"
_MARKER_MAX_BYTES, _CHATS_MAX_BYTES = 4096, 2**26


def raise_if_limited(thought: str) -> None:
    if retry := _LIMITED.match(thought):
        failures.raise_if_limit_lasts(retry[2], int(retry[1]), 1000 * int(retry[3]))


def model_used(reply: Json) -> str:
    """The model that `auto` came to mean."""
    match reply:
        case {"_meta": {"quota": {"model_usage": [{"model": str(model)}, *_]}}}:
            return model
    return ""


def _sessions(context: AgentContext) -> Sessions:
    return Sessions(context, "GEMINI_CLI_HOME", "", ".gemini/tmp")


def _project(projects: SessionFiles, context: AgentContext) -> str:
    """The folder whose marker names the workspace. The program adopts one that it did not make."""
    workspace = bytes(context.workspace)
    for marker in projects.find(f"*/{_MARKER}"):
        if projects.read(marker, _MARKER_MAX_BYTES).strip() == workspace:
            return marker.partition("/")[0]
    return f"sortie-{hashlib.sha256(workspace).hexdigest()[:16]}"


def sub_agent_usage(context: AgentContext) -> dict[str, Usage]:
    """By model request, for the whole session. Only the sub-agents' saved chats have it."""
    requests = {}
    for record in _sub_agent_records(context):
        match record:
            case {"id": str(request), "tokens": dict(tokens), "model": model}:
                taken, output, thought, cached = (
                    count(tokens.get(name)) for name in ("input", "output", "thoughts", "cached")
                )
                requests[request] = Usage(label(model), taken, output + thought, cached)
    return requests


def _sub_agent_records(context: AgentContext) -> Iterator[object]:
    projects, bytes_left = _sessions(context).agents, _CHATS_MAX_BYTES
    folder = f"{_project(projects, context)}/chats/{context.journal.session_id}"
    with suppress(OSError, ValueError):
        for chat in projects.find(f"{escape(folder)}/*.jsonl"):
            content = projects.read(chat, bytes_left)
            bytes_left -= len(content)
            for line in _WITH_TOKENS.findall(content):
                with suppress(ValueError, RecursionError):
                    yield json.loads(line)


def _chats(projects: SessionFiles, context: AgentContext, session: str) -> Iterator[str]:
    project = escape(_project(projects, context))
    return projects.find(f"{project}/chats/session-*-{escape(session[:8])}.json*")


def _put(source: SessionFiles, chats: Iterable[str], context: AgentContext) -> None:
    projects = _sessions(context).agents
    for chat in chats:
        project = _project(projects, context)
        source.copy(chat, projects, f"{project}/chats/{Path(chat).name}")
        projects.write(f"{project}/{_MARKER}", bytes(context.workspace))


def bring_in(context: AgentContext, session: str) -> None:
    def copy() -> None:
        if not any(_chats(sessions.agents, context, session)):
            _put(sessions.users, _chats(sessions.users, context, session), context)

    (sessions := _sessions(context)).bring_in(session, copy)


def export_session(context: AgentContext, folder: Path) -> None:
    projects = _sessions(context).agents
    for chat in _chats(projects, context, context.journal.session_id):
        projects.copy(chat, SessionFiles(folder, _CHATS), Path(chat).name)


def import_session(context: AgentContext, folder: Path) -> None:
    exported = SessionFiles(folder, _CHATS)
    _put(exported, exported.find("*"), context)
