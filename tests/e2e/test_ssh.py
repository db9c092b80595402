"""Runs on SSH hosts, with OpenSSH's real server."""

import json
import subprocess
from collections import Counter

import pytest

from sortie_engine.launchers.ssh.check import check_host
from sortie_engine.stores.memory import MemoryStore
from tests.fakes.scripted_model import ScriptedModel
from tests.support.claude import MODEL_KEY, use_claude
from tests.support.hosts import PORT, Fleet, command_lines, reachable_from
from tests.support.remote_work import assert_the_menu_is_fixed, fix_the_menu, written_for
from tests.support.scripts import AWAIT_GATE, GATED, NOTE_START, open_gate
from tests.support.waiting import is_alive, until
from tests.support.workflows import merged, workflow

SLOW = 150  # The first test to use a host installs Sortie there.
pytestmark = pytest.mark.timeout(400)

ROOT = {"root": "/srv/sortie/workspaces"}


@pytest.fixture
def fleet(sortie, tmp_path_factory):
    with Fleet(sortie, tmp_path_factory.getbasetemp() / "host-cache") as hosts:
        yield hosts
        crashes = hosts.folder.glob("*/home/.local/state/sortie/*/crashes.log")
        assert not "".join(path.read_text() for path in crashes)


def serve(sortie, github, *hosts, worker=None, **settings):
    worker = {"ssh_hosts": [host.name for host in hosts]} | (worker or {})
    sortie.serve(github, **{"workspace": ROOT, "worker": worker} | settings)


def with_key_and_url(fleet, host):
    key = fleet.ssh_folder / "builds"
    fleet.sortie.env["BUILD_KEY"] = key.read_text()
    key.write_text("")
    return {
        "worker": {"ssh_key": "$BUILD_KEY"},
        "server": {"host": "0.0.0.0", "public_url": f"http://{host.gateway}:{fleet.sortie.port}"},
    }


def as_on_lambda(fleet, host):
    (fleet.ssh_folder / "config").unlink()
    return merged(with_key_and_url(fleet, host), {"worker": {"ssh_hosts": [host.login]}})


def start_gated(sortie, github):
    number = github.open_issue(labels=["ready"])
    until((sortie.out / "pid").exists, SLOW)
    return number


def handed_off(github, *numbers):
    until(lambda: all(github.labels(number) == {"review"} for number in numbers), SLOW)


def attention(sortie):
    return until(lambda: json.dumps(items) if (items := sortie.state()["attention"]) else "", SLOW)


def keepers_and_runners(host):
    return [command for command in host.commands() if "sortie_engine host" in command]


@pytest.mark.parametrize("way", ["tunnel", "public_url"])
def test_a_workflows_hosts_and_hooks_work_as_written_with_claude_code(
    sortie, github, fleet, request, way
):
    settings = written_for(request)
    host, *_ = [fleet.add(name) for name in settings["worker"]["ssh_hosts"]]
    if way == "public_url":
        settings = merged(settings, with_key_and_url(fleet, host))
    with ScriptedModel(fix_the_menu(host)) as model, reachable_from(host, model.url) as model_url:
        use_claude(sortie, model)
        sortie.env["ANTHROPIC_BASE_URL"] = model_url
        sortie.serve(github, **settings)
        handed_off(github, number := github.open_issue(labels=["ready"]))

    workspace = assert_the_menu_is_fixed(host, model)
    assert len(sortie.dispatches()) == 1
    github.close(number)
    sortie.wait_log("workspace removed")
    assert (workspace.exists(), sortie.logs("hook failed")) == (False, [])
    if way == "public_url":
        until(lambda: len(host.processes()) == 1)  # sshd alone: no connection, and no keeper.
        assert not list(fleet.ssh_folder.glob("known_hosts*"))


def test_listed_variables_and_a_huge_prompt_arrive_whole_and_on_no_command_line(
    sortie, github, fleet
):
    host, text = fleet.add("one"), "漢字é" * (2**21 // 8)
    odd = 'it\'s "odd"\n$(second) `line`'
    sortie.env |= {"ODD": odd, "UNLISTED": "u", "BARRED": "b", "ANTHROPIC_API_KEY": MODEL_KEY}
    sortie.env["CLAUDE_CONFIG_DIR"] = "/elsewhere"
    look = 'env -0 > "$SORTIE_OUT/env"; ' + GATED["script"].replace("\n", "; ")
    command = ["/bin/sh", "-c", f"{look} exec /usr/bin/python3 /mnt/fakes/claude.py talks_first"]
    sortie.serve(
        github,
        "{{ .issue.description }}",
        agent={"kind": "claude-code", "command": command},
        hooks={"before_run": 'echo "$HOME $PWD $SORTIE_SSH_HOST [$BARRED]" > "$SORTIE_OUT/hook"'},
        workspace={"root": "~/work"},
        worker={
            "ssh_hosts": ["one"],
            "ssh_pass_env": ["ODD", "BARRED"],
            "ssh_disallow_pass_env": ["BARRED", "CLAUDE_*"],
        },
    )
    number = github.open_issue(body=text, labels=["ready"])
    until((sortie.out / "pid").exists, SLOW)
    commands = "\n".join(host.commands() + command_lines(sortie.processes()))
    assert "talks_first" in commands
    assert [x for x in ("odd", "漢", "srt_", MODEL_KEY) if x in commands] == []

    with host.through_tunnel() as client:
        assert client.post("/runner/v1/claim").status_code == 401
        assert client.get("/api/v1/state").status_code == 404
    assert sortie.instance.http.post("/runner/v1/claim").status_code == 404

    open_gate(sortie)
    handed_off(github, number)
    env = dict(entry.split("=", 1) for entry in sortie.output("env").split("\0")[:-1])
    assert (env["ODD"], env["ANTHROPIC_API_KEY"], env["HOME"]) == (odd, MODEL_KEY, "/mnt/home")
    assert not env.keys() & {"UNLISTED", "BARRED", "CLAUDE_CONFIG_DIR"}
    assert sortie.output("hook") == "/mnt/home /mnt/home/work/1 one []\n"
    assert sortie.output("prompt").partition("\n\n## Tools")[0] == text


def test_a_run_outlives_a_cut_link_and_a_restart_of_the_service(sortie, github, fleet):
    host = fleet.add("one")
    serve(sortie, github, host, mock=GATED, worker={"lease_ms": 48_000})
    number = start_gated(sortie, github)
    host.cut_link()
    sortie.wait_log("host connection lost")
    until(lambda: not host.tunnels())
    connections = len(sortie.logs("host connected"))
    host.restore_link()
    sortie.wait_log("host connected", connections + 1)
    sortie.instance.kill()
    sortie.start()
    open_gate(sortie)
    handed_off(github, number)
    assert (sortie.output("started-1"), len(sortie.dispatches())) == ("0\n", 1)
    until(lambda: len(keepers_and_runners(host)) == 1)  # Earlier connections leave nothing.


def test_past_the_lease_the_old_agent_is_gone_before_another_starts(sortie, github, fleet):
    first, second = fleet.add("first"), fleet.add("second")
    alone = 'exec 9> "$SORTIE_OUT/lock"; flock -n 9 || touch "$SORTIE_OUT/overlap"\n'
    note = 'echo "$SORTIE_SSH_HOST" >> "$SORTIE_OUT/hosts"\n'
    script = {"script": alone + note + GATED["script"]}
    serve(
        sortie,
        github,
        first,
        second,
        mock=script,
        worker={"lease_ms": 6000},
        agent={"max_retry_backoff_ms": 100},
    )
    number = start_gated(sortie, github)
    old_runner = sortie.runner_headers()
    first.cut_link()
    until(lambda: sortie.output("hosts") == "first\nsecond\n", SLOW)
    assert not (sortie.out / "overlap").exists()
    assert "The host first is set aside: cannot reach first" in attention(sortie)
    assert sortie.output("started-1").split() == ["0", "1"]  # The failed launch cost nothing.

    first.restore_link()
    late = {"operation": "add_comment", "issue_id": "1", "body": "late"}
    with second.through_tunnel() as client:
        answer = client.post(
            "/runner/v1/tools",
            json={"name": "tracker_api", "arguments": late},
            headers=old_runner,
        )
    assert answer.status_code == 410
    open_gate(sortie)
    handed_off(github, number)
    assert not any("late" in comment for comment in github.comments(number))


def test_after_a_reboot_the_issue_goes_on_in_its_workspace_without_waiting_for_the_lease(
    sortie, github, fleet
):
    host = fleet.add("one")
    serve(
        sortie,
        github,
        host,
        mock=GATED,
        worker={"lease_ms": 3_600_000},
        agent={"max_retry_backoff_ms": 100},
        hooks={"after_create": 'echo made >> "$SORTIE_OUT/created"'},
    )
    number = start_gated(sortie, github)
    host.power_off()
    open_gate(sortie)
    host.boot()
    handed_off(github, number)
    assert (sortie.output("started-1"), sortie.output("created")) == ("0\n1\n", "made\n")


def test_a_host_that_returns_is_taken_back_though_no_issue_waits(sortie, github, fleet):
    away, other = fleet.add("away"), fleet.add("other")
    away.power_off()
    serve(sortie, github, away, other)
    number = github.open_issue(labels=["ready"])
    assert "The host away is set aside" in attention(sortie)
    away.boot()
    until(lambda: not sortie.state()["attention"], SLOW)
    handed_off(github, number)
    assert not list(away.srv.glob("sortie/workspaces/*"))


def test_a_runner_that_is_killed_takes_its_agent_with_it_and_is_replaced(sortie, github, fleet):
    host = fleet.add("one")
    serve(
        sortie,
        github,
        host,
        mock=GATED,
        worker={"lease_ms": 3_600_000},
        agent={"max_retry_backoff_ms": 100},
    )
    number = start_gated(sortie, github)
    agent = next(p for p in host.processes() if "gate" in "".join(command_lines([p])))
    agent.parent().kill()
    until(lambda: sortie.output("started-1") == "0\n1\n")
    assert not is_alive(agent.pid)
    open_gate(sortie)
    handed_off(github, number)


def test_an_issue_returns_to_its_workspace_and_its_agent_stops_when_it_is_closed(
    sortie, github, fleet
):
    hosts = fleet.add("first"), fleet.add("second")
    script = """
        echo "$SORTIE_SSH_HOST" >> "$SORTIE_OUT/hosts-$SORTIE_ISSUE_ID"
        [ "$SORTIE_ISSUE_ID" = 2 ] || sleep 600
    """
    serve(sortie, github, *hosts, mock={"script": script})
    lingering = github.open_issue(labels=["ready"])
    until((sortie.out / "hosts-1").exists, SLOW)
    handed_off(github, number := github.open_issue(labels=["ready"]))
    github.close(lingering)
    sortie.wait_log("workspace removed")
    assert not any("sleep" in command for command in hosts[0].commands())
    github.label(number, "ready")  # Both hosts are idle now, and the other is listed first.
    github.unlabel(number, "review")
    until(lambda: sortie.output("hosts-2").count("\n") == 2)
    assert sortie.output("hosts-2") == "second\nsecond\n"


def test_a_new_workspace_on_another_host_is_no_evidence_of_work(sortie, github, fleet):
    first, second = fleet.add("first"), fleet.add("second")
    serve(
        sortie,
        github,
        first,
        second,
        mock={"script": AWAIT_GATE},
        worker={"lease_ms": 4000},
        agent={"max_retry_backoff_ms": 100, "max_consecutive_absences": 1},
        hooks={"after_create": 'git init -q . && touch "cloned-on-$SORTIE_SSH_HOST"'},
    )
    number = start_gated(sortie, github)
    sortie.wait_log("turn started")
    first.power_off()
    open_gate(sortie)
    until(lambda: github.labels(number) & {"review", "needs-human"}, SLOW)
    assert "needs-human" in github.labels(number)


def test_thirty_issues_share_three_hosts_within_the_caps(sortie, github, fleet):
    hosts = [fleet.add(f"build0{n}.internal") for n in (1, 2, 3)]
    script = """
        echo "+ $SORTIE_SSH_HOST" >> "$SORTIE_OUT/load"
        until [ -e "$SORTIE_OUT/gate" ]; do sleep 0.05; done
        echo "- $SORTIE_SSH_HOST" >> "$SORTIE_OUT/load"
    """
    serve(
        sortie,
        github,
        *hosts,
        mock={"script": script},
        worker={"max_concurrent_agents_per_host": 2},
    )
    numbers = [github.open_issue(labels=["ready"]) for _ in range(30)]
    until(lambda: sortie.state()["counts"]["running"] == 6 and len(sortie.holds()) == 24)
    assert set(sortie.holds().values()) == {"ssh_hosts_full"}
    until(lambda: (sortie.out / "load").exists() and sortie.output("load").count("+") == 6, SLOW)
    open_gate(sortie)
    handed_off(github, *numbers)
    load, peak = Counter(), Counter()
    for sign, name in map(str.split, sortie.output("load").splitlines()):
        load[name] += 1 if sign == "+" else -1
        peak |= load
    assert peak == {host.name: 2 for host in hosts}
    assert sortie.output("load").count("+") == 30


def test_launches_that_meet_on_a_new_host_install_once(sortie, github, fleet):
    host = fleet.add("new", is_new=True, PIP_LOG="/mnt/home/pip.log")
    (host.home / ".bashrc").write_text("printf 'Welcome'\n")
    serve(sortie, github, host, **as_on_lambda(fleet, host))
    handed_off(github, *[github.open_issue(labels=["ready"]) for _ in range(3)])
    assert (host.home / "pip.log").read_text().count("Successfully installed") == 1
    assert [record["attempt"] for record in sortie.dispatches()] == [0, 0, 0]


def test_a_changed_host_key_is_refused_until_the_operator_writes_it_down(sortie, github, fleet):
    host = fleet.add("one")
    serve(sortie, github, host, mock={"script": NOTE_START}, **as_on_lambda(fleet, host))
    handed_off(github, github.open_issue(labels=["ready"]))
    sortie.instance.stop()
    host.power_off()
    host.new_key()
    host.boot()
    sortie.start()
    number = github.open_issue(labels=["ready"])
    said = attention(sortie)
    assert all(words in said for words in (host.login, "has changed", "worker.ssh_known_hosts"))
    assert host.logins() == 0
    sortie.reconfigure(worker={"ssh_known_hosts": host.known_hosts_line})
    handed_off(github, number)
    assert (sortie.output("started-2"), sortie.state()["attention"]) == ("0\n", [])


def test_a_host_without_python_or_without_the_agent_is_named_with_the_fix(sortie, github, fleet):
    bare = fleet.add("bare", is_new=True, PATH="/mnt/home")
    (bare.home / "sh").symlink_to("/bin/sh")
    agent = {"kind": "claude-code", "command": "/opt/missing/claude"}
    serve(sortie, github, bare, fleet.add("idle"), agent=agent)
    github.open_issue(labels=["ready"])
    until(lambda: "host idle" in attention(sortie), SLOW)
    said = attention(sortie)
    assert "host bare is set aside: it has no Python 3.11 or newer. Install one with pip" in said
    assert "host idle is set aside: cannot start" in said
    assert "Install it, or set agent.command" in said
    assert {record["attempt"] for record in sortie.dispatches()} == {0}
    assert not (sortie.folder / "workspaces").exists()


def test_a_host_that_cannot_reach_the_public_url_says_so(sortie, github, fleet):
    host = fleet.add("one")
    serve(sortie, github, host, server={"public_url": f"http://{host.gateway}:{sortie.port}"})
    github.open_issue(labels=["ready"])  # The service listens on loopback only.
    assert "it cannot reach the service at" in attention(sortie)


def test_a_single_pass_listens_on_no_port_so_it_uses_the_tunnel(sortie, github, fleet):
    host = fleet.add("one")
    sortie.configure(github, workspace=ROOT, **as_on_lambda(fleet, host))
    number = github.open_issue(labels=["ready"])
    done = sortie.run("--once")
    assert (done.returncode, github.labels(number)) == (0, {"review"}), done.stderr
    assert all(line.startswith("time=") for line in done.stderr.splitlines())
    assert (host.srv / "sortie/workspaces/1").is_dir()


@pytest.fixture
def check(fleet, sortie, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", sortie.env["HOME"])
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    store = MemoryStore()

    async def problems(host, command="/bin/true", **worker):
        worker["ssh_hosts"] = [host]
        checked = workflow(tmp_path, worker=worker, agent={"command": command})
        return " ".join(f"{p.cause}. {p.fix}" for p in await check_host(checked, host, store))

    return problems


async def test_a_check_finds_what_is_wrong_with_a_host(fleet, check):
    host = fleet.add("one")
    assert await check("one") == ""
    assert '"/opt/missing/claude" is not on' in await check("one", "/opt/missing/claude")
    assert "refused the login as nobody" in await check(f"nobody@one:{PORT}")
    assert "cannot reach one:2223" in await check("one:2223")
    assert "not a usable private key" in await check("one", ssh_key="~/.ssh/builds")
    assert await check("one", ssh_command="$(ls -t /mnt/cache/sortie/*/sortie)") == ""
    assert "worker.ssh_command" in await check("one", ssh_command="/opt/missing/sortie")
    fleet.add("closed", sshd="AllowStreamLocalForwarding no")
    assert "set server.public_url" in await check("closed")
    fleet.add("offline", is_new=True, PIP_FIND_LINKS="/mnt/home")
    assert "reaches a package index" in await check("offline")

    python = fleet.add("plain", is_new=True, PATH="/mnt/home:/bin").home / "python3"
    python.write_text('#!/bin/sh\nexec /usr/bin/python3 -S "$@"')
    python.chmod(0o755)
    assert "its Python has no pip" in await check("plain")

    strict = {"ssh_strict_host_key_checking": "yes"}
    assert "is not trusted" in await check("one", **strict)
    host.power_off()
    host.new_key("ecdsa-sha2-nistp256")
    host.boot()
    assert "has changed" in await check("one")
    assert await check("one", ssh_strict_host_key_checking="no") == ""
    (fleet.ssh_folder / "known_hosts").write_text(host.known_hosts_line)
    assert await check("one", **strict) == ""
    (fleet.ssh_folder / "known_hosts").rename(fleet.ssh_folder / "other_hosts")
    fleet.alias("one", UserKnownHostsFile="~/.ssh/other_hosts")
    assert await check("one", **strict) == ""


async def test_a_host_is_reached_through_a_jump_host_with_a_key_from_the_agent(
    fleet, check, tmp_path, monkeypatch
):
    host = fleet.add("gate")
    key = (fleet.ssh_folder / "builds").rename(tmp_path / "key")
    key.chmod(0o600)
    (fleet.ssh_folder / "config").write_text(
        f"Host gate\n HostName {host.address}\n"
        "Host inner\n HostName 127.0.0.1\n ProxyJump gate\n"
        f"Host *\n User builder\n Port {PORT}\n"
    )
    socket = tmp_path / "agent"
    agent = subprocess.Popen(["/usr/bin/ssh-agent", "-D", "-a", socket], env={})
    fleet.callback(agent.wait)
    fleet.callback(agent.kill)
    until(socket.exists)
    subprocess.run(["/usr/bin/ssh-add", key], env={"SSH_AUTH_SOCK": socket}, check=True)
    monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
    assert await check("inner") == ""
    assert host.logins() == 2
