"""The GitHub fake's way of registering an App from a manifest."""

import json
from urllib.parse import parse_qsl, urlencode

from tests.fakes import github_shapes as shapes
from tests.fakes.github import FakeGitHub
from tests.fakes.github_shapes import NOT_FOUND
from tests.fakes.server import Reply

_PERMISSION_OF_EVENT = {
    **dict.fromkeys(("issues", "issue_comment", "issue_dependencies"), "issues"),
    **dict.fromkeys(
        ("pull_request", "pull_request_review", "pull_request_review_comment"), "pull_requests"
    ),
    "push": "contents",
    "check_run": "checks",
    "workflow_run": "actions",
    "status": "statuses",
}


class GitHubWithManifests(FakeGitHub):
    manifest = _code = None

    def submit_form(self, action, data):
        """What a person's browser is sent to, once they have confirmed the form."""
        path, _, query = action.removeprefix(self.url).partition("?")
        assert path in ("/settings/apps/new", "/organizations/acme/settings/apps/new")
        manifest = json.loads(data["manifest"])
        assert manifest["url"]
        assert len(manifest["name"]) <= 34
        assert manifest["hook_attributes"]["url"]
        for event in manifest["default_events"]:
            assert _PERMISSION_OF_EVENT[event] in manifest["default_permissions"]
        self.manifest, self._code = manifest, f"code{next(self._ids)}"
        back = {"code": self._code, "state": dict(parse_qsl(query))["state"]}
        return f"{manifest['redirect_url']}?{urlencode(back)}"

    def _route(self, request):
        if "/app-manifests/" not in request.path:
            return super()._route(request)
        wanted = "POST", f"{self._prefix}/app-manifests/{self._code}/conversions"
        if (request.method, request.path) != wanted:
            return "", NOT_FOUND
        self._code, self.app_permissions = None, self.manifest["default_permissions"]
        self.use_app()
        is_active = self.manifest["hook_attributes"]["active"]
        return "/app-manifests/{code}/conversions", Reply(
            201,
            shapes.app("sortie")
            | {
                "id": int(self.settings["app_id"]),
                "html_url": f"{self.url}/github-apps/sortie",
                "pem": self.settings["private_key"],
                "webhook_secret": "secret-from-github" if is_active else None,
                "client_id": "Iv1.client",
                "client_secret": "client-secret-1",
            },
        )
