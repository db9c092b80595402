"""Tracker kinds that come from another package."""

import json
import subprocess
import sys

from sortie_engine.workflow.document import parse
from tests.support.waiting import until

# A forge of its own name, which speaks Gitea's protocol so that Gitea can stand in for it.
_FORGE = """
import pathlib
from sortie_engine.control.ports.tracker import InitDefaults
from sortie_engine.trackers.gitea import GiteaKind

class Kind(GiteaKind):
    is_forge, menu_order = True, 100
    init_defaults = InitDefaults(host_keyword="acme", api_path="/rest", block={"user_agent": "a"})
    def open_forge(self, context):
        pathlib.Path("forge-opened-for").write_text(context.config.tracker.project)
        return super().open_forge(context)

KIND = Kind()
"""
# It has only what the first release asked of a kind, and inherits no default.
_BARE = """
from sortie_engine.control.ports.tracker import Tracker
from sortie_engine.core.issue import Actor, Issue

class Acme(Tracker):
    state = "ready"
    async def issue(self, issue_id):
        return Issue("1", "A-1", "Title", self.state, Actor("a", access="write"), comment_count=0)
    async def active_issues(self):
        return [await self.issue("1")]
    async def move(self, issue, state):
        self.state = state

class Kind:
    def check(self, config, environ):
        return ()
    def open(self, context):
        return Acme()

KIND = Kind()
"""


def install(sortie, tmp_path, source):
    (metadata := tmp_path / "plugin/acme-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[sortie.trackers]\nacme = acme:KIND\n")
    (tmp_path / "plugin/acme.py").write_text(source)
    sortie.env["PYTHONPATH"] = str(tmp_path / "plugin")


def written_settings(sortie):
    return parse((sortie.folder / "WORKFLOW.md").read_text(), "").settings


def test_a_plug_in_forge_opens_the_pull_request(sortie, gitea, tmp_path):
    install(sortie, tmp_path, _FORGE)
    number = gitea.open_issue("Show the price", labels=["ready"])
    sortie.configure(
        gitea,
        tracker={"kind": "acme"},
        workspace={"repo": True},
        pull_request={},
        reactions={"ci_failure": {"provider": "acme"}},
        mock={"script": "echo 5 > price"},
    )
    sortie.start()
    until(lambda: gitea.labels(number) == {"review"})
    assert (sortie.folder / "forge-opened-for").read_text() == gitea.settings["project"]
    assert "Show the price" in gitea.pull_text(2)[0]


def test_init_recognises_a_plug_in_forge_by_its_remote(sortie, tmp_path):
    install(sortie, tmp_path, _FORGE)
    assert sortie.run("init", "--repo", "https://code.acme.test/a/shop.git").returncode == 0
    settings = written_settings(sortie)
    assert settings["tracker"]["kind"] == "acme"
    assert settings["tracker"]["endpoint"] == "https://code.acme.test/rest"
    assert settings["acme"] == {"user_agent": "a"}
    assert settings["reactions"]["ci_failure"] == {"provider": "acme"}
    sortie.env["SORTIE_TRACKER_TOKEN"] = "tracker-token-1"
    assert sortie.run("validate").stderr == ""


def test_a_kind_with_none_of_the_newer_members_is_offered_by_init_and_runs(sortie, tmp_path):
    install(sortie, tmp_path, _BARE)
    assert "[github|gitlab|gitea|jira|linear|file|acme]" in sortie.run("init", "--help").stdout
    done = sortie.run("init", "--tracker", "acme", "--project", "shop")
    assert 'Give an issue the state "agent".' in done.stdout
    assert written_settings(sortie)["tracker"]["project"] == "shop"

    sortie.configure(None, tracker={"kind": "acme"})
    assert "handoff transition succeeded" in sortie.run("--once").stderr
    sortie.configure(None, tracker={"kind": "acme"}, reactions={"ci_failure": {"provider": "acme"}})
    assert 'there is no forge "acme"' in sortie.run("validate").stderr


def test_a_plug_in_that_cannot_be_imported_does_not_break_init(sortie, tmp_path):
    install(sortie, tmp_path, "import a_package_that_is_missing")
    assert sortie.run("init", "--tracker", "file").returncode == 0


def test_loading_a_workflow_imports_only_the_kinds_that_it_uses(sortie, github):
    sortie.configure(
        github, workspace={"repo": True}, reactions={"ci_failure": {"provider": "github"}}
    )
    script = (
        "import json, pathlib, sys; from sortie_engine.workflow.load import Source, load;"
        " assert load(Source(pathlib.Path('WORKFLOW.md'), {})).workflow;"
        " print(json.dumps(list(sys.modules)))"
    )
    argv = [sys.executable, "-c", script]
    imported = json.loads(subprocess.check_output(argv, cwd=sortie.folder, env=sortie.env))
    kinds = ("file", "gitea", "github", "gitlab", "jira", "linear")
    assert [kind for kind in kinds if f"sortie_engine.trackers.{kind}" in imported] == ["github"]
