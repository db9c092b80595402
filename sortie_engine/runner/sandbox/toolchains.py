"""Finds the folders that the programs on a PATH need, and no more of the user's files."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

SYSTEM = tuple(
    Path("/", name)
    for name in (
        *("usr", "etc", "opt", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix", "snap"),
        *("sys/devices/system/cpu", "sys/kernel/mm", "var/cache/fontconfig", "var/lib/dpkg"),
    )
)
_ONLY_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_SIGNS_OF_AN_INSTALLATION = (
    *("lib", "lib64", "libexec", "pyvenv.cfg"),
    *("versions", "installs", "tools"),  # Those of version managers.
    "go.env",
)
_NAMING_A_TOOLCHAIN = (
    *("JAVA_HOME", "GOROOT", "RUSTUP_HOME", "PYENV_ROOT", "NVM_DIR", "ANDROID_HOME", "DOTNET_ROOT"),
)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_IN_THE_HOME = (".rustup", ".local/share/uv/python", ".local/share/mise/installs")
_LINKS_MAX = 8
CREDENTIAL_FILES = (
    *(".env", ".netrc", ".npmrc", "etc/npmrc", ".pypirc", "pip.conf", ".condarc", "auth.json"),
    *("credentials", "credentials.toml", "credentials.json", ".git-credentials", ".git/config"),
)
"""What people and installers leave in a toolchain's folder."""


class Toolchains:
    def __init__(self, env: Mapping[str, str], home: Path) -> None:
        self._env, self._home = env, home
        # Folders that hold much else, so that having a `bin` makes none of them an installation.
        self._shared = {home, *home.parents, home / ".local", Path("/tmp"), Path("/var")}

    def paths(self, commands: Iterable[Iterable[str]]) -> list[Path]:
        """`commands` are programs with their arguments, among which may be a script."""
        env, found = self._env, list[Path]()
        for entry in dict.fromkeys(env.get("PATH", os.defpath).split(":")):
            if entry.startswith("/") and entry.rstrip("/") not in _ONLY_SYSTEM_PROGRAMS:
                found += self._of_folder(Path(os.path.normpath(entry)))
        for program, *arguments in filter(None, map(list, commands)):
            for word in (shutil.which(program, path=env.get("PATH")) or "", *arguments):
                if word.startswith("/") and os.path.isfile(word):  # noqa: PTH113 (never raises)
                    found += self._of_program(Path(word))
        named = [name for name in env if name.endswith("_CA_BUNDLE")]
        found += (Path(env.get(n, "")) for n in (*_NAMING_A_TOOLCHAIN, *_CERTIFICATES, *named))
        found += (self._home / name for name in _IN_THE_HOME)
        wanted = {path for path in found if path.is_absolute() and path not in self._shared}
        return sorted(path for path in wanted if os.access(path, os.R_OK))

    def _of_folder(self, folder: Path) -> Iterator[Path]:
        if folder in self._shared:
            return
        yield (own := self._installation(folder) or folder)
        if folder == self._home / ".local/bin":  # `pip install --user` puts its packages there.
            yield self._home / ".local/lib"
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                # Most lead to a neighbour, and there can be a thousand.
                if entry.is_symlink() and "/" in (target := os.readlink(entry)):  # noqa: PTH115
                    first = os.path.normpath(os.path.join(folder, target))  # noqa: PTH118
                    if not first.startswith(f"{own}/"):
                        yield from self._of_program(Path(first))

    def _of_program(self, program: Path) -> Iterator[Path]:
        """Each step of a chain of links is needed, since the sandbox follows them one by one."""
        for _ in range(_LINKS_MAX):
            if "node_modules" in program.parts:  # Its dependencies lie beside it.
                yield Path(*program.parts[: program.parts.index("node_modules") + 1])
            else:
                yield self._installation(program.parent) or program
            if not os.path.islink(program):  # noqa: PTH114 (never raises)
                return
            program = Path(os.path.normpath(program.parent / program.readlink()))

    def _installation(self, folder: Path) -> Path | None:
        """The folder above a `bin`, if that is a toolchain and not a project or the like."""
        above = folder.parent
        if folder.name not in _PROGRAM_FOLDERS or above in self._shared:
            return None
        if os.access(above / ".git", os.F_OK) and not above.name.startswith("."):  # Unlike ~/.pyenv
            return None
        signs = (os.access(above / name, os.F_OK) for name in _SIGNS_OF_AN_INSTALLATION)
        return above if any(signs) else None
