"""An `ssh` for hooks on a host, which runs `ssh "$SORTIE_SSH_HOST" ...` without connecting.

A hook may be written to reach the host from the service's machine, but it runs on the host already.
"""

import os
from pathlib import Path

_SSH = """#!/bin/sh
OPTIONS=:B:b:c:D:E:e:F:I:i:J:L:l:m:O:o:P:p:Q:R:S:W:w:
count_options() {
  OPTIND=1
  while getopts "$OPTIONS" option; do :; done
  count=$((OPTIND - 1))
}
run_if_here() {
  count_options "$@" && shift "$count"
  [ "$1" = "$SORTIE_SSH_HOST" ] || return
  shift
  count_options "$@" && shift "$count"
  cd || exit
  exec "${SHELL:-/bin/sh}" ${1+-c "$*"}
}
run_if_here "$@"
PATH=$(printf %s "$PATH" | tr : '\\n' | grep -vxF "${0%/*}" | paste -sd: -)
exec ssh "$@"
"""


def state_folder() -> Path:
    """Where Sortie keeps its files on a host."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "sortie")


def ssh_folder() -> Path:
    """Writes the shim, and returns its folder, to be put first on PATH. Raises OSError."""
    folder = state_folder() / "bin"
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / f"ssh.{os.getpid()}"
    draft.write_text(_SSH)
    draft.chmod(0o700)
    draft.replace(folder / "ssh")
    return folder
