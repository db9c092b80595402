"""The notifiers for chat services: Slack, Discord and Telegram."""

import html
from typing import Annotated

from pydantic import Field

from sortie_engine.core.effects import Notify
from sortie_engine.notifiers.post import Url, post_json
from sortie_engine.workflow.settings.fields import Name, Section, Text

# In UTF-16 units. Escaping can make Slack's text five times as long, and it cuts at 40,000.
_SLACK_MAX_CHARS, _DISCORD_MAX_CHARS, _TELEGRAM_MAX_CHARS = 8000, 2000, 4096


def _text(message: Notify) -> str:
    head = f"[{message.severity.upper()}] {message.title}"
    return f"{head}\n{message.body}\n\n{message.agent_text}".rstrip()


def _truncated(text: str, utf16_max: int) -> str:
    units = text.encode("utf-16-le")
    if len(units) <= 2 * utf16_max:
        return text
    return units[: 2 * utf16_max - 2].decode("utf-16-le", errors="ignore") + "…"


class Slack(Section):
    """Posts to a Slack channel through an incoming webhook."""

    webhook_url: Url
    """The address of an incoming webhook."""

    async def send(self, message: Notify) -> None:
        # Escaped, "<!channel>" and "<url|words>" are plain text.
        text = html.escape(_truncated(_text(message), _SLACK_MAX_CHARS), quote=False)
        await post_json(self.webhook_url, {"text": text})


class Discord(Section):
    """Posts to a Discord channel through a webhook, with mentions turned off."""

    webhook_url: Url
    """The address of an incoming webhook."""

    async def send(self, message: Notify) -> None:
        text = _text(message).replace("](", "]\u200b(")  # Or "[words](url)" would hide its address.
        body = {"content": _truncated(text, _DISCORD_MAX_CHARS), "allowed_mentions": {"parse": []}}
        # The address that Discord hands out means API version 6, whose waits are in milliseconds.
        url = self.webhook_url.replace("/api/webhooks/", "/api/v10/webhooks/")
        # Without `wait`, a message that was not saved is answered like one that was.
        await post_json(f"{url}{'&' if '?' in url else '?'}wait=true", body)


class Telegram(Section):
    """Sends plain text to a Telegram chat as a bot."""

    bot_token: Annotated[Text, Field(repr=False)]
    """The bot's token."""
    chat_id: Name
    """The chat's number, or @name."""
    endpoint: Url = "https://api.telegram.org"
    """For a Bot API server of your own."""

    async def send(self, message: Notify) -> None:
        url = f"{self.endpoint.rstrip('/')}/bot{self.bot_token.strip()}/sendMessage"
        text = _truncated(_text(message), _TELEGRAM_MAX_CHARS)
        await post_json(url, {"chat_id": self.chat_id, "text": text})
