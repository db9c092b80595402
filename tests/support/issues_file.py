"""The file tracker's file, and a person who edits it."""

import json


class IssuesFile:
    def __init__(self, path):
        self.path, self._entries = path, {}
        self.settings, self.blocks = {"kind": "file"}, {"file": {"path": str(path)}}
        self._save()

    def _save(self):
        self.path.write_text(json.dumps(list(self._entries.values())))

    def open_issue(self, title="Fix the menu", body="", labels=(), **fields):
        number = str(len(self._entries) + 1)
        entry = {"id": number, "identifier": f"SHOP-{number}", "title": title, "state": "backlog"}
        entry |= {"description": body, "labels": list(labels), **fields}
        self._entries[entry["id"]] = entry
        self._save()
        return entry["id"]

    def delete(self, issue_id):
        del self._entries[issue_id]
        self._save()
