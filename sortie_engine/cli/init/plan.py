"""From the answers to the files that `sortie init` writes."""

import json
import re
from dataclasses import dataclass
from importlib.resources import files as package_files
from typing import Any, NamedTuple

import yaml

from sortie_engine.workflow.settings.pulls import FORGES

PRESETS = ("single", "readiness", "pull-request")
ENV_FILE = ".sortie.env"
_REMOTE = re.compile(
    r"(?:(?P<scheme>\w+)://)?(?P<login>[^@/]+@)?(?P<host>[\w.-]+)(?(scheme)(?P<port>:\d+)?/|:/?)"
    r"(?P<path>[\w.-]+(?:/[\w.-]+?)+?)(?:\.git)?/?"
)
_PUBLIC = {"github": "github.com", "gitlab": "gitlab.com"}
# Active, in progress, handoff and terminal. A board's usual first column holds everyone's work,
# so there a label says which of it is the agent's.
_STATES = {
    "jira": ("To Do", "In Progress", "In Review", "Done"),
    "linear": ("Todo", "In Progress", "In Review", "Done"),
    "file": ("To Do", "In Progress", "Review", "Done"),
}
_LABELS = ("agent", "agent-working", "agent-review", "agent-done")
_FILTERS = {"jira": "labels = agent", "linear": '{"labels": {"some": {"name": {"eq": "agent"}}}}'}
_SAMPLE = {"id": "1", "identifier": "TRY-1", "title": "Write hello.txt", "state": "To Do"}


class Remote(NamedTuple):
    url: str  # Without any password that the user's own has.
    host: str
    site: str
    project: str

    @property
    def forge(self) -> str:
        return next((name for name in _PUBLIC if name in self.host), "gitea")

    def endpoint(self, forge: str) -> str:
        if self.host == _PUBLIC.get(forge):
            return ""
        return f"{self.site}/api/v3" if forge == "github" else self.site


@dataclass(frozen=True, slots=True)
class Answers:
    tracker: str
    project: str
    endpoint: str
    preset: str
    agent: str
    code: Remote | None  # Where the code is, if not with the tracker.


def parse_remote(url: str) -> Remote | None:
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


def _settings(answers: Answers) -> dict[str, Any]:
    tracker, code = answers.tracker, answers.code
    ready, working, review, done = _STATES.get(tracker, _LABELS)
    login = _login(tracker, answers.project, answers.endpoint, "SORTIE_TRACKER_TOKEN")
    settings: dict[str, Any] = {
        "env_file": ENV_FILE,
        "tracker": {
            **({"kind": tracker} if tracker == "file" else login),
            **({"query_filter": _FILTERS[tracker]} if tracker in _FILTERS else {}),
            "active_states": [ready, working],
            "in_progress_state": working,
            "handoff_state": review,
            "terminal_states": [done],
        },
        "file": {"path": "issues.json"} if tracker == "file" else None,
        "workspace": {"repo": code.url if code else True} if code or tracker in FORGES else None,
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
            settings[forge] = _login("", code.project, code.endpoint(forge), "SORTIE_FORGE_TOKEN")
        fixes = ("ci_failure", "review_comments", "merge_conflicts")
        completion = {"merge_completion": {"provider": forge, "target_state": done}}
        settings |= {
            "pull_request": {},
            "reactions": {name: {"provider": forge} for name in fixes} | completion,
        }
    return {key: value for key, value in settings.items() if value is not None}


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_flat = all(isinstance(item, str) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_flat)


_Dumper.add_representer(list, _Dumper.represent_list)


def files(answers: Answers, webhook_secret: str) -> dict[str, str]:
    prompts = package_files(__package__) / "files/prompts"
    blocks = [
        yaml.dump({k: v}, Dumper=_Dumper, sort_keys=False) for k, v in _settings(answers).items()
    ]
    front = "\n".join(blocks)
    written = {"WORKFLOW.md": f"---\n{front}---\n{(prompts / 'build.md').read_text()}"}
    if answers.preset == "readiness":
        written["prompts/readiness.md"] = (prompts / "readiness.md").read_text()
    if answers.tracker == "file":
        written["issues.json"] = json.dumps([_SAMPLE], indent=2) + "\n"
    tokens = "".join(f"{name}=\n" for name in re.findall(r"SORTIE_\w+_TOKEN", front))
    return written | {ENV_FILE: f"{tokens}SORTIE_WEBHOOK_SECRET={webhook_secret}\n"}


def next_steps(answers: Answers) -> list[str]:
    if answers.tracker == "file":
        return ["sortie doctor", "sortie --once    (runs the ticket in issues.json)"]
    token = "your email:token" if answers.tracker == "jira" else "the token"
    if answers.code and answers.preset == "pull-request":
        token += f", and one for {answers.code.host},"
    state = f' and the state "{_STATES[answers.tracker][0]}"' if answers.tracker in _STATES else ""
    return [
        f"Put {token} in {ENV_FILE}. Git ignores that file.",
        "sortie doctor",
        "sortie webhook install --url URL    (if the tracker can reach you; else Sortie polls)",
        "sortie",
        f'Give an issue the label "agent"{state}.',
    ]
