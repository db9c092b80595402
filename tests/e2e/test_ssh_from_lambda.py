"""The deployed functions, a real SSH host and the real Claude Code, with an operator looking on."""

import json
from urllib.parse import urlsplit

import pytest

from tests.fakes.scripted_model import ScriptedModel
from tests.support.claude import use_claude
from tests.support.cloud import Cloud
from tests.support.hosts import Fleet, reachable_from
from tests.support.remote_work import assert_the_menu_is_fixed, fix_the_menu, written_for
from tests.support.service import OPERATOR_TOKEN
from tests.support.waiting import until
from tests.support.workflows import merged

pytestmark = pytest.mark.timeout(600)


def give_the_stack_the_address(cloud, url):
    """The emulator's own name for a function is in no DNS."""
    functions, worker = cloud.client("lambda"), {"FunctionName": cloud.resource("Worker")}
    variables = functions.get_function_configuration(**worker)["Environment"]["Variables"]
    variables["STACK_URL"] = url + urlsplit(cloud.url).path
    functions.update_function_configuration(**worker, Environment={"Variables": variables})


def test_a_workflows_hosts_and_hooks_work_as_written(tmp_path, tmp_path_factory, request):
    cache = tmp_path_factory.getbasetemp() / "host-cache"
    with Cloud(tmp_path) as cloud, Fleet(cloud.sortie, cache) as fleet:
        sortie, github, host = cloud.sortie, cloud.github, fleet.add("one")
        sortie.env |= {"KEY": (fleet.ssh_folder / "builds").read_text()}
        worker = {"worker": {"ssh_hosts": [host.login], "ssh_key": "$KEY"}}
        with (
            ScriptedModel(fix_the_menu(host)) as model,
            reachable_from(host, model.url) as model_url,
            reachable_from(host, f"http://127.0.0.1:{cloud.gateway.behind}") as stack_url,
        ):
            use_claude(sortie, model)
            sortie.env["ANTHROPIC_BASE_URL"] = model_url
            cloud.deploy(**merged(written_for(request), worker))
            give_the_stack_the_address(cloud, stack_url)
            number = github.open_issue(labels=["ready"])
            try:
                until(lambda: github.labels(number) == {"review"}, timeout=200)
            finally:
                print(cloud.log()[-6000:])
        assert_the_menu_is_fixed(host, model)
        assert cloud.ecs.tasks == []
        assert cloud.forbidden_calls() == set()

        sortie.env["SORTIE_SERVER_TOKEN"] = OPERATOR_TOKEN
        assert "The run ended: succeeded" in sortie.run("logs", number, "--url", cloud.url).stdout
        found = json.loads(sortie.run("doctor", "--url", cloud.url, "--format", "json").stdout)
        assert found["healthy"], found
        login = cloud.http.post(f"{cloud.url}/ui/login", data={"token": OPERATOR_TOKEN})
        cookie = {"Cookie": login.headers["set-cookie"].partition(";")[0]}
        assert "Fix the menu" in cloud.http.get(f"{cloud.url}/ui/", headers=cookie).text
