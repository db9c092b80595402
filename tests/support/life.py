"""Walks one issue through `decide`, standing in for the shell around it."""

from dataclasses import replace

from sortie_engine.core import events as on
from sortie_engine.core.decide import decide
from sortie_engine.core.dispatch.admission import Capacity
from sortie_engine.core.effects import Label, Move, Notify, StartRunner
from sortie_engine.core.issue import Actor, Change, Issue
from sortie_engine.core.record import Record, Spend
from sortie_engine.core.times import rfc3339
from sortie_engine.protocol import Finish, Progress, StepReport

MEMBER, OUTSIDER = Actor("member", access="write"), Actor("outsider", access="none")
BOT, TRIAGER = Actor("robot", is_bot=True, access="none"), Actor("triager", access="triage")


def issue(**fields):
    return Issue(
        **{"id": "1", "identifier": "1", "title": "Fix it", "state": "ready", "author": MEMBER}
        | fields
    )


class Life:
    def __init__(self, workflow, **fields):
        self.workflow, self.issue, self.now = workflow, issue(**fields), 1_800_000_000_000
        self.record, self.capacity = Record(workflow.name, "1"), Capacity()
        self.history, self.notices, self.agent_outages, self.comments = [], [], {}, ()

    def apply(self, event):
        decision = decide(self.record, event, self.workflow, self.now)
        self.record = decision.record
        self.agent_outages |= decision.agent_outages
        return decision

    def read(self):
        """Reads the issue, and carries out effects until nothing more follows."""
        access, history = self.issue.author.access, on.History(tuple(self.history))
        assert not self.apply(
            on.IssueRead(self.issue, access, history, False, self.comments, self.capacity)
        ).need
        while due := [effect for effect in self.record.outbox if effect.due_at <= self.now]:
            effect = self.apply(on.TakeEffect(due[0].lane)).taken
            self.apply(on.EffectEnded(effect.id, effect.tries, self.perform(effect.action)))
        if self.record.read_at is not None and self.record.read_at <= self.now:
            self.read()
        return self

    def perform(self, action):
        match action:
            case Move():
                self.change("moved", action.state, MEMBER, state=action.state)
            case Label():
                self.label(action.label, action.present)
            case Notify():
                self.notices.append(action)
        return on.Done(claim_within=10_000 * isinstance(action, StartRunner))

    def change(self, kind, value, by, **fields):
        self.history.append(Change(str(len(self.history)), kind, value, by, self.now))
        self.issue = replace(self.issue, updated_at=rfc3339(self.now), **fields)
        return self

    def label(self, name, present, by=MEMBER):
        labels = tuple(label for label in self.issue.labels if label != name) + (name,) * present
        return self.change("labeled" if present else "unlabeled", name, by, labels=labels)

    def wait(self, seconds):
        self.now += seconds * 1000
        return self

    def step(self, spend=None, **report):
        run = self.record.run
        if not run.step:
            self.apply(on.Claimed(run.id, "claimant"))
        progress = Progress(
            run.progress_seq + 1, session_id=f"s{run.session.number}", heard_step=run.step
        )
        self.apply(
            on.StepDone(
                run.id, StepReport(run.step, progress, **report), spend or run.spend, self.comments
            )
        )
        return self.record.run.doing

    def finish(self, evidence="work"):
        run = self.record.run
        self.apply(on.Finished(run.id, Finish(evidence=evidence), Spend()))
        return self.read()

    def run(self, status="needs-human-review", evidence="work", failure=None):
        self.step()
        assert self.step(status=status, failure=failure) == "ending"
        return self.finish(evidence)

    @property
    def phase(self):
        phase = self.record.phase
        if phase.kind == "held":
            return phase.hold.code
        return phase.park.reason if phase.kind == "parked" else phase.kind
