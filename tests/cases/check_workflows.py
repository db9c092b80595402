"""Upstream's own workflows. They lie in the folder that $CASES names."""

import os
from pathlib import Path

import pytest

from sortie_engine.workflow.load import Source, load

FOLDER = Path(os.environ["CASES"]) / "workflows"
NAMES = sorted(
    str(path.relative_to(FOLDER))
    for path in FOLDER.rglob("*.md")
    if path.read_text().startswith("---")
)
VARIABLES = {
    "SORTIE_JIRA_ENDPOINT": "https://acme.atlassian.net",
    "SORTIE_JIRA_API_KEY": "bot@example.com:dummy-token",
    "SORTIE_JIRA_PROJECT": "SHOP",
    "SORTIE_GITHUB_PROJECT": "acme/shop",
    "SORTIE_GITHUB_TOKEN": "dummy-token",
    "GITHUB_TOKEN": "dummy-token",
    "SORTIE_WORKSPACE_ROOT": "/srv/sortie/workspaces",
}


def diagnostics(name, **more):
    return load(Source(FOLDER / name, VARIABLES | more)).diagnostics


@pytest.mark.parametrize("name", [name for name in NAMES if name != "ssh.md"])
def test_a_sound_workflow_validates(name):
    expected = {
        "upstream-test.md": [("warning", "agent.kind.no_tool_channel")],  # Its agent is a mock.
        "upstream-codex.md": [("warning", "ineffective_setting")],  # skip_git_repo_check
        "upstream-claude.md": [("warning", "sandbox.hook_runs_project_code")],  # make fmt
    }.get(name, [])
    assert [(fault.severity, fault.check) for fault in diagnostics(name)] == expected


def test_the_ssh_example_lacks_a_login_and_names_a_variable_that_does_not_exist():
    assert {"tracker.endpoint", "tracker.api_key"} <= {d.check for d in diagnostics("ssh.md")}
    login = {
        "SORTIE_TRACKER_ENDPOINT": VARIABLES["SORTIE_JIRA_ENDPOINT"],
        "SORTIE_TRACKER_API_KEY": VARIABLES["SORTIE_JIRA_API_KEY"],
    }
    (fault,) = diagnostics("ssh.md", **login)
    assert "issue_body" in fault.text
