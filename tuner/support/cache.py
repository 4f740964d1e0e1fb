"""The user's cache, which nobody else can read or write."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from tuner.support import access
from tuner.support.errors import TunerError

_NAME = "lws-tuner"


class CacheError(TunerError):
    pass


def cache_folder(name: str) -> Path:
    """A private folder, in the first place that can hold one."""
    failures = []
    for root in _places():
        try:
            return _claim(_claim(root) / name)
        except OSError as error:
            failures.append((root, error))
    raise _unwritable(*failures[0])


def made_once(file: Path, make: Callable[[Path], None]) -> Path:
    """Unless the file exists, `make` fills a folder that then becomes the file's, whole or not at all."""
    folder = file.parent

    def is_made() -> bool:
        return file.exists() and access.is_trusted(folder)

    if not is_made():
        from filelock import FileLock

        try:
            with FileLock(folder.with_suffix(".lock"), mode=access.PRIVATE_FILE):
                if not is_made():
                    _make_whole(folder, make)
        except OSError as error:
            raise _unwritable(folder.parent, error) from error
    return file


def is_due(chore: str, period_s: float) -> bool:
    """True at most once in each period, for all processes of this user."""
    with suppress(OSError, CacheError):
        stamp = cache_folder("chores") / chore
        if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < period_s:
            return False
        stamp.touch(access.PRIVATE_FILE)
    return True


def _places() -> Iterator[Path]:
    # The XDG specification has a relative path ignored.
    if (chosen := Path(os.environ.get("XDG_CACHE_HOME", ""))).is_absolute():
        yield chosen / _NAME
    with suppress(RuntimeError):
        yield Path.home() / ".cache" / _NAME
    import tempfile

    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), f"{_NAME}-{os.geteuid()}")
    yield Path("/tmp", f"{_NAME}-{os.geteuid()}")


def _claim(folder: Path) -> Path:
    """Gives its real path, so that no link can be turned elsewhere later."""
    access.make_folders(folder.parent)
    real = Path(os.path.realpath(folder))
    if access.others_can_replace(real):
        raise PermissionError(errno.EACCES, "others can write to a folder above it")
    real.mkdir(access.PRIVATE_FOLDER, exist_ok=True)
    if {folder.lstat().st_uid, real.stat().st_uid} != {os.geteuid()}:
        raise PermissionError(errno.EACCES, "it belongs to another user")
    if access.is_private(real):
        return real
    if access.is_trusted(real):
        access.make_private(real)
    # What a link leads to may hold more than a cache.
    elif not folder.is_symlink():
        access.discard(real)
        real.mkdir(access.PRIVATE_FOLDER, exist_ok=True)
    # Some file systems ignore modes.
    if not access.is_private(real):
        raise PermissionError(errno.EACCES, "it cannot be made private")
    return real


def _make_whole(folder: Path, make: Callable[[Path], None]) -> None:
    import shutil

    scratch = folder.with_suffix(".tmp")
    for leftover in (scratch, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch.mkdir(access.PRIVATE_FOLDER)
    make(scratch)
    access.make_private(scratch)
    scratch.rename(folder)


def _unwritable(folder: Path, error: OSError) -> CacheError:
    return CacheError(
        f"cannot write to the cache {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder"
    )
