"""`sortie mcp-server`. A client waits for it, so each step imports no more than it needs."""

import gc
import os
import signal
from pathlib import Path

import click

from sortie_mcp.relay import SOCKET_VARIABLE, relay


@click.command("mcp-server")
@click.option("--workflow", type=click.Path(path_type=Path), help="Default: ./WORKFLOW.md.")
@click.option("--env-file", type=click.Path(path_type=Path), help="A file of SORTIE_* variables.")
def command(workflow: Path | None, env_file: Path | None) -> None:
    """Serve the tracker and status tools over stdio."""
    for number in (signal.SIGINT, signal.SIGTERM):  # A thread blocked on stdin cannot be cancelled.
        signal.signal(number, lambda *_: os._exit(0))
    if (runner := os.environ.get(SOCKET_VARIABLE)) and not workflow:
        try:
            relay(runner)
        except OSError as fault:
            raise click.ClickException(f"The run is over ({fault.strerror}).") from None
        return
    gc.disable()  # Searching the SDK's fresh objects for garbage takes a tenth of the start.
    from sortie_engine.cli import own_tools, shared

    loaded = shared.load_workflow(workflow or shared.DEFAULT_WORKFLOW, env_file)
    gc.freeze()
    gc.enable()
    own_tools.serve(loaded)
