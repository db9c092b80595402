"""`sortie schema`: prints the settings' JSON Schema, or the reference page made from it."""

import json

import click

from sortie_engine.workflow.json_schema import json_schema
from sortie_engine.workflow.reference import markdown


@click.command("schema")
@click.option("--format", "form", type=click.Choice(["json", "markdown"]), default="json")
def command(form: str) -> None:
    """Print the JSON Schema of a workflow's settings, for editors."""
    schema = json_schema()
    click.echo(markdown(schema).rstrip() if form == "markdown" else json.dumps(schema, indent=2))
