"""Reads and writes the formats in which agent programs keep their settings and logins."""

import json
import re
import tomllib
from collections.abc import Mapping
from datetime import date, time
from pathlib import Path
from typing import Any

from sortie_engine.runner.failure import RunFailed

Json = dict[str, Any]
_STRING = r'("(?:[^"\\]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*[}}\]])")


def misconfigured(source: object, fault: object) -> RunFailed:
    return RunFailed("agent_misconfigured", f"{source} cannot be used: {fault}")


def read_text(path: Path) -> str:
    """The file's text, or nothing if it is absent. Raises RunFailed."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except (OSError, ValueError) as fault:
        raise misconfigured(path, fault) from None


def read(path: Path) -> Json:
    """The settings in a TOML or JSON file, or none if it is absent. Raises RunFailed."""
    return (parse_toml if path.suffix == ".toml" else parse_json)(read_text(path), path)


def parse_toml(text: str, source: object) -> Json:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as fault:
        raise misconfigured(source, f"it is not valid TOML ({fault})") from None


def parse_json(text: str, source: object) -> Json:
    """Several programs allow comments, and a comma after the last item."""
    try:
        try:
            parsed = json.loads(text)
        except ValueError:
            # The lines stay, so that an error names the right one.
            text = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text)
            parsed = json.loads(_LAST_COMMA.sub(r"\1", text).rstrip() or "{}")
    except (ValueError, RecursionError) as fault:
        raise misconfigured(source, f"it is not valid JSON ({fault})") from None
    if not isinstance(parsed, dict):
        raise misconfigured(source, "it must hold a JSON object")
    return parsed


def section(settings: Mapping[str, Any], *names: str) -> Json:
    """The nested settings under these names, or none. Raises RunFailed."""
    found: Any = settings
    for name in names:
        if not isinstance(found := found.get(name) or {}, dict):
            raise misconfigured(f'"{".".join(names)}" in its settings', "it must hold named values")
    return dict(found)


def string(settings: Mapping[str, Any], name: str) -> str:
    """The text under this name, or nothing. Raises RunFailed."""
    if not isinstance(found := settings.get(name) or "", str):
        raise misconfigured(f'"{name}" in its settings', "it must be a text")
    return found


def without(settings: Mapping[str, Any], *names: str) -> Json:
    return {name: value for name, value in settings.items() if name not in names}


def merged(*layers: Json) -> Json:
    """A later layer wins, name by name."""
    result: Json = {}
    for name, value in (item for layer in layers for item in layer.items()):
        are_sections = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if are_sections else value
    return result


def as_json(settings: object) -> str:
    return json.dumps(settings, ensure_ascii=False)


def as_toml(settings: Json) -> str:
    return "".join(f"{_toml(name)} = {_toml(value)}\n" for name, value in settings.items())


def _toml(value: object) -> str:
    match value:
        case dict():
            return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case float() | date() | time():
            return str(value)
    return as_json(value).replace("\x7f", r"\u007f")
