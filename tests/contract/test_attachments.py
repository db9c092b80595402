"""Which links count as attachments, and where a download may and may not go."""

import pytest

from sortie_engine.control.ports.attachments import Place, Unavailable
from sortie_engine.core.issue import Attachment
from sortie_engine.trackers import downloads
from tests.fakes.server import Inbox, Reply
from tests.fakes.uploads import PNG, uploads_of
from tests.support.sites import BOARDS, FORGES, JIRAS, on

UUID, SECRET = "52e080d1-ea45-4ad8-acb6-c7eaa97f2a3c", "0" * 32
FORMS = {
    "github": f"/user-attachments/assets/{UUID}",
    "gitlab": f"/-/project/7/uploads/{SECRET}/a.png",
    "gitea": f"/attachments/{UUID}",
    "linear": f"/{UUID}/{UUID}/{UUID}",
}
LOGIN = {"Authorization": "token secret", "Private-Token": "secret"}


def redirect(url):
    return Reply(302, None, {"Location": url, "Set-Cookie": "session=secret"})


async def refusal(server, max_bytes=2**20):
    with pytest.raises(Unavailable) as raised:
        await downloads.download(f"{server.url}/file", server.url, LOGIN, max_bytes)
    return str(raised.value)


@on([*FORGES, "linear"])
async def test_only_the_trackers_own_form_is_an_attachment(site, connect):
    source_of, form = (await connect()).attachments().source_of, FORMS[site.settings["kind"]]
    home = site.settings["endpoint"].removesuffix("/graphql")
    assert source_of(home + form)
    others = (
        f"https://other.example{form}",
        f"//other.example{form}",
        f"{home}.other.example{form}",
        f"{home}@other.example{form}",
        f"{home}{form}/../../../api/v1/user",
        f"{home}/api/v1/user",
        f"{home}/uploads/{SECRET}/..",
        f"{home}/uploads/{SECRET}/..%2F..%2Fvariables",
        f"{home}/user-attachments/files/1/..%2F..%2Fsettings",
    )
    assert [link for link in others if source_of(link)] == []


@on(JIRAS)
async def test_a_jira_comment_has_the_files_that_it_shows(site, connect):
    uploads, number, tracker = uploads_of(site), site.open_issue(), await connect()
    uploads.attach(number, "issue.png", PNG, by="owner")
    uploads.comment(number, "Look", "shot.png", PNG + b"shot")
    uploads.comment(number, "Read", "run.log", b"log", by="bot")
    site.comment(number, "Nothing! Really!")
    shown = [comment.attachments for comment in await tracker.comments(number)]
    assert [[file.name for file in files] for files in shown] == [["shot.png"], ["run.log"], []]
    files = (await tracker.issue(number)).attachments
    assert [file.author.login for file in files] == ["owner", "member", "bot"]
    place = Place("description", number)
    assert await tracker.attachments().download(files[2], place, 100) == b"log"


@on(BOARDS)
async def test_comments_without_files_take_one_request(site, connect):
    site.comment(number := site.open_issue(), "Hello! See [this](https://example.com/a.png)!")
    await (await connect()).comments(number)
    assert len(site.exchanges) == 1


@on(["gitea"])
async def test_a_private_repositorys_file_takes_the_token(site, connect):
    uploads, number = uploads_of(site), site.open_issue()
    uploads.make_private()
    uploads.attach(number, "a.png", PNG)
    tracker, place = await connect(), Place("description", number)
    (file,) = (await tracker.issue(number)).attachments
    assert await tracker.attachments().download(file, place, 100) == PNG
    stranger = (await connect(api_key=site._server.tokens["outsider"])).attachments()
    with pytest.raises(Unavailable, match="404"):
        await stranger.download(file, place, 100)
    with pytest.raises(Unavailable, match="id"):
        await tracker.attachments().download(Attachment("api/v1/user", "a"), place, 100)


async def test_a_redirect_is_followed_without_the_login_even_at_home():
    with Inbox(redirect("/signed")) as server:
        assert await downloads.download(f"{server.url}/file", server.url, LOGIN, 100)
    assert "secret" not in str(server.received[0].headers)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "2130706433"])
async def test_a_redirect_to_another_private_address_is_refused(host):
    with Inbox() as canary:
        url = f"{canary.url.replace('127.0.0.1', host)}/file?signature=MARK"
        with Inbox(redirect(url)) as server:
            assert await refusal(server) == "it leads to a private address"
    assert canary.received == []


async def test_a_public_host_is_asked_at_the_checked_address_and_without_the_login(monkeypatch):
    monkeypatch.setattr(downloads, "is_public", lambda _: True)
    with Inbox() as storage:
        host = f"localhost:{storage.server_address[1]}"
        with Inbox(redirect(f"http://user:secret@{host}/file?a=%2F")) as server:
            await downloads.download(f"{server.url}/file", server.url, LOGIN, 100)
        await downloads.download(f"http://{host}/file", server.url, LOGIN, 100)
    for request in storage.received:
        assert request.headers["host"] == host
        assert not {"authorization", "private-token", "cookie"} & request.headers.keys()
    assert [request.query for request in storage.received] == [{"a": "/"}, {}]


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([redirect("/again?signature=MARK")] * 6, "redirected too often"),
        ([redirect("ftp://127.0.0.1/MARK")], "not secure"),
        ([redirect("http://[MARK")], "could not be read"),
        ([Reply(200, b"Log in", {"Content-Type": "text/html"})], "probably a login"),
        ([Reply(200, bytes(2**20 + 1))], "larger than 1 MiB"),
        ([Reply(403, b"MARK")], "HTTP 403"),
    ],
)
async def test_a_failure_is_named_without_an_address(replies, reason):
    with Inbox(*replies) as server:
        said = await refusal(server)
    assert reason in said
    assert "MARK" not in said
