"""The notifier port: what Sortie asks of a kind of notification, such as Slack."""

from typing import Protocol

from sortie_engine.core.effects import Notify


class SendError(Exception):
    """A notification was not delivered. With `is_refusal`, trying again will not help.

    The message must never hold the destination's address, which is often the credential.
    """

    def __init__(self, message: str, *, is_refusal: bool = False, retry_in_ms: int = 0) -> None:
        super().__init__(message)
        self.is_refusal, self.retry_in_ms = is_refusal, retry_in_ms


class Notifier(Protocol):
    """Sends notifications to one destination.

    A `sortie.notifiers` entry point names a pydantic model that implements this. Its fields are the
    kind's own keys in an entry of `notifications`.
    """

    async def send(self, message: Notify) -> None:
        """Delivers the message, or raises SendError. After a crash it may be called again."""
