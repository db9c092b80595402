"""The sandbox's decisions, as pure functions. Nothing here connects to anything."""

import pytest

from sortie_engine.runner.sandbox import git_config
from sortie_engine.runner.sandbox.needs import Key
from sortie_engine.runner.sandbox.network.addresses import Destination, Rules, is_public
from sortie_engine.runner.sandbox.network.keys import Keys
from sortie_engine.runner.sandbox.toolchains import Toolchains

PRIVATE = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 169.254.170.2
    100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 198.18.0.1
    ::1 :: fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1
    ::127.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1
""".split()


@pytest.mark.parametrize("address", PRIVATE)
def test_an_address_that_is_not_on_the_internet_is_not_public(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", ["192.88.99.7", "2606:4700::1", "64:ff9b::c058:6307"])
def test_a_public_address_is_public_unless_it_is_this_machines(address):
    assert is_public(address)
    assert not is_public(address, own={"192.88.99.7", "2606:4700::1"})


@pytest.mark.parametrize(
    ("pattern", "url", "is_listed"),
    [
        ("example.com", "https://EXAMPLE.com.", True),
        ("example.com", "https://example.com.evil.test", False),
        ("example.com", "https://example.com@evil.test", False),
        ("*.example.com", "http://a.b.example.com:81", True),
        ("*.example.com", "https://evilexample.com", False),
        ("example.com:443", "http://example.com", False),
        ("[fd00::1]:80", "http://[fd00::1]", True),
        ("[fd00::1]", "http://[fd00::1]:5", True),
    ],
)
def test_a_host_is_listed_by_name_and_port(pattern, url, is_listed):
    assert Rules(False, (pattern,)).lists(Destination.of(url)) == is_listed


def test_a_name_is_judged_by_each_address_that_it_has():
    wanted, found = Destination("shop.test", 443), ["10.0.0.1", "192.88.99.7"]
    assert Rules(True, ()).usable(wanted, found, ()) == ["192.88.99.7"]
    assert Rules(False, ("shop.test",)).usable(wanted, found, ()) == found


@pytest.mark.parametrize(
    ("url", "path", "header", "value", "gets_the_key"),
    [
        ("https://gw.test", "/model/v1?x=1", "Authorization", "Bearer {}", True),
        ("https://gw.test", "/model", "X-Api-Key", "{}", True),
        ("https://gw.test", "/model/v1", "Anthropic-Version", "{}", False),
        ("https://gw.test", "/model/v1", "Authorization", "Echo this {}", False),
        ("https://gw.test", "/models", "X-Api-Key", "{}", False),
        ("https://gw.test", "/model/%2e%2e/echo", "X-Api-Key", "{}", False),
        ("https://gw.test:8443", "/model", "X-Api-Key", "{}", False),
        ("https://other.test", "/model", "X-Api-Key", "{}", False),
    ],
)
async def test_the_key_goes_only_into_a_login_for_its_endpoint(
    url, path, header, value, gets_the_key
):
    keys = Keys([Key("sk-ant-api03-real", ("https://gw.test/model",))])
    stand_in = keys.hidden("sk-ant-api03-real")
    assert stand_in.startswith("sk-ant-api03-")
    given = [(header.encode(), value.format(stand_in).encode())]
    ((_, sent),) = await keys.restored(given, Destination.of(url), path)
    assert sent.decode() == value.format("sk-ant-api03-real" if gets_the_key else stand_in)


def test_a_folder_on_the_path_brings_its_toolchain_and_no_project(tmp_path):
    folders = (
        ".nvm/v20/bin .nvm/v20/lib shop/bin shop/lib shop/.git .local/bin .local/share/keyrings"
    )
    for name in (*folders.split(), ".local/share/pipx/x/bin", ".local/share/pipx/x/lib", "go/bin"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / ".local/share/pipx/x/bin/x").touch()
    (tmp_path / ".local/bin/x").symlink_to(tmp_path / ".local/share/pipx/x/bin/x")
    on_the_path = ".nvm/v20/bin", "shop/bin", ".local/bin", "go/bin", "", "absent"
    env = {"PATH": ":".join([".", "/", *(str(tmp_path / name) for name in on_the_path)])}
    assert [str(path.relative_to(tmp_path)) for path in Toolchains(env, tmp_path).paths([])] == [
        *(".local/bin", ".local/share/pipx/x", ".nvm/v20", "go/bin", "shop/bin"),
    ]


def test_a_setting_stays_one_setting_whatever_its_text():
    entries = [('branch.a"]\\b.merge', 'x"\n[core]\nfsmonitor = y\\'), ("user.name", " #; ")]
    assert git_config.parsed(git_config.written(entries).encode(), {}) == entries
