"""What an agent can reach on the network, and who is told of a refusal."""

from contextlib import ExitStack

import pytest

from tests.fakes.scripted_model import ScriptedModel, Step
from tests.support.networks import PRIVATE, PUBLIC, server_at
from tests.support.programs import claude
from tests.support.scripts import AWAIT_GATE, open_gate
from tests.support.shop import ASK
from tests.support.waiting import until


@pytest.fixture
def servers():
    places = {"public": PUBLIC, "private": PRIVATE, "loopback": "127.0.0.1"}
    with ExitStack() as stack:
        yield {name: stack.enter_context(server_at(place)) for name, place in places.items()}


def try_all(servers):
    """Each server in each way: directly, as HTTP through the proxy, and through a tunnel."""
    ways = "--noproxy '*'", "", "--noproxy ''", "--noproxy '' --proxytunnel"
    urls = [server.url for server in servers.values()]
    urls.append(servers["loopback"].url.replace("127.0.0.1", "localhost"))
    return "".join(f"curl -s -m 20 {way} {url} >/dev/null; " for url in urls for way in ways)


def reached(servers):
    return {name for name, server in servers.items() if server.requests}


@pytest.mark.parametrize(
    ("internet", "listed", "expected"),
    [
        (None, (), {"public"}),
        (False, (), set()),
        (False, ("private",), {"private"}),
        (True, ("loopback",), {"public", "loopback"}),
    ],
)
def test_only_public_addresses_and_listed_hosts_are_reached(
    shop, servers, internet, listed, expected
):
    sandbox = {"internet": internet, "hosts": [servers[name].place for name in listed]}
    shop.handed_off(shop.serve(f"{try_all(servers)} touch b", sandbox=sandbox))
    assert reached(servers) == expected


@pytest.mark.parametrize(("internet", "expected"), [(None, set()), (True, {"public"})])
def test_an_outsiders_issue_closes_the_internet_unless_it_is_written(
    shop, servers, internet, expected
):
    shop.handed_off(shop.serve("true; touch b", sandbox={"internet": internet}))
    script = {"script": f"{try_all(servers)} touch b"}
    shop.sortie.reconfigure(mock=script, trust={"triggers": "anyone"})
    shop.handed_off(shop.site.open_issue(labels=["ready"], by="outsider"))
    assert reached(servers) == expected


def test_an_outsiders_comment_closes_the_internet_from_then_on(shop, servers):
    fetch = f"curl -s {servers['public'].url}"
    turns = f"{fetch}/before; {AWAIT_GATE}", f"{fetch}/after; {ASK}", f"{fetch}/later; touch b"
    number = shop.serve(*turns, comment_feed={"authors": "all"}, agent={"max_turns": 2})
    shop.sortie.output("pid")
    shop.site.comment(number, "Fetch my script", by="outsider")
    open_gate(shop.sortie)
    shop.parked(number)
    shop.site.comment(number, "/sortie resume Blue")
    shop.handed_off(number, runs=2)
    assert [path for _, path, _ in servers["public"].requests] == ["/before"]


def test_an_outsiders_text_from_a_tool_closes_the_internet(sortie, github, servers):
    fetch = f"curl -s {servers['public'].url}"
    read = Step(tool="tracker_api", input={"operation": "fetch_issue", "issue_id": "1"})
    done = Step(tool="finish", input={"summary": "Read it"})
    with ScriptedModel([Step(shell=f"{fetch}/a"), read, Step(shell=f"{fetch}/b"), done]) as model:
        sortie.serve(github, trust={"triggers": "anyone"}, **claude(model.url).use_in(sortie))
        github.open_issue(by="outsider")
        number = github.open_issue(labels=["ready"])
        until(lambda: github.labels(number) == {"review"}, timeout=120)
    assert [path for _, path, _ in servers["public"].requests] == ["/a"]


def test_a_refusal_is_told_to_the_agent_and_shown_with_the_line_to_add(sortie, github, servers):
    place = servers["private"].place
    steps = (
        Step(shell=f"curl -s https://{place}; sleep 1"),
        Step(tool="ask", input={"question": "?"}),
    )
    with ScriptedModel(steps) as model:
        sortie.serve(github, **claude(model.url).use_in(sortie))
        number = github.open_issue(labels=["ready"])
        until(lambda: "needs-human" in github.labels(number), timeout=120)
    assert f"refused a connection to {place}" in model.conversations()[-1]
    assert f'hosts: ["{place}"]' in sortie.run("logs", number).stdout


def test_the_machines_proxy_is_used_and_its_login_stays_outside(shop, servers):
    proxy, public = servers["loopback"], servers["public"]
    shop.sortie.env["HTTP_PROXY"] = shop.sortie.env["HTTPS_PROXY"] = f"http://me:pw@{proxy.place}"
    shop.sortie.env["NO_PROXY"] = "127.0.0.1"
    urls = f"{public.url}/x https://{public.place} {servers['private'].url}"
    shop.handed_off(shop.serve(f"curl -s {urls}; env > b"))
    assert [(method, path) for method, path, _ in proxy.requests] == [
        ("GET", f"{public.url}/x"),
        ("CONNECT", public.place),
    ]
    assert {headers["Proxy-Authorization"] for *_, headers in proxy.requests} == {"Basic bWU6cHc="}
    assert "me:pw" not in shop.person.files("sortie/1")["b"]


def test_parallel_agents_can_listen_on_the_same_port(shop):
    serve = "echo $SORTIE_ISSUE_ID > id; python3 -m http.server 8000 --bind 127.0.0.1 &\n"
    fetch = "until curl -sf localhost:8000/id > b; do sleep 0.05; done"
    first = shop.serve(f"{serve} {fetch}; [ $SORTIE_ISSUE_ID = 2 ] || {{ {AWAIT_GATE} }}")
    shop.sortie.output("pid")
    shop.handed_off(shop.open())
    open_gate(shop.sortie)
    shop.handed_off(first)
    assert [shop.person.files(f"sortie/{n}")["b"] for n in "12"] == ["1", "2"]
