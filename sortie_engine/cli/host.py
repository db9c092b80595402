"""`sortie host`, which the SSH launcher runs on each host."""

import click

from sortie_engine.runner.ssh import host


@click.command("host")
@click.argument("deployment")
@click.argument("patience_s", type=float)
def command(deployment: str, patience_s: float) -> None:
    """Start runners on this machine. The service calls it over SSH."""
    host.serve(deployment, patience_s)
