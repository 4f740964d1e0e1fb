"""Who may read and write a file. layer/c/1_base/access.c and layer/run.sh ask the same question."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700
_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def others_can_write(status: os.stat_result) -> bool:
    """Anyone but its owner. Many systems give each user a group of the same number, and a umask of 002."""
    has_own_group = status.st_gid == status.st_uid != 0
    writers = stat.S_IWOTH if has_own_group else stat.S_IWOTH | stat.S_IWGRP
    return not stat.S_ISLNK(status.st_mode) and bool(status.st_mode & writers)


def others_can_replace(path: Path) -> bool:
    """Through any folder above it. In a sticky one, such as /tmp, only a file's owner can."""
    # Inside a user namespace, root's files have another owner.
    owners = 0, os.geteuid(), Path("/").stat().st_uid
    return any(
        status.st_uid not in owners or (others_can_write(status) and not status.st_mode & stat.S_ISVTX)
        for status in map(Path.stat, path.resolve().parents)
    )


def is_trusted(path: Path) -> bool:
    """Whether only this user can have written it, and all that is in it."""
    return all(status.st_uid == os.geteuid() and not others_can_write(status) for _, status in _tree(path))


def is_private(path: Path) -> bool:
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & _OTHERS


def make_private(path: Path) -> None:
    """The folder itself comes last, so that a private one needs no second look. No link is followed."""
    for each, status in _tree(path):
        if status.st_mode & _OTHERS and not stat.S_ISLNK(status.st_mode):
            with suppress(FileNotFoundError):
                each.chmod(status.st_mode & stat.S_IRWXU)


def make_folders(folder: Path, mode: int = PRIVATE_FOLDER) -> None:
    """`Path.mkdir` would leave the mode of new parents to the umask."""
    if not folder.is_dir():
        make_folders(folder.parent, mode)
        folder.mkdir(mode, exist_ok=True)


def discard(folder: Path) -> None:
    """Its name is free at once, even if some of what others put there cannot be removed."""
    import shutil
    import tempfile

    aside = tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent)
    try:
        folder.rename(Path(aside, folder.name))
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def _tree(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    try:
        status = path.lstat()
        inside = list(path.iterdir()) if stat.S_ISDIR(status.st_mode) else []
    except FileNotFoundError:
        # Another process of this user's is clearing up.
        return
    except PermissionError:
        inside = []
    for each in inside:
        yield from _tree(each)
    yield path, status
