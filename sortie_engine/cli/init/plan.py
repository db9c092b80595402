"""Turns the answers to `sortie init` into the files to write and the steps to print."""

import re
from dataclasses import dataclass
from importlib.resources import files as package_files
from typing import Any, NamedTuple

import yaml

from sortie_engine import kinds
from sortie_engine.control.ports.tracker import InitDefaults
from sortie_engine.workflow import capabilities

PRESETS = ("single", "readiness", "pull-request")
_REMOTE = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?P<login>[^@/]+@)?(?P<host>[\w.-]+)(?(scheme)(?P<port>:\d+)?/|:/?)"
    r"(?P<path>[\w.-]+(?:/[\w.-]+?)+?)(?:\.git)?/?"
)


def defaults_of(kind: str) -> InitDefaults:
    """What a tracker kind wants asked and written. A plug-in's need not inherit the default."""
    return getattr(kinds.find("trackers", kind), "init_defaults", InitDefaults())


class Remote(NamedTuple):
    """A git remote, taken apart."""

    url: str  # With any HTTP login removed, since it is written into the workflow.
    host: str
    site: str
    project: str

    @property
    def forge(self) -> str:
        """The kind of forge that probably hosts it, judging by the host's name."""
        forges = {name: defaults_of(name) for name in capabilities.forge_names()}
        for name, defaults in forges.items():
            if defaults.host_keyword and defaults.host_keyword in self.host:
                return name
        return next(name for name, defaults in forges.items() if defaults.is_fallback_forge)

    def endpoint(self, forge: str) -> str:
        """The `endpoint` setting for it on that kind of forge. Empty if the default will do."""
        defaults = defaults_of(forge)
        return "" if self.host == defaults.public_host else self.site + defaults.api_path


@dataclass(frozen=True, slots=True)
class Answers:
    """What the user chose, by flag, at a prompt or by default."""

    tracker: str
    project: str
    endpoint: str
    preset: str
    agent: str
    code: Remote | None  # Where the code is, if not with the tracker.
    is_dedicated: bool = False  # The token's account is Sortie's alone.

    @property
    def needs_forge_token(self) -> bool:
        return bool(self.code) and self.preset == "pull-request"

    @property
    def needs_secrets(self) -> bool:
        return defaults_of(self.tracker).needs_account or self.needs_forge_token


def parse_remote(url: str) -> Remote | None:
    """Reads an HTTP(S) or SSH clone URL. None if the text is neither."""
    if not (found := _REMOTE.fullmatch(url)):
        return None
    if (found["scheme"] or "").startswith("http"):
        site = f"{found['scheme']}://{found['host']}{found['port'] or ''}"
        return Remote(f"{site}/{found['path']}.git", found["host"], site, found["path"])
    return Remote(url, found["host"], f"https://{found['host']}", found["path"])


def _login(kind: str, project: str, endpoint: str, token: str) -> dict[str, str]:
    named = {"kind": kind, "endpoint": endpoint, "project": project}
    secrets = {"api_key": f"${token}", "webhook_secret": "$SORTIE_WEBHOOK_SECRET"}
    return {key: value for key, value in named.items() if value} | secrets


def _settings(answers: Answers, env_file: str) -> dict[str, Any]:
    tracker, code = answers.tracker, answers.code
    defaults = defaults_of(tracker)
    ready, working, review, done = defaults.states
    has_repo = code or capabilities.is_forge(tracker)
    login = _login(tracker, answers.project, answers.endpoint, "SORTIE_TRACKER_TOKEN")
    settings: dict[str, Any] = {
        "env_file": env_file if answers.needs_secrets else None,
        "tracker": {
            **(login if defaults.needs_account else {"kind": tracker}),
            **(
                {"query_filter": defaults.agent_label_filter} if defaults.agent_label_filter else {}
            ),
            **({"dedicated_account": True} if answers.is_dedicated else {}),
            "active_states": [ready, working],
            "in_progress_state": working,
            "handoff_state": review,
            "terminal_states": [done],
        },
        tracker: dict(defaults.block) if defaults.block else None,
        "workspace": {"repo": code.url if code else True} if has_repo else None,
        "agent": {
            "kind": answers.agent,
            "max_concurrent_agents": 3,
            "max_cost_usd": 10,
            "max_daily_cost_usd": 50,
        },
        "notifications": [{"kind": "tracker_status"}],
    }
    if answers.preset == "readiness":
        check = {"name": "readiness", "template": "prompts/readiness.md", "next": "build"}
        settings["dispatch"] = {"rules": [check, {"name": "build", "stage": "agent-build"}]}
    if answers.preset == "pull-request":
        forge = code.forge if code else tracker
        if code:
            login = _login("", code.project, code.endpoint(forge), "SORTIE_FORGE_TOKEN")
            settings[forge] = {**(defaults_of(forge).block or {}), **login}
        fixes = ("ci_failure", "review_comments", "merge_conflicts")
        completion = {"merge_completion": {"provider": forge, "target_state": done}}
        settings |= {
            "pull_request": {},
            "reactions": {name: {"provider": forge} for name in fixes} | completion,
        }
    return {key: value for key, value in settings.items() if value is not None}


class _Dumper(yaml.SafeDumper):
    """Writes lists of strings on one line, as people do."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = all(isinstance(item, str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_Dumper.add_representer(list, _Dumper.represent_list)


def files(answers: Answers, env_file: str) -> dict[str, str]:
    """The text of each file to write, by its path relative to the workflow's folder."""
    prompts = package_files(__package__) / "files/prompts"
    settings = _settings(answers, env_file)
    blocks = [yaml.dump({k: v}, Dumper=_Dumper, sort_keys=False) for k, v in settings.items()]
    front = "\n".join(blocks)
    written = {"WORKFLOW.md": f"---\n{front}---\n{(prompts / 'build.md').read_text()}"}
    if answers.preset == "readiness":
        written["prompts/readiness.md"] = (prompts / "readiness.md").read_text()
    return {**written, **(defaults_of(answers.tracker).files or {})}


def variables(answers: Answers, webhook_secret: str) -> dict[str, str]:
    """What a new file of secrets holds. The tokens are left for the user to fill in."""
    tokens = re.findall(r"\$(SORTIE_\w+_TOKEN)", str(_settings(answers, "")))
    return dict.fromkeys(tokens, "") | {"SORTIE_WEBHOOK_SECRET": webhook_secret}


def tokens_wanted(answers: Answers) -> str:
    """Completes the instruction "Put ... in the file of secrets"."""
    defaults = defaults_of(answers.tracker)
    if not (answers.code and answers.needs_forge_token):
        return defaults.token_description
    if not defaults.needs_account:
        return f"a token for {answers.code.host}"
    return f"{defaults.token_description}, and one for {answers.code.host},"


def next_steps(answers: Answers) -> list[str]:
    """The instructions that lead to a first run, once the secrets are in place."""
    defaults = defaults_of(answers.tracker)
    if defaults.next_steps:
        return list(defaults.next_steps)
    ready = defaults.states.ready
    if capabilities.states_are_labels(answers.tracker):
        trigger = f'the label "{ready}"'
    elif defaults.agent_label_filter:
        trigger = f'the label "agent" and the state "{ready}"'
    else:
        trigger = f'the state "{ready}"'
    steps = ["sortie doctor"]
    if capabilities.expects_webhooks(answers.tracker):
        steps.append(
            "sortie webhook install --url URL    (if the tracker can reach you; else Sortie polls)"
        )
    return [*steps, "sortie", f"Give an issue {trigger}."]
