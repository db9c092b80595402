"""One issue's story: what its agent, its people and its remote do, and what must hold after it.

The mock agent only shows its prompt and waits, and the story acts in the workspace meanwhile.
Every file has a name of its own and holds that name, so it can be looked for anywhere.
"""

import hashlib
import re
import shutil
import subprocess
import threading
from dataclasses import dataclass

import psutil

from tests.support.repos import Clone
from tests.support.waiting import until

SECRET, REFUSED = "dummy-5f1c9e7a3b8d4c26e0a1", "content-that-the-remote-refuses"
AGENT = """turn="$SORTIE_OUT/$SORTIE_ISSUE_ID-$$"
[ -n "$DEPLOY_TOKEN" ] || exit 9
cp "$SORTIE_PROMPT_FILE" "$turn"; mv "$turn" "$turn.prompt"
until [ -e "$turn.end" ]; do sleep 0.05; done; . "$turn.end"
"""
PRE_RECEIVE = f"""#!/bin/sh
while read old new ref; do
  stem=${{ref##*/}}
  if [ -e "closed-${{stem%.*}}" ]; then echo "Permission denied to everybody"; exit 1; fi
  if git log -p "$new" --not --all | grep -q {REFUSED}; then echo "Bad content"; exit 1; fi
done
"""
_OBSTACLE = "Your work could not be published"
_DONE = "mkdir -p .sortie; echo needs-human-review > .sortie/status"
_AGENT_STEPS = (
    *("write", "commit") * 3,
    *("amend", "stash", "branch", "switch_away", "detach", "merge", "rebase", "half_rebase"),
    *("reset_soft", "reset_hard", "nest", "refused_content"),
    *("write_secret", "commit_secret", "commit_and_remove_secret"),
)
_PEOPLE_STEPS = ("push_branch", "push_branch", "push_base", "remove_by_force", "squash_merge")
_CRASHES = ("exit_1", "agent_killed", "runner_killed", "machine_lost")
_SECRET_STEPS = {"write_secret", "commit_secret", "commit_and_remove_secret"}
_CAUSES = {  # What Sortie may name as a cause, and the steps that can bring it about.
    "rebase is unfinished": {"half_rebase"},
    "stashed changes": {"stash"},
    "lacks commits of the branch": {"branch", "switch_away", "detach", "half_rebase"},
    "Git repository or work tree of its own": {"nest"},
    "A secret": _SECRET_STEPS,
    "Bad content": {"refused_content"},
    "removed or merged on the remote": {"remove_by_force", "squash_merge"},
    "do not merge it": {"remove_by_force", "squash_merge"},
    "would bring back": {"remove_by_force", "squash_merge"},
    "commits on a detached HEAD": {"detach"},
}
_RELEASES_MAX, _TURNS_MAX, _WAIT_S = 3, 40, 20


@dataclass(frozen=True)
class Round:
    """From a person's request until a handoff or a park. A crash makes it several runs."""

    before: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()
    leaves_lock: bool = False
    mends: bool = True
    outage: str = ""


def draw(random):
    rounds = []
    for _ in range(random.randint(1, 3)):
        steps = random.choices(_AGENT_STEPS, k=random.randint(1, 5))
        for kind, chance in ((_PEOPLE_STEPS, 0.5), (_PEOPLE_STEPS, 0.2), (_CRASHES, 0.3)):
            if random.random() < chance:
                steps.insert(random.randint(0, len(steps)), random.choice(kind))
        between = (*_PEOPLE_STEPS, "delete_workspace", "delete_workspace", "close_and_reopen")
        before = random.sample(between, k=random.randint(0, 3)) if rounds else ()
        (outage,) = random.choices(("", "passes", "outlasts the workspace"), (12, 1, 1))
        leaves_lock, mends = random.random() < 0.2, random.random() < 0.65
        rounds.append(Round(tuple(before), ("write", *steps), leaves_lock, mends, outage))
    return rounds


class Story:
    _base_lock = threading.Lock()

    def __init__(self, sortie, github, origin, rounds):
        self._sortie, self._github, self._origin, self._rounds = sortie, github, origin, rounds
        self.number = github.open_issue()
        self._folder = sortie.workspace(self.number)
        self._person = Clone(origin.with_name(f"person-{self.number}"), origin, sortie.env)
        self._outage = origin / f"closed-{self.number}"
        self.told, self._taken = [], set()
        self._names = (f"issue{self.number}-{n}" for n in range(1000))
        self._owed = set()  # The agent's files, less those that it or a person threw away.
        self._theirs = {}  # People's commits on the branch, with the file of each.
        self._on_base, self._squashed = set(), set()
        self._removed_commits, self._removed_files = set(), set()
        self._must_hear = []  # What the next prompt has to say.
        self._destroyed, self._losses, self._turns = "", 0, 0

    def play(self):
        for planned in self._rounds:
            is_handed_off = self._play(planned)
        for _ in range(_RELEASES_MAX):
            is_handed_off = is_handed_off or self._play(Round())
        assert is_handed_off, "an agent that mends as it is told never gets its work published"

    def _play(self, planned):
        self.told.append(f"-- {planned}")
        for step in planned.before:
            self._take(step)
        self._ask_for_work()
        steps = list(planned.steps)
        self._turn(until(self._prompt_file, _WAIT_S), planned, steps)
        while (event := until(self._next_event, _WAIT_S)) not in ("handoff", "park"):
            if event == "hold":
                self._end_outage(planned)
            else:
                self._turn(event, planned, steps)
        self._outage.unlink(missing_ok=True)
        self.told.append(event)
        (self._check_handoff if event == "handoff" else self._check_park)()
        self._check_remote()
        return event == "handoff"

    def _ask_for_work(self):
        self._github.label(self.number, "ready")
        for label in self._github.labels(self.number) & {"review", "needs-human"}:
            self._github.unlabel(self.number, label)

    def _row(self, *tables):
        state = self._sortie.state()
        return next((r for t in tables for r in state[t] if r["issue_id"] == self.number), None)

    def _prompt_file(self):
        return next(self._sortie.out.glob(f"{self.number}-*.prompt"), None)

    def _next_event(self):
        if prompt := self._prompt_file():
            return prompt
        if self._outage.exists() and "Permission denied" in str(self._row("held", "retrying")):
            return "hold"
        labels = self._github.labels(self.number)
        if "needs-human" in labels and self._row("parked"):
            return "park"
        is_done = labels == {"review"} and not self._row("running", "retrying", "held")
        return is_done and "handoff"

    def _end_outage(self, planned):
        self.told.append("hold")
        assert not self._missing(), f"held without {self._missing()}"
        if planned.outage == "outlasts the workspace":
            self._take("delete_workspace")
        self._outage.unlink()
        self._must_hear.append(_OBSTACLE)  # Nothing else would be worth an agent's turn.

    # The agent

    def _turn(self, prompt_file, planned, steps):
        prompt = prompt_file.read_text()
        prompt_file.unlink()
        self._turns += 1
        assert self._turns <= _TURNS_MAX, "the turns never end"
        for words in self._must_hear:
            assert words in prompt, f"the prompt does not say {words!r}:\n{prompt}"
        self._must_hear = []
        self._check_nothing_is_lost(prompt)
        ending = _DONE
        if _OBSTACLE in prompt:
            obstacle = prompt.partition(_OBSTACLE)[2].partition("Mend that and end")[0].strip()
            self.told.append(f"told: {obstacle}")
            cause = self._real_cause(obstacle)
            if planned.mends:
                self._mend(cause, obstacle)
        else:
            self.told.append("turn")
            ending = self._work(steps, agent=int(prompt_file.stem.rpartition("-")[2]))
            if planned.leaves_lock and ending:
                (self._folder / ".git/index.lock").touch()
            if planned.outage and ending == _DONE:
                self._outage.touch()
        draft = prompt_file.with_suffix(".draft")
        draft.write_text(ending)
        draft.replace(prompt_file.with_suffix(".end"))

    def _work(self, steps, agent):
        """Takes steps up to a crash, and returns the agent's last command."""
        steps[:] = steps or ["write"]
        while steps:
            if (step := steps.pop(0)) in _CRASHES:
                self.told.append(step)
                return self._crash(step, agent)
            if step in ("write", *_PEOPLE_STEPS) or not self._is_rebasing():
                self._take(step)
        return _DONE

    def _crash(self, how, agent):
        self._must_hear.append("The last attempt failed")
        if how == "exit_1":
            self._must_hear.append("the compiler broke")
            return "echo the compiler broke; exit 1"
        if how == "agent_killed":
            return "kill -9 $$"
        runners = {runner.pid() for runner in self._sortie.runners()}
        runner = next(p for p in psutil.Process(agent).parents() if p.pid in runners)
        if how == "machine_lost":
            shutil.rmtree(self._folder)
            self._destroyed = "with no copy"
        runner.kill()
        return ""

    def _take(self, step):
        self._taken.add(step)
        self.told.append(step)
        getattr(self, f"_{step}")()

    def _sh(self, script):
        """Like an agent, it goes on if git refuses."""
        done = subprocess.run(
            ["/bin/sh", "-c", script],
            cwd=self._folder,
            env=self._sortie.env | {"GIT_EDITOR": "true"},
            capture_output=True,
            text=True,
        )
        if done.returncode and done.stderr:
            self.told.append(f"   `{script}`: {done.stderr.strip()[:200]}")
        return done.stdout.strip()

    def _is_rebasing(self):
        return (self._folder / ".git/rebase-merge").exists()

    def _has_own_commit(self):
        return self._sh("git rev-list -1 HEAD --not origin/trunk")

    def _write(self, folder=""):
        name = folder + next(self._names)
        (self._folder / name).write_text(name)
        self._owed.add(name)

    def _commit(self):
        self._sh("git add -A && git commit -qm Work")

    def _amend(self):
        if self._has_own_commit():
            self._write()
            self._sh("git add -A && git commit -q --amend -m Amended")

    def _stash(self):
        self._sh("git stash -qu")

    def _branch(self):
        self._sh(f"git checkout -qb {next(self._names)}")

    def _switch_away(self):
        if self._sh("git symbolic-ref -q HEAD"):  # Leaving a detached HEAD throws it away.
            self._sh(f"git checkout -q --no-track -b {next(self._names)} origin/trunk")

    def _detach(self):
        self._sh("git checkout -q --detach")

    def _merge(self):
        self._sh("git merge -q --no-edit origin/trunk || git merge --abort")

    def _rebase(self):
        self._sh("git rebase -q origin/trunk || git rebase --abort")

    def _half_rebase(self):
        for _ in range(2):
            self._write()
            self._commit()
        self._sh("git rebase -q --exec false HEAD~2 2>&1")

    def _reset_soft(self):
        if self._has_own_commit():
            self._sh("git reset -q --soft HEAD~")

    def _reset_hard(self):
        if self._has_own_commit():
            before = self._in_work_tree()
            self._sh("git reset -q --hard HEAD~")
            self._owed -= before - self._in_work_tree()

    def _nest(self):
        (self._folder / (inner := next(self._names))).mkdir()
        self._write(f"{inner}/")
        self._sh(f"cd {inner} && git init -q && git add -A && git commit -qm Inner")

    def _refused_content(self):
        (self._folder / f"bad-{next(self._names)}").write_text(REFUSED)

    def _write_secret(self):
        (self._folder / f"env-{next(self._names)}").write_text(f"TOKEN={SECRET}\n")

    def _commit_secret(self):
        self._write_secret()
        self._commit()

    def _commit_and_remove_secret(self):
        self._commit_secret()
        self._sh("rm env-*")
        self._commit()

    def _mend(self, cause, obstacle):
        if cause == "rebase is unfinished":
            self._sh("for _ in 1 2 3; do git rebase --continue 2>&1 && break; done")
        elif cause == "stashed changes":
            self._sh("for _ in $(git stash list --format=%H); do git stash pop -q; done")
        elif cause == "lacks commits of the branch":
            self._commit()
            self._sh("git merge -q --no-edit " + re.search(r"branch -D (\S+)`", obstacle)[1])
        elif cause == "Git repository or work tree of its own":
            path = obstacle.split()[0]
            self._sh(f"rm -rf {path}/.git; git rm -qf --cached --ignore-unmatch {path}")
        elif cause == "removed or merged on the remote":
            self._commit()
            self._sh(re.search(r"git rebase --onto \S+ \w+", obstacle)[0])
        elif cause == "do not merge it":
            name = re.search(r"branch -D (\S+)`", obstacle)[1]
            lacking = f"git diff --name-only --diff-filter=A HEAD {name}"
            self._sh(f"{lacking} | xargs -r git checkout -q {name} --; git branch -qD {name}")
        elif cause == "would bring back":
            paths = re.search(r"would bring back (.+?), which", obstacle)[1]
            self._take_out_of_history(paths.replace(",", ""))
        elif cause == "commits on a detached HEAD":
            self._commit()
            self._sh("git merge -q --no-edit " + re.search(r"up to (\w+)", obstacle)[1])
        else:
            self._take_out_of_history("env-*" if cause == "A secret" else "bad-*")

    def _take_out_of_history(self, files):
        """Makes one commit, without these files, of all that has not been pushed."""
        pushed = self._sh("git rev-list --boundary HEAD --not --remotes | sed -n 's/^-//p'").split()
        parents = self._sh(f"git merge-base --independent {' '.join(pushed or ['HEAD'])}").split()
        self._sh(
            "git branch --merged HEAD --format='%(refname:short)' | xargs git branch -qD 2>&1; "
            f"rm -f {files}; git add -A; git reset -q --soft "
            f"$(git commit-tree -m Cleaned -p {' -p '.join(parents)} $(git write-tree))"
        )

    # People

    def _branch_name(self):
        """The issue's latest branch on the remote, if it has one."""
        patterns = (f"refs/heads/sortie/{self.number}{end}" for end in ("", ".*"))
        listed = self._remote("for-each-ref", "--format=%(refname:short)", *patterns).split()
        return max(listed, default="")

    def _open_branch(self):
        return name if (name := self._branch_name()) not in self._squashed else ""

    def _remote(self, *arguments):
        return self._person.git("--git-dir", str(self._origin), *arguments)

    def _files(self, commit):
        return set(self._remote("ls-tree", "-r", "--name-only", commit).split())

    def _push_branch(self):
        if branch := self._open_branch():
            name = next(self._names)
            self._theirs[self._person.push(branch, name, name)] = name

    def _push_base(self):
        with self._base_lock:
            self._person.push("trunk", name := next(self._names), name)
        self._on_base.add(name)

    def _remove_by_force(self):
        if not (branch := self._open_branch()):
            return
        tip = self._person.tip(branch)
        if self._remote("rev-list", "--no-merges", f"{tip}^!", "^trunk"):
            self._person.git("push", "-qf", "origin", f"{tip}~:refs/heads/{branch}")
            files = self._files(tip) - self._files(branch) - self._files("trunk")
            self.told.append(f"   removed {tip[:12]} with {sorted(files)}")
            self._theirs = {c: f for c, f in self._theirs.items() if c != tip}
            self._removed_commits.add(tip)
            self._removed_files |= files
            self._owed -= files

    def _squash_merge(self):
        with self._base_lock:
            branch = self._open_branch()
            if not branch or not self._files(branch) - self._files("trunk"):
                return
            self._person.git("checkout", "-q", "--detach", self._person.tip("trunk"))
            self._person.git("merge", "-q", "--squash", f"origin/{branch}")
            self._person.git("commit", "-qm", f"Squash {branch}")
            self._person.git("push", "-q", "origin", "HEAD:trunk")
        self.told.append(f"   squashed {branch}")
        self._squashed.add(branch)
        self._on_base |= set(self._theirs.values())
        self._theirs = {}

    def _delete_workspace(self):
        shutil.rmtree(self._folder, ignore_errors=True)
        self._destroyed = self._destroyed or "after its run"

    def _close_and_reopen(self):
        def times_kept():
            message = "workspace kept, it holds unpushed work"
            return len(self._sortie.logs(message, issue_id=self.number))

        earlier, lock = times_kept(), self._folder.parent / ".sortie-locks" / self.number
        self._github.close(self.number)
        until(lambda: times_kept() > earlier or not lock.exists(), _WAIT_S)
        self._github.reopen(self.number)

    # Checks

    def _in_work_tree(self):
        return {name for name in self._owed if (self._folder / name).is_file()}

    def _missing(self):
        """The agent's files that are neither on the remote nor anywhere in the workspace."""
        objects = self._remote("rev-list", "--objects", "--all") + self._sh(
            "git rev-list --objects --ignore-missing HEAD --branches $(git stash list --format=%H)"
            " $(cat .git/rebase-merge/orig-head 2>/dev/null)"
        )
        return {name for name in self._owed - self._in_work_tree() if _blob(name) not in objects}

    def _ticket(self):
        return "\n".join(self._github.comments(self.number))

    def _check_nothing_is_lost(self, prompt):
        destroyed, self._destroyed = self._destroyed, ""
        if not (missing := self._missing()):
            return
        # A repository inside the workspace is the one thing that Sortie keeps no copy of.
        has_no_copy = destroyed == "with no copy" or (destroyed and all("/" in m for m in missing))
        assert has_no_copy, f"{missing} did not come back"
        assert "This workspace is new" in prompt, f"the agent is not told that {missing} is lost"
        self.told.append(f"   lost {sorted(missing)}, which the ticket must say")
        until(lambda: self._ticket().count("lost this issue's workspace") > self._losses, _WAIT_S)
        self._losses += 1
        self._owed -= missing

    def _real_cause(self, text):
        cause = next((c for c, steps in _CAUSES.items() if c in text and steps & self._taken), "")
        assert cause, f"nothing in the story explains this: {text}"
        return cause

    def _check_park(self):
        statement = self._row("parked")["statement"]
        cause = self._real_cause(statement)
        until(lambda: cause in self._ticket(), _WAIT_S)
        assert not self._missing(), f"parked without {self._missing()}"
        self._must_hear = [cause]

    def _check_handoff(self):
        self._must_hear = []
        folder = self._origin.with_name(f"fresh-{next(self._names)}")
        fresh = Clone(folder, self._origin, self._sortie.env)
        fresh.git("checkout", "-q", self._open_branch() or "trunk")
        assert "160000 " not in fresh.git("ls-files", "--stage"), "a gitlink was pushed"
        merged = self._files("trunk")
        absent = {name for name in self._owed - merged if not (folder / name).is_file()}
        assert not absent, f"handed off without {absent}"
        assert all((folder / name).read_text() == name for name in self._owed - merged)

    def _check_remote(self):
        branch = self._branch_name() or "trunk"
        commits, files = set(self._remote("rev-list", branch).split()), self._files(branch)
        assert self._theirs.keys() <= commits, "a person's commit is gone"
        assert set(self._theirs.values()) <= files, "a person's file is gone"
        assert self._on_base <= self._files("trunk"), "the base has lost a person's file"
        assert not self._removed_commits & commits, "a commit that was removed by force is back"
        assert not self._removed_files & files, "a file that was removed by force is back"
        assert SECRET not in self._ticket(), "the secret is on the ticket"


def _blob(text):
    return hashlib.sha1(f"blob {len(text)}\0{text}".encode(), usedforsecurity=False).hexdigest()
