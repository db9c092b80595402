"""What a program prints may be anything. A value that goes into a report passes through here."""

from sortie_engine.runner.failure import valid_text

_COUNT_MAX, _DOLLARS_MAX = 10**12, 10**9
_NAME_MAX_CHARS = 256


def count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < _COUNT_MAX else 0


def dollars(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < _DOLLARS_MAX else None


def label(value: object) -> str:
    """The name of a model or a tool."""
    return valid_text(value[:_NAME_MAX_CHARS]) if isinstance(value, str) else ""


def session_id(value: object) -> str:
    """Raises ValueError, since an id that had been mended could not be resumed."""
    if (text := label(value)) and text == value and text.isprintable():
        return text
    raise ValueError(f"{value!r} is no session id")
