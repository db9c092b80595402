"""The entries of the `notifications` list, and the events that they can subscribe to."""

from typing import Annotated, Literal, get_args

from pydantic import ConfigDict

from sortie_engine.workflow.settings.fields import (
    Count,
    Section,
    Text,
    zero_means,
)

EventName = Literal[
    "session.started",
    "session.completed",
    "session.stopped",
    "session.failed",
    "stage.advanced",
    "stage.not_advanced",
    "budget.held",
    "issue.parked",
    "workspace.lost",
    "escalation.ci_failure",
    "escalation.review_comments",
    "escalation.bot_review",
    "escalation.merge_conflicts",
    "escalation.auto_merge",
    "escalation.merge_completion",
    "auto_merge.merged",
    "agent.message",
]
EVENTS: tuple[str, ...] = get_args(EventName)


class Notification(Section):
    """One destination for events. Any other key belongs to the kind, such as `webhook_url`."""

    model_config = ConfigDict(extra="allow")

    kind: Text
    """Where to send."""
    events: tuple[EventName, ...] | None = None
    """What to send."""
    max_per_session: Annotated[Count, zero_means(20)] = 20
    """How often the agent may call `notify_operator` in one run."""
