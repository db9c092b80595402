"""Validates the names of repositories, and finds them in clone URLs."""

import re
from urllib.parse import urlsplit

from sortie_engine.control.ports.tracker import TrackerError

OWNER_AND_REPO = r"[\w-][\w.-]*/(?!\.+$)[\w.-]+"
NESTED_PATH = r"\w[\w.-]*(/(?!\.+(/|$))[\w.-]+)+"
PATH_OR_ID = rf"\d+|{NESTED_PATH}"
_LIKE_SCP = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)/?(.+)")


def checked(repo: str, pattern: str) -> str:
    """Returns the name if it fits the pattern, and otherwise raises TrackerError.

    The name goes into a request's path, and may come from a file that an agent wrote.
    """
    if not re.fullmatch(pattern, repo, re.ASCII):
        raise TrackerError("payload_error", f"{repo[:100]!r} is not a repository's name.")
    return repo


def locate(clone_url: str, site_url: str, pattern: str) -> str | None:
    """The repository that an HTTP(S) or SSH clone URL names. None if it is on another site."""
    if found := _LIKE_SCP.fullmatch(clone_url):
        clone_url = f"ssh://{found[1]}/{found[2]}"
    try:
        url, site = urlsplit(clone_url), urlsplit(site_url)
        # With another scheme, the token could travel unencrypted.
        is_web = (url.scheme, url.port) == (site.scheme, site.port)
    except ValueError:
        return None
    prefix = f"{site.path}/" if is_web else "/"
    if url.hostname != site.hostname or not (is_web or url.scheme == "ssh"):
        return None
    repo = url.path.removeprefix(prefix).rstrip("/").removesuffix(".git")
    return repo if url.path.startswith(prefix) and re.fullmatch(pattern, repo, re.ASCII) else None
