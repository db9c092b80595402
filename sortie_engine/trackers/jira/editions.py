"""Where Jira Cloud and Data Center differ."""

from typing import Any

from sortie_engine.trackers import Json
from sortie_engine.trackers.jira import adf_reader, adf_writer, wiki
from sortie_engine.trackers.jira.client import PAGE_SIZE, Jira
from sortie_engine.trackers.jira.deliveries import EVENTS
from sortie_engine.trackers.rest import PAGES_MAX, too_long, understood


class Cloud(Jira):
    """Jira Cloud: API version 3, with rich text in Atlassian Document Format."""

    user_parameter, hooks_path = "accountId", "/rest/webhooks/1.0/webhook"

    async def search(self, jql: str, fields: str, fresh_id: str = "") -> list[Json]:
        params = {"jql": jql, "fields": fields, "maxResults": str(PAGE_SIZE)}
        params |= {"reconcileIssues": fresh_id} if fresh_id else {}
        items: list[Json] = []
        for _ in range(PAGES_MAX):
            page = await self.api.get("/search/jql", params)
            with understood():
                items += page["issues"]
                if not (token := page.get("nextPageToken")):
                    return items
            params["nextPageToken"] = token
        raise too_long("the search")

    async def changelog(self, issue_id: str) -> list[Json]:
        return await self.pages(f"/issue/{issue_id}/changelog", "values", {})

    def from_markdown(self, text: str) -> Json:
        return adf_writer.document(text)

    def to_markdown(self, body: Any) -> str:
        return adf_reader.markdown(body)

    def hook_options(self, secret: str) -> Json:
        return {
            "events": EVENTS,
            "filters": {"issue-related-events-section": self.in_project},
            "excludeBody": False,
            "enabled": True,
            "secret": secret,
        }


class DataCenter(Jira):
    """Jira Data Center: API version 2, with rich text in wiki markup."""

    user_parameter, hooks_path = "username", "/rest/jira-webhook/1.0/webhooks"

    async def search(self, jql: str, fields: str, fresh_id: str = "") -> list[Json]:
        return await self.pages("/search", "issues", {"jql": jql, "fields": fields})

    async def changelog(self, issue_id: str) -> list[Json]:
        data = await self.api.get(f"/issue/{issue_id}", {"fields": "id", "expand": "changelog"})
        return list(data["changelog"]["histories"])

    def from_markdown(self, text: str) -> str:
        return wiki.from_adf(adf_writer.document(text))

    def to_markdown(self, body: Any) -> str:
        return wiki.markdown(body)

    def hook_options(self, secret: str) -> Json:
        configuration = {"FILTERS": self.in_project, "EXCLUDE_BODY": "false", "SECRET": secret}
        return {"events": EVENTS, "active": True, "configuration": configuration}
