"""What can be wrong with a workflow, worded for the person who wrote it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """One error or warning. `check` is its stable code, and `at` the key that it is about."""

    severity: Literal["error", "warning"]
    check: str
    text: str
    at: KeyPath = ()
    file: str = ""
    line: int = 0

    @property
    def message(self) -> str:
        place = f"{self.file} (line {self.line})" if self.line else self.file
        return f"{place}: {self.text}" if place else self.text

    def __str__(self) -> str:
        return f"{self.severity}: {self.check}: {self.message}"


def error(check: str, text: str, *at: str | int) -> Diagnostic:
    return Diagnostic("error", check, text, at)


def warning(check: str, text: str, *at: str | int) -> Diagnostic:
    return Diagnostic("warning", check, text, at)


def bad_value(text: str, *at: str | int) -> Diagnostic:
    """An error about one setting, whose code is made from the setting's path."""
    return error(f"config.{dotted(at)}", text, *at)


def dotted(path: KeyPath) -> str:
    """A key's path as people write it, such as `dispatch.rules[0].name`."""
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path).lstrip(".")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no choice is close."""
    close = get_close_matches(word.lower(), list(choices), n=1, cutoff=0.7)
    return f' Did you mean "{close[0]}"?' if close else ""


def one_of(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message: the closest choice, or else all of them."""
    names = sorted(choices)
    return did_you_mean(word, names) or f" Use one of: {', '.join(names)}."


class SourceError(Exception):
    """A fault at a known place in a workflow or template file."""

    def __init__(self, text: str, file: str = "", line: int = 0) -> None:
        super().__init__(text)
        self.text, self.file, self.line = text, file, line

    def diagnostic(self, check: str) -> Diagnostic:
        return Diagnostic("error", check, self.text, file=self.file, line=self.line)

    def __str__(self) -> str:
        return self.diagnostic("").message
