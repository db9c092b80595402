"""What is checked before a push, and who is told when one cannot be made."""

import os
import signal
import subprocess

import pytest

from tests.support.parts import part
from tests.support.repos import Clone
from tests.support.scripts import AWAIT_GATE, open_gate
from tests.support.shop import ASK, DONE, OBSTACLE, in_turns
from tests.support.waiting import until

TOKEN = "npm_0123456789abcdefghij"
WITH_THE_KEY = {"pass_env": ["MODEL_API_KEY"]}
PROPOSING = {"workspace": {"repo": True}, "pull_request": {}}
COMMIT = "git add -A; git commit -qm work"

# Nothing leaks


@pytest.mark.parametrize("hook", ["after_create", "before_run"])
def test_what_a_hook_sets_up_is_not_pushed(shop, hook):
    shop.sortie.env["NPM_TOKEN"] = TOKEN
    set_up = f"echo {TOKEN} > .env; mkdir -p node_modules/x; touch node_modules/x/index.js"
    turns = "echo no-change-needed > .sortie/status", f"touch b; {COMMIT}"
    shop.handed_off(number := shop.serve(*turns, hooks={hook: set_up}))
    assert "sortie" not in shop.person.git("ls-remote", "origin")
    shop.again(number)
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a", "b"}


def test_sorties_commit_passes_the_repositorys_hooks(shop):
    hooks = """
        printf '#!/bin/sh\\n! git diff --cached --name-only | grep scratch.env\\n' \\
          > .git/hooks/pre-commit
        printf '#!/bin/sh\\necho "\\nChecked" >> "$1"\\n' > .git/hooks/commit-msg
        chmod +x .git/hooks/*"""
    work = f"touch b scratch.env nohup.out; {DONE}"
    shop.handed_off(shop.serve(work, "rm scratch.env", hooks={"after_create": hooks}))
    assert "scratch.env" in shop.prompts().partition(OBSTACLE)[2]
    assert set(shop.person.files("sortie/1")) == {"a", "b"}
    assert "Checked" in shop.person.git("log", "-1", "origin/sortie/1")
    assert len(shop.sortie.dispatches()) == 1


@pytest.mark.parametrize(
    "leak",
    [
        f'echo "$MODEL_API_KEY" > key; {COMMIT}; rm key; touch b; {COMMIT}',
        'touch b; git add b; git commit -qm "Use $MODEL_API_KEY"',
        'touch b "$MODEL_API_KEY"',
    ],
    ids=["removed again", "message", "name"],
)
def test_a_secret_in_any_commit_goes_back_to_the_agent(shop, leak):
    shop.sortie.env["MODEL_API_KEY"] = TOKEN
    mend = "git reset -q --hard origin/trunk; git clean -qf; touch b"
    shop.handed_off(shop.serve(leak, mend, agent=WITH_THE_KEY))
    assert "A secret, $MODEL_API_KEY, is in" in shop.prompts()
    assert TOKEN not in shop.all_on_the_remote()
    assert set(shop.person.files("sortie/1")) == {"a", "b"}


def test_a_value_that_the_base_holds_is_no_secret(shop):
    shop.sortie.env["SAMPLE_API_KEY"] = TOKEN
    shop.person.push("trunk", "sample", TOKEN)
    shop.handed_off(number := shop.serve("cp sample copy; echo more >> copy"))
    assert shop.turns(number) == 1


def test_a_secret_in_a_question_is_kept_off_the_ticket(shop):
    shop.sortie.env["MODEL_API_KEY"] = TOKEN
    ask = 'printf "blocked\\nIs $MODEL_API_KEY right?" > .sortie/status'
    number = shop.serve(ask, agent=WITH_THE_KEY, notifications=[{"kind": "tracker_status"}])
    shop.told_on_the_ticket(number, "right?")
    assert "Is [redacted] right?" in "".join(shop.site.comments(number))


def test_a_commit_that_a_person_removed_by_force_stays_removed(shop):
    number = shop.serve(f"touch b; {COMMIT}; touch leaked; {COMMIT}", "touch c")
    shop.handed_off(number)
    shop.person.git("push", "-qf", "origin", f"{shop.person.tip('sortie/1')}^:refs/heads/sortie/1")
    shop.again(number)
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a", "b", "c"}
    assert "leaked" not in shop.person.git("log", "--name-only", "origin/sortie/1")


# Nothing is pushed broken, or left out

NEST = "mkdir app; touch app/b; git -C app init -q; git -C app add b; git -C app commit -qm b"
CONFLICTING = (
    f"git checkout -qb side; echo x > a; {COMMIT}; git checkout -q -; echo y > a; {COMMIT}"
)
DROP_SIDE = "git branch -D side"


@pytest.mark.parametrize(
    ("work", "told", "mend", "pushed"),
    [
        (NEST, "app is a Git repository", "rm -rf app/.git", {"a", "app/b"}),
        (
            "git worktree add -q .claude/worktrees/w; touch .claude/worktrees/w/b",
            "has work that would not be published",
            "touch b; git worktree remove -f .claude/worktrees/w",
            {"a", "b"},
        ),
        ("touch b; git stash -qu; touch c", "stashed", "git stash pop", {"a", "b", "c"}),
        (
            f"git checkout -qb side; touch b; {COMMIT}; git checkout -q -; touch c",
            "lacks commits of the branch side",
            "git merge -q side",
            {"a", "b", "c"},
        ),
        (
            f"{CONFLICTING}; git rebase side; true",
            "A rebase is unfinished",
            f"git rebase --abort; {DROP_SIDE}",
            {"a"},
        ),
        (
            f"{CONFLICTING}; git merge side; true",
            "A conflict is unresolved in a",
            f"echo z > a; {COMMIT}",
            {"a"},
        ),
        (
            f"git checkout -q --detach; touch b; {COMMIT}; git checkout -q -; touch c",
            "commits on a detached HEAD",
            "git merge -q $(grep -o 'up to [0-9a-f]*' $SORTIE_PROMPT_FILE | cut -c7-)",
            {"a", "b", "c"},
        ),
        (
            f"touch b; {COMMIT}; git tag kept; git reset -q --hard HEAD^; touch c",
            "commits under a tag",
            "git merge -q kept",
            {"a", "b", "c"},
        ),
        (
            "git update-index --assume-unchanged a; echo two > a",
            "told to overlook changes to a",
            "git update-index --no-assume-unchanged a",
            {"a"},
        ),
        (
            "touch b; git add -f .sortie b; git commit -qm work",
            "has .sortie/mcp.json",
            "git reset -q HEAD^",
            {"a", "b"},
        ),
        (
            "git worktree add -q /tmp/w; touch /tmp/w/b c",
            "/tmp/w has work that would not be published",
            "mv /tmp/w/b .; git worktree remove /tmp/w",
            {"a", "b", "c"},
        ),
        (
            "mkdir d; touch d/b HEAD; chmod 0 d",
            "open directory",
            "chmod 700 d",
            {"a", "d/b", "HEAD"},
        ),
        (
            "touch b c; echo b >> .git/info/exclude",
            "ignores the new b",
            "git add -f b",
            {"a", "b", "c"},
        ),
        ("git init -q empty; touch b", "git add", "rm -rf empty", {"a", "b"}),
    ],
    ids=[
        *("nested", "work tree", "stash", "branch", "rebase", "merge", "detached", "tag"),
        *("overlooked", "control file", "tree in /tmp", "unreadable", "excluded", "add fails"),
    ],
)
def test_work_that_is_not_whole_goes_back_to_the_agent(shop, work, told, mend, pushed):
    shop.handed_off(shop.serve(f"{work}; {DONE}", mend))
    assert told in shop.prompts().partition(OBSTACLE)[2]
    assert set(shop.person.files("sortie/1")) == pushed
    assert len(shop.sortie.dispatches()) == 1


def test_conflict_markers_are_found_after_another_repair(shop):
    careless = f"git stash drop; {CONFLICTING}; git merge side; {COMMIT}"
    shop.handed_off(shop.serve("touch b; git stash -qu; touch c", careless, "echo z > a"))
    assert "Conflict markers are in a" in shop.prompts()
    assert shop.person.files("sortie/1")["a"] == "z"


def test_a_file_that_a_new_gitignore_exposes_goes_back_to_the_agent(shop):
    shop.person.push("trunk", ".gitignore", ".env\n")
    shop.handed_off(shop.serve("touch .env; echo x > .gitignore", "echo .env >> .gitignore"))
    assert set(shop.person.files("sortie/1")) == {"a", ".gitignore"}


def test_a_removed_file_that_an_amend_has_kept_goes_back_to_the_agent(shop):
    amend = f"git reset -q --soft HEAD^; touch c; {AWAIT_GATE}"
    number = shop.serve(f"touch b; {COMMIT}; echo x > leaked; {COMMIT}", amend, "git rm -f leaked")
    shop.handed_off(number)
    shop.again(number)
    shop.sortie.output("pid")
    shop.person.git("push", "-qf", "origin", f"{shop.person.tip('sortie/1')}^:refs/heads/sortie/1")
    open_gate(shop.sortie)
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a", "b", "c"}


def test_a_commit_that_the_agent_dropped_before_a_question_stays_dropped(shop):
    turns = f"touch b; {COMMIT}; touch wrong; {COMMIT}", f"git reset -q --hard HEAD^; {ASK}"
    shop.handed_off(number := shop.serve(*turns, "touch c"))
    shop.again(number)
    shop.parked(number)
    shop.site.comment(number, "/sortie resume Yes")
    shop.handed_off(number, runs=3)
    assert set(shop.person.files("sortie/1")) == {"a", "b", "c"}


def test_an_agent_may_drop_all_of_its_pushed_work(shop):
    shop.handed_off(number := shop.serve("touch wrong", "git reset -q --hard origin/trunk"))
    shop.again(number)
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a"}


def test_commits_that_change_nothing_together_are_not_pushed(shop):
    undone = f"touch b; {COMMIT}; git revert -n HEAD; {COMMIT}"
    shop.handed_off(shop.serve(f"{undone}; echo no-change-needed > .sortie/status"))
    assert "sortie" not in shop.person.git("ls-remote", "origin")


def test_a_clone_that_the_agent_has_made_shallow_is_published(shop):
    shop.person.push("trunk", "a", "two")
    shop.handed_off(number := shop.serve("git fetch -q --depth=1 origin trunk; touch b"))
    assert shop.turns(number) == 1


def test_a_deleted_repository_is_named_and_its_work_reported_as_lost(shop):
    number = shop.serve("touch b; rm -rf .git", "", "", "", "touch c")
    assert "repository has been deleted" in shop.parked(number)["statement"]
    shop.site.comment(number, "/sortie resume")
    shop.told_on_the_ticket(number, "work that had not been pushed")
    assert list(shop.sortie.folder.glob("workspaces/.sortie-set-aside/*/b"))


def test_an_obstacle_that_the_agent_leaves_is_put_on_the_ticket(shop):
    number = shop.serve(f"{NEST}; {DONE}")
    assert shop.parked(number)["reason"] == "publish_failed"
    shop.told_on_the_ticket(number, "app is a Git repository")
    assert (shop.turns(number), len(shop.sortie.dispatches())) == (4, 1)


def test_a_submodule_is_fetched_and_a_commit_inside_it_is_not_published(shop):
    library = shop.new_repository("library")
    Clone(shop.folder / "library-clone", library, shop.sortie.env).push("trunk", "lib", "code")
    shop.person.git("-c", "protocol.file.allow=always", "submodule", "add", "../library", "sub")
    shop.person.push("trunk", "a", "two")
    work = f"cp sub/lib copy; (cd sub; echo more > lib; {COMMIT}); {DONE}"
    shop.handed_off(shop.serve(work, "git -C sub checkout -q HEAD^"))
    assert "The submodule sub is at a commit that its server does not have" in shop.prompts()
    shop.person.tip("sortie/1")
    assert shop.person.git("diff", "--name-only", "origin/trunk", "origin/sortie/1") == "copy"
    assert shop.person.git("show", "origin/sortie/1:copy") == "code"


def test_git_lfs_content_is_fetched_and_uploaded(sortie, gitea, tmp_path):
    sortie.env["PATH"] += f":{part('Git LFS').parent}"
    gitea.call("PATCH", "", {"private": True}, "owner")
    url = gitea.clone_url.replace("://", f"://bot:{gitea.settings['api_key']}@")
    person = Clone(tmp_path / "person", url, sortie.env)
    person.git("lfs", "install", "--local")
    person.push("main", ".gitattributes", "*.png filter=lfs diff=lfs merge=lfs -text\n")
    person.push("main", "old.png", "an old picture")
    script = "{ cat old.png; echo ', retouched'; } > new.png"
    sortie.serve(gitea, mock={"script": script}, **PROPOSING)
    number = gitea.open_issue(labels=["ready"])
    until(lambda: gitea.labels(number) == {"review"})
    assert person.files("sortie/1")["new.png"].startswith("version https://git-lfs")
    person.git("checkout", "-q", "origin/sortie/1")
    assert (person.folder / "new.png").read_text() == "an old picture, retouched\n"


def test_sorties_commit_is_signed_like_the_agents(shop):
    unsigned, key = shop.person.push("other", "theirs", "1"), shop.folder / "signing"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    for setting in (("gpg.format", "ssh"), ("user.signingKey", key), ("commit.gpgSign", "true")):
        shop.person.git("config", "--global", *setting)
    shop.handed_off(shop.serve(f"git merge -q origin/other; touch b; {COMMIT}; touch c"))
    tip = shop.person.tip("sortie/1")
    assert all("gpgsig" in shop.person.git("cat-file", "-p", each) for each in (tip, f"{tip}^"))
    assert shop.person.git("rev-parse", f"{tip}^^") == unsigned


# Faults go to whoever can mend them


def test_the_remotes_refusal_of_a_file_goes_back_to_the_agent(shop):
    shop.on_push(
        'read old new ref; ! git ls-tree "$new" | grep -q dump || { echo dump is big; exit 1; }'
    )
    shop.handed_off(shop.serve("touch b dump", "rm dump"))
    assert "dump is big" in shop.prompts()
    assert set(shop.person.files("sortie/1")) == {"a", "b"}
    assert len(shop.sortie.dispatches()) == 1


def test_a_push_that_only_the_operator_can_allow_costs_no_second_turn(shop):
    hook = shop.on_push("echo Permission denied; exit 1")
    number = shop.serve(f"touch b; {DONE}")
    (item,) = until(lambda: shop.sortie.state()["attention"])
    assert "Permission denied" in str(item)
    hook.unlink()
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a", "b"}
    assert shop.turns(number) == 1


def test_a_runner_that_dies_after_the_agent_is_done_costs_no_second_turn(shop):
    hook = f'[ -e "$SORTIE_OUT/pid" ] || {{ echo $PPID > "$SORTIE_OUT/runner"; {AWAIT_GATE}\n}}'
    work = "touch b; printf 'needs-human-review\\nAdded b' > .sortie/status"
    number = shop.serve(work, hooks={"after_run": f"{hook}; touch formatted"})
    shop.sortie.output("pid")
    os.kill(int(shop.sortie.output("runner")), signal.SIGKILL)
    shop.handed_off(number, runs=2)
    assert set(shop.person.files("sortie/1")) == {"a", "b", "formatted"}
    assert shop.turns(number) == 1
    assert "Added b" in shop.sortie.instance.http.get(f"/api/v1/{number}").text


def test_a_token_that_may_not_push_is_found_before_an_agent_starts(sortie, gitea, gitea_server):
    token = gitea_server.new_token("bot", ["read:repository", "write:issue", "read:user"])
    sortie.serve(gitea, tracker={"api_key": token}, mock={"script": in_turns()}, **PROPOSING)
    gitea.open_issue(labels=["ready"], by="owner")
    until(lambda: "would refuse a push" in str(sortie.state()["attention"]))
    assert not (sortie.out / "prompts").exists()


def test_an_account_that_may_not_push_is_found_before_an_agent_starts(sortie, gitea):
    """Gitea lets a reader's trial push pass, since readers may open pull requests by pushing."""
    gitea.call("PUT", "/collaborators/bot", {"permission": "read"}, "owner")
    sortie.serve(gitea, mock={"script": in_turns("touch b")}, **PROPOSING)
    number = gitea.open_issue(labels=["ready"], by="owner")
    sortie.wait_log("agent held", reason="repository_fault")
    until(lambda: "account write access" in str(sortie.state()["attention"]))
    assert sortie.logs("turn started") == []

    gitea.call("PUT", "/collaborators/bot", {"permission": "admin"}, "owner")
    until(lambda: "review" in gitea.labels(number), timeout=60)


def test_a_retrys_prompt_says_why_the_last_try_failed(shop):
    shop.handed_off(shop.serve("echo out of cheese >&2; exit 1", "touch b"), runs=2)
    assert "out of cheese" in shop.prompts().partition("The last attempt failed")[2]


@pytest.mark.parametrize("damaged", ["HEAD", "refs/heads/trunk", "objects"])
def test_a_damaged_mirror_is_cloned_again(shop, damaged):
    shop.handed_off(shop.serve("touch b"))
    (mirror,) = shop.sortie.folder.glob("workspaces/.sortie-mirrors/*.git")
    files = (mirror / damaged).rglob("*") if damaged == "objects" else [mirror / damaged]
    for file in [file for file in files if not file.is_dir()]:
        file.unlink(missing_ok=True)  # An object may be linked to a workspace's.
        file.touch()
    shop.handed_off(second := shop.open())
    assert len(shop.sortie.dispatches(issue_id=second)) == 1


def test_a_push_that_hangs_holds_up_no_other_issue_and_can_be_stopped(shop):
    shop.on_push(f'grep -q sortie/1 || exit 0\nSORTIE_OUT="{shop.sortie.out}"\n{AWAIT_GATE}')
    first = shop.serve("touch b")
    shop.sortie.output("pid")
    shop.handed_off(shop.open())
    shop.site.close(first)
    shop.sortie.wait_log("worker exiting", issue_id=first)
    open_gate(shop.sortie)
    assert "sortie/1" not in shop.person.git("ls-remote", "origin")


def test_work_waits_for_room_on_a_disk_that_another_agent_has_filled(shop, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", disk]).returncode:
        pytest.skip("a file system cannot be mounted here")
    try:
        fill = "[ $SORTIE_ISSUE_ID != 1 ] || [ -e b ] || { touch b; cat /dev/zero > .git/filler; }"
        first = shop.serve(f"{fill} && touch b", "true", workspace={"root": str(disk)})
        until(lambda: "Make room there" in str(shop.sortie.state()["attention"]))
        bystanders = [shop.open(), shop.open()]
        until(lambda: all(shop.sortie.holds().get(n) == "disk_full" for n in bystanders))
        assert [shop.turns(number) for number in bystanders] == [0, 0]
        subprocess.run(["mount", "-o", "remount,size=2g", disk], check=True)
        for number in (first, *bystanders):
            until(lambda number=number: shop.site.labels(number) == {"review"}, timeout=90)
        assert [shop.turns(number) for number in bystanders] == [1, 1]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
