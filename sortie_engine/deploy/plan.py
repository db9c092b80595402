"""Works out what the workflows need on AWS, without calling it."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sortie_engine import child_env, kinds
from sortie_engine.deploy import DeployError
from sortie_engine.deploy.release import MANIFEST, PACKAGE, Listing, Manifest, Vault, load_released
from sortie_engine.protocol import encode
from sortie_engine.workflow import document
from sortie_engine.workflow.environment import references
from sortie_engine.workflow.model import Workflow
from sortie_engine.workflow.schema import Config
from sortie_engine.workflow.settings.aws import Ecs

_AGENT_PACKAGES = {
    "claude-code": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "copilot-cli": "@github/copilot",
    "opencode": "opencode-ai",
}
_VAULT_MAX_BYTES = 65_536
# These describe the deploying machine, or are the deployer's own rights.
_NEVER_SENT = (*child_env.MACHINE, "AWS_*", "PWD", "OLDPWD", "*_DIR", "*_HOME", "SORTIE_ENV_FILE")


@dataclass(frozen=True, slots=True)
class Plan:
    """All that a deploy uploads or sets. `layer` has the files of the workflows' Lambda layer."""

    workflows: tuple[Workflow, ...]
    ecs: Ecs
    layer: dict[str, bytes]
    agent_packages: tuple[str, ...]
    toolchain: bytes  # The team's Dockerfile, if any.

    def vault(self, stored: Vault) -> Vault:
        """The new content of the stack's secret. Raises DeployError.

        A variable that is not set here keeps its stored value. An empty one is removed.
        """
        variables: dict[str, str] = {}
        for workflow in self.workflows:
            variables |= _variables(workflow, {**stored.variables, **workflow.credentials.environ})
        variables = {k: v for k, v in sorted(variables.items()) if k not in self.ecs.secrets}
        token = self.workflows[0].config.server.token or stored.operator_token
        vault = Vault(token or secrets.token_urlsafe(32), variables)
        if len(encode(vault)) > _VAULT_MAX_BYTES:
            largest = max(variables, key=lambda name: len(variables[name]), default="server.token")
            raise DeployError(
                f"The variables are over the {_VAULT_MAX_BYTES:,} bytes that a secret holds. "
                f"Move the largest, {largest}, to worker.ecs.secrets."
            )
        return vault

    def written_secrets(self) -> list[str]:
        """The files that have a credential in their text."""
        suspects = {secret for w in self.workflows for secret in w.credentials.secrets}
        known = [secret.encode() for secret in suspects - set(self.ecs.secrets.values())]
        found = (name for name, data in self.layer.items() if any(s in data for s in known))
        return [name.split("/", 3)[-1] for name in found]


def make_plan(sources: Sequence[tuple[Workflow, Sequence[Path]]]) -> Plan:
    """Plans a deploy of workflows, each given with its prompt files.

    Raises DeployError and OSError.
    """
    workflows = tuple(workflow for workflow, _ in sources)
    if len({workflow.name for workflow in workflows}) < len(workflows):
        raise DeployError('Two workflows have the same name. Give each its own "name".')
    owner = _owner_of_ecs(workflows)
    ecs, files, listings = owner.config.worker.ecs, {"__init__.py": b""}, []
    for workflow, prompts in sources:
        files |= _files(workflow, prompts)
        listings.append(_listing(workflow, ecs))
    files[MANIFEST] = encode(Manifest(tuple(listings), ecs))
    return Plan(
        workflows,
        ecs,
        {f"python/{PACKAGE}/{name}": data for name, data in files.items()},
        _agent_packages(workflows) if ecs.agent_packages is None else ecs.agent_packages,
        (owner.path.parent / ecs.dockerfile).read_bytes() if ecs.dockerfile else b"",
    )


def _owner_of_ecs(workflows: Sequence[Workflow]) -> Workflow:
    """The first that sets `worker.ecs`."""
    first, *rest = [w for w in workflows if w.config.worker.ecs.model_fields_set] or workflows[:1]
    if any(workflow.config.worker.ecs != first.config.worker.ecs for workflow in rest):
        raise DeployError("A stack has one worker.ecs. Make them agree, or use two stacks.")
    return first


def _files(workflow: Workflow, prompts: Sequence[Path]) -> dict[str, bytes]:
    folder, files = workflow.path.parent, {}
    for path in (workflow.path, *prompts, *(folder / n for n in _named_files(workflow.config))):
        if ".." in path.parts[len(folder.parts) :] or not path.is_relative_to(folder):
            raise DeployError(f"{path} must be in the workflow's folder to be deployed.")
        files[f"{workflow.name}/{path.relative_to(folder).as_posix()}"] = path.read_bytes()
    return files


def _listing(workflow: Workflow, ecs: Ecs) -> Listing:
    """Its entry in the manifest, once it is known to load as the functions will load it."""
    uses_ecs = not workflow.config.worker.ssh_hosts
    if not (uses_ecs or workflow.config.worker.ssh_key):
        raise DeployError("Lambda has none of your SSH keys. Set worker.ssh_key: $VARIABLE.")
    environ = dict.fromkeys(ecs.secrets, "from-secrets-manager")
    environ |= _variables(workflow, workflow.credentials.environ)
    load_released(workflow.path, uses_ecs, environ, "")
    return Listing(f"{workflow.name}/{workflow.path.name}", uses_ecs)


def _agent_packages(workflows: Sequence[Workflow]) -> tuple[str, ...]:
    agents = {agent for workflow in workflows for agent in workflow.config.agents_in_use}
    return tuple(package for agent, package in _AGENT_PACKAGES.items() if agent in agents)


def _named_files(config: Config) -> list[str]:
    servers = (config.agent_settings(*route).get("mcp_config") for route in config.routes)
    return [name for name in (*servers, config.price_table.replace_file) if name]


def _variables(workflow: Workflow, environ: Mapping[str, str]) -> dict[str, str]:
    """Those that its settings and hooks name, and those that its agents would be given."""
    config, path = workflow.config, workflow.path
    settings = document.parse(document.read_text(path), str(path)).settings
    patterns = ["SORTIE_*", *config.agent.pass_env, *config.hooks.pass_env]
    patterns += config.worker.ssh_pass_env
    for agent in config.agents_in_use:
        patterns += kinds.find("agents", agent).login_variables(environ)
    names = {*references(json.dumps(settings, default=str)), *child_env.select(environ, patterns)}
    names -= set(child_env.select(environ, _NEVER_SENT))
    return {name: value for name, value in environ.items() if value and name in names}
