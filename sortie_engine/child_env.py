"""Which environment variables reach the programs that Sortie starts."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import lru_cache

# What describes the machine and its toolchains rather than an account on some service.
MACHINE = (
    *("PATH", "HOME", "SHELL", "TMPDIR", "USER", "LOGNAME", "TERM", "TZ", "LANG", "LC_*"),
    *("SSH_AUTH_SOCK", "XDG_*", "DBUS_SESSION_BUS_ADDRESS", "__CF_USER_TEXT_ENCODING"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "*_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("GIT_AUTHOR_*", "GIT_COMMITTER_*", "JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME"),
    *("RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "ANDROID_HOME", "DOTNET_ROOT"),
    *("CC", "CXX", "AR", "LD", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "SDKROOT"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH"),
    *("PKG_CONFIG", "PKG_CONFIG_PATH*", "PKG_CONFIG_LIBDIR", "CMAKE_*_PATH", "ACLOCAL_PATH"),
    # Not all of Nix's: NIX_CONFIG can hold tokens, and NIX_SSL_CERT_FILE overrides a sandbox's.
    *("NIX_CC*", "NIX_BINTOOLS*", "NIX_CFLAGS_*", "NIX_LD*", "NIX_PKG_CONFIG_*", "NIX_HARDENING_*"),
    *("NIX_STORE", "NIX_PATH", "NIX_PROFILES", "NIX_BUILD_CORES", "IN_NIX_SHELL", "LOCALE_ARCHIVE"),
)


def select(environ: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    """The variables whose names match a pattern such as `LC_*`."""
    wanted = _matcher(tuple(patterns))
    return {name: _safe(name, environ[name]) for name in environ if wanted.match(name)}


@lru_cache(maxsize=256)
def _matcher(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


def _safe(name: str, value: str) -> str:
    """An empty or relative entry would have Git load an agent's library outside its sandbox."""
    if name.endswith("LD_LIBRARY_PATH"):
        return ":".join(entry for entry in re.split("[:;]", value) if entry.startswith("/"))
    return value
