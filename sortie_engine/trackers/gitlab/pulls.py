"""The client for GitLab's merge requests."""

import asyncio
from urllib.parse import quote

from sortie_engine.control.ports.forge import Forge, Proposal
from sortie_engine.control.ports.tracker import TrackerContext, TrackerError
from sortie_engine.core.issue import Access, Actor, Change
from sortie_engine.core.pulls.model import Check, Pull, Reviews
from sortie_engine.trackers import Json
from sortie_engine.trackers.forge import repositories
from sortie_engine.trackers.forge.client import project_hidden
from sortie_engine.trackers.forge.payloads import unmarked
from sortie_engine.trackers.forge.pulls import Mergeability, Strategy, logging_refusal
from sortie_engine.trackers.gitlab import payloads, pipelines, reviews
from sortie_engine.trackers.gitlab.api import Api, connect, site_of
from sortie_engine.trackers.rest import Answered, understood, unless_absent

_EVENTS = ("merge_requests", "note", "pipeline", "push")
_STILL_CHECKING = ("checking", "unchecked", "preparing", "approvals_syncing")
_MERGE_DECLINED = (405, 406, 409, 422)


class GitLabPulls(Forge):
    def __init__(self, context: TrackerContext) -> None:
        self._context, self._rest = context, connect(context)
        self._site = site_of(context.config.tracker.endpoint)

    def _api(self, repo: str) -> Api:
        return Api(self._rest, repositories.checked(repo, repositories.PATH_OR_ID))

    def clone_url(self, repo: str) -> str:
        if repo.isdecimal():
            text = "git cannot clone a project by its number. Give its path, as group/project."
            raise TrackerError("payload_error", text)
        return f"{self._site}/{repo}.git"

    def locate(self, clone_url: str) -> str | None:
        return repositories.locate(clone_url, self._site, repositories.NESTED_PATH)

    async def git_login(self, repo: str) -> tuple[str, str]:
        return "oauth2", self._context.config.tracker.api_key.strip()

    async def propose(self, repo: str, proposal: Proposal) -> Pull:
        api = self._api(repo)
        text = {"description": payloads.without_quick_actions(proposal.body)}
        branch = {"source_branch": proposal.branch}
        with understood():
            for data in await api.pages("/merge_requests", branch | {"state": "opened"}):
                if not _is_from_a_fork(data):
                    return _pull(
                        repo, await api.send("PUT", f"/merge_requests/{data['iid']}", text)
                    )
            title = f"Draft: {proposal.title}" if proposal.is_draft else proposal.title
            fields = {"target_branch": proposal.base, "title": title, **branch, **text}
            labels = [(await api.spellings(label))[0] for label in proposal.labels]
            more = {
                "labels": ",".join(labels),
                "reviewer_ids": await _reviewer_ids(api, proposal.reviewers),
            }
            return _pull(repo, await api.send("POST", "/merge_requests", fields | more))

    async def pull(self, repo: str, number: int) -> Pull | None:
        with unless_absent(), understood():
            return _pull(repo, await self._api(repo).get(f"/merge_requests/{number}"))
        with unless_absent():  # A token that has lost its access gets 404 too.
            await self._api(repo).get("/merge_requests", {"per_page": 1})
            return None
        raise project_hidden(repo)

    async def checks(self, repo: str, sha: str) -> tuple[Check, ...]:
        return await pipelines.checks(self._api(repo), sha)

    async def log(self, repo: str, check: Check) -> str:
        return await pipelines.log(self._api(repo), check)

    async def reviews(self, repo: str, number: int) -> Reviews:
        api, path = self._api(repo), f"/merge_requests/{number}"
        answers = await asyncio.gather(
            api.get(f"{path}/approvals"),
            api.pages(f"{path}/reviewers"),
            api.pages(f"{path}/discussions"),
            api.pages(f"{path}/versions"),
        )
        with understood():
            return reviews.current_reviews(*answers)

    async def labelings(self, repo: str, number: int) -> list[Change]:
        events = await self._api(repo).pages(f"/merge_requests/{number}/resource_label_events")
        with understood():
            return payloads.changes(events, [], [])

    async def remove_label(self, repo: str, number: int, label: str) -> None:
        api = self._api(repo)
        change = {"remove_labels": ",".join(await api.spellings(label))}
        await api.send("PUT", f"/merge_requests/{number}", change)

    async def comment(self, repo: str, number: int, text: str, marker: str) -> None:
        api, path = self._api(repo), f"/merge_requests/{number}/notes"
        with understood():
            markers = [unmarked(note["body"] or "")[1] for note in await api.pages(path)]
        if marker not in markers:
            await api.send("POST", path, payloads.note(text, marker))

    async def access(self, repo: str, actor: Actor) -> Access:
        return await self._api(repo).access(actor)

    async def merge(self, repo: str, number: int, sha: str, strategy: Strategy) -> str | None:
        api = self._api(repo)
        with understood():
            if obstacle := _merge_obstacle(await api.get(""), strategy):
                raise TrackerError("payload_error", f"{repo} {obstacle}")
        try:
            body = {"sha": sha, "squash": strategy == "squash"}
            await api.send("PUT", f"/merge_requests/{number}/merge", body)
        except Answered as fault:
            if fault.status not in _MERGE_DECLINED:
                raise
        pull = await self.pull(repo, number)
        return pull.merge_sha if pull and pull.state == "merged" else None

    async def delete_branch(self, repo: str, branch: str) -> None:
        with unless_absent():
            await self._api(repo).send("DELETE", f"/repository/branches/{quote(branch, safe='')}")

    async def install_webhook(self, repo: str, url: str, secret: str) -> list[str]:
        return [await self._api(repo).install_hook(url, secret, _EVENTS)]

    async def close(self) -> None:
        await self._rest.close()


async def _reviewer_ids(api: Api, logins: tuple[str, ...]) -> list[int]:
    ids = []
    for login in logins:
        with logging_refusal("reviewer", login):
            if not (member := await api.member(login)):
                raise TrackerError("payload_error", "no member of the project has that name.")
            ids.append(member["id"])
    return ids


def _merge_obstacle(project: Json, strategy: Strategy) -> str:
    """Why the project's settings rule out merging with this strategy. Empty if they do not."""
    # GitLab would merge past the train, and restart the pipelines of everyone on it.
    if project.get("merge_trains_enabled") and project.get("merge_pipelines_enabled"):
        return "uses merge trains, which Sortie does not join. Remove reactions.auto_merge."
    if strategy == "rebase" and project["merge_method"] == "merge":
        return "makes merge commits. Change its merge method, or the strategy."
    return ""


def _is_from_a_fork(data: Json) -> bool:
    return bool(data["source_project_id"] != data["target_project_id"])


def _pull(repo: str, data: Json) -> Pull:
    is_merged = data["state"] == "merged"
    # A fast-forward makes no commit of its own.
    merge_sha = data["merge_commit_sha"] or data["squash_commit_sha"] or data["sha"]
    return Pull(
        number=data["iid"],
        url=data["web_url"],
        state="merged" if is_merged else "closed" if data["state"] == "closed" else "open",
        head_repo=f"project {data['source_project_id']}" if _is_from_a_fork(data) else repo,
        head_branch=data["source_branch"],
        head_sha=data["sha"] or "",
        base_branch=data["target_branch"],
        mergeability=_mergeability(data),
        is_draft=data["draft"],
        labels=tuple(data["labels"]),
        merge_sha=merge_sha if is_merged else "",
    )


def _mergeability(data: Json) -> Mergeability:
    """Whether it can be merged. The status names one obstacle only, and may hide a conflict."""
    status = data["detailed_merge_status"]
    if data["state"] != "opened" or status in _STILL_CHECKING:
        return "unknown"
    if data["has_conflicts"] or status == "conflict":
        return "dirty"
    is_queued = data["merge_when_pipeline_succeeds"]  # Set to auto-merge, or on a train.
    return "clean" if status == "mergeable" and not is_queued else "blocked"
