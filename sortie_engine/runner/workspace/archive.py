"""Packs folders, and unpacks what an agent may have tampered with."""

import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import IO


class TooLarge(Exception):
    pass


def pack(
    file: IO[bytes], folders: Mapping[str, Path], is_left_out: Callable[[str], bool], max_bytes: int
) -> None:
    """Keeps files, folders and symbolic links, and follows none. Raises TooLarge and OSError."""

    def kept(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if file.tell() > max_bytes:
            raise TooLarge
        archive.inodes.clear()  # type: ignore[attr-defined]  # So a hard link is packed as a file.
        return None if is_left_out(entry.name) or entry.isdev() else entry

    with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
        for name, folder in folders.items():
            archive.add(folder, name, filter=kept)
    if file.tell() > max_bytes:
        raise TooLarge


def unpack(file: IO[bytes], target: Path) -> None:
    """Fills an empty folder. Raises TarError, EOFError and OSError.

    An entry must be new and lie in a folder that was made here, so none can pass through a link.
    """
    folders = {PurePosixPath(): stat.S_IRWXU}
    with tarfile.open(fileobj=file, mode="r|gz") as archive:
        for entry in archive:
            name = PurePosixPath(entry.name)
            path, mode = target / name, entry.mode & 0o777
            if name.parent not in folders or name.name == ".." or os.path.lexists(path):
                raise tarfile.TarError(f"{entry.name!r} is not a new path inside the workspace")
            if entry.isdir():
                path.mkdir()
                folders[name] = mode
            elif entry.issym():
                path.symlink_to(entry.linkname)
            elif entry.isreg() and (content := archive.extractfile(entry)):
                with path.open("xb") as copy:
                    shutil.copyfileobj(content, copy)
                path.chmod(mode)
                os.utime(path, (entry.mtime, entry.mtime))  # Build tools go by it.
            else:
                raise tarfile.TarError(f"{entry.name!r} is no file, folder or symbolic link")
    for name, mode in folders.items():
        (target / name).chmod(mode | stat.S_IRWXU)
