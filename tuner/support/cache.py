"""The user's cache."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tuner.support.errors import TunerError


def cache_folder(name: str) -> Path:
    folder = user_cache_path("lws-tuner") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def made_once(file: Path, make: Callable[[Path], None]) -> Path:
    """Unless the file exists, `make` fills a folder that then becomes the file's, whole or not at all."""
    folder = file.parent
    if not file.exists():
        try:
            with FileLock(folder.with_suffix(".lock")):
                if not file.exists():
                    _make_whole(folder, make)
        except OSError as error:
            raise _unwritable(folder.parent, error) from error
    return file


def _make_whole(folder: Path, make: Callable[[Path], None]) -> None:
    scratch = folder.with_suffix(".tmp")
    for leftover in (scratch, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch.mkdir()
    make(scratch)
    scratch.rename(folder)


def _unwritable(folder: Path, error: OSError) -> TunerError:
    return TunerError(
        f"cannot write to the cache {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder"
    )
