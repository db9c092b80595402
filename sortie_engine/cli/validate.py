"""`sortie validate`: checks a workflow without any request. It should start quickly."""

import json
from pathlib import Path

import click

from sortie_engine.cli import shared
from sortie_engine.workflow.load import load
from sortie_engine.workflow.upstream import differences


@click.command("validate")
@click.argument("path", type=shared.FILE, default=shared.DEFAULT_WORKFLOW)
@shared.format_option
@click.option(
    "--upstream", is_flag=True, help="Also say where upstream Sortie would act otherwise."
)
@shared.env_file_option
def command(path: Path, form: str, upstream: bool, env_file: Path | None) -> int:
    """Report every fault of a workflow. A sound one prints nothing."""
    loaded = load(shared.source(path, env_file))
    diagnostics = loaded.diagnostics
    if upstream and loaded.workflow:
        diagnostics += differences(loaded.workflow)
    if form == "json":
        items = [
            {
                "severity": diagnostic.severity,
                "check": diagnostic.check,
                "message": diagnostic.message,
            }
            for diagnostic in diagnostics
        ]
        lists = {
            f"{kind}s": [item for item in items if item["severity"] == kind]
            for kind in ("error", "warning")
        }
        click.echo(json.dumps({"valid": loaded.workflow is not None, **lists}))
    else:
        for diagnostic in diagnostics:
            click.echo(diagnostic, err=True)
    return 0 if loaded.workflow else 1
