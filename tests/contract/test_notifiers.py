"""What every notifier does."""

import base64
from dataclasses import replace

import pytest

from sortie_engine.control.ports.notifier import SendError
from sortie_engine.core.effects import Notify
from sortie_engine.notifiers.chat import Discord, Slack, Telegram
from sortie_engine.notifiers.webhook import Webhook
from tests.fakes.server import Inbox, Reply

MESSAGE = Notify(
    "session.stopped",
    "warning",
    "7: session.stopped",
    "Body",
    0,
    "<!channel> & co",
    {"issue_id": "7"},
)
TEXT = "[WARNING] 7: session.stopped\nBody\n\n<!channel> & co"
KINDS = {
    "slack": lambda url: Slack(webhook_url=url),
    "discord": lambda url: Discord(webhook_url=url),
    "telegram": lambda url: Telegram(bot_token="1:abc", chat_id=-5, endpoint=url),
    "webhook": lambda url: Webhook(url=url.replace("://", "://me:pw@")),
}


async def sent(kind, message=MESSAGE):
    with Inbox() as inbox:
        await KINDS[kind](inbox.url).send(message)
    return inbox.received[0]


async def test_each_kind_posts_its_own_shape():
    assert (await sent("slack")).body == {
        "text": TEXT.replace("<!channel> &", "&lt;!channel&gt; &amp;")
    }
    assert (await sent("discord")).body == {"content": TEXT, "allowed_mentions": {"parse": []}}
    telegram, webhook = await sent("telegram"), await sent("webhook")
    assert telegram.path == "/bot1:abc/sendMessage"
    assert telegram.body == {"chat_id": "-5", "text": TEXT}
    assert webhook.headers["authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()
    expected = {"event_type": "session.stopped", "issue_id": "7", "agent_text": "<!channel> & co"}
    assert expected.items() <= webhook.body.items()


async def test_discord_confirms_a_message_in_its_thread_and_shows_where_a_link_leads():
    with Inbox() as inbox:
        discord = Discord(webhook_url=f"{inbox.url}/api/webhooks/1/abc?thread_id=2")
        await discord.send(replace(MESSAGE, agent_text="[Log in](https://example.com)"))
    (request,) = inbox.received
    assert request.path == "/api/v10/webhooks/1/abc"
    assert request.query == {"thread_id": "2", "wait": "true"}
    assert request.body["content"].endswith("[Log in]\u200b(https://example.com)")


@pytest.mark.parametrize(
    ("kind", "key", "limit"), [("discord", "content", 2000), ("telegram", "text", 4096)]
)
async def test_a_long_text_is_cut_between_characters(kind, key, limit):
    text = (await sent(kind, replace(MESSAGE, agent_text="🚀" * 5000))).body[key]
    assert limit - 2 <= len(text.encode("utf-16-le")) // 2 <= limit
    assert text.endswith("🚀…")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("reply", "is_refusal", "wait"),
    [
        (Reply(404), True, 0),
        (Reply(500), False, 0),
        (Reply(429, headers={"Retry-After": "2.5"}), False, 2500),
        (Reply(429, headers={"Retry-After": "9" * 5000}), False, 3_600_000),
    ],
)
async def test_a_failure_says_what_to_do_next_but_not_the_address(kind, reply, is_refusal, wait):
    with Inbox(reply) as inbox, pytest.raises(SendError) as raised:
        await KINDS[kind](inbox.url).send(MESSAGE)
    assert raised.value.is_refusal == is_refusal
    assert raised.value.retry_in_ms == wait
    assert "127.0.0.1" not in str(raised.value)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"channel_is_archived", ": channel_is_archived"),
        ({"message": "Unknown Webhook", "code": 10015}, ": Unknown Webhook"),
        ({"ok": False, "description": "Forbidden:\nbot was kicked"}, ": Forbidden: bot was kicked"),
        ({"error": "x" * 1000}, ": " + "x" * 200),
        ({"message": "Cannot POST /services/s3cr3t-part"}, ""),
        (b"<html>Not here</html>", ""),
        (b"x" * 100_000, ""),
    ],
    ids=["slack", "discord", "telegram", "long", "address", "page", "huge"],
)
async def test_a_refusal_gives_its_reason_unless_that_holds_the_address(body, said):
    with Inbox(Reply(400, body)) as inbox, pytest.raises(SendError) as raised:
        await Slack(webhook_url=f"{inbox.url}/services/s3cr3t-part").send(MESSAGE)
    assert str(raised.value) == f"the destination answered 400{said}."
