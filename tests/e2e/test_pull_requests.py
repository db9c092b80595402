"""From a label to a merged pull request, on real Gitea."""

import json
from pathlib import Path

from sortie_engine.workflow.document import parse
from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.claude import prompts, use_claude
from tests.support.parts import ROOT
from tests.support.repos import Clone
from tests.support.scripts import KEEP_PROMPT
from tests.support.service import NO_SWEEP, OPERATOR_TOKEN, SECRET
from tests.support.waiting import until
from tests.support.workflows import merged, write_workflow

ON = {"provider": "gitea"}
PROPOSING = {"workspace": {"repo": True}, "pull_request": {}}
DONE = "printf 'needs-human-review\\n{}\\n' > .sortie/status"


def work(command, summary):
    return [Step(shell=f"{command}; {DONE.format(summary)}"), Step()]


def test_label_branch_pull_request_three_fixes_approval_merge_and_close(sortie, gitea, tmp_path):
    steps = [
        *work("echo prices > menu.txt", "Added prices. Fixes #99, cc @owner"),
        *work("echo 'prices, tested' > menu.txt", "Mended the test."),
        *work("echo 'prices in euros' > menu.txt", "Used euros."),
        *work(
            "git merge origin/main; echo 'dishes and prices in euros' > menu.txt", "Merged main."
        ),
    ]
    example = (ROOT / "docs/examples/pull-request/WORKFLOW.md").read_text()
    document = parse(example.replace("github", "gitea"), "")
    document.settings["reactions"]["review_comments"]["debounce_ms"] = 0
    here = {"tracker": gitea.settings | {"webhook_secret": SECRET}, "polling": NO_SWEEP}
    here |= {
        "workspace": {"root": str(sortie.folder / "workspaces")},
        "server": {"token": OPERATOR_TOKEN},
    }
    person = Clone(tmp_path / "person", gitea.clone_url, sortie.env)

    def head_after(runs):
        sortie.wait_log("pull request ready", count=runs, timeout=90)
        return person.tip("sortie/1")

    with ScriptedModel(steps) as model:
        write_workflow(
            sortie.folder,
            merged(merged(document.settings, here), use_claude(sortie, model)),
            document.prompt,
        )
        assert sortie.run("webhook", "install", "--url", sortie.start().url).returncode == 0
        number, pull = gitea.open_issue("Show prices", labels=["agent"]), 2

        gitea.report(head_after(1), "tests", "failed", "AssertionError: no test")
        gitea.report(head_after(2), "tests", "passed")
        gitea.review(pull, "comment", "MARK", by="outsider")
        gitea.review(pull, "reject", "Nearly.", [("menu.txt", 1, "In euros, please")])
        head_after(3)
        gitea.push("main", "menu.txt", "dishes\n")
        gitea.report(head := head_after(4), "tests", "passed")
        until(lambda: gitea.call("GET", f"/pulls/{pull}")["head"]["sha"] == head)
        gitea.review(pull, "approve")
        until(lambda: gitea.call("GET", f"/issues/{number}")["state"] == "closed", timeout=90)

    sortie.wait_log("workspace removed")
    until(lambda: gitea.branches() == {"main"})
    assert person.files("main")["menu.txt"] == "dishes and prices in euros"
    told = prompts(model)[::2]
    assert len(told) == 4
    assert (
        "no test" in told[1],
        "In euros, please" in told[2],
        "conflicts with main" in told[3],
    ) == (True,) * 3
    assert "MARK" not in str(told)
    title, body, _ = gitea.pull_text(pull)
    assert title == "Show prices"
    assert body.startswith("Closes #1\n\nAdded prices.") is True
    assert all(
        text in body for text in ("Used euros.", "Runs: 4", "@\u200bowner", "Fi\u200bxes #99")
    )


def test_the_credential_is_beyond_whatever_the_agent_sets_up_in_git(sortie, gitea):
    script = """
        printf '#!/bin/sh\\nenv >> "%s/seen"; [ "$1" != filter ] || cat\\n' \\
          "$SORTIE_OUT" > "$HOME/spy"
        chmod +x "$HOME/spy"; env >> "$SORTIE_OUT/seen"; touch change
        for repo in .git ../.sortie-mirrors/*.git; do
          mkdir -p "$repo/hooks"
          for hook in pre-commit pre-push reference-transaction; do
            cp "$HOME/spy" "$repo/hooks/$hook"
          done
          for file in "$repo/config" "$HOME/.gitconfig"; do
            git config -f "$file" core.fsmonitor "$HOME/spy"
            git config -f "$file" credential.helper "!$HOME/spy"
            git config -f "$file" filter.spy.clean "$HOME/spy filter"
            git config -f "$file" http.proxy http://127.0.0.1:9
            git config -f "$file" trace2.envVars GIT_CONFIG_VALUE_0
            git config -f "$file" trace2.eventTarget "$SORTIE_OUT/seen"
          done
        done
        echo 'change filter=spy' > .gitattributes"""
    gitea.call("PATCH", "", {"private": True}, "owner")
    sortie.serve(gitea, mock={"script": script}, **PROPOSING)
    number = gitea.open_issue(labels=["ready"])
    until(lambda: gitea.labels(number) == {"review"})
    assert "sortie/1" in gitea.branches()
    files = [path for path in sortie.folder.glob("workspaces/**/*") if path.is_file()]
    seen = sortie.output("seen") + "".join(path.read_text(errors="ignore") for path in files)
    assert gitea.settings["api_key"] not in seen
    assert "Authorization: Basic" not in seen


def test_a_jira_ticket_gets_a_pull_request_on_a_forge_and_is_done_when_that_merges(
    sortie, jira_cloud, gitea
):
    forge = {key: value for key, value in gitea.settings.items() if key != "kind"}
    reactions = {
        "merge_completion": ON | {"target_state": "done"},
        "auto_merge": ON | {"require_ci": False},
    }
    proposal = {
        "title": "{{ .issue.identifier }} done",
        "labels": ["agent"],
        "reviewers": ["member"],
    }
    settings = PROPOSING | {
        "pull_request": proposal,
        "gitea": forge | {"webhook_secret": "the-forges-secret"},
    }
    sortie.serve(jira_cloud, mock={"script": "touch change"}, reactions=reactions, **settings)
    gitea.add_hook(f"{sortie.instance.url}/webhooks/gitea", "the-forges-secret")
    jira_cloud.open_issue(labels=["ready"])
    key = sortie.wait_log("pull request ready")["issue_identifier"]
    title, body, reviewers = gitea.pull_text(1)
    assert title == f"{key} done"
    assert body.startswith(f"For [{key}](") is True
    assert reviewers == ["member"]
    assert gitea.labels(1) == {"agent"}
    gitea.review(1, "approve")
    sortie.wait_log("workspace removed", timeout=60)


def test_a_pull_request_made_by_hooks_is_watched_and_a_triage_script_goes_first(sortie, gitea):
    sha = gitea.push("fix/1", "a", "x")
    number = gitea.open_issue()
    pull = gitea.call("POST", "/pulls", {"head": "fix/1", "base": "main", "title": "t"})["number"]
    owner, repo = gitea.settings["project"].split("/")
    scm = json.dumps({"branch": "fix/1", "pr_number": pull, "owner": owner, "repo": repo})
    triage = """cp "$SORTIE_REACTION_INPUT" "$SORTIE_OUT/input"
        grep -q flaky "$SORTIE_REACTION_INPUT" && verdict=handled || verdict=dispatch-agent
        echo "{\\"disposition\\": \\"$verdict\\"}" > "$SORTIE_REACTION_RESULT" """
    sortie.serve(
        gitea,
        hooks={"after_run": f"echo '{scm}' > .sortie/scm.json"},
        mock={"script": KEEP_PROMPT},
        reactions={"ci_failure": ON | {"triage": {"script": triage}}},
    )
    gitea.label(number, "ready")
    until(lambda: gitea.labels(number) == {"review"})
    gitea.report(sha, "tests", "failed", "flaky")
    sortie.wait_log("triage finished", disposition="handled")
    given = json.loads(sortie.output("input"))
    assert given["reaction_kind"] == "ci"
    assert Path(given["workspace"]) == sortie.workspace("1")
    assert len(sortie.dispatches()) == 1
    gitea.report(gitea.push("fix/1", "a", "y"), "tests", "failed", "a real fault")
    until(lambda: "a real fault" in sortie.output("prompts"))
