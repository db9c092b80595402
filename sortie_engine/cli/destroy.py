"""`sortie destroy`: deletes an AWS stack, but keeps the history and the workspaces."""

from pathlib import Path

import click

from sortie_engine.cli import shared, stacks
from sortie_engine.deploy import rollout
from sortie_engine.deploy.stack import Stack, default_name


@click.command("destroy")
@click.argument("path", type=shared.FILE, default=shared.DEFAULT_WORKFLOW)
@stacks.option
@click.option("--yes", is_flag=True, help="Do not ask.")
@shared.env_file_option
def command(path: Path, stack: str | None, yes: bool, env_file: Path | None) -> None:
    """Delete what `sortie deploy` made, but for the table and the bucket."""
    with stacks.plain_errors():
        deployed = Stack(
            stack or default_name(shared.load_workflow(path, env_file).name), click.echo
        )
        outputs = deployed.outputs()
        click.echo(
            f"This stops every run of {deployed.name}, and deletes its URL, secret and logs."
        )
        for kind, content in (("Table", "history and spend"), ("Bucket", "workspaces")):
            if kind in outputs:
                click.echo(f"It keeps the {kind.lower()} {outputs[kind]} ({content}).")
        if not yes:
            click.confirm("Go on?", abort=True)
        rollout.destroy(deployed)
        click.echo(f"Deleted {deployed.name}.")
