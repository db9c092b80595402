"""Edits that would otherwise do nothing, or end the service."""

import pytest

from sortie_engine import kinds
from sortie_engine.workflow.load import Source
from sortie_engine.workflow.reload import Reloader
from tests.support.workflows import try_load, workflow

A, B = "https://git.test/a.git", "https://git.test/b.git"


def texts(loaded):
    return " ".join(fault.text for fault in loaded.diagnostics)


def reload_with(folder, before, after):
    reloader = Reloader(Source(folder / "WORKFLOW.md", {}), try_load(folder, **before))
    try_load(folder, **after)
    return reloader.poll() or reloader.poll()


@pytest.mark.parametrize("kind", sorted(kinds.names("agents")))
def test_every_agent_kind_is_checked_without_a_command(tmp_path, kind):
    found = {fault.check for fault in try_load(tmp_path, agent={"kind": kind}).diagnostics}
    assert found <= {"agent.command", "agent.kind.no_tool_channel"}


@pytest.mark.parametrize("crash", [TypeError, SystemExit, RecursionError])
def test_a_check_that_raises_is_a_fault_of_the_edit(tmp_path, monkeypatch, crash):
    def check(settings):
        raise crash("no tracker-key-1")

    monkeypatch.setattr(kinds.find("agents", "codex"), "check", check)
    reload = reload_with(tmp_path, {}, {"agent": {"kind": "codex"}})
    assert reload.workflow.config.agent.kind == "claude-code"
    assert crash.__name__ in reload.workflow.fault
    assert "tracker-key-1" not in reload.workflow.fault


def test_a_workflow_that_has_never_loaded_reports_every_fault_of_an_edit(tmp_path):
    broken = {"agent": {"max_turns": "many"}}
    reload = reload_with(tmp_path, broken, broken | {"hooks": {"after_creat": "true"}})
    assert [fault.severity for fault in reload.diagnostics] == ["error", "warning"]


@pytest.mark.parametrize(
    ("edit", "keys"),
    [
        ({"server": {"port": 1, "token": "new-token-1"}}, ["server.port"]),
        ({"store": {"kind": "dynamodb", "table": "another"}}, ["store.kind", "store.table"]),
        ({"github": {"user_agent": "acme"}}, ["github.user_agent"]),
        ({"workspace": {"repo": True}, "tracker": {"api_key": "another-key-1"}}, []),
    ],
)
def test_a_reload_names_the_keys_that_wait_for_a_restart(tmp_path, edit, keys):
    reload = reload_with(tmp_path, {}, edit)
    assert (reload.workflow.fault, reload.awaiting_restart) == ("", keys)


@pytest.mark.parametrize(
    ("first", "second", "is_ignored"), [(False, B, True), (B, B, False), (B, False, False)]
)
def test_a_later_stages_own_repo_is_pointed_out(tmp_path, first, second, is_ignored):
    rules = [
        {"name": "plan", "match": {}, "repo": first, "next": "build"},
        {"name": "build", "stage": "s-build", "repo": second},
    ]
    loaded = try_load(tmp_path, workspace={"repo": A}, dispatch={"rules": rules})
    assert ("this repo is ignored" in texts(loaded)) == is_ignored


@pytest.mark.parametrize(
    ("prompt", "is_named"),
    [
        ("Connect to $DATABASE_URL.", True),
        ("Connect to ${DATABASE_URL}.", True),
        ("Use $HOME, $PWD, $SORTIE_WORKSPACE, $NPM_USER and $ANTHROPIC_MODEL, for US$5.", False),
        ("Run `PR=$(cat n); echo $PR`, and `for FILE in *; do wc $FILE; done`.", False),
        ("{{ $ID := .issue.id }}{{ $ID }}{{/* $NOTE */}} ${PORT:-80}", False),
    ],
)
def test_a_variable_that_the_agent_lacks_is_pointed_out(tmp_path, prompt, is_named):
    loaded = try_load(tmp_path, prompt, agent={"pass_env": ["NPM_*"]})
    assert loaded.workflow
    assert ("pass_env: [DATABASE_URL]" in texts(loaded)) if is_named else not texts(loaded)


def test_the_block_of_a_kind_that_is_not_used_is_pointed_out(tmp_path):
    blocks = {"codex": {"model": "gpt-5"}, "gitlab": {"user_agent": "acme"}}
    assert [fault.at for fault in try_load(tmp_path, **blocks).diagnostics] == [
        (k,) for k in blocks
    ]
    rules = [{"name": "all", "agent": "codex"}]
    assert not try_load(tmp_path, codex=blocks["codex"], dispatch={"rules": rules}).diagnostics


def test_spaces_that_cannot_be_told_apart_make_no_other_state(tmp_path):
    environ = {"SORTIE_TRACKER_ACTIVE_STATES": "To\xa0Do,\u200bIn\u202fProgress"}
    tracker = workflow(tmp_path, environ=environ).config.tracker
    assert tracker.active_states == ("To Do", "In Progress")
