"""Deliveries captured from real Jira sites. They lie in the folder that $CASES names."""

import json
import os
from pathlib import Path

import pytest

from sortie_engine import kinds
from sortie_engine.trackers.jira import payloads
from tests.support.workflows import workflow

FOLDER = Path(os.environ["CASES"]) / "webhooks/jira"
ACCOUNT = "5c5f880629be9642ba529340"
EXPECTED = {
    "webhook-cloud-comment-created": ("comment_created", "10040", ACCOUNT, True),
    "webhook-issue-created": ("jira:issue_created", "10040", ACCOUNT, False),
    "webhook-issue-updated-labels": ("jira:issue_updated", "10040", ACCOUNT, False),
    "webhook-issue-updated-started-working": ("jira:issue_updated", "10040", ACCOUNT, False),
    "webhook-server-issue-updated-in-progress": ("jira:issue_updated", "10300", "admin", False),
}


@pytest.fixture
def config(tmp_path):
    tracker = {"kind": "jira", "endpoint": "https://jira.example", "api_key": "a:b"}
    tracker |= {"project": "TES", "active_states": ["To Do", "In Progress"]}
    return workflow(tmp_path, tracker=tracker).config


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_each_delivery_names_its_issue(path, config):
    found = kinds.find("trackers", "jira").parse({}, path.read_bytes(), config)
    assert found.project == "TES"
    facts = found.event, *found.issue_ids, found.author.login, found.is_about_comment
    assert facts == EXPECTED[path.stem]


@pytest.mark.parametrize("name", [name for name in EXPECTED if "updated" in name])
def test_the_issue_and_the_change_inside_are_read(name, config):
    payload = json.loads((FOLDER / f"{name}.json").read_bytes())
    issue = payloads.issue(payload["issue"], "https://jira.example", config.tracker)
    assert (issue.id, issue.author.login) == EXPECTED[name][1:3]
    assert 0 < issue.updated <= payload["timestamp"]
    entry = payload["changelog"] | {"author": payload["user"], "created": issue.updated_at}
    assert [(change.kind, change.value) for change in payloads.changes(entry, {})] == (
        [("unlabeled", "bad"), ("labeled", "sad")]
        if "labels" in name
        else [("moved", "In Progress")]
    )
