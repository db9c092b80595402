"""What the GitHub and GitLab fakes share: routes, pages, ETags, deliveries and branches."""

import hashlib
import itertools
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urlencode

import httpx

from tests.fakes.server import FakeServer, Reply


class Routes(list):
    def __call__(self, method, template):
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template)
        pattern = (
            pattern.replace("<ref>[^/]+)", "<ref>.+)") if template.endswith("{ref}") else pattern
        )

        def register(handler):
            self.append((method, template, re.compile(pattern), handler))
            return handler

        return register

    def find(self, method, path):
        for routed, template, pattern, handler in self:
            if routed == method and (found := pattern.fullmatch(path)):
                return template, handler, {k: unquote(v) for k, v in found.groupdict().items()}
        return "", None, {}


@dataclass
class Exchange:
    at: float
    method: str
    path: str
    template: str
    status: int
    body: object
    request: object = None


@dataclass
class Branch:
    sha: str
    files: dict = field(default_factory=dict)
    began_with: dict = field(default_factory=dict)
    parents: dict = field(default_factory=dict)  # Of each commit that it has had.

    @property
    def changes(self):
        return {
            file: text for file, text in self.files.items() if self.began_with.get(file) != text
        }

    def advance(self, sha, *merged):
        self.parents[sha], self.sha = [self.sha, *merged], sha


class FakeForge(FakeServer):
    default_page_size: int

    def __init__(self, project, latency):
        super().__init__()
        self.project, self.former_name, self.is_archived = project, None, False
        self.allows_rebase, self.wants_updates, self.is_protected = True, False, False
        self.account = "bot"  # Whose token Sortie has.
        self.latency, self.tickets, self.exchanges, self.hooks = latency, {}, [], []
        self.interfere = lambda request: None  # May return a Reply to give instead.
        self.refs, self.logs, self.label_names = {"main": Branch("0" * 40)}, {}, set()
        self._ids, self._lock, self._reactions = itertools.count(1), threading.RLock(), {}
        self._couriers = ThreadPoolExecutor(4)
        self._http = httpx.Client(trust_env=False, verify=False)

    def __exit__(self, *_):
        self.hooks = []
        self._couriers.shutdown(cancel_futures=True)
        if "log_store" in vars(self):
            self.log_store.__exit__()
        super().__exit__()

    @cached_property
    def log_store(self):
        return LogStore(self.logs).__enter__()

    def _send(self, *delivery):
        def try_once():
            with suppress(httpx.TransportError):
                self.deliver(*delivery)

        self._couriers.submit(try_once)

    def rename(self, name):
        self.former_name, self.project = self.project, f"{self.project.rpartition('/')[0]}/{name}"

    def archive(self):
        self.is_archived = True

    def forbid_rebase(self):
        self.allows_rebase = False

    def require_updates(self):
        self.wants_updates = self.is_protected = True

    def must_be_updated(self, branch):
        return self.wants_updates and self.refs[branch].began_with != self.refs["main"].files

    def catch_up(self, branch):
        ref, main = self.refs[branch], self.refs["main"].files
        ref.advance(self.new_sha(), self.refs["main"].sha)
        ref.files, ref.began_with = main | ref.changes, dict(main)
        self._pushed(branch, {"ref": f"refs/heads/{branch}", "after": ref.sha})

    def label_list(self):
        return list(self.label_names)

    def known_labels(self):
        return self.label_names

    def hook_count(self):
        return len(self.hooks)

    def reactions(self, number, comment_id):
        return self._reactions.get(comment_id, [])

    def branches(self):
        return set(self.refs)

    def new_sha(self):
        return f"{next(self._ids):040x}"

    def push(self, branch, file, text):
        main = self.refs["main"].files
        ref = self.refs.setdefault(branch, Branch("", dict(main), dict(main)))
        ref.advance(self.new_sha())
        ref.files[file] = text
        self._pushed(branch, {"ref": f"refs/heads/{branch}", "after": ref.sha})
        return ref.sha

    def conflicts(self, branch):
        ref, main = self.refs[branch], self.refs["main"].files
        return any(
            len({text, main.get(file), ref.began_with.get(file)}) == 3
            for file, text in ref.files.items()
        )

    def answer(self, request):
        time.sleep(self.latency / 2)
        with self._lock:
            template, reply = "", self.interfere(request)
            if not reply:
                template, reply = self._route(request)
            if request.method == "GET" and reply.status == 200:
                etag = f'W/"{hashlib.sha256(repr(reply.body).encode()).hexdigest()}"'
                is_known = request.headers.get("if-none-match") == etag
                headers = reply.headers | {"ETag": etag}
                reply = Reply(304) if is_known else Reply(200, reply.body, headers)
            self.exchanges.append(
                Exchange(
                    time.time(),
                    request.method,
                    request.path,
                    template,
                    reply.status,
                    reply.body,
                    request,
                )
            )
        time.sleep(self.latency / 2)
        return reply

    def _paged(self, request, items, show=lambda item: item):
        size = min(int(request.query.get("per_page", self.default_page_size)), 100)
        page = int(request.query.get("page", 1))
        query = urlencode(request.query | {"page": page + 1})
        link = f'<{self.url}{request.path}?{query}>; rel="next"'
        shown = [show(item) for item in items[(page - 1) * size : page * size]]
        return Reply(200, shown, {"Link": link} if len(items) > page * size else {})


class LogStore(FakeServer):
    """Another host, to which a forge redirects for a log. It takes no login but its address."""

    def __init__(self, logs):
        super().__init__()
        self._logs = logs

    def answer(self, request):
        if {"authorization", "private-token"} & set(request.headers):
            return Reply(400)
        return Reply(200, self._logs[request.path[1:]].encode())
