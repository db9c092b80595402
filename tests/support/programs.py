"""Points each real agent program at the scripted model."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass, field, replace

import pytest

from tests.support.parts import part

MODEL_KEY = "dummy-model-key"


@dataclass
class Program:
    kind: str
    command: list
    env: dict
    files: dict = field(default_factory=dict)  # In its home.
    settings: dict = field(default_factory=dict)

    def move_into(self, home):
        for name, text in self.files.items():
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text(text)

    def use_in(self, sortie):
        """Returns the settings to serve with."""
        self.move_into(sortie.folder / "home")
        sortie.env |= self.env
        if self.kind == "copilot-cli":  # As its user has done. Otherwise each sandbox unpacks it.
            subprocess.run(
                [part("Copilot CLI"), "--version"], env=sortie.env, check=True, capture_output=True
            )
        return {"agent": {"kind": self.kind, "command": self.command}, self.kind: self.settings}


def claude(url):
    env = {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": MODEL_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    # The program refuses its default mode to root, so there the tools are allowed by name.
    as_root = {"permission_mode": "dontAsk", "allowed_tools": "Bash Edit Write Read mcp__menu"}
    settings = as_root if os.geteuid() == 0 else {}
    return Program("claude-code", [str(part("Claude Code"))], env, settings=settings)


def unprivileged_claude(url):
    """In its default mode, as users run it. For root, a user namespace gives it another id."""
    as_user = ["/usr/bin/unshare", "--map-user=1000", "--map-group=1000"] * (os.geteuid() == 0)
    program = claude(url)
    return replace(program, command=[*as_user, *program.command], settings={})


def codex(url):
    config = f"""
        model = "scripted"
        model_provider = "scripted"
        model_context_window = 2000000
        analytics.enabled = false
        features.plugins = false
        [model_providers.scripted]
        name = "scripted"
        base_url = "{url}/v1"
        env_key = "OPENAI_API_KEY"
        wire_api = "responses"
    """
    command = [str(part("Codex")), "app-server"]
    return Program("codex", command, {"OPENAI_API_KEY": MODEL_KEY}, {".codex/config.toml": config})


def copilot(url):
    env = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_BASE_URL": f"{url}/v1",
        "COPILOT_PROVIDER_API_KEY": MODEL_KEY,
        "COPILOT_PROVIDER_MAX_PROMPT_TOKENS": "2000000",
        "COPILOT_MODEL": "scripted",
    }
    return Program("copilot-cli", [str(part("Copilot CLI"))], env)


def opencode(url):
    priced = {"cost": {"input": 1, "output": 2}, "variants": {"deep": {"reasoningEffort": "high"}}}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": MODEL_KEY},
        "models": {"m": priced, "other": priced},
    }
    config = {"model": "scripted/m", "provider": {"scripted": provider}}
    env = {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_DISABLE_MODELS_FETCH": "true",
        "OPENCODE_DISABLE_LSP_DOWNLOAD": "true",
    }
    return Program("opencode", [str(part("OpenCode")), "--pure"], env)


def gemini(url):
    node = shutil.which("node") or pytest.skip("Node.js, which runs Gemini CLI, is not installed")
    command = [node, str(part("Gemini CLI")), "--acp", "--skip-trust", "-m", "gemini-2.5-pro"]
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    env = {"GEMINI_API_KEY": MODEL_KEY, "GOOGLE_GEMINI_BASE_URL": url}
    files = {".gemini/settings.json": json.dumps(settings)}
    return Program("agent-client-protocol", command, env, files)


PROGRAMS = (unprivileged_claude, codex, copilot, opencode, gemini)
