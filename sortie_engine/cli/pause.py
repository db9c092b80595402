"""`sortie pause` and `sortie resume`: set a switch in the store, which every instance reads."""

import asyncio
from pathlib import Path

import click

from sortie_engine import assembly
from sortie_engine.cli import shared, stacks
from sortie_engine.control.reconcile.admission import set_paused
from sortie_engine.deploy.stack import Stack, default_name
from sortie_engine.workflow.model import Workflow


def _switch_command(name: str, about: str, done: str) -> click.Command:
    """Makes either command. They differ only in their words and in the value that they set."""

    @click.command(name, help=about)
    @click.option("--workflow", "path", type=shared.FILE, default=shared.DEFAULT_WORKFLOW)
    @stacks.option
    @shared.env_file_option
    def command(path: Path, stack: str | None, env_file: Path | None) -> None:
        with stacks.plain_errors():
            if stack:
                Stack(stack, click.echo).command(name)
                where = f"the stack {stack}"
            else:
                where = asyncio.run(_in_store(shared.load_workflow(path, env_file), name))
        click.echo(done.format(where))

    return command


async def _in_store(workflow: Workflow, name: str) -> str:
    store, database = workflow.config.store, assembly.database_path(workflow)
    if store.kind == "sqlite" and not database.exists():
        advice = f"For a deployment, add --stack {default_name(workflow.name)}."
        raise click.ClickException(f"No service has used {database}. {advice}")
    async with assembly.visit(workflow) as context:
        await set_paused(context.runtime, name == "pause")
    return str(database) if store.kind == "sqlite" else f"the table {store.table}"


pause = _switch_command(
    "pause", "Start no more runs. Live ones go on.", "Paused {}. `sortie resume` ends the pause."
)
resume = _switch_command("resume", "Start runs again after a pause.", "Resumed {}.")
