"""How people attach files on each tracker, and how each fake then serves them."""

import re
import secrets
import uuid
from urllib.parse import quote

from tests.fakes import jira_shapes
from tests.fakes.board import now
from tests.fakes.server import Reply

PNG = b"\x89PNG\r\n\x1a\n"
_NOT_FOUND = Reply(404, {"message": "Not Found"})
_LOGIN_PAGE = Reply(200, b"<html>Log in</html>", {"Content-Type": "text/html"})


def uploads_of(site):
    """The site's uploads. The project is private, so each file takes a login or a signature."""
    kinds = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea, "jira": Jira, "linear": Linear}
    return kinds[site.settings["kind"]](site)


class Uploads:
    """A subclass gives `upload`, which returns what the editor puts into the text."""

    def __init__(self, site):
        self.site, self.files, self.requests = site, {}, []
        self.instead = None  # Set it to a Reply to give for every file.
        site.interfere = self._answer

    def _answer(self, request):
        if request.path not in self.files:
            return self.serve_other(request)
        self.requests.append(request)
        if refusal := self.refusal(request):
            return refusal
        headers = {"Content-Type": "application/octet-stream"}
        return self.instead or Reply(200, self.files[request.path], headers)

    def serve_other(self, request):
        return None

    def attach(self, number, name, data, by="member"):
        """Attaches a file to the issue itself."""
        self.site.edit(number, f"See {self.upload(number, name, data, by)}", by)

    def comment(self, number, text, name, data, by="member"):
        return self.site.comment(number, f"{text} {self.upload(number, name, data, by)}", by)


class GitLab(Uploads):
    def upload(self, number, name, data, by="member"):
        link = f"/uploads/{secrets.token_hex(16)}/" + re.sub(r"[^\w.+-]", "_", name)
        self.files[f"/api/v4/projects/{quote(self.site.project, safe='')}{quote(link)}"] = data
        return f"![{name.partition('.')[0]}]({link})"

    def refusal(self, request):
        is_known = request.headers.get("authorization") == f"Bearer {self.site.settings['api_key']}"
        return None if is_known else _NOT_FOUND


class Linear(Uploads):
    """The fake is its own upload host."""

    def upload(self, number, name, data, by="member"):
        self.files[path := f"/{uuid.uuid4()}/{uuid.uuid4()}/{uuid.uuid4()}"] = data
        return f"![{name}]({self.site.url}{path})"

    def refusal(self, request):
        is_known = request.headers.get("authorization") == self.site.settings["api_key"]
        return None if is_known else Reply(401)


class GitHub(Uploads):
    """An image has a signed link in the rendered text. Any other file is out of a token's reach."""

    signature = "signed-for-five-minutes"

    def upload(self, number, name, data, by="member"):
        if not data.startswith(PNG):
            return f"[{name}]({self.site.url}/user-attachments/files/17/{name})"
        self.files[f"/1/2-{(guid := uuid.uuid4())}.png"] = data
        return f'<img alt="Image" src="{self.site.url}/user-attachments/assets/{guid}" />'

    def refusal(self, request):
        is_signed = request.query.get("jwt") == self.signature
        return None if is_signed and "authorization" not in request.headers else _NOT_FOUND

    def _texts(self):
        for ticket in self.site.tickets.values():
            yield f"/issues/{ticket.number}", ticket.body
            yield from ((f"/issues/comments/{c['id']}", c["body"]) for c in ticket.comments)
            if pull := ticket.pull:
                yield from ((f"/pulls/comments/{c['id']}", c["body"]) for c in pull.on_lines)
                reviews = f"/pulls/{ticket.number}/reviews"
                yield from ((f"{reviews}/{r['id']}", r["body"]) for r in pull.reviews)

    def serve_other(self, request):
        if request.path.startswith("/user-attachments/"):
            self.requests.append(request)
            return _NOT_FOUND
        if request.headers.get("accept") != "application/vnd.github.full+json":
            return None
        text = dict(self._texts()).get(request.path.removeprefix(f"/repos/{self.site.project}"))
        if text is None or self.site.settings["api_key"] not in request.headers["authorization"]:
            return _NOT_FOUND
        signed = rf"/1/2-\1.png?jwt={self.signature}"
        rendered = re.sub(r"/user-attachments/assets/([\w-]+)", signed, text)
        return Reply(200, {"body": text, "body_html": rendered})


class Jira(Uploads):
    """Every file belongs to the issue. On Cloud, a text shows one by an id of another kind."""

    def upload(self, number, name, data, by="member"):
        site, file_id = self.site, self.site.new_id()
        cloud, server = f"/rest/api/3/attachment/content/{file_id}", f"/secure/attachment/{file_id}"
        self.files[cloud if site.is_cloud else f"{server}/{quote(name)}"] = data
        about = {"author": jira_shapes.user(by, site.is_cloud), "created": jira_shapes.time(now())}
        site.tickets[number].attachments.append({"id": file_id, "filename": name, **about})
        if not site.is_cloud:
            return f"!{name}|thumbnail!" if data.startswith(PNG) else f"[^{name}]"
        named = {"alt": name} if data.startswith(PNG) else {}
        return {"type": "media", "attrs": {"id": str(uuid.uuid4()), "type": "file", **named}}

    def refusal(self, request):
        if request.headers.get("authorization") != self.site.authorization:
            return _LOGIN_PAGE
        if self.site.is_cloud and request.query.get("redirect") != "false":
            return Reply(303, None, {"Location": "/file/signed/binary"})
        return None

    def attach(self, number, name, data, by="member"):
        self.upload(number, name, data, by)

    def comment(self, number, text, name, data, by="member"):
        if not self.site.is_cloud:
            return super().comment(number, text, name, data, by)
        body, media = self.site.typed(text), self.upload(number, name, data, by)
        body["content"].append({"type": "mediaSingle", "content": [media]})
        return self.site.comment(number, body, by)


class Gitea:
    """The real one. A file that is uploaded through the API gets no link in the text."""

    def __init__(self, site):
        self.site = site

    def make_private(self):
        self.site.call("PATCH", "", {"private": True}, "owner")

    def _post(self, path, name, data, by):
        server = self.site._server
        login = {"Authorization": f"token {server.tokens[by]}"}
        url, form = f"{self.site._path}{path}/assets", {"attachment": (name, data)}
        return server._http.post(url, files=form, headers=login).raise_for_status().json()

    def upload(self, number, name, data, by="member"):
        return f"![{name}](/attachments/{self._post(f'/issues/{number}', name, data, by)['uuid']})"

    def attach(self, number, name, data, by="member"):
        self.upload(number, name, data, by)

    def comment(self, number, text, name, data, by="member"):
        posted = self.site.comment(number, text, by)
        uploader = "owner" if by == "outsider" else by  # Only the web page lets a reader do it.
        self._post(f"/issues/comments/{posted}", name, data, uploader)
        return posted
