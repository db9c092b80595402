"""Which launcher kind a workflow's runs go to, and that kind's checks of the workflow."""

from collections.abc import Iterator

from sortie_engine import kinds
from sortie_engine.diagnostics import Diagnostic
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.validation import validate

LOCAL = "local"


def kind_of_run(config: Config, host: str, default: str) -> str:
    """The name of the first launcher kind that takes a run on that host, or else the default."""
    takers = (name for name, kind in kinds.launchers().items() if kind.takes(config, host))
    return next(takers, default)


def kind_of_workflow(config: Config) -> str:
    """The name of the launcher kind that `sortie serve` would give this workflow's new runs."""
    return kind_of_run(config, next(iter(config.worker.ssh_hosts), ""), LOCAL)


def check(config: Config) -> Iterator[Diagnostic]:
    """Validates the kind's settings. Its own checks follow only if they can rely on those."""
    name = kind_of_workflow(config)
    kind = kinds.launchers()[name]
    faults = validate(kind.settings, config.block(name), (name,))[1] if kind.settings else []
    yield from faults
    if all(fault.severity == "warning" for fault in faults):
        yield from kind.check(config)
