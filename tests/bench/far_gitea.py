"""Real Gitea, behind a proxy that delays and counts Sortie's requests."""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.bench.rig import summary, timed
from tests.fakes.server import FakeServer, Reply
from tests.support.gitea import GiteaServer

# The API is slow to fill a repository, and dates every issue now.
_COPY_THE_ISSUE = """
UPDATE issue SET created_unix = 1767225600, updated_unix = 1767225600;
CREATE TEMP TABLE copies AS
  WITH RECURSIVE numbers(n) AS (SELECT 2 UNION SELECT n + 1 FROM numbers WHERE n < {count})
  SELECT issue.* FROM numbers, issue;
UPDATE copies SET id = rowid + 1, "index" = rowid + 1;
INSERT INTO issue SELECT * FROM copies;
INSERT INTO issue_label (issue_id, label_id) SELECT copies.id, label.id FROM copies, label;
UPDATE issue_index SET max_index = {count};
"""


class _Proxy(FakeServer):
    def __init__(self, url, latency):
        super().__init__()
        self._behind, self._latency, self.exchanges = url, latency, []
        self._http = httpx.Client(base_url=url, trust_env=False)

    def answer(self, request):
        time.sleep(self._latency)
        headers = {
            k: v for k, v in request.headers.items() if k in ("authorization", "content-type")
        }
        got = self._http.request(
            request.method,
            request.path,
            params=request.query,
            content=request.data,
            headers=headers,
        )
        self.exchanges.append(request)
        paging = {k: v for k, v in got.headers.items() if k in ("link", "x-total-count")}
        paging = {name: value.replace(self._behind, self.url) for name, value in paging.items()}
        return Reply(got.status_code, got.content, paging)


@contextmanager
def far_gitea(latency, open_issues, settings=""):
    with (
        tempfile.TemporaryDirectory() as folder,
        GiteaServer(Path(folder), settings) as server,
        _Proxy(server.url, latency) as proxy,
    ):
        site = server.new_repository()
        site.settings["endpoint"], site.exchanges = proxy.url, proxy.exchanges
        site.open_issue(body="x" * 600, labels=["review"])
        server.sql(_COPY_THE_ISSUE.format(count=open_issues))
        yield site


def floor(site):
    endpoint, project, token = map(site.settings.get, ("endpoint", "project", "api_key"))
    with httpx.Client(headers={"Authorization": f"token {token}"}, trust_env=False) as client:
        url = f"{endpoint}/api/v1/repos/{project}/issues/1"
        return summary(timed(lambda: client.get(url).raise_for_status(), 10))
