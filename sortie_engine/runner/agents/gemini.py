"""What Gemini CLI does beyond the Agent Client Protocol. Other programs are not touched by it."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

from sortie_engine.protocol import Usage
from sortie_engine.runner.agents import failures
from sortie_engine.runner.agents.port import AgentContext, Json
from sortie_engine.runner.agents.values import count, label

LOGIN_VARIABLES = (
    *("GEMINI_*", "GOOGLE_GEMINI_*", "GOOGLE_GENAI_*"),
    *("GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
)
_LIMITED = re.compile(r"\[Retry (\d+)/\d+\] (.*(?i:429|quota|exhausted).*)\. Retrying in (\d+)s")
_CHATS = "gemini-chats"


def raise_if_limited(thought: str) -> None:
    if retry := _LIMITED.match(thought):
        failures.raise_if_limit_lasts(retry[2], int(retry[1]), 1000 * int(retry[3]))


def model_used(reply: Json) -> str:
    """The model that `auto` came to mean."""
    match reply:
        case {"_meta": {"quota": {"model_usage": [{"model": str(model)}, *_]}}}:
            return model
    return ""


def _project(context: AgentContext) -> Path:
    """The folder whose marker names the workspace. The program adopts one that it did not make."""
    projects, workspace = context.home("GEMINI_CLI_HOME") / ".gemini/tmp", bytes(context.workspace)
    for marker in projects.glob("*/.project_root"):
        if marker.read_bytes().strip() == workspace:
            return marker.parent
    return projects / f"sortie-{hashlib.sha256(workspace).hexdigest()[:16]}"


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
    with suppress(OSError):
        chats = _project(context) / "chats" / context.journal.session_id
        for chat in chats.glob("*.jsonl"):
            for line in chat.read_bytes().splitlines():
                with suppress(ValueError, RecursionError):
                    yield json.loads(line)


def export_session(context: AgentContext, folder: Path) -> None:
    session = escape(context.journal.session_id[:8])
    for chat in _project(context).glob(f"chats/session-*-{session}.json*"):
        (folder / _CHATS).mkdir(exist_ok=True)
        shutil.copy(chat, folder / _CHATS)


def import_session(context: AgentContext, folder: Path) -> None:
    if (folder / _CHATS).is_dir():
        project = _project(context)
        shutil.copytree(folder / _CHATS, project / "chats", dirs_exist_ok=True)
        (project / ".project_root").write_bytes(bytes(context.workspace))
