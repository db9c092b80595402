"""Notifications as JSON, for programs."""

import socket

from sortie_engine.core.effects import Notify
from sortie_engine.core.times import rfc3339
from sortie_engine.notifiers.post import Url, post_json
from sortie_engine.workflow.settings.fields import Section


class Webhook(Section):
    """Posts each notification to a URL as a JSON object."""

    url: Url
    """Where to post. A login in it is sent as Basic authentication."""

    async def send(self, message: Notify) -> None:
        body = message.fields | {
            "timestamp": rfc3339(message.at),
            "source": socket.gethostname(),
            "severity": message.severity,
            "title": message.title,
            "body": message.body,
        }
        if message.event != "agent.message":
            body["event_type"] = message.event
        if message.agent_text:
            body["agent_text"] = message.agent_text
        await post_json(self.url, body)
