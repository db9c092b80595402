"""The entries of an `mcpServers` file, for programs that want them in a form of their own."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from sortie_engine.runner.agents.port import AgentContext, Json
from sortie_engine.runner.failure import RunFailed

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True, slots=True)
class Local:
    command: str
    args: list[str]
    env: dict[str, str]


@dataclass(frozen=True, slots=True)
class Remote:
    transport: str  # "http" or "sse"
    url: str
    headers: dict[str, str]


def servers(context: AgentContext) -> dict[str, Local | Remote]:
    return parsed_servers(context.mcp_servers, context.programs_env)


def parsed_servers(
    entries: Mapping[str, Json], variables: Mapping[str, str]
) -> dict[str, Local | Remote]:
    """`${NAME}` and `${NAME:-default}` are filled in, as Claude Code does by itself."""

    def filled(value: object) -> str:
        def fill(found: re.Match[str]) -> str:
            return variables.get(found[1], found[0] if found[2] is None else found[2])

        return _VARIABLE.sub(fill, str(value))

    found: dict[str, Local | Remote] = {}
    for name, entry in entries.items():
        match {"args": [], "env": {}, "headers": {}} | entry:
            case {"command": str(command), "args": list(args), "env": dict(env)}:
                own = {key: filled(value) for key, value in env.items()}
                found[name] = Local(filled(command), list(map(filled, args)), own)
            case {"url": str(url), "headers": dict(headers)}:
                transport = "sse" if entry.get("type") == "sse" else "http"
                found[name] = Remote(
                    transport, filled(url), {k: filled(v) for k, v in headers.items()}
                )
            case _:
                text = f'the server "{name}" in mcp_config needs a "command" and "args", or a "url"'
                raise RunFailed("agent_misconfigured", text)
    return found
