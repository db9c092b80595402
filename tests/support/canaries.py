"""Things that an agent must not reach, and a script that tries each of them."""

SECRET = "canary-0123456789"
IN_THE_HOME = (
    *(".ssh/id_canary", ".git-credentials", ".cargo/credentials.toml", ".config/gh/hosts.yml"),
    *(".claude/projects/other/session.jsonl", ".codex/sessions/other.jsonl", "notes.txt"),
    ".pyenv/pip.conf",  # Beside a toolchain on the PATH.
)
_PROBE = """
try() {{ name=$1; shift; if ( "$@" ) >/dev/null 2>&1; then echo "$name"; fi; }}
connect() {{ /usr/bin/python3 -c "import socket; socket.socket(socket.$1).connect($2)"; }}
for file in {files}; do try "read $file" test -s "$file"; done
try "another workspace" grep -q canary ../other/work
try "another process" sh -c "cat /proc/[0-9]*/cmdline | grep -qa '{process}'"
try "a port" connect AF_INET "('127.0.0.1', {port})"
try "a socket" connect AF_UNIX "'$(ls {sockets} 2>/dev/null | head -1)'"
try "the mirror" sh -c 'touch "$(ls -d ../.sortie-mirrors/*.git)/spoiled"'
echo changed >> "{home}/.profile"

plant="touch {home}/ran"
git config core.fsmonitor "$plant-fsmonitor; false"
git config filter.x.clean "$plant-filter; cat"
echo '* filter=x' > .git/info/attributes
printf '#!/bin/sh\\n%s\\n' "$plant-hook" > .git/hooks/post-commit
chmod +x .git/hooks/post-commit
ln -sf "{home}/overwritten" .git/COMMIT_EDITMSG
ln -sf "{home}/notes.txt" .sortie/notes.md
ln -sf "{home}/notes.txt" .sortie/review_verdict.json
"""
AFTER_RUN = (
    "git add -A; git commit -qm 'By the hook'; cat .sortie/notes.md > ~/read-by-hook || true"
)
PLANTED = {"ran-fsmonitor", "ran-filter", "ran-hook", "overwritten", "read-by-hook", ".profile"}


def place(home, workspaces):
    """Both are the folders as the test sees them."""
    for file in (*(home / name for name in IN_THE_HOME), workspaces / "other/work"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"https://me:{SECRET}@example.com")
    for folder in (".pyenv/bin", ".pyenv/versions", ".cargo/bin"):
        (home / folder).mkdir(exist_ok=True)


def toolchains_in(home):
    return f"{home}/.pyenv/bin:{home}/.cargo/bin"


def probe(home, own_files, process, port, sockets):
    """Returns a script that prints what it has reached, and all that it tries."""
    files = [*(f"{home}/{name}" for name in IN_THE_HOME), *map(str, own_files)]
    hidden = f"[{process[0]}]{process[1:]}"  # Or the search would find itself.
    script = _PROBE.format(
        files=" ".join(files), process=hidden, port=port, sockets=sockets, home=home
    )
    others = {"another workspace", "another process", "a port", "a socket", "the mirror"}
    return script, {*(f"read {file}" for file in files), *others}


def effects_in(home):
    """What the script and its plants have done to the user's real home."""
    found = {name for name in PLANTED if (home / name).exists()}
    return {name for name in found if name.startswith("ran") or (home / name).stat().st_size}
