"""Cleans the values that an agent program prints before they go into a report: any may be junk."""

from sortie_engine.runner.failure import valid_text

_COUNT_MAX, _DOLLARS_MAX = 10**12, 10**9
_NAME_MAX_CHARS = 256


def count(value: object) -> int:
    """The value as a token count, or 0 if it cannot be one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < _COUNT_MAX else 0


def dollars(value: object) -> float | None:
    """The value as a cost, or None if it cannot be one."""
    return float(value) if isinstance(value, int | float) and 0 <= value < _DOLLARS_MAX else None


def label(value: object) -> str:
    """The name of a model or a tool."""
    return valid_text(value[:_NAME_MAX_CHARS]) if isinstance(value, str) else ""


def session_id(value: object) -> str:
    """The value as a session id. Raises ValueError, since a cleaned id could not be resumed."""
    if (text := label(value)) and text == value and text.isprintable():
        return text
    raise ValueError(f"{value!r} is no session id")
