"""Work that was never pushed is kept, and new work starts from the right base."""

import shutil
import subprocess

import pytest

from tests.support.hosts import UID
from tests.support.scripts import AWAIT_GATE
from tests.support.shop import ASK, in_turns
from tests.support.ssh_runs import SLOW
from tests.support.waiting import until

BEGIN = "touch b; git add b; git commit -qm b; touch uncommitted"
WHOLE = {"a", "b", "uncommitted", "c"}
LOST = "work that had not been pushed"

# Nothing is lost


@pytest.mark.parametrize("then", [ASK, AWAIT_GATE], ids=["parked", "running"])
def test_work_survives_a_close_by_mistake(shop, then):
    number = shop.serve(f"{BEGIN}; {then}", "touch c")
    shop.parked(number) if then == ASK else shop.sortie.output("pid")
    shop.site.close(number)
    until(lambda: any(log["msg"].startswith("workspace kept") for log in shop.sortie.logs()))
    shop.site.reopen(number)
    shop.site.label(number, "ready")
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == WHOLE


def test_work_survives_the_loss_of_its_folder(shop):
    shop.parked(number := shop.serve(f"{BEGIN}; {ASK}", "touch c"))
    shutil.rmtree(shop.sortie.folder / "workspaces")
    shop.site.comment(number, "/sortie resume Blue")
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == WHOLE
    assert LOST not in shop.prompts()


def test_the_agent_and_the_ticket_are_told_of_work_that_is_gone(shop):
    too_large_to_copy = "head -c 50000000 /dev/urandom > large"
    shop.parked(number := shop.serve(f"{too_large_to_copy}; {ASK}", "touch c"))
    shutil.rmtree(shop.sortie.workspace(number))
    shop.site.comment(number, "/sortie resume Blue")
    shop.handed_off(number, runs=2)
    assert LOST in shop.prompts()
    shop.told_on_the_ticket(number, LOST)


def test_workspaces_default_to_the_users_state_folder(sortie, github):
    sortie.configure(github, mock={"script": 'pwd > "$SORTIE_OUT/where"'})
    del sortie.settings["workspace"]
    sortie.start()
    sortie.reconfigure()
    github.open_issue(labels=["ready"])
    sortie.instance.http.post("/api/v1/refresh")
    assert sortie.output("where").startswith(
        f"{sortie.env['HOME']}/.local/state/sortie/workspaces/"
    )


def on_the_hosts(shop):
    """Gives the repository to the hosts' user, and returns the `workspace` block."""
    subprocess.run(["chown", "-R", str(UID), shop.origin], check=True)
    shop.person.git("config", "--global", "safe.directory", "*")
    return {"repo": f"/mnt/out/{shop.origin.name}"}


@pytest.mark.timeout(400)
def test_work_follows_its_issue_to_another_host(shop, fleet):
    first, _ = fleet.add("first"), fleet.add("second")
    script = in_turns(f"{BEGIN}; {ASK}", 'touch c; echo "$SORTIE_SSH_HOST" > "$SORTIE_OUT/host"')
    fleet.serve(mock={"script": script}, workspace=on_the_hosts(shop))
    number = shop.open()
    until(lambda: "needs-human" in shop.site.labels(number), SLOW)
    first.power_off()
    shop.site.comment(number, "/sortie resume Blue")
    fleet.handed_off(number)
    assert shop.sortie.output("host") == "second\n"
    assert set(shop.person.files("sortie/1")) == WHOLE


@pytest.mark.timeout(400)
def test_a_workspace_that_a_run_elsewhere_has_replaced_is_not_used_again(shop, fleet):
    first, second = fleet.add("first"), fleet.add("second")
    script = in_turns(f"touch half_done; {AWAIT_GATE}", "touch b", "touch c")
    settings = {"workspace": on_the_hosts(shop), "worker": {"lease_ms": 6000}}
    fleet.serve(mock={"script": script}, **settings)
    number = fleet.start_gated()
    first.power_off()
    fleet.handed_off(number)
    first.boot()
    second.power_off()
    shop.again(number)
    until(lambda: "c" in shop.person.files("sortie/1"), SLOW)
    assert set(shop.person.files("sortie/1")) == {"a", "b", "c"}


# The right base


@pytest.mark.parametrize("is_renamed", [False, True])
def test_each_issue_starts_from_the_present_default_branch(shop, is_renamed):
    shop.handed_off(shop.serve("touch b"))
    shop.person.push("main", "newer", "1")
    shop.person.git("-C", shop.origin, "symbolic-ref", "HEAD", "refs/heads/main")
    if is_renamed:
        shop.person.git("push", "-q", "origin", ":trunk")
    shop.handed_off(shop.open())
    assert set(shop.person.files("sortie/2")) == {"a", "newer", "b"}


def test_an_empty_repository_holds_its_issues_until_it_has_a_commit(shop):
    empty = shop.new_repository("empty")
    number = shop.serve("touch b", workspace={"repo": str(empty)})
    until(lambda: "Push a first commit" in str(shop.sortie.state()["attention"]))
    shop.person.git("push", "-q", empty, "HEAD:refs/heads/trunk")
    until(lambda: shop.site.labels(number) == {"review"}, timeout=90)
    assert shop.turns(number) == 1


def test_a_squashed_branch_is_not_built_on_again(shop):
    shop.handed_off(number := shop.serve("echo two > a", "touch c"))
    shop.person.push("trunk", "a", "two\n")
    base = shop.person.push("trunk", "a", "three")
    shop.again(number)
    shop.handed_off(number, runs=2)
    assert shop.person.files("sortie/1.2") == {"a": "three", "c": ""}
    assert shop.person.git("rev-parse", "origin/sortie/1.2^") == base


def test_a_branch_without_work_follows_the_base(shop):
    shop.parked(number := shop.serve(ASK, "cp awaited copy"))
    shop.person.push("trunk", "awaited", "here")
    shop.site.comment(number, "/sortie resume It is merged")
    shop.handed_off(number, runs=2)
    assert shop.person.files("sortie/1")["copy"] == "here"


def test_an_agent_with_work_of_its_own_is_told_that_the_base_has_moved(shop):
    shop.parked(number := shop.serve(f"{BEGIN}; {ASK}", "touch c"))
    shop.person.push("trunk", "newer", "1")
    shop.site.comment(number, "/sortie resume Blue")
    shop.handed_off(number, runs=2)
    assert "origin/trunk has moved on" in shop.prompts()
