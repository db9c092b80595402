"""The operator's token of a long-running service: the workflow's, or one kept in a file."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from sortie_webhooks.listeners import StartupError


def file_of(database: Path) -> Path:
    return Path(f"{database}.token")


def stored(path: Path) -> str:
    """Makes the file if need be. Raises StartupError and OSError."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    draft.touch(mode=0o600)
    draft.write_text(secrets.token_urlsafe(32))
    with suppress(FileExistsError):
        path.hardlink_to(draft)  # Atomic, so that services which start together agree.
    draft.unlink()
    if not (token := path.read_text().strip()):
        raise StartupError(f"{path} is empty. Delete it to get a new token.")
    return token
