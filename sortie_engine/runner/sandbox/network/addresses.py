"""Decides which hosts and addresses an agent may connect to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple, Self
from urllib.parse import urlsplit

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HOLDS_AN_IPV4 = ip_network("64:ff9b::/96")
_UNICAST_V6 = ip_network("2000::/3")
_NOT_PUBLIC = (
    ip_network("192.0.0.0/24"),  # Older Pythons know only a part of it.
    ip_network("168.63.129.16/32"),  # Azure serves each machine's own settings there.
)


class Destination(NamedTuple):
    host: str  # In lower case, and without brackets.
    port: int

    @classmethod
    def of(cls, url: str) -> Self:
        """Where a URL leads. Raises ValueError."""
        parts = urlsplit(url)
        host = (parts.hostname or "").rstrip(".")
        if not host or not host.isascii() or not host.isprintable() or "%" in host:
            raise ValueError(f"{url} names no host")
        return cls(host, parts.port or (80 if parts.scheme in ("http", "ws") else 443))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_public(address: str, own: Collection[str] = ()) -> bool:
    """Whether it is on the internet. `own` are this machine's addresses, which do not count."""
    parsed: IPv4Address | IPv6Address = ip_address(address.partition("%")[0])
    if isinstance(parsed, IPv6Address):
        if parsed in _HOLDS_AN_IPV4:
            parsed = IPv4Address(int(parsed) & 0xFFFFFFFF)
        elif inner := parsed.ipv4_mapped or parsed.sixtofour:
            parsed = inner
        elif parsed not in _UNICAST_V6:
            return False
    is_special = parsed.is_multicast or any(parsed in network for network in _NOT_PUBLIC)
    return parsed.is_global and not is_special and str(parsed) not in own


@dataclass(frozen=True, slots=True)
class Rules:
    internet: bool
    hosts: tuple[str, ...]
    """`host` or `host:port`, with `*`."""

    def lists(self, destination: Destination) -> bool:
        return any(
            fnmatchcase(destination.host, name) and port in ("*", str(destination.port))
            for name, port in map(_split, self.hosts)
        )

    def usable(self, wanted: Destination, found: Iterable[str], own: Collection[str]) -> list[str]:
        """Those of the addresses found for a destination that may be connected to."""
        return [
            address
            for address in found
            if self.lists(wanted)
            or (self.internet and is_public(address, own))
            or self.lists(Destination(address, wanted.port))
        ]

    def loopback(self) -> list[Destination]:
        """The listed servers on this machine's loopback, one for each port."""
        listed = (pair for pair in map(_split, self.hosts) if pair[0] in LOOPBACK_NAMES)
        return list({p: Destination(name, int(p)) for name, p in listed if p != "*"}.values())


def _split(pattern: str) -> tuple[str, str]:
    name, colon, port = pattern.rpartition(":")
    if not colon or port.endswith("]"):
        name, port = pattern, "*"
    return name.strip("[]").rstrip("."), port
