"""Workflows on one project. A ticket that two would take is run by the one named first."""

from sortie_engine.control.context import Project
from sortie_engine.core.issue import standing


def of(project: Project) -> list[Project]:
    def source(one: Project) -> tuple[object, ...]:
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
        for p in project.platform.projects.values()
        if p is not project and source(p) == source(project)
    ]


async def taker(project: Project, issue_id: str) -> str:
    """The name of another workflow that is running the issue or comes first for it."""
    names = list(project.platform.projects)
    for rival in of(project):
        if (await rival.ledger.record(issue_id)).run:
            return rival.name
        if names.index(rival.name) < names.index(project.name) and await _wants(rival, issue_id):
            return rival.name
    return ""


async def _wants(rival: Project, issue_id: str) -> bool:
    issue = await rival.tracker.issue(issue_id)
    if not issue or standing(issue, rival.workflow.config.tracker) != "active":
        return False
    return await rival.tracker.in_filter(issue) if issue.in_filter is None else issue.in_filter
