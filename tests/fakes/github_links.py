"""The GitHub fake's new issues, sub-issues and dependencies."""

from tests.fakes.github_shapes import NOT_FOUND, REPO, route
from tests.fakes.server import Reply

_ISSUE = REPO + "/issues/{issue_number}"


def _invalid(text):
    return Reply(422, {"message": "Validation Failed", "errors": [{"message": text}]})


class Links:
    children_max = 100  # Closed ones count.
    has_links = True  # An older Enterprise Server has none, and ignores `parent_issue_id`.

    def _by_id(self, issue_id):
        """Links take an issue's id, and its number finds nothing."""
        return next((t for t in self.tickets.values() if self._show(t)["id"] == issue_id), None)

    def _parent_refusal(self, parent):
        if not parent:
            return NOT_FOUND
        if self.account not in self.roles:
            return Reply(403, {"message": "Must have triage access"})
        if sum(t.parent == parent.number for t in self.tickets.values()) >= self.children_max:
            return _invalid(f"Parent cannot have more than {self.children_max} sub-issues")
        return None

    @route("POST", f"{REPO}/issues")
    def _create_issue(self, request):
        body, parent = request.body, None
        if self.has_links and "parent_issue_id" in body:
            parent = self._by_id(body["parent_issue_id"])
            if refusal := self._parent_refusal(parent):
                return refusal
        may_push = self.roles.get(self.account) in ("admin", "write")
        labels = body.get("labels", ()) if may_push else ()  # Dropped without a word.
        fields = {"by": self.account, "parent": parent and parent.number}
        number = self.open_issue(body["title"], body["body"], labels, **fields)
        return Reply(201, self._show(self.tickets[int(number)]))

    @route("POST", f"{_ISSUE}/sub_issues")
    def _add_sub_issue(self, request, ticket):
        if not self.has_links or not (child := self._by_id(request.body["sub_issue_id"])):
            return NOT_FOUND
        if child.parent:
            return _invalid("Sub issue may only have one parent")
        if refusal := self._parent_refusal(ticket):
            return refusal
        child.parent = ticket.number
        return Reply(201, self._show(ticket))

    @route("GET", f"{_ISSUE}/dependencies/blocked_by")
    def _blockers(self, request, ticket):
        return self._paged(request, ticket.blockers, self._show) if self.has_links else NOT_FOUND

    @route("POST", f"{_ISSUE}/dependencies/blocked_by")
    def _add_blocker(self, request, ticket):
        if not self.has_links or not (blocker := self._by_id(request.body["issue_id"])):
            return NOT_FOUND
        if any(other is blocker for other in ticket.blockers):
            return _invalid("Target issue has already been taken")
        self.block(ticket.number, blocker.number)
        return Reply(201, self._show(ticket))
