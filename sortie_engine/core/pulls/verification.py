"""What people are told of `workspace.verify`, apart from anything that the agent claims."""

import re

from sortie_engine.core.record import Record
from sortie_engine.core.tickets.markup import inert
from sortie_engine.core.times import duration_text
from sortie_engine.protocol import Verification
from sortie_engine.workflow.schema import Config


def of(record: Record, config: Config) -> Verification | None:
    """That of the work as it was last published."""
    return record.workspace.verification if config.workspace.verify else None


def has_failed(record: Record, config: Config) -> bool:
    return bool((done := of(record, config)) and not done.has_passed)


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return inert(f"{fence}\n{text.strip()}\n{fence}")


def _name(done: Verification) -> str:
    command = done.check.command.strip()
    return "the project's checks" if re.search("[`\n]", command) else f"`{command}`"


def sentence(done: Verification) -> str:
    where, took = f" on {done.commit[:10]}" if done.commit else "", done.check.duration_ms
    result = (
        f"passed in {duration_text(took)}" if done.has_passed else f"failed ({done.check.verdict})"
    )
    return f"Sortie ran {_name(done)}{where}: {result}."


def section(done: Verification) -> str:
    """For the pull request's description."""
    command = "" if "`" in _name(done) else _fenced(done.check.command)
    output = _fenced(done.check.output) if done.check.output.strip() else ""
    return "\n\n".join(filter(None, ("### Verification", sentence(done), command, output)))


def warning(record: Record, config: Config) -> str:
    """Nothing, unless the verification has failed, or the stages could not agree."""
    if (done := of(record, config)) and not done.has_passed:
        return f"**This is not ready to merge.** {sentence(done)} The agent could not mend that."
    if record.plan.is_unsettled:
        return "**This is not ready to merge.** Its last stage still had objections."
    return ""
