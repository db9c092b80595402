"""Installs Sortie on a host. It is sent there as text, so it uses the standard library alone."""

import base64
import fcntl
import io
import os
import shlex
import subprocess
import sys
import venv
import zipfile
from importlib.util import find_spec
from pathlib import Path

NO_PIP = 71


def install(name: str, archive: str, requirements: list[str]) -> None:
    """Makes a virtual environment in the cache folder. A lock lets launches that meet wait."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sortie")
    cache.mkdir(parents=True, exist_ok=True)
    folder = cache / name
    python, command = folder / "bin/python", folder / "sortie"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if command.exists() and python.exists():
            return
        if not find_spec("pip"):
            sys.exit(NO_PIP)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", str(python), "--disable-pip-version-check"]
        if subprocess.call([*pip, "install", "--quiet", "--no-input", *requirements]):
            sys.exit(1)
        packages = next(folder.glob("lib/python*/site-packages"))
        zipfile.ZipFile(io.BytesIO(base64.b64decode(archive))).extractall(packages)
        draft = command.with_suffix(".part")
        draft.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} -P -m sortie_engine "$@"\n')
        draft.chmod(0o700)
        draft.replace(command)  # Last, so that an install that was cut short starts again.
