"""Finds and deletes a repository's webhooks, which the three forges list alike."""

from sortie_engine.trackers import Json
from sortie_engine.trackers.rest import Rest, understood, unless_absent


async def delivering_to(rest: Rest, repo_path: str, url: str) -> list[Json]:
    listed = await rest.pages(f"{repo_path}/hooks")
    with understood():  # GitLab's hooks have no `config`.
        return [hook for hook in listed if hook.get("config", hook).get("url") == url]


async def delete(rest: Rest, repo_path: str, hook: Json) -> None:
    with unless_absent(), understood():
        await rest.send("DELETE", f"{repo_path}/hooks/{hook['id']}")


async def uninstall(rest: Rest, repo_path: str, project: str, url: str) -> list[str]:
    found = await delivering_to(rest, repo_path, url)
    for hook in found:
        await delete(rest, repo_path, hook)
    return [f"Deleted the webhook of {project}."] * len(found)
