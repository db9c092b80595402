"""`workspace.verify`: Sortie's own check of the work that it is about to publish."""

from tests.support.scripts import AWAIT_GATE, open_gate
from tests.support.shop import DONE, in_turns
from tests.support.waiting import until

COUNT = 'echo >> "$SORTIE_OUT/verified"\n'


def serve(shop, verify, *turns, **settings):
    workspace = {"repo": str(shop.origin), "verify": COUNT + verify}
    return shop.serve(*(f"{turn}; {DONE}" for turn in turns), workspace=workspace, **settings)


def times_verified(sortie):
    return sortie.output("verified").count("\n")


def test_a_failure_goes_back_to_the_agent_and_nothing_of_the_check_is_published(shop):
    verify = "echo changed > a; mkdir -p report; touch report/x\ncat by-hook b\ngrep right b"
    hooks = {"after_run": "echo from the hook > by-hook"}
    number = serve(shop, verify, "echo wrong > b", "echo right > b", hooks=hooks)
    shop.handed_off(number)
    assert "exit code 1" in shop.prompts()
    assert "<output>\nfrom the hook\nwrong" in shop.prompts()
    assert shop.person.files("sortie/1") == {"a": "one", "b": "right", "by-hook": "from the hook"}
    assert (times_verified(shop.sortie), len(shop.sortie.dispatches())) == (2, 1)


def test_work_that_rests_on_an_ignored_file_does_not_pass(shop):
    turns = "echo '*.ini' > .gitignore; echo 1 > my.ini", "git add -f my.ini"
    shop.handed_off(serve(shop, "cat my.ini", *turns))
    assert "Git ignores my.ini" in shop.prompts()
    assert shop.person.files("sortie/1")["my.ini"] == "1"


def test_what_a_person_has_pushed_meanwhile_is_verified_too(shop):
    number = serve(shop, 'ls >> "$SORTIE_OUT/seen"', f"touch b; {AWAIT_GATE} true")
    shop.sortie.output("pid")
    shop.person.push("sortie/1", "theirs", "x")
    open_gate(shop.sortie)
    shop.handed_off(number)
    assert shop.sortie.output("seen").split() == ["a", "b", "theirs"]


def test_it_runs_in_the_sandbox_and_within_its_time(shop):
    verify = f"test ! -e {shop.sortie.folder}/WORKFLOW.md\ntest -e quick || sleep 600"
    workspace = {"repo": str(shop.origin), "verify": verify, "verify_timeout_ms": 1000}
    shop.handed_off(shop.serve(f"touch b; {DONE}", "touch quick", workspace=workspace))
    assert shop.prompts().count("timed out") == 1
    assert shop.turns("1") == 2


def test_a_push_that_is_tried_again_does_not_verify_again(shop):
    hook = shop.on_push("echo 'permission denied' >&2; exit 1")
    number = serve(shop, "true", "touch b")
    until(lambda: shop.sortie.holds().get(number) == "push_refused")
    hook.unlink()
    until(lambda: shop.site.labels(number) == {"review"})
    assert times_verified(shop.sortie) == 1


def test_where_a_hook_publishes_it_is_told_the_result(shop):
    hooks = {
        "after_create": f"git clone -q {shop.origin} .",
        "after_run": 'echo "$SORTIE_VERIFY_STATUS" >> "$SORTIE_OUT/hook"',
    }
    workspace = {"repo": None, "verify": "test -e never"}
    shop.handed_off(number := shop.serve(f"touch b; {DONE}", workspace=workspace, hooks=hooks))
    assert shop.sortie.output("hook") == "failed\n"
    assert shop.turns(number) == 4
    shop.told_on_the_ticket(number, "This is not ready to merge")


def test_self_review_uses_the_same_command(shop):
    verdict = """echo '{"verdict": "pass"}' > .sortie/review_verdict.json"""
    shop.handed_off(serve(shop, "echo all well", "touch b", verdict, self_review={"enabled": True}))
    assert "<output>\nall well" in shop.prompts()


def test_work_that_still_fails_is_a_draft_that_is_not_merged_until_it_passes(sortie, gitea):
    turns = *(f"echo {n} > b; {DONE}" for n in range(4)), f"echo right > b; {DONE}"
    merging = {"auto_merge": {"provider": "gitea", "require_ci": False, "require_approval": False}}
    workspace = {"repo": True, "verify": "echo '``` @owner'; grep right b"}
    settings = {"workspace": workspace, "pull_request": {}, "reactions": merging}
    sortie.serve(gitea, mock={"script": in_turns(*turns)}, **settings)
    number, pull = gitea.open_issue(labels=["ready"]), 2
    until(lambda: gitea.labels(number) == {"review"}, timeout=60)
    head, body = gitea.call("GET", f"/pulls/{pull}")["head"]["sha"], gitea.pull_text(pull)[1]
    assert gitea.is_draft(pull)
    assert body.startswith("**This is not ready to merge.**")
    assert f"on {head[:10]}: failed (exit code 1)." in body
    assert sortie.output("prompts").count("exit code 1") == 3
    gitea.comment_on_pull(pull, "/sortie write the right word")
    until(lambda: gitea.call("GET", f"/pulls/{pull}")["merged"], timeout=90)
    assert ": passed in" in gitea.pull_text(pull)[1]
    assert "not ready" not in gitea.pull_text(pull)[1]
