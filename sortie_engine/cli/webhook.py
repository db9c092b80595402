"""`sortie webhook install`: sets the tracker's webhook up, or says how to do it by hand."""

import asyncio
from pathlib import Path

import click

from sortie_engine import assembly
from sortie_engine.cli import shared
from sortie_engine.control.intake import install_webhooks
from sortie_engine.workflow.model import Workflow


@click.group("webhook")
def command() -> None:
    """Manage the webhooks that wake Sortie."""


@command.command()
@click.argument("paths", type=shared.FILE, nargs=-1)
@click.option(
    "--url",
    type=shared.web_address,
    metavar="URL",
    help="Where the tracker reaches Sortie. Default: server.public_url.",
)
@shared.env_file_option
def install(paths: tuple[Path, ...], url: str | None, env_file: Path | None) -> int:
    """Create or update the hook and the state labels, or say how to."""
    workflows = [
        shared.load_workflow(path, env_file) for path in paths or (shared.DEFAULT_WORKFLOW,)
    ]
    base_url = url or workflows[0].config.server.public_url
    if not base_url:
        raise click.UsageError(
            "Give --url, such as https://sortie.example.com, or set server.public_url."
        )
    results = [asyncio.run(_install(workflow, base_url)) for workflow in workflows]
    return 0 if all(results) else 1


async def _install(workflow: Workflow, base_url: str) -> bool:
    async with assembly.visit(workflow, scratch=True) as context:
        outcomes = [outcome async for outcome in install_webhooks.install(context, base_url)]
    for outcome in outcomes:
        click.echo(
            f"{outcome.place or workflow.name}: {'ready' if outcome.is_done else 'not set up'}"
        )
        click.echo("".join(f"  {line}\n" for line in outcome.lines), nl=False)
    return all(outcome.is_done for outcome in outcomes)
