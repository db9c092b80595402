"""Sets up the webhooks of a workflow's tracker and repositories."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NamedTuple

from sortie_engine import kinds
from sortie_engine.control import repositories
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.workflow.schema import TrackerSettings


class Outcome(NamedTuple):
    place: str
    is_done: bool
    lines: list[str]  # What was done; or why not, and how to do it by hand.


async def install(context: WorkflowContext, base_url: str) -> AsyncIterator[Outcome]:
    workflow, tracker = context.workflow, context.workflow.config.tracker
    yield await _one(context, tracker.project, tracker, context.tracker.install_webhook, base_url)
    if context.forge and workflow.forge and any(workflow.config.reactions.enabled()):
        for repo in repositories.configured(context):
            action = partial(context.forge.install_webhook, repo)
            yield await _one(
                context, f"{repo} (pull requests)", workflow.forge.tracker, action, base_url
            )


async def _one(
    context: WorkflowContext,
    place: str,
    settings: TrackerSettings,
    action: Callable[[str, str], Awaitable[list[str]]],
    base_url: str,
) -> Outcome:
    url = f"{base_url.rstrip('/')}/webhooks/{settings.kind}"
    if not settings.webhook_secret:
        is_the_tracker = settings.kind == context.workflow.config.tracker.kind
        block = "tracker" if is_the_tracker else settings.kind
        return Outcome(place, False, [f"Set {block}.webhook_secret first."])
    try:
        return Outcome(place, True, await action(url, settings.webhook_secret[0]))
    except TrackerError as fault:
        steps = kinds.find("trackers", settings.kind).webhook_steps(url)
        return Outcome(place, False, [context.mask(fault.message), "To do it by hand:", *steps])
