"""What an agent is told of its place in a chain: what came before it, and how it can end."""

from collections.abc import Iterator

from sortie_engine.core.dispatch.model import StageResult
from sortie_engine.core.epics import parent
from sortie_engine.core.epics.model import CHILDREN_MAX
from sortie_engine.core.pulls import verification
from sortie_engine.core.record import Record
from sortie_engine.core.runs import stages
from sortie_engine.core.runs.model import Run
from sortie_engine.workflow.forge import repo_settings
from sortie_engine.workflow.schema import Config

_FOR_APPROVAL = """\
## A person approves your result

Your summary is posted on the issue, and nothing follows until a person approves it. It is all \
that they and the next stage are given, so put the whole result in it."""
_REVISE = """\
Your last result was not approved. Revise it as the new comments ask, and answer their questions. \
Then give the whole text again, even if nothing in it has changed."""
_PASS_ON = """\
If a comment asks for a change that is not this stage's to make, choose the outcome that leads to \
the stage which makes it, and put the request in your summary."""
_SPLITTING = f"""\
## Filing sub-issues

The `tracker_api` operation `create_issue` files a sub-issue of this issue, up to {CHILDREN_MAX}. \
File each after those that it needs, and name those in `blocked_by`: it then starts on their \
merged work. None starts before you have finished, and this issue waits until all are done."""


def earlier_results(record: Record) -> tuple[StageResult, ...]:
    return () if record.plan.has_path_ended else record.plan.path


def for_first_turn(
    config: Config, record: Record, run: Run, text: str, *, has_tools: bool
) -> Iterator[str]:
    """`text` is the workflow's own, which may have placed the earlier results already."""
    yield _what_was_said(record, run, text)
    if earlier_results(record) and (done := verification.of(record, config)):
        yield verification.section(done)
    if stages.needs_approval(config, run):
        yield _FOR_APPROVAL
        if run.cause.release and run.cause.release.park.reason == "approval":
            yield _REVISE
    if (rule := config.rule(run.route.rule)) and rule.create_issue and has_tools:
        yield _SPLITTING
        if others := sorted(
            s for s in repo_settings(config) if isinstance(s, str) and s != run.repo
        ):
            yield f"For work in another repository, give `repo` one of: {', '.join(others)}."
    if record.epic.children:
        yield f"These sub-issues are filed already:\n\n{parent.checklist(record)}"
    yield choice(config, run, has_tools=has_tools)
    if any(map(config.rule, stages.outcomes(config, run).values())):
        yield _PASS_ON


def _what_was_said(record: Record, run: Run, text: str) -> str:
    """A session that is resumed knows all up to its own last words."""
    results = earlier_results(record)
    own = [at for at, each in enumerate(results) if run.session.id and each.session == run.session]
    parts = [
        f"### `{each.route.rule}`: {each.outcome}{', approved by a person' * each.is_approved}\n"
        f"<stage_result>\n{each.summary}\n</stage_result>"
        for each in results[own[-1] + 1 if own else 0 :]
        if each.summary and each.summary not in text
    ]
    if own and run.cause.kind == "next_stage":
        parts.append("The work has come back to you. Go on from there, and do not start over.")
    return "\n\n".join(["## What the earlier stages said", *parts]) if parts else ""


def choice(config: Config, run: Run, *, has_tools: bool) -> str:
    if not (outcomes := stages.outcomes(config, run)):
        return ""
    how = (
        "Give `finish` one as its `outcome`"
        if has_tools
        else "Write one as the word in `.sortie/status`"
    )
    lines = (
        f"- `{outcome}`: "
        + (f"the stage `{target}` follows" if config.rule(target) else "people take over")
        for outcome, target in outcomes.items()
    )
    return "\n".join(
        [f"## The outcomes of this stage\n\n{how}. Whoever follows reads your summary.\n", *lines]
    )
