"""`sortie stop`, `sortie retry` and `sortie release`: the actions on one issue."""

import click

from sortie_engine.cli.operator import Ask, operator_command, print_json
from sortie_engine.cli.terminal import say
from sortie_engine.operations import catalog
from sortie_engine.operations.answers.actions import CommandQueued
from sortie_engine.operations.catalog import Operation
from sortie_engine.operations.queries import IssueQuery


async def _act(
    ask: Ask, as_json: bool, operation: Operation[IssueQuery, CommandQueued], issue: str
) -> None:
    answer = await ask(operation, identifier=issue)
    if as_json:
        print_json(answer)
    else:
        say(f"{answer['issue_identifier']}: {answer['outcome_text']}")


@operator_command
@click.argument("issue")
async def stop(ask: Ask, as_json: bool, issue: str) -> None:
    """Stop an issue's run, and park it."""
    await _act(ask, as_json, catalog.stop, issue)


@operator_command
@click.argument("issue")
async def retry(ask: Ask, as_json: bool, issue: str) -> None:
    """Run an issue again now: one that waits for a retry, is parked, or was handed off."""
    await _act(ask, as_json, catalog.retry, issue)


@operator_command
@click.argument("issue")
async def release(ask: Ask, as_json: bool, issue: str) -> None:
    """Release a parked issue."""
    await _act(ask, as_json, catalog.release, issue)
