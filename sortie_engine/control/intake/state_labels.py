"""Creates the labels that stand for states, so that people can pick them from the start."""

from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.logs import log, log_crash


async def create(context: WorkflowContext) -> None:
    """Work can go on without them, so a failure is only logged."""
    if not (create_missing := getattr(context.tracker, "create_state_labels", None)):
        return
    try:
        if await context.tracker.verify():  # A label for a misspelt state would hide the mistake.
            return
        for line in await create_missing():
            log("info", "state label created", workflow=context.name, text=line)
    except TrackerError as fault:
        text = "cannot create the state labels; create them by hand, or let the token do it"
        log("warn", text, workflow=context.name, error=context.mask(fault.message))
    except Exception:  # A plug-in may raise anything.
        log_crash("creating the state labels crashed", workflow=context.name)
