"""`sortie init --github-app`, with the test in the place of the browser."""

import html
import re
import subprocess

import httpx

from sortie_engine.workflow.load import Source, load
from tests.fakes.github_manifests import GitHubWithManifests
from tests.fakes.server import Reply


def test_init_creates_an_app_that_the_workflow_logs_in_as(sortie):
    with GitHubWithManifests() as github, httpx.Client(trust_env=False) as browser:
        github.become_enterprise_server()
        flags = ["init", "--tracker", "github", "--project", "acme/shop", "--github-app"]
        flags += ["--endpoint", github.settings["endpoint"], "--url", "https://sortie.acme.test"]
        init = subprocess.Popen(
            [sortie.program, *flags],
            cwd=sortie.folder,
            env=sortie.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        try:
            link = next(line.strip() for line in init.stdout if "http://127.0.0.1" in line)
            assert browser.get(link.partition("?")[0]).status_code == 403
            page = browser.get(link).text
            action, manifest = (
                html.unescape(re.search(f'{name}="(.*?)"', page)[1])
                for name in ("formaction", "value")
            )
            back = github.submit_form(action, {"manifest": manifest})
            assert browser.get(back + "x").status_code == 403
            github.interfere = lambda request: Reply(503)
            assert "Reload the page" in browser.get(back).text
            github.interfere = lambda request: None
            install = browser.get(back).headers["location"]
            said = init.stdout.read()
            assert init.wait(30) == 0
        finally:
            init.kill()
            init.communicate()

        assert install == f"{github.url}/github-apps/sortie/installations/new"
        assert install in said
        assert "PRIVATE KEY" not in said + (sortie.folder / "WORKFLOW.md").read_text()
        hook = {"url": "https://sortie.acme.test/webhooks/github", "active": True}
        assert github.manifest["hook_attributes"] == hook
        (secrets,) = (sortie.folder / "home/.config/sortie").glob("*.env")
        assert secrets.stat().st_mode & 0o077 == 0
        loaded = load(Source(sortie.folder / "WORKFLOW.md", sortie.env))
        assert loaded.workflow.config.tracker.webhook_secret == ("secret-from-github",)

        github.open_issue(labels=["agent"])
        done = sortie.run("--dry-run")
        assert (done.returncode, "issue_identifier=1" in done.stderr) == (0, True), done.stderr
        assert github.label_names == {"agent"}

        (sortie.folder / "WORKFLOW.md").unlink()  # As in a second clone.
        assert "Check that the App whose key is in" in sortie.run(*flags).stdout
