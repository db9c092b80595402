"""What must hold of approvals and sub-issues. Issue 1 is split, and issue 2 is planned first."""


class LargerWork:
    def __init__(self, world, require, record_of):
        self._tickets, self._require, self._record_of = world.site.tickets, require, record_of
        self._filed = set()

    def on_filed(self, title):
        self._require(title not in self._filed, f"3: the sub-issue {title} was filed twice")
        self._filed.add(title)

    def _children(self):
        return [ticket for ticket in self._tickets.values() if ticket.description]

    def on_agent_start(self, ticket):
        record = self._record_of(ticket.id)
        if record.run and record.run.route.rule == "planned":
            is_approved = any(comment.body == "/sortie approve" for comment in ticket.comments)
            self._require(is_approved, "a stage began before its plan was approved")
        if ticket.description and not ticket.addressed_at:
            parent = self._record_of("1").epic
            is_released = any(c.id == ticket.id and c.is_released for c in parent.children)
            self._require(is_released, f"sub-issue {ticket.id} began before its parent let it")
            first = self._children()[0]
            self._require(
                first is ticket or _was_closed(first), f"{ticket.id} overtook its blocker"
            )

    def on_handoff(self, ticket):
        if ticket.id == "1":
            self._require(all(map(_was_closed, self._children())), "a parent was handed off early")

    def is_waiting_for_people(self, record):
        """Whether the hold of a parent or a sub-issue is true of the tickets as they are."""
        if record.phase.hold.code == "sub_issues":
            return not all(ticket.is_closed for ticket in self._children())
        parent = self._record_of("1")
        is_let_go = parent.phase.kind == "held" and parent.phase.hold.code == "sub_issues"
        first = self._children()[0]
        return not is_let_go or (first.id != record.issue_id and not first.is_closed)


def _was_closed(ticket):
    return any(issue.is_closed for _, issue, _ in ticket.versions)
