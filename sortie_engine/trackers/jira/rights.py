"""Learns what the account may do in a Jira project, by asking and never by trying."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from sortie_engine.control.ports.rights import Need, Right
from sortie_engine.control.ports.tracker import TrackerError
from sortie_engine.trackers import Json
from sortie_engine.trackers.jira.checks import GATEWAY_PATH
from sortie_engine.trackers.rest import understood, unless_absent
from sortie_engine.trackers.unreadable import unreadable

if TYPE_CHECKING:
    from sortie_engine.trackers.jira.client import Jira

_PERMISSIONS: dict[Need, tuple[str, ...]] = {
    "read issues": ("BROWSE_PROJECTS",),
    "label": ("EDIT_ISSUES", "TRANSITION_ISSUES"),
    "comment": ("ADD_COMMENTS", "EDIT_OWN_COMMENTS"),
    "file issues": ("CREATE_ISSUES", "LINK_ISSUES"),
}
_TO_LOOK_UP = ("USER_PICKER", "ASSIGN_ISSUES")  # Either will do.
ADD_LABELS_FIELD = "Data Center refuses a label unless Labels is on the edit screen. Add it there."


class _Permission(NamedTuple):
    name: str  # In the account's language.
    is_held: bool


async def check(jira: "Jira", needs: Sequence[Need]) -> list[Right]:
    try:
        await jira.confirm_login()
        samples = await jira.samples()
    except TrackerError as fault:
        if fault.kind not in ("auth_error", "not_found"):
            raise
        return unreadable(needs, fault)
    return [await _right(jira, need, samples) for need in needs]


async def _right(jira: "Jira", need: Need, samples: list[Json]) -> Right:
    if need == "look up members":
        return await _look_up(jira)
    if need not in _PERMISSIONS:
        return Right(need, "not checked", "It is not done on Jira.")
    faults = await lacking(jira, [need], samples)
    if faults:
        return Right(need, "missing", " ".join(faults))
    if need != "read issues" and GATEWAY_PATH in jira.api.root:
        text = "The account may, but Jira does not say whether the token has write:jira-work."
        return Right(need, "not checked", text)
    if need == "label" and jira.needs_labels_on_screen and not samples:
        text = "No active issue shows whether Labels is on the edit screen, where it has to be."
        return Right(need, "not checked", text)
    return Right(need, "proven")


async def lacking(jira: "Jira", needs: Sequence[Need], samples: list[Json]) -> list[str]:
    """A message for each thing that these needs take and the account lacks."""
    keys = [key for need in needs for key in _PERMISSIONS[need]]
    # For a project, Jira also counts what only an issue's reporter or assignee may do.
    held = await _permissions(jira, keys, samples[0]["key"] if samples else "")
    faults = [
        f'the account lacks "{name}" in {jira.key}. Grant it that permission.'
        for name, is_held in held.values()
        if not is_held
    ]
    may_edit = "EDIT_ISSUES" in held and held["EDIT_ISSUES"].is_held
    for sample in samples if may_edit and jira.needs_labels_on_screen else ():
        with unless_absent(), understood():
            if "labels" not in (await jira.api.get(f"/issue/{sample['id']}/editmeta"))["fields"]:
                kind = sample["fields"]["issuetype"]["name"]
                faults.append(f"{sample['key']} ({kind}) cannot be labelled. {ADD_LABELS_FIELD}")
    return faults


async def _permissions(
    jira: "Jira", keys: Sequence[str], issue_key: str = ""
) -> dict[str, _Permission]:
    asked, answer = {"permissions": ",".join(keys)}, None
    if issue_key:
        with unless_absent():  # A search may still find an issue that has been deleted.
            answer = await jira.api.get("/mypermissions", asked | {"issueKey": issue_key})
    answer = answer or await jira.api.get("/mypermissions", asked | {"projectKey": jira.key})
    with understood():  # Data Center answers with every permission.
        found = {key: answer["permissions"][key] for key in keys}
        return {key: _Permission(p["name"], p["havePermission"]) for key, p in found.items()}


async def _look_up(jira: "Jira") -> Right:
    need: Need = "look up members"
    if not await jira.has_customers():
        return Right(need, "proven", "Every account is a member of this project.")
    text = f'Grant the account "Browse Users", or "Assign Issues" in {jira.key}.'
    try:
        is_found = await jira.is_assignable((await jira.account()).login)
    except TrackerError as fault:
        if fault.kind not in ("auth_error", "not_found"):
            raise
        return Right(need, "missing", text)
    # An empty list may be a refusal, or may be the truth about the account.
    held = {} if is_found else await _permissions(jira, _TO_LOOK_UP)
    if is_found or any(permission.is_held for permission in held.values()):
        return Right(need, "proven")
    return Right(need, "missing", text)
