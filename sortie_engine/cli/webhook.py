"""`sortie webhook`: sets the tracker's webhook up or removes it, or says how to do it by hand."""

import asyncio
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import click

from sortie_engine import assembly
from sortie_engine.cli import shared
from sortie_engine.control.context import WorkflowContext
from sortie_engine.control.intake import install_webhooks
from sortie_engine.control.intake.install_webhooks import Outcome
from sortie_engine.workflow.model import Workflow

_Action = Callable[[WorkflowContext, str], AsyncIterator[Outcome]]


@click.group("webhook")
def command() -> None:
    """Manage the webhooks that wake Sortie."""


def _add(name: str, about: str, action: _Action, done: str, not_done: str) -> None:
    @command.command(name, help=about)
    @click.argument("paths", type=shared.FILE, nargs=-1)
    @click.option(
        "--url",
        type=shared.web_address,
        metavar="URL",
        help="Where the tracker reaches Sortie. Default: server.public_url.",
    )
    @shared.env_file_option
    def subcommand(paths: tuple[Path, ...], url: str | None, env_file: Path | None) -> int:
        workflows = [
            shared.load_workflow(path, env_file) for path in paths or (shared.DEFAULT_WORKFLOW,)
        ]
        base_url = url or workflows[0].config.server.public_url
        if not base_url:
            raise click.UsageError(
                "Give --url, such as https://sortie.example.com, or set server.public_url."
            )
        has_failed = False
        for workflow in workflows:
            for place, is_done, lines in asyncio.run(_outcomes(action, workflow, base_url)):
                click.echo(f"{place or workflow.name}: {done if is_done else not_done}")
                click.echo("".join(f"  {line}\n" for line in lines), nl=False)
                has_failed |= not is_done
        return int(has_failed)


async def _outcomes(action: _Action, workflow: Workflow, base_url: str) -> list[Outcome]:
    async with assembly.visit(workflow, scratch=True) as context:
        return [outcome async for outcome in action(context, base_url)]


_add(
    "install",
    "Create or update the hook and the state labels, or say how to.",
    install_webhooks.install,
    "ready",
    "not set up",
)
_add(
    "uninstall",
    "Delete the hooks that deliver to Sortie, or say how to. Labels stay.",
    install_webhooks.uninstall,
    "done",
    "not removed",
)
