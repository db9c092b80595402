"""Sets up and removes the webhooks of a workflow's tracker and repositories."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from sortie_engine import kinds
from sortie_engine.control import repositories
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.workflow.settings.tracker import TrackerSettings


class Outcome(NamedTuple):
    """What became of one webhook."""

    place: str
    is_done: bool
    lines: list[str]  # What was done; or why not, and how to do it by hand.


class _Hook(NamedTuple):
    place: str
    settings: TrackerSettings
    client: Any  # The tracker, or the forge.
    repo: tuple[str, ...] = ()  # What a forge's methods take first.

    def url(self, base_url: str) -> str:
        return f"{base_url.rstrip('/')}/webhooks/{self.settings.kind}"


def _hooks(context: WorkflowContext) -> Iterator[_Hook]:
    workflow, tracker = context.workflow, context.workflow.config.tracker
    yield _Hook(tracker.project, tracker, context.tracker)
    if context.forge and workflow.forge and any(workflow.config.reactions.enabled()):
        for repo in repositories.configured(context):
            yield _Hook(f"{repo} (pull requests)", workflow.forge.tracker, context.forge, (repo,))


async def install(context: WorkflowContext, base_url: str) -> AsyncIterator[Outcome]:
    """Creates or updates the tracker's webhook, and each watched repository's."""
    for hook in _hooks(context):
        yield await _install(context, hook, hook.url(base_url))


async def _install(context: WorkflowContext, hook: _Hook, url: str) -> Outcome:
    settings = hook.settings
    if not settings.webhook_secret:
        is_the_tracker = settings.kind == context.workflow.config.tracker.kind
        block = "tracker" if is_the_tracker else settings.kind
        return Outcome(hook.place, False, [f"Set {block}.webhook_secret first."])
    try:
        lines = await hook.client.install_webhook(*hook.repo, url, settings.webhook_secret[0])
    except TrackerError as fault:
        steps = kinds.find("trackers", settings.kind).webhook_steps(url)
        return Outcome(
            hook.place, False, [context.mask(fault.message), "To do it by hand:", *steps]
        )
    return Outcome(hook.place, True, lines)


async def uninstall(context: WorkflowContext, base_url: str) -> AsyncIterator[Outcome]:
    """Deletes the webhooks that `install` makes for that address."""
    for hook in _hooks(context):
        yield await _uninstall(context, hook, hook.url(base_url))


async def _uninstall(context: WorkflowContext, hook: _Hook, url: str) -> Outcome:
    by_hand = f"To do it by hand, open the project's webhooks and delete the one for {url}."
    if not (remove := getattr(hook.client, "uninstall_webhook", None)):  # A plug-in may lack it.
        return Outcome(hook.place, False, [by_hand])
    try:
        lines = await remove(*hook.repo, url)
    except TrackerError as fault:
        return Outcome(hook.place, False, [context.mask(fault.message), by_hand])
    return Outcome(hook.place, True, lines or [f"Found no webhook for {url}."])
