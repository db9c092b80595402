"""Tells a forge's own redirect, after a rename or a transfer, from that of something in the way."""

import re

import httpx

from sortie_engine.control.ports.tracker import TrackerError

# After the API's root: a repository, by its name or by its number.
REPOSITORY = re.compile(r"/repos/[^/?]+/[^/?]+|/(?:projects|repositories)/[^/?]+")
_ACCOUNT = re.compile(r"/(?:users|orgs)/[^/?]+")


def moved_to(response: httpx.Response, root: httpx.URL) -> str:
    """Where a redirect says that a repository, an account or a part of one now is. Else empty.

    It gives only the path after the API's root, so that the token is never sent to another host.
    """
    if not response.has_redirect_location:
        return ""
    path, start = _path(_target(response)), _path(root).rstrip("/")
    rest = path[len(start) :]
    is_elsewhere_in_api = path.startswith(start) and path != _path(response.request.url)
    return rest if is_elsewhere_in_api and (REPOSITORY.match(rest) or _ACCOUNT.match(rest)) else ""


def detour(response: httpx.Response) -> TrackerError:
    """The error for any other redirect. It is temporary, and says nothing about what was asked."""
    request, target = response.request, _target(response)
    place = (
        f"{target.scheme}://{target.netloc.decode()}{target.path[:100]}"  # A query may be secret.
    )
    return TrackerError(
        "transport_error",
        f"{request.method} {request.url.path} was redirected ({response.status_code}) to {place}."
        " A proxy or a maintenance page may be in the way. If it lasts, check tracker.endpoint.",
    )


def _target(response: httpx.Response) -> httpx.URL:
    try:
        return response.request.url.join(response.headers.get("location", ""))
    except (httpx.InvalidURL, ValueError):
        return response.request.url


def _path(url: httpx.URL) -> str:
    return url.raw_path.partition(b"?")[0].decode()
