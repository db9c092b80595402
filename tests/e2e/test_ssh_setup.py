"""Connecting to a host and preparing it, and what the operator is told if that fails."""

import asyncio
import subprocess

import pytest

from sortie_engine.launchers.ssh.doctor import check_host
from sortie_engine.stores.memory import MemoryStore
from tests.support.hosts import PORT, USER
from tests.support.scripts import NOTE_START
from tests.support.ssh_runs import SLOW
from tests.support.waiting import until
from tests.support.workflows import workflow

pytestmark = pytest.mark.timeout(400)


def test_launches_that_meet_on_a_new_host_install_once(sortie, github, fleet):
    host = fleet.add("new", is_new=True, PIP_LOG="/mnt/home/pip.log")
    (host.home / ".bashrc").write_text("printf 'Welcome'\n")
    fleet.serve(**fleet.as_on_lambda())
    fleet.handed_off(*[github.open_issue(labels=["ready"]) for _ in range(3)])
    assert (host.home / "pip.log").read_text().count("Successfully installed") == 1
    assert [record["attempt"] for record in sortie.dispatches()] == [0, 0, 0]


def test_a_changed_host_key_is_refused_until_the_operator_writes_it_down(sortie, github, fleet):
    host = fleet.add("one")
    fleet.serve(mock={"script": NOTE_START}, **fleet.as_on_lambda())
    fleet.handed_off(github.open_issue(labels=["ready"]))
    sortie.instance.stop()
    host.power_off()
    host.new_key()
    host.boot()
    sortie.start()
    number = github.open_issue(labels=["ready"])
    said = fleet.attention()
    assert all(words in said for words in (host.login, "has changed", "worker.ssh_known_hosts"))
    assert host.logins() == 0
    sortie.reconfigure(worker={"ssh_known_hosts": host.known_hosts_line})
    fleet.handed_off(number)
    assert sortie.output("started-2") == "0\n"
    assert sortie.state()["attention"] == []


def test_a_host_without_python_or_without_the_agent_is_named_with_the_fix(sortie, github, fleet):
    bare = fleet.add("bare", is_new=True, PATH="/mnt/home")
    (bare.home / "sh").symlink_to("/bin/sh")
    agent = {"kind": "claude-code", "command": "/opt/missing/claude"}
    fleet.add("idle")
    fleet.serve(agent=agent)
    github.open_issue(labels=["ready"])
    until(lambda: "host idle" in fleet.attention(), SLOW)
    said = fleet.attention()
    assert "host bare is set aside: it has no Python 3.11 or newer. Install one with pip" in said
    assert "host idle is set aside: cannot start" in said
    assert "Install it, or set agent.command" in said
    assert {record["attempt"] for record in sortie.dispatches()} == {0}
    assert not (sortie.folder / "workspaces").exists()


def test_a_host_that_cannot_reach_the_public_url_says_so(sortie, github, fleet):
    host = fleet.add("one")
    fleet.serve(server={"public_url": f"http://{host.gateway}:{sortie.port}"})
    github.open_issue(labels=["ready"])  # The service listens on loopback only.
    assert "it cannot reach the service at" in fleet.attention()


@pytest.fixture
def check(fleet, sortie, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", sortie.env["HOME"])
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    store = MemoryStore()

    async def problems(host, command="/bin/true", repo=False, **worker):
        worker["ssh_hosts"] = [host]
        checked = workflow(
            tmp_path, worker=worker, agent={"command": command}, workspace={"repo": repo}
        )
        return " ".join(f"{p.cause}. {p.fix}" for p in await check_host(checked, host, store))

    return problems


async def test_a_check_finds_what_is_wrong_with_a_host(fleet, check):
    fleet.add("one")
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


async def test_a_check_names_the_true_cause_and_its_fix(fleet, check):
    fleet.add("nologin", shell="/usr/sbin/nologin")
    (fleet.add("dash").home / ".bashrc").write_text("exec dash\n")
    fleet.add("sealed").as_root("mount -o remount,bind,ro /mnt/home")
    fleet.add("uncached", is_new=True).as_root("mount -o remount,bind,ro /mnt/cache")
    fleet.add("tiny", is_new=True).as_root("mount -t tmpfs -o size=4k none /mnt/cache")
    bare = fleet.add("bare", PATH="/mnt/home")
    (bare.home / "sh").symlink_to("/bin/sh")
    expected = {
        "nologin": ("account is currently not available", "Give it a login shell"),
        "dash": ("its shell does not run the command", "~/.bashrc"),
        "sealed": ("cannot write to /mnt/home/.local/state", "Read-only", "Let its user write"),
        "uncached": ("cannot write to /mnt/cache/sortie (Read-only", "Let its user write"),
        "tiny": ("No space left on device", "Make room there"),
        "bare": ("git is not on its PATH", "needs bubblewrap"),
    }
    found = await asyncio.gather(*(check(name, repo="/srv/shop.git") for name in expected))
    for said, phrases in zip(found, expected.values(), strict=True):
        assert all(phrase in said for phrase in phrases), said


async def test_host_keys_are_judged_by_what_is_written_down_and_then_by_the_first_seen(
    fleet, check
):
    host = fleet.add("one")
    assert await check("one") == ""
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


async def test_files_that_openssh_accepts_are_read_as_it_reads_them(fleet, check):
    host, strict = fleet.add("one"), {"ssh_strict_host_key_checking": "yes"}
    known = fleet.ssh_folder / "known_hosts"
    known.write_bytes(b"# caf\xe9\nhalf-a-line\n" + host.known_hosts_line.encode())
    fleet.alias("*", IdentityFile="~/.ssh/missing")
    assert await check("one", **strict) == ""

    fleet.alias("other", HostName=host.address, HostKeyAlias="other")
    assert "is not trusted" in await check("other", **strict)  # The address has no say.

    fleet.alias(
        "proxied", ProxyCommand=f"/usr/bin/ssh -F {fleet.ssh_folder}/gate -W 127.0.0.1:%p x"
    )
    (key := fleet.ssh_folder / "builds").chmod(0o600)
    (fleet.ssh_folder / "gate").write_text(
        f"HostName {host.address}\nPort {PORT}\nUser {USER}\n"
        f"IdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {known}\n"
    )
    assert await check("proxied") == ""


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
