"""Writes and loads workflows."""

import yaml

from sortie_engine.workflow.load import Source, load

STATES = {
    "active_states": ["ready", "doing"],
    "terminal_states": ["done"],
    "handoff_state": "review",
}
PROMPT = "Work on {{ .issue.identifier }}: {{ .issue.title }}\n{{ .issue.description }}"


def merged(base, more):
    """Blocks are merged one level deep, and None removes one."""
    both = {k: base[k] | v for k, v in more.items() if isinstance(v, dict) and k in base}
    return {k: v for k, v in (base | more | both).items() if v is not None or k not in base}


def write_workflow(folder, settings, prompt=PROMPT):
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / "WORKFLOW.draft"
    draft.write_text(f"---\n{yaml.safe_dump(settings, sort_keys=False)}---\n{prompt}\n")
    return draft.replace(folder / "WORKFLOW.md")


def try_load(folder, prompt=PROMPT, environ=None, **settings):
    tracker = {"kind": "github", "api_key": "tracker-key-1", "project": "acme/shop", **STATES}
    path = write_workflow(folder, merged({"tracker": tracker}, settings), prompt)
    return load(Source(path, environ or {}))


def workflow(folder, prompt=PROMPT, environ=None, **settings):
    loaded = try_load(folder, prompt, environ, **settings)
    assert loaded.workflow, loaded.diagnostics
    return loaded.workflow
