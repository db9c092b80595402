"""The JSON of Jira's REST reference, and the little JQL that the tests need."""

import re
from datetime import datetime, timedelta, timezone

from tests.fakes.board import DONE, PROJECT, STATES

_ZONE = timezone(timedelta(hours=-8))
_FIELD_NAMES = {"state": "status", "body": "description", "title": "summary", "project": "Key"}
_CLAUSE = re.compile(r"(project|status|id|labels|updated) (=|>=|IN) (.+)", re.IGNORECASE)
EPIC_LINK, EPIC_NAME = "customfield_10101", "customfield_10103"
# In Jira's order. "Épopée" is an epic, on a site in French.
LEVELS = {"Épopée": 1, "Epic": 1, "Bug": 0, "Task": 0, "Sub-task": -1}
BLOCKS = {"id": "1", "name": "Blocks", "inward": "is blocked by", "outward": "blocks"}
RELATES = {"id": "3", "name": "Relates", "inward": "relates to", "outward": "relates to"}


def time(at):
    return f"{datetime.fromtimestamp(at // 1000, _ZONE):%Y-%m-%dT%H:%M:%S}.{at % 1000:03}-0800"


def user(login, is_cloud):
    if not is_cloud:
        return {"name": login, "key": f"JIRAUSER-{login}", "displayName": login.title()}
    kind = {"outsider": "customer", "automation": "app"}.get(login, "atlassian")
    return {"accountId": login, "accountType": kind, "displayName": login.title()}


def status(name):
    category = "done" if name in DONE else "new" if name == "new" else "indeterminate"
    return {"id": str(STATES.index(name) + 1), "name": name, "statusCategory": {"key": category}}


def project(key, kind):
    return {"id": "1" if key == PROJECT else "2", "key": key, "projectTypeKey": kind}


def issue_type(name, is_cloud):
    shown = {"id": str(10_000 + list(LEVELS).index(name)), "name": name}
    shown["subtask"] = LEVELS[name] < 0
    return shown | ({"hierarchyLevel": LEVELS[name]} if is_cloud else {})


def field_schema(field_id):
    kind = {EPIC_LINK: "gh-epic-link", EPIC_NAME: "gh-epic-label"}.get(field_id)
    own = {"custom": f"com.pyxis.greenhopper.jira:{kind}"} if kind else {"system": field_id}
    return own | {"type": "any"}


def _brief(other):
    fields = {"summary": other.title, "status": status(other.state)}
    return {"id": other.id, "key": other.key, "fields": fields}


def _link(side, other, kind=BLOCKS):
    return {"type": kind, side: _brief(other)}


def _parent(site, ticket):
    """Data Center has `parent` for sub-tasks alone."""
    if not ticket.parent:
        return {}
    if site.is_cloud or LEVELS[ticket.issue_type] < 0:
        return {"parent": _brief(ticket.parent)}
    return {EPIC_LINK: ticket.parent.key}


def issue(site, ticket, wanted="*all"):
    blocked = (t for t in site.tickets.values() if any(b is ticket for b in t.blockers))
    fields = {
        "summary": ticket.title,
        "description": ticket.body or None,
        "status": status(ticket.state),
        "labels": sorted(ticket.labels),
        "priority": {"id": str(ticket.priority or 3), "name": "Medium"},
        "creator": user(ticket.author, site.is_cloud),
        "reporter": user(ticket.author, site.is_cloud),
        "assignee": user(ticket.assignee, site.is_cloud) if ticket.assignee else None,
        "issuetype": issue_type(ticket.issue_type, site.is_cloud),
        "security": {"id": ticket.security} if ticket.security else None,
        **_parent(site, ticket),
        "project": project(ticket.project, site.project_type),
        "issuelinks": [
            *(_link("inwardIssue", other) for other in ticket.blockers),
            *(_link("outwardIssue", other) for other in blocked),
            *(_link("inwardIssue", site.tickets[other], RELATES) for other in ticket.related),
        ],
        "attachment": ticket.attachments,
        "created": time(ticket.created),
        "updated": time(ticket.updated),
    }
    shown = {k: v for k, v in fields.items() if wanted == "*all" or k in wanted.split(",")}
    return {"id": ticket.id, "key": ticket.key, "fields": shown}


def history(ticket, entry, is_cloud):
    name = _FIELD_NAMES.get(entry.field, entry.field)
    text = {"labels": " ".join, "Key": lambda key: f"{key}-{ticket.number}"}.get(name, str)
    item = {"field": name, "fieldtype": "jira"} | ({"fieldId": name} if is_cloud else {})
    if name == "assignee":  # Data Center gives the user's key here, and not the name.
        text, prefix = str.title, "" if is_cloud else "JIRAUSER-"
        for side, login in (("from", entry.before), ("to", entry.after)):
            item[side] = prefix + login if login else None
    if name == "status":  # Everywhere else its name is in the account's language.
        text = {state: f"Untranslated {state}" for state in STATES}.get
        item |= {"from": status(entry.before)["id"], "to": status(entry.after)["id"]}
    return {
        "id": str(entry.id),
        "author": user(entry.by, is_cloud),
        "created": time(entry.at),
        "items": [item | {"fromString": text(entry.before), "toString": text(entry.after)}],
    }


def comment(remark, is_cloud, expand=""):
    return (
        {"id": remark.id, "author": user(remark.by, is_cloud), "body": remark.body}
        | {"created": time(remark.at)}
        | ({"properties": remark.properties} if "properties" in expand else {})
        | ({"visibility": remark.visibility} if remark.visibility else {})
    )


def condition(jql):
    """Clauses joined by AND, as a test of a ticket. Raises ValueError."""
    tests = []
    for clause in jql.partition(" ORDER BY ")[0].split(" AND "):
        if not (found := _CLAUSE.fullmatch(clause.strip("()"))):
            raise ValueError(f"Error in the JQL Query: {clause}")
        tests.append((found[1], set(re.findall(r"[\w-]+", found[3]))))

    def holds(ticket, name, values):
        if name == "updated":
            return ticket.updated >= int(*values)
        own = {
            "project": [ticket.project],
            "status": [ticket.state, status(ticket.state)["id"]],
            "id": [ticket.id],
            "labels": ticket.labels,
        }
        return not values.isdisjoint(own[name])

    return lambda ticket: all(holds(ticket, *test) for test in tests)
