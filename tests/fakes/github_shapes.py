"""GitHub's JSON objects, with the fields that its OpenAPI description requires."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from tests.fakes.forge import Routes
from tests.fakes.server import Reply

route = Routes()
REPO = "/repos/{owner}/{repo}"
NOT_FOUND = Reply(404, {"message": "Not Found"})
_URL, _LONG_AGO = "https://api.example.com/thing", "2026-01-01T00:00:00Z"
_REPOSITORY_LINKS = """archive assignees blobs branches collaborators comments commits compare
contents contributors deployments downloads events forks git_commits git_refs git_tags hooks html
issue_comment issue_events issues keys labels languages merges milestones notifications pulls
releases stargazers statuses subscribers subscription tags teams trees clone git ssh svn"""
_REPOSITORY_COUNTS = """forks forks_count open_issues open_issues_count size stargazers_count
watchers watchers_count network_count subscribers_count"""
_USER_LINKS = """avatar events followers following gists html organizations received_events repos
starred subscriptions"""


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass
class Ticket:
    number: int
    title: str
    body: str
    author: str
    is_pull_request: bool = False
    pull: object = None
    created_at: str = field(default_factory=now)
    updated_at: str = field(default_factory=now)
    closed_at: str | None = None
    edits: list = field(default_factory=list)
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    events: list = field(default_factory=list)
    blockers: list = field(default_factory=list)
    parent: int | None = None


def urls(names):
    return {"url": _URL} | {f"{name}_url": _URL for name in names.split()}


def links(names):
    return {"_links": {name: {"href": _URL} for name in names.split()}}


def dates(at=_LONG_AGO):
    return {"created_at": at, "updated_at": at}


def repository(project):
    owner, name = project.split("/")
    return {
        "id": 1,
        "node_id": "R",
        "name": name,
        "full_name": project,
        "owner": user(owner),
        "default_branch": "main",
        "pushed_at": _LONG_AGO,
        **dict.fromkeys(("private", "has_issues", "has_downloads"), True),
        **dict.fromkeys(("fork", "archived", "disabled", "has_projects", "has_wiki"), False),
        **dict.fromkeys(("has_pages", "has_discussions"), False),
        **dict.fromkeys(("description", "homepage", "language", "license", "mirror_url")),
        **dict.fromkeys(_REPOSITORY_COUNTS.split(), 0),
        **urls(_REPOSITORY_LINKS),
        **dates(),
    }


def user(login):
    url = f"https://api.example.com/users/{login.removesuffix('[bot]')}"
    return {
        "login": login,
        "id": sum(login.encode()),
        "node_id": f"U_{login}",
        "gravatar_id": "",
        "type": "Bot" if login.endswith("[bot]") else "User",
        "site_admin": False,
        "url": url,
        **{f"{name}_url": url for name in _USER_LINKS.split()},
    }


def profile(login):
    unset = dict.fromkeys("name company blog location email hireable bio".split())
    counts = dict.fromkeys("public_repos public_gists followers following".split(), 0)
    return user(login) | unset | counts | dates()


def app(slug):
    about = {"id": 1, "slug": slug, "node_id": "A", "name": slug, "description": None}
    about |= {"owner": user("github"), "permissions": {}, "events": []}
    return about | urls("external html") | dates()


def label(name):
    return {
        "id": sum(name.encode()),
        "node_id": "L",
        "url": "https://api.example.com/label",
        "name": name,
        "description": None,
        "color": "ededed",
        "default": False,
        "archived_at": None,
        "archived_by": None,
    }


def issue(project, ticket):
    api = f"https://api.example.com/repos/{project}"
    url = f"{api}/issues/{ticket.number}"
    kind = "pull" if ticket.is_pull_request else "issues"
    shown = {
        "id": 1000 + ticket.number,
        "node_id": f"I_{ticket.number}",
        "number": ticket.number,
        "title": ticket.title,
        "body": ticket.body or None,
        "state": "closed" if ticket.closed_at else "open",
        "locked": False,
        "author_association": "NONE",
        "user": user(ticket.author),
        "labels": [label(name) for name in ticket.labels],
        "assignee": next(map(user, ticket.assignees), None),
        "assignees": [user(login) for login in ticket.assignees],
        "milestone": None,
        "comments": len(ticket.comments),
        "created_at": ticket.created_at,
        "updated_at": ticket.updated_at,
        "closed_at": ticket.closed_at,
        "url": url,
        "html_url": f"https://example.com/{project}/{kind}/{ticket.number}",
        "repository_url": api,
        **{f"{name}_url": f"{url}/{name}" for name in ("comments", "events", "labels")},
        "issue_dependencies_summary": {
            "blocked_by": sum(not blocker.closed_at for blocker in ticket.blockers),
            "total_blocked_by": len(ticket.blockers),
            "blocking": 0,
            "total_blocking": 0,
        },
    }
    shown |= {"parent_issue_url": f"{api}/issues/{ticket.parent}"} if ticket.parent else {}
    links = dict.fromkeys(("diff_url", "html_url", "patch_url", "url"), url)
    return shown | {"pull_request": links} if ticket.is_pull_request else shown


def edits(ticket):
    """In GraphQL. The history is newest first, and once it has begun it holds the first text."""
    versions = [(ticket.created_at, ticket.author), *ticket.edits] if ticket.edits else []
    nodes = [
        {"editedAt": at, "editor": {"__typename": user(by)["type"], "login": by}}
        for at, by in reversed(versions)
    ]
    last = nodes[0] if nodes else {"editedAt": None, "editor": None}
    return last | {"userContentEdits": {"nodes": nodes}}


def comment(number, author, body, at):
    url = f"https://api.example.com/comments/{number}"
    links = dict.fromkeys(("url", "html_url", "issue_url"), url)
    return {
        "id": number,
        "node_id": "C",
        "body": body,
        "user": user(author),
        "created_at": at,
        "updated_at": at,
        **links,
    }


def event(number, kind, actor, at, label_name):
    return {
        "id": number,
        "node_id": "E",
        "url": f"https://api.example.com/events/{number}",
        "actor": user(actor),
        "event": kind,
        "commit_id": None,
        "commit_url": None,
        "created_at": at,
        "performed_via_github_app": None,
        **({"label": {"name": label_name, "color": "ededed"}} if label_name else {}),
    }


def git_commit(sha, parents):
    def named(sha):
        return {"sha": sha, **urls("html")}

    person = {"name": "member", "email": "member@example.com", "date": _LONG_AGO}
    unsigned = {"verified": False, "reason": "unsigned"}
    return named(sha) | {
        "node_id": sha,
        "author": person,
        "committer": person,
        "message": "A change",
        "tree": named(sha),
        "parents": [named(parent) for parent in parents],
        "verification": unsigned | dict.fromkeys(("signature", "payload", "verified_at")),
    }
