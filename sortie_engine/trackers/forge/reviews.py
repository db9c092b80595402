"""Works out, from GitHub's or Gitea's list of reviews, which of them are still in force."""

from collections.abc import Iterable
from typing import NamedTuple

from sortie_engine.core.pulls.model import Remark, Reviews, Verdict
from sortie_engine.core.times import parse_time
from sortie_engine.trackers import Json
from sortie_engine.trackers.forge import payloads

VERDICTS = ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")


class LineComment(NamedTuple):
    """A comment on a range of lines that is neither resolved nor outdated."""

    data: Json
    start: int
    end: int


def current_reviews(
    repo: str, reviews: list[Json], line_comments: Iterable[LineComment], conversation: list[Json]
) -> Reviews:
    """Each reviewer's latest verdict, and the comments that are not Sortie's own.

    `reviews` must be oldest first, with their states in GitHub's words.
    """
    latest: dict[str, Verdict] = {}
    requests: dict[str, list[int]] = {}
    for review in (review for review in reviews if review["state"] in VERDICTS):
        by = payloads.actor(review["user"], repo)
        latest[by.login] = Verdict(by, review["state"] == "APPROVED", review["commit_id"] or "")
        is_request = review["state"] == "CHANGES_REQUESTED"
        requests[by.login] = [*requests.get(by.login, ()), review["id"]] if is_request else []
        if review["state"] == "DISMISSED":
            del latest[by.login]
    requesting = {review_id for ids in requests.values() for review_id in ids}
    unsent = {review["id"] for review in reviews if review["state"] == "PENDING"}

    def remark(
        kind: str, data: Json, review_id: int, start: int = 0, end: int = 0
    ) -> Remark | None:
        text, marker = payloads.unmarked(data.get("body") or "")
        if marker or not text.strip() or review_id in unsent:
            return None
        return Remark(
            f"{kind}-{data['id']}",
            payloads.actor(data["user"], repo),
            text,
            parse_time(data.get("submitted_at") or data["created_at"]),
            review_id in requesting,
            data.get("path", ""),
            start,
            end,
        )

    remarks = [
        *(remark("review", review, review["id"]) for review in reviews),
        *(remark("line", c.data, c.data["pull_request_review_id"], *c[1:]) for c in line_comments),
        *(remark("comment", data, 0) for data in conversation),
    ]
    in_order = sorted(filter(None, remarks), key=lambda remark: remark.at)
    return Reviews(tuple(latest.values()), tuple(in_order))
