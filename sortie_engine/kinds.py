"""Finds trackers, agents, notifiers and launchers by name, through entry points."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any, Literal

Family = Literal["trackers", "agents", "notifiers", "launchers"]


_installed = cache(entry_points)  # One scan of the installed packages serves every family.


def names(family: Family) -> set[str]:
    """The kinds of that family that are installed. None of them is imported."""
    return set(_installed().select(group=f"sortie.{family}").names)


@cache
def find(family: Family, name: str) -> Any:
    """The object that the entry point names, or None if no package provides that kind."""
    entry = next(iter(_installed().select(group=f"sortie.{family}", name=name)), None)
    return entry and entry.load()


@cache
def launchers() -> dict[str, Any]:
    """Every `LauncherKind`, in the order of their names. Any of them may take a given run."""
    return {name: find("launchers", name) for name in sorted(names("launchers"))}
