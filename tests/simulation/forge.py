"""The simulated forge: one pull request for each issue, and Sortie's client for it."""

from dataclasses import dataclass, field

from sortie_engine.core.pulls.model import Check, Pull, Remark, Reviews, Verdict
from tests.simulation.site import PERSON

REPO = "acme/shop"


@dataclass
class Branch:
    number: int
    head: int = 0
    is_proposed: bool = False
    is_merged: bool = False
    failing: set = field(default_factory=set)  # The heads whose check fails.
    conflicting: set = field(default_factory=set)
    verdict: Verdict | None = None
    remarks: list = field(default_factory=list)
    answers: dict = field(default_factory=dict)  # Sortie's comments, by their markers.

    @property
    def sha(self):
        return f"{self.number}-{self.head}"

    def pull(self):
        mergeability = "dirty" if self.sha in self.conflicting else "clean"
        state = "merged" if self.is_merged else "open"
        return Pull(
            self.number, "", state, REPO, f"sortie/{self.number}", self.sha, "main", mergeability
        )

    def meddle(self, act, now):
        if act == "fail":
            self.failing.add(self.sha)
        elif act == "conflict":
            self.conflicting.add(self.sha)
        elif act in ("review", "approve"):
            self.verdict = Verdict(PERSON, act == "approve", self.sha)
        if act in ("review", "line comment"):
            name = f"remark-{self.number}-{len(self.remarks)}."
            self.remarks.append(Remark(name, PERSON, name, now, act == "review", thread=name))


class ForgeClient:
    def __init__(self, world, request):
        self._world, self._request = world, request

    def attachments(self, repo):
        return None

    def clone_url(self, repo):
        return repo

    async def propose(self, repo, proposal):
        branch = self._world.branches[proposal.branch.removeprefix("sortie/")]

        def open_it():
            branch.is_proposed = True
            return branch.pull()

        return await self._request(open_it)

    async def pull(self, repo, number):
        return await self._request(self._world.branches[str(number)].pull)

    async def checks(self, repo, sha):
        failing = self._world.branches[sha.partition("-")[0]].failing
        return await self._request(
            lambda: (Check("1", "tests", "failed" if sha in failing else "passed"),)
        )

    async def log(self, repo, check):
        return await self._request(str)

    async def reviews(self, repo, number):
        branch = self._world.branches[str(number)]
        return await self._request(
            lambda: Reviews(tuple(filter(None, [branch.verdict])), tuple(branch.remarks))
        )

    async def comment(self, repo, number, text, marker):
        branch = self._world.branches[str(number)]

        def post():
            if marker not in branch.answers:
                branch.answers[marker] = text
                self._world.echo_on_pull(branch)

        await self._request(post)

    async def commit_identity(self, login):
        return None

    async def react(self, *_):
        await self._request(str)

    request_review = react

    async def access(self, repo, actor):
        raise AssertionError("every simulated actor's access is known")

    async def merge(self, repo, number, sha, strategy):
        branch = self._world.branches[str(number)]

        def merge_it():
            if branch.sha != sha:
                return None
            self._world.promises.on_merge(branch)
            branch.is_merged = True
            self._world.announce_pull(branch)
            return "merge"

        return await self._request(merge_it)

    async def delete_branch(self, repo, branch):
        await self._request(str)
