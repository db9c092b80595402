"""Workflows on one project. A ticket that two would take is run by the one named first."""

from sortie_engine.control.context import WorkflowContext
from sortie_engine.core.issue import state_category


def of(context: WorkflowContext) -> list[WorkflowContext]:
    def source(one: WorkflowContext) -> tuple[object, ...]:
        config = one.workflow.config
        tracker = config.tracker
        return (
            tracker.kind,
            tracker.endpoint,
            tracker.project.lower(),
            config.block("file").get("path"),
        )

    return [
        p
        for p in context.runtime.contexts.values()
        if p is not context and source(p) == source(context)
    ]


async def taker(context: WorkflowContext, issue_id: str) -> str:
    """The name of another workflow that is running the issue or comes first for it."""
    names = list(context.runtime.contexts)
    for rival in of(context):
        if (await rival.tables.record(issue_id)).run:
            return rival.name
        if names.index(rival.name) < names.index(context.name) and await _wants(rival, issue_id):
            return rival.name
    return ""


async def _wants(rival: WorkflowContext, issue_id: str) -> bool:
    issue = await rival.tracker.issue(issue_id)
    if not issue or state_category(issue, rival.workflow.config.tracker) != "active":
        return False
    return await rival.tracker.in_filter(issue) if issue.in_filter is None else issue.in_filter
