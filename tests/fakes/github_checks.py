"""The GitHub fake's check runs, statuses and runs of Actions."""

from dataclasses import dataclass, replace

from tests.fakes import github_shapes as shapes
from tests.fakes.github_shapes import NOT_FOUND, REPO, route
from tests.fakes.server import Reply

_CONCLUSIONS = {"passed": "success", "failed": "failure", "pending": None}
_ACTIONS = "github-actions"


@dataclass
class WorkflowRun:
    number: int  # Of its suite too.
    sha: str
    workflow: str
    event: str
    has_more_jobs: bool = False  # Those that wait for another, and so are not listed.
    conclusion: str | None = None  # For one that ends without a job.


class Checks:
    def start_workflow(self, sha, workflow="ci", event="pull_request", **fields):
        """Each start makes a suite of its own, and the earlier ones stay."""
        self.workflow_runs.append(
            run := WorkflowRun(next(self._ids), sha, workflow, event, **fields)
        )
        return run

    def finish_workflow(self, run):
        run.has_more_jobs = False
        self._announce("workflow_run", {"action": "completed", "workflow_run": self._run(run)})

    def _suite(self, sha, app, workflow):
        if app != _ACTIONS:
            return -sum(app.encode())
        known = [run for run in self.workflow_runs if (run.sha, run.workflow) == (sha, workflow)]
        return (known[-1] if known else self.start_workflow(sha, workflow)).number

    def report(self, sha, name, result, log="", app=_ACTIONS, workflow="ci"):
        """A check run, in the latest suite. `result` may also be one of GitHub's conclusions."""
        with self._lock:
            suite = {"id": self._suite(sha, app, workflow)}
            conclusion, number = _CONCLUSIONS.get(result, result), next(self._ids)
            output = {"title": None, "summary": None if app == _ACTIONS else log, "text": None}
            run = {
                "id": number,
                "node_id": "K",
                "name": name,
                "head_sha": sha,
                "status": "completed" if conclusion else "in_progress",
                "conclusion": conclusion,
                "output": output | {"annotations_count": 0} | shapes.urls("annotations"),
                "app": shapes.app(app),
                "pull_requests": [],
                "check_suite": suite,
                "external_id": "",
                "started_at": shapes.now(),
                "completed_at": shapes.now() if conclusion else None,
                **shapes.urls("html details"),
            }
            # A job that runs again in its own suite takes the place of its last try.
            self.check_runs = [
                old
                for old in self.check_runs
                if (old["head_sha"], old["name"], old["check_suite"]) != (sha, name, suite)
            ] + [run]
            self.logs[str(number)] = log
        action = "completed" if conclusion else "created"
        self._announce("check_run", {"action": action, "check_run": run})

    def set_status(self, sha, context, state, description):
        status = {"id": next(self._ids), "context": context, "state": state}
        status |= {"description": description, "target_url": None, "avatar_url": None}
        status |= shapes.dates()
        self.statuses.setdefault(sha, {})[context] = status | {"node_id": "S"} | shapes.urls("")
        self._announce("status", {"sha": sha, **status})

    def _jobs_of(self, number):
        return [job for job in self.check_runs if job["check_suite"]["id"] == number]

    def _run(self, run):
        words = {job["conclusion"] for job in self._jobs_of(run.number)}
        is_open = run.has_more_jobs or None in words or not (words or run.conclusion)
        worst = next((word for word in ("failure", "cancelled") if word in words), "success")
        person = {"name": "member", "email": "member@example.com"}
        commit = {
            "id": run.sha,
            "tree_id": "",
            "message": "",
            "timestamp": shapes.dates()["created_at"],
        }
        return {
            **dict.fromkeys(("id", "run_number", "check_suite_id"), run.number),
            **dict.fromkeys(("name", "display_title"), run.workflow),
            **dict.fromkeys(("repository", "head_repository"), shapes.repository(self.project)),
            "node_id": "W",
            "workflow_id": sum(run.workflow.encode()),
            "path": f".github/workflows/{run.workflow}.yml",
            "event": run.event,
            "status": "in_progress" if is_open else "completed",
            "conclusion": None if is_open else run.conclusion or worst,
            "head_sha": run.sha,
            "head_branch": None,
            "head_commit": commit | {"author": person, "committer": person},
            "pull_requests": [],
            **shapes.urls("html jobs logs check_suite cancel rerun artifacts workflow"),
            **shapes.dates(),
        }

    def _counted(self, request, key, items):
        page = self._paged(request, items)
        return replace(page, body={"total_count": len(items), key: page.body})

    @route("GET", f"{REPO}/actions/runs")
    def _workflow_runs(self, request):
        runs = (r for r in self.workflow_runs if request.query.get("head_sha") in (None, r.sha))
        return self._counted(request, "workflow_runs", [*map(self._run, runs)][::-1])

    @route("GET", REPO + "/actions/runs/{run_id}/jobs")
    def _jobs(self, request, run_id):
        kept = "id node_id head_sha name status conclusion started_at completed_at".split()
        unset = "workflow_name head_branch runner_id runner_name runner_group_id runner_group_name"
        rest = {"run_id": int(run_id), "labels": []} | dict.fromkeys(unset.split())
        rest |= shapes.urls("html run check_run") | shapes.dates()
        jobs = [{key: job[key] for key in kept} | rest for job in self._jobs_of(int(run_id))]
        return self._counted(request, "jobs", jobs)

    @route("GET", REPO + "/commits/{ref}/check-runs")
    def _check_runs(self, request, ref):
        runs = [run for run in self.check_runs if run["head_sha"] == ref]
        return self._counted(request, "check_runs", runs)

    @route("GET", REPO + "/check-runs/{check_run_id}")
    def _check_run(self, request, check_run_id):
        found = (Reply(200, run) for run in self.check_runs if run["id"] == int(check_run_id))
        return next(found, NOT_FOUND)

    @route("GET", REPO + "/commits/{ref}/status")
    def _combined_status(self, request, ref):
        page = self._paged(request, statuses := list(self.statuses.get(ref, {}).values()))
        states = {status["state"] for status in statuses}
        state = "success" if states == {"success"} else "pending"
        shown = {"state": "failure" if states & {"failure", "error"} else state, "sha": ref}
        shown |= {"total_count": len(statuses), "statuses": page.body} | shapes.urls("commit")
        return replace(page, body=shown | {"repository": shapes.repository(self.project)})

    @route("GET", REPO + "/actions/jobs/{job_id}/logs")
    def _job_log(self, request, job_id):
        return Reply(302, None, {"Location": f"{self.log_store.url}/{job_id}"})
