"""Hooks, workspaces, evidence and self-review."""

import json

import pytest

from tests.support.scripts import KEEP_PROMPT
from tests.support.waiting import until

REPOSITORY = "git init -q . && echo one > a && git add a && git commit -qm start"
SCM = json.dumps({"branch": "b", "sha": "1", "pr_number": 7, "owner": "acme", "repo": "shop"})
LEAVE_SCM = f"mkdir -p .sortie && echo '{SCM}' > .sortie/scm.json"


def test_hooks_run_in_order_and_the_workspace_goes_when_the_issue_is_closed(sortie, github):
    names = ("after_create", "before_run", "after_run", "before_remove")
    line = 'echo "{} $SORTIE_ISSUE_IDENTIFIER $SORTIE_RUN_OUTCOME" >> "$SORTIE_OUT/hooks"'
    line += '; [ "$PWD" = "$SORTIE_WORKSPACE" ]'
    sortie.serve(github, hooks={name: line.format(name) for name in names})
    number = github.open_issue(labels=["ready"])
    until(lambda: github.labels(number) == {"review"})
    assert sortie.workspace(number).is_dir()
    sortie.instance.stop()
    github.close(number)
    sortie.start()
    sortie.wait_log("workspace removed")
    assert (
        sortie.output("hooks")
        == "after_create 1 \nbefore_run 1 \nafter_run 1 succeeded\nbefore_remove 1 \n"
    )
    assert sortie.workspace(number).exists() is False
    assert sortie.logs("hook failed") == []


@pytest.mark.parametrize("failure", ["echo no network; exit 3", "echo no network; sleep 600"])
def test_after_a_failed_after_create_the_retry_starts_empty(sortie, github, failure):
    script = (
        f'[ -z "$(ls -A)" ] || exit 9; touch half; if [ "$SORTIE_ATTEMPT" = 0 ]; then {failure}; fi'
    )
    sortie.serve(
        github,
        hooks={"after_create": script, "after_run": "exit 1", "timeout_ms": 1500},
        agent={"max_retry_backoff_ms": 10},
    )
    number = github.open_issue(labels=["ready"])
    until(lambda: github.labels(number) == {"review"})
    assert [(r["hook"], r["hook_output"]) for r in sortie.logs("hook failed")] == [
        ("after_create", "no network\n"),
        ("after_run", ""),
    ]


def test_a_linked_workspace_or_status_file_is_not_followed(sortie, github, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "status").write_text("blocked\nsecret")
    sortie.workspace("1").parent.mkdir()
    sortie.workspace("1").symlink_to(tmp_path / "elsewhere")
    sortie.serve(github, mock={"script": f"ln -s {tmp_path}/status .sortie/status"})
    linked, plain = (github.open_issue(labels=["ready"]) for _ in range(2))
    until(lambda: github.labels(plain) == {"review"} and "needs-human" in github.labels(linked))
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_identifiers_that_clash_or_climb_get_folders_of_their_own(sortie):
    names = ("A/1", "A_1", "../up")
    (sortie.folder / "issues.json").write_text(
        json.dumps([{"id": n, "identifier": n, "title": "t", "state": "ready"} for n in names])
    )
    sortie.configure(
        None,
        tracker={"kind": "file"},
        file={"path": "issues.json"},
        mock={"script": "echo $SORTIE_ISSUE_ID >> owner"},
    )
    assert sortie.run("--once").returncode == 0
    owners = [path.read_text() for path in sortie.folder.glob("workspaces/*/owner")]
    assert sorted(owners) == sorted(f"{name}\n" for name in names)


@pytest.mark.parametrize(
    ("hooks", "script", "is_work"),
    [
        ({}, "echo two > a", True),
        ({}, "mkdir 'd é' && touch 'd é/new'", True),
        ({"after_run": "git commit -q --allow-empty -m done"}, "true", True),
        ({"before_run": "echo two > a"}, "echo three > a", True),
        ({}, LEAVE_SCM, True),
        ({"before_run": "echo two > a"}, "git add a", False),
        ({}, "echo two > a && git checkout -q a", False),
        ({"before_run": LEAVE_SCM}, "true", False),
    ],
    ids=[
        "edit",
        "new file",
        "hook commit",
        "edit of an edit",
        "push",
        "older edit",
        "reverted",
        "older push",
    ],
)
def test_only_what_this_run_changed_is_evidence(sortie, github, hooks, script, is_work):
    github.open_issue(labels=["ready"])
    sortie.configure(github, hooks={"after_create": REPOSITORY, **hooks}, mock={"script": script})
    log = sortie.run("--once").stderr
    assert (github.labels("1") == {"review"}) == is_work
    assert ("handoff withheld" in log) == (not is_work)


def test_self_review_sees_the_commit_and_the_failing_check_then_passes(sortie, github):
    script = (
        KEEP_PROMPT
        + """
        case "$(head -c 6 "$SORTIE_PROMPT_FILE")" in
          Review) [ -e mended ] && v=pass || v=iterate
                  echo "{\\"verdict\\": \\"$v\\", \\"summary\\": \\"Said $v\\"}" \\
                    > .sortie/review_verdict.json;;
          Mend*) touch mended;;
          *) echo two > a && git commit -qam two && echo needs-human-review > .sortie/status;;
        esac"""
    )
    after_run = """echo "$SORTIE_SELF_REVIEW_STATUS" |
        cat - "$SORTIE_SELF_REVIEW_SUMMARY_PATH" > "$SORTIE_OUT/review" """
    review = {
        "enabled": True,
        "verification_commands": ["ls mended", "sleep 600"],
        "verification_timeout_ms": 1000,
    }
    sortie.serve(
        github,
        hooks={"after_create": REPOSITORY, "after_run": after_run},
        mock={"script": script},
        self_review=review,
    )
    number = github.open_issue(labels=["ready"])
    until(lambda: github.labels(number) == {"review"})
    for expected in (
        "-one\n+two",
        "`ls mended`: exit code 2",
        "`sleep 600`: timed out",
        "Said iterate",
    ):
        assert expected in sortie.output("prompts")
    assert sortie.output("review").startswith("passed\n# Self-review")
    assert "Verdict: pass. Said pass" in sortie.output("review")
