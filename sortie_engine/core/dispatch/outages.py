"""A fault of the installation holds an agent or a host back, and blames no issue."""

from sortie_engine.core import notifications
from sortie_engine.core.decision import Decision
from sortie_engine.core.dispatch.admission import Outage
from sortie_engine.core.holds import hold
from sortie_engine.core.record import (
    ERROR_MAX_CHARS,
    Lease,
    Run,
    Scopes,
    Settling,
)
from sortie_engine.core.times import DAY, MINUTE, SECOND, backoff, rfc3339
from sortie_engine.protocol import Failure

INSTALLATION_FAULTS = {
    *("agent_not_found", "agent_misconfigured", "credential_refused"),
    *("usage_limit", "launch_failed"),
}


def set_aside(decision: Decision, ended: Settling, failure: Failure, lease: Lease) -> None:
    """Blames the host if the fault can be the host's, and otherwise the agent kind."""
    run, now, is_limit = ended.run, decision.now, failure.kind == "usage_limit"
    if is_limit:
        code, agent, host = "usage_limit", _scopes(run).model, ""
    elif failure.kind == "agent_misconfigured":
        code, agent, host = "agent_fault", _scopes(run).rule, ""
    else:
        code, agent, host = (
            "host_fault" if lease.host else "agent_fault",
            run.route.agent,
            lease.host,
        )
    failures = (lease.host_failures if host else run.agent_failures) + 1
    until = now + backoff(failures, first=5 * SECOND, longest=5 * MINUTE)
    if failure.retry_at > now:
        until = min(failure.retry_at, now + 7 * DAY)
    cause = failure.message[:ERROR_MAX_CHARS].rstrip(". \n") + "."
    held = hold(code, agent=agent, host=host, cause=cause, until=rfc3339(until))
    outages = decision.host_outages if host else decision.agent_outages
    outages[host or agent] = Outage(held, now, until, failures)
    message = "host set aside" if host else "agent held"
    decision.log("warn" if is_limit else "error", message, reason=code, text=held.text)
    if failures == 1 and not host and run.trigger not in INSTALLATION_FAULTS:
        notifications.failed(decision, ended, retry="yes (when the agent is available)")


def _scopes(run: Run) -> Scopes:
    return Scopes.of(run.route.agent, run.model, run.route.rule)


def are_over(decision: Decision, run: Run, lease: Lease) -> None:
    if run.agent_failures:
        decision.agent_outages |= dict.fromkeys(_scopes(run))
    if lease.host_failures:
        decision.host_outages[lease.host] = None
