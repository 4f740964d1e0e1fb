"""Adds a run that was captured on another machine to a capture here."""

import fcntl
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

from tuner.support.access import PRIVATE_FILE, make_folders
from tuner.support.files import write_private

_BYTES_USED = "bytes-used"


def bytes_used(folder: Path) -> int:
    file = folder / _BYTES_USED
    digits = file.read_text(errors="replace").strip() if file.exists() else ""
    return int(digits) if digits.isdecimal() else 0


def receive_run(folder: Path, names: Iterable[str], read: Callable[[Sequence[str]], Iterable[bytes]]) -> None:
    """Data comes first and counts last, so the capture opens wherever this is cut off."""
    paths = [path for path in map(PurePosixPath, names) if len(path.parts) > 1 and path.suffix != ".tmp"]
    wanted = [path for path in paths if path.name == "count" or not (folder / path).exists()]
    wanted.sort(key=lambda path: (path.name == "count", path))
    (folder / _BYTES_USED).touch(PRIVATE_FILE)
    with (folder / _BYTES_USED).open("r+b", buffering=0) as total:
        fcntl.flock(total, fcntl.LOCK_EX)
        used = bytes_used(folder)
        for path, data in zip(wanted, read(list(map(str, wanted))), strict=True):
            make_folders((folder / path).parent)
            if path.name == "count" or not data:
                (folder / path).touch(PRIVATE_FILE)
                with (folder / path).open("ab") as file:
                    file.write(data)
            else:
                write_private(folder / path, data)
                used += len(data)
                os.pwrite(total.fileno(), f"{used}\n".encode(), 0)
