"""`sortie deploy`: creates or updates the AWS stack that runs some workflows."""

from dataclasses import replace
from pathlib import Path

import click

from sortie_engine.cli import shared, stacks
from sortie_engine.deploy import rollout
from sortie_engine.deploy.plan import Plan, make_plan
from sortie_engine.deploy.stack import Stack, default_name
from sortie_engine.workflow.environment import env_file_path
from sortie_engine.workflow.load import load
from sortie_engine.workflow.model import Workflow


@click.command("deploy")
@click.argument("paths", type=shared.FILE, nargs=-1)
@stacks.option
@click.option("--dry-run", is_flag=True, help="Write what would be uploaded, and call no AWS.")
@click.option("--out", type=shared.FILE, default="sortie-deploy", help="The folder for --dry-run.")
@shared.env_file_option
def command(
    paths: tuple[Path, ...], stack: str | None, dry_run: bool, out: Path, env_file: Path | None
) -> None:
    """Run workflows on Lambda, DynamoDB and ECS. The stack is named after the first."""
    with stacks.plain_errors():
        plan = make_plan([_read(path, env_file) for path in paths or [shared.DEFAULT_WORKFLOW]])
        for name in plan.written_secrets():
            text = "has a credential in its text, and is uploaded as it is. Use a $VARIABLE."
            click.echo(f"warning: {name} {text}", err=True)
        name = stack or default_name(plan.workflows[0].name)
        if dry_run:
            rollout.write_out(plan, name, out)
            click.echo(f"Wrote the template and the bundles to {out}.")
            return
        rollout.deploy(plan, deployed := Stack(name, click.echo), click.echo)
        _show(plan, name, deployed.outputs())


def _read(path: Path, env_file: Path | None) -> tuple[Workflow, list[Path]]:
    """The workflow and the files to upload with it. Its file of secrets is left out."""
    source = replace(shared.source(path, env_file), is_for_aws=True)
    workflow = shared.require(loaded := load(source))
    for warning in loaded.diagnostics:
        click.echo(warning, err=True)
    named = source.env_file or source.environ.get("SORTIE_ENV_FILE")
    own = env_file_path(workflow.config.env_file, source.path.parent, source.environ)
    private = Path(named).absolute() if named else own
    return workflow, [file for file in loaded.files if file != private]


def _show(plan: Plan, name: str, outputs: dict[str, str]) -> None:
    url, trackers = (
        outputs["Url"].rstrip("/"),
        [workflow.config.tracker for workflow in plan.workflows],
    )
    rows = [
        ("Stack", name),
        *(
            ("Webhook", f"{url}/webhooks/{kind}")
            for kind in dict.fromkeys(tracker.kind for tracker in trackers)
        ),
        ("Dashboard", f"{url}/ui/"),
        ("Token", f"operator_token in {outputs['Secret']}"),
        ("Logs", outputs["Logs"]),
        ("Alarms", outputs["Alarms"]),
    ]
    click.echo("".join(f"\n{label:11}{value}" for label, value in rows))
    if not all(tracker.webhook_secret for tracker in trackers):
        click.echo("warning: without tracker.webhook_secret, deliveries are refused.", err=True)
