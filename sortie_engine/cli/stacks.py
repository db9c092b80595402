"""What the commands that act on an AWS stack share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from sortie_engine import aws
from sortie_engine.control.ports.store import StoreError
from sortie_engine.deploy import DeployError

option = click.option("--stack", metavar="NAME", help="The CloudFormation stack.")
_ADVICE = {
    "NoRegionError": " Set AWS_DEFAULT_REGION, or a region in your AWS profile.",
    "NoCredentialsError": " Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
}


@contextmanager
def plain_errors() -> Iterator[None]:
    """Reports a failure of AWS or of a deployment as one line with advice, and no traceback."""
    try:
        yield
    except (DeployError, StoreError, OSError) as fault:
        raise click.ClickException(str(fault)) from None
    except aws.FAULTS as fault:
        advice = _ADVICE.get(type(fault).__name__, "")
        raise click.ClickException(f"AWS: {str(fault).rstrip('.')}.{advice}") from None
