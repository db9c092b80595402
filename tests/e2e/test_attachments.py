"""Attached files, from the ticket and its reviews to the agent's workspace."""

import asyncio
import json
import re

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.fakes.uploads import PNG, uploads_of
from tests.support.claude import prompts, use_claude
from tests.support.forges import open_pull
from tests.support.scripts import AWAIT_GATE, KEEP_PROMPT, open_gate
from tests.support.shop import ASK, DONE, in_turns
from tests.support.sites import BOARDS, FORGES, JIRAS, on
from tests.support.waiting import until

KEEP_FILES = 'mkdir -p "$SORTIE_OUT/files"; cp .sortie/attachments/* "$SORTIE_OUT/files"\n'
KEEPER = {"script": KEEP_FILES + KEEP_PROMPT + DONE}


def kept(sortie):
    """What the agent found: each file's content, less a PNG's start, and its name."""
    files = (sortie.out / "files").iterdir()
    return {file.read_bytes().removeprefix(PNG): file.name for file in files}


def line_on(sortie, name):
    return next(line for line in sortie.output("prompts").splitlines() if name in line)


def work(sortie, site, number):
    site.label(number, "ready")
    until(lambda: site.labels(number) == {"review"})


@on(FORGES + BOARDS)
def test_members_files_are_in_the_workspace_and_named_and_an_outsiders_are_not(sortie, site):
    uploads, number = uploads_of(site), site.open_issue()
    uploads.attach(number, "shot.png", PNG + b"issue")
    uploads.comment(number, "Here", "more.png", PNG + b"comment", by="owner")
    uploads.comment(number, "A log", "run.log", b"log")
    uploads.comment(number, "Mine", "MARK.png", PNG + b"outsider", by="outsider")
    if site.settings["kind"] == "gitea":
        uploads.make_private()
    sortie.serve(site, mock=KEEPER)
    work(sortie, site, number)
    files = kept(sortie)
    if site.settings["kind"] == "github":
        assert re.search("Not fetched: `run.log` .from member.*HTTP 404", sortie.output("prompts"))
        assert uploads.signature not in json.dumps(sortie.logs()) + sortie.output("prompts")
        assert not any("authorization" in request.headers for request in uploads.requests)
    else:
        assert files.pop(b"log").endswith("-run.log")
    assert files.keys() == {b"issue", b"comment"}
    assert all(name.endswith(".png") for name in files.values())
    assert "from member" in line_on(sortie, f".sortie/attachments/{files[b'issue']}")
    assert "from owner" in line_on(sortie, f".sortie/attachments/{files[b'comment']}")
    assert "MARK" not in sortie.output("prompts")


@on(["gitea", "jira_cloud"])
def test_a_file_that_an_outsider_adds_after_the_approval_stays_out(sortie, site):
    uploads, number = uploads_of(site), site.open_issue(by="outsider")
    link = uploads.upload(number, "seen.png", PNG + b"seen", by="outsider")
    if site.settings["kind"] == "gitea":  # Only a link shows that the file was there in time.
        site.edit(number, link, by="outsider")
    site.let_time_pass()
    script = in_turns(f"{AWAIT_GATE}exit 1", KEEP_FILES + DONE)
    sortie.serve(site, mock={"script": script}, agent={"max_retry_backoff_ms": 50})
    site.label(number, "ready")
    sortie.output("pid")
    uploads.attach(number, "MARK.png", PNG + b"late", by="outsider")
    open_gate(sortie)  # The next try reads the issue anew, and its text is still the approved one.
    until(lambda: site.labels(number) == {"review"})
    assert kept(sortie).keys() == {b"seen"}
    assert "not known to be approved: 1." in sortie.output("prompts")
    assert "MARK" not in sortie.output("prompts")


@on(JIRAS)
def test_the_file_of_a_restricted_comment_stays_out(sortie, site):
    uploads, number = uploads_of(site), site.open_issue()
    uploads.comment(number, "For all", "open.png", PNG + b"open")
    uploads.comment(number, "For managers", "MARK.png", PNG + b"restricted")
    site.tickets[number].comments[-1].visibility = {"type": "role", "value": "Managers"}
    sortie.serve(site, mock=KEEPER)
    work(sortie, site, number)
    assert kept(sortie).keys() == {b"open"}
    assert "MARK" not in sortie.output("prompts")


def test_a_link_that_an_outsider_hid_or_that_sortie_posted_fetches_nothing(sortie, gitlab):
    uploads = uploads_of(gitlab)
    hidden, posted, shown = (uploads.upload("", "a.png", PNG + bytes([n])) for n in range(3))
    number = gitlab.open_issue(body=f"{shown} <!-- {hidden} -->", by="outsider")
    gitlab.comment(number, f"{posted}\n\n<!-- sortie:abc -->", by="bot")
    sortie.serve(gitlab, mock=KEEPER)
    work(sortie, gitlab, number)
    assert kept(sortie).keys() == {b"\x02"}
    assert len(uploads.requests) == 1


def test_what_is_too_large_or_too_many_is_named_and_the_newest_are_kept(sortie, linear):
    uploads, number = uploads_of(linear), linear.open_issue()
    uploads.attach(number, "huge.zip", bytes(10 * 2**20 + 1))
    for count in range(32):
        uploads.comment(number, "Next", "../../AGENTS.md", b"%d" % count)
    sortie.serve(linear, mock=KEEPER)
    work(sortie, linear, number)
    assert kept(sortie).keys() == {b"%d" % count for count in range(3, 32)}
    assert all(re.fullmatch(r"\w{8}-AGENTS.md", name) for name in kept(sortie).values())
    assert "larger than 10 MiB" in line_on(sortie, "Not fetched: `huge.zip`")
    assert "only 30 are fetched: 3." in sortie.output("prompts")


@on(FORGES)
def test_a_reviews_images_reach_the_run_that_it_starts(sortie, site, tmp_path):
    uploads, number = uploads_of(site), site.open_issue()
    site.push("sortie/1", "menu.txt", "tea\n")
    pull = asyncio.run(open_pull(site, tmp_path, "sortie/1")).number
    owner, _, repo = site.settings["project"].rpartition("/")
    scm = json.dumps({"branch": "sortie/1", "pr_number": pull, "owner": owner, "repo": repo})
    script = in_turns(f"echo '{scm}' > .sortie/scm.json", KEEP_FILES + "touch $SORTIE_OUT/done")
    reaction = {"provider": site.settings["kind"], "debounce_ms": 0}
    sortie.serve(site, mock={"script": script}, reactions={"review_comments": reaction})
    work(sortie, site, number)
    text, line, other = (uploads.upload(pull, "a.png", PNG + n) for n in (b"1", b"2", b"3"))
    site.review(pull, "reject", other, by="outsider")
    site.review(pull, "reject", text, on_lines=[("menu.txt", 1, line)])
    until((sortie.out / "done").exists)
    assert kept(sortie).keys() == {b"1", b"2"}
    assert "from member, on a review comment" in sortie.output("prompts")


def test_a_comments_file_is_there_when_the_comment_enters_the_running_turn(sortie, gitlab):
    with ScriptedModel([Step(shell=AWAIT_GATE + KEEP_FILES)]) as model:
        sortie.serve(gitlab, **use_claude(sortie, model))
        uploads, number = uploads_of(gitlab), gitlab.open_issue(labels=["ready"])
        sortie.output("pid")
        uploads.comment(number, "Like this", "blue.png", PNG + b"blue")
        sortie.wait_log("comment passed to the running turn")
        open_gate(sortie)
        until(lambda: gitlab.labels(number) == {"review"}, timeout=90)
    path = f".sortie/attachments/{kept(sortie)[b'blue']}"
    assert prompts(model)[-1].count(f"`{path}` (from member") == 1
    assert len(sortie.logs("turn started")) == 1


def test_files_are_never_published_and_a_withdrawn_one_leaves_the_workspace(shop):
    uploads = uploads_of(shop.site)
    shop.open = lambda: shop.site.open_issue(body=uploads.upload("", "a.png", PNG + b"PRIVATE"))
    forced = "touch b; git add -f .sortie/attachments b; git commit -qm work"
    number = shop.serve(
        f"{forced}; {DONE}",
        "git reset -q HEAD^; rm .sortie/.gitignore",
        f'ls -A .sortie > "$SORTIE_OUT/left"; {ASK}',
    )
    shop.site.label(number, "ready")
    shop.handed_off(number)
    assert "has files of .sortie/attachments" in shop.prompts()
    assert shop.prompts().count("## Attached files") == 1
    assert "PRIVATE" not in shop.all_on_the_remote()
    shop.site.edit(number, "No picture")
    shop.again(number)
    assert "attachments" not in shop.sortie.output("left")


@pytest.mark.timeout(400)
def test_a_file_reaches_an_ssh_host(sortie, github, fleet):
    fleet.add("one")
    fleet.serve(mock=KEEPER)
    link = uploads_of(github).upload("", "a.png", PNG + b"far")
    fleet.handed_off(github.open_issue(body=link, labels=["ready"]))
    assert kept(sortie).keys() == {b"far"}
