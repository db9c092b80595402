"""What a workflow's runs need of a host."""

import re

from sortie_engine.control.runners.host_jobs import root_on_host
from sortie_engine.runner.ssh.messages import Needs
from sortie_engine.workflow.forge import repo_settings
from sortie_engine.workflow.schema import Config

_CALLS_GIT = re.compile(r"^git\s", re.MULTILINE)  # An indented call may be under a condition.


def needs_of(config: Config, *, room: bool = True) -> Needs:
    hooks = config.hooks.after_create, config.hooks.before_run
    needs_git = bool(repo_settings(config)) or any(_CALLS_GIT.search(hook or "") for hook in hooks)
    return Needs(root_on_host(config), room, needs_git)
