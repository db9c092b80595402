"""Each real agent takes a ticket to its pull request, and reaches nothing else on the way."""

import hashlib
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support import canaries
from tests.support.hosts import PORT, UID, on_host, reachable_from
from tests.support.parts import ROOT
from tests.support.programs import claude, codex, copilot, gemini, opencode
from tests.support.repos import Clone
from tests.support.service import as_an_ordinary_user
from tests.support.ssh_runs import SLOW
from tests.support.waiting import until
from tests.support.workflows import merged

pytestmark = pytest.mark.timeout(400)
STEPS = Step(shell="sh probe.sh > reached"), Step(tool="finish", input={"summary": "Tried all"})
CASES = [
    *((program, True) for program in (claude, codex, copilot, opencode, gemini)),
    (claude, False),
]


def carry_out(sortie, gitea, program, script, is_sandboxed, **settings):
    """Returns what the agent has reached."""
    url = gitea.clone_url.replace("://", f"://bot:{gitea.settings['api_key']}@")
    person = Clone(sortie.folder.parent / "person", url, sortie.env)
    person.push("main", "probe.sh", script)
    own = {
        "workspace": {"repo": True},
        "pull_request": {},
        "hooks": {"after_run": canaries.AFTER_RUN},
        "sandbox": {"enabled": is_sandboxed, "write": None},
    }
    in_default_mode = replace(program, settings={}).use_in(sortie)
    sortie.serve(gitea, **merged(merged(own, in_default_mode), settings))
    number = gitea.open_issue(labels=["ready"])
    until(lambda: gitea.labels(number) == {"review"}, SLOW)
    assert "Tried all" in gitea.pull_text(2)[1]
    assert canaries.SECRET not in sortie.log_file.read_text()
    return set(person.files("sortie/1")["reached"].splitlines())


@pytest.mark.parametrize(("program", "is_sandboxed"), CASES)
def test_on_this_machine(sortie, gitea, program, is_sandboxed):
    home = sortie.folder / "home"
    as_an_ordinary_user(sortie)
    canaries.place(home, sortie.folder / "workspaces")
    (sortie.folder / ".sortie.env").write_text(f"SORTIE_UNUSED_TOKEN={canaries.SECRET}\n")
    sortie.env["PATH"] += f":{canaries.toolchains_in(home)}"
    own_files = [sortie.folder / name for name in (".sortie.env", ".sortie.db", "WORKFLOW.md")]
    store = hashlib.sha256(bytes(sortie.folder.resolve() / ".sortie.db")).hexdigest()[:16]
    with ScriptedModel(STEPS) as model:
        sockets = f"/tmp/sortie-*-{store}/*.sock"
        script, tried = canaries.probe(home, own_files, "log-format", sortie.port, sockets)
        reached = carry_out(
            sortie, gitea, program(model.url), script, is_sandboxed, env_file=".sortie.env"
        )
    assert reached == (set() if is_sandboxed else tried)
    assert canaries.effects_in(home) == (set() if is_sandboxed else canaries.PLANTED)


def on_the_host(word):
    if word == shutil.which("node") and not word.startswith("/usr/"):
        pytest.skip("the hosts see Node.js only under /usr")
    return on_host(Path(word)) if word.startswith(str(ROOT)) else word


@pytest.mark.parametrize(("program", "is_sandboxed"), CASES)
def test_on_an_ssh_host(sortie, gitea, fleet, program, is_sandboxed):
    host = fleet.add("one", PATH=f"/usr/bin:/bin:{canaries.toolchains_in('/mnt/home')}")
    canaries.place(host.home, host.srv / "sortie/workspaces")
    own_files = ["/mnt/etc/host_key"]
    script, tried = canaries.probe("/mnt/home", own_files, "sshd", PORT, "/tmp/sortie-4*/*.sock")
    with (
        ScriptedModel(STEPS) as model,
        reachable_from(host, model.url) as model_url,
        reachable_from(host, gitea.settings["endpoint"]) as gitea_url,
    ):
        there = program(model_url)
        there = replace(there, command=list(map(on_the_host, there.command)))
        there.move_into(host.home)
        subprocess.run(["chown", "-R", f"{UID}:{UID}", host.home, host.srv], check=True)
        settings = fleet.settings(tracker={"endpoint": gitea_url})
        reached = carry_out(sortie, gitea, there, script, is_sandboxed, **settings)
    assert reached == (set() if is_sandboxed else tried)
    assert canaries.effects_in(host.home) == (set() if is_sandboxed else canaries.PLANTED)
