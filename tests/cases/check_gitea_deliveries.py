"""Real deliveries from Gitea. They lie in the folder that $CASES names."""

import json
import os
from pathlib import Path

import pytest

from sortie_engine.trackers.gitea import KIND
from sortie_engine.workflow.schema import Config

FOLDER = Path(os.environ["CASES"]) / "webhooks/gitea"


@pytest.mark.parametrize("name", ["issues-opened", "issues-label_updated", "issue_comment-created"])
def test_each_delivery_is_authentic_and_names_its_issue(name):
    body = (FOLDER / f"{name}.body.json").read_bytes()
    sent = json.loads((FOLDER / f"{name}.headers.json").read_text())
    headers = {key.lower(): value for key, value in sent.items()}
    assert [KIND.is_authentic(headers, body, s) for s in ("sample-secret", "x")] == [True, False]
    found = KIND.parse(headers, body, Config())
    assert found.event == name.replace("-", ".")
    assert found.project == "dev/demo"
    assert found.issue_ids == ("1",)
