"""Works out from a workflow's settings what its logins must be allowed to do."""

from sortie_engine.control.ports.rights import Need
from sortie_engine.workflow.forge import repo_settings
from sortie_engine.workflow.schema import Config

_READING_REVIEWS = {"review_comments", "bot_review", "auto_merge", "label_commands"}
_READING_CHECKS = {"ci_failure", "auto_merge"}


def on_tracker(config: Config) -> list[Need]:
    """Any issue may be parked, which labels it, and any member's command gets an answer."""
    needs: list[Need] = ["read issues", "label", "comment", "look up members"]
    if any(rule.create_issue for rule in config.dispatch.rules):
        needs.append("file issues")
    return needs


def on_forge(config: Config) -> list[Need]:
    reactions, opens_pulls = dict(config.reactions.enabled()).keys(), bool(config.pull_request)
    wanted: dict[Need, object] = {
        "push": repo_settings(config),
        "open pull requests": opens_pulls,
        "read reviews": opens_pulls or reactions & _READING_REVIEWS,
        "read checks": reactions & _READING_CHECKS,
        "merge": "auto_merge" in reactions,
    }
    return [need for need, is_wanted in wanted.items() if is_wanted]
