"""Reading users' text files, and writing files so that a failure loses nothing."""

import glob
import io
import os
import re
import stat
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tuner.support.access import PRIVATE_FILE
from tuner.support.errors import TunerError

_PIECE_BYTES = 2**20
_MAX_TEXT_BYTES = 64 * 2**20
_LONGEST_WRITE_S = 600


def read_bytes(path: Path, max_bytes: int, kind: str = "") -> bytes:
    """A file or a stream, in pieces, so that neither a small one nor an endless one costs much memory."""
    data = io.BytesIO()
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while size <= max_bytes and (piece := file.read(_PIECE_BYTES)):
                data.write(piece)
                size = data.tell()
    except OSError as error:
        raise TunerError(f"cannot read {kind}{path}: {error.strerror}") from error
    except MemoryError as error:
        data.close()
        raise TunerError(f"cannot read {kind}{path}: it does not fit in the memory that is free") from error
    if size > max_bytes:
        raise TunerError(f"{kind}{path} is over the limit of {max_bytes // 2**20} MiB")
    return data.getvalue()


def read_text(path: Path) -> str:
    """The text of a UTF-8 file, less any byte order mark, with every line end as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path, _MAX_TEXT_BYTES)), "utf-8-sig").read()
    except UnicodeError as error:
        raise TunerError(f"{path} is not UTF-8 text; save it with the encoding UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoted, the line shows what an editor hides: a no-break space, a curly quote.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1][:120] if number else None
        raise TunerError(f"{path} is not valid TOML: {error}" + (f": {line!a}" if line else "")) from error


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    """Replace the file in one step: a reader, a crash or a full disk sees the old one or the new one.

    With a `mode`, which the umask may narrow, nothing is kept of what was there: no permission and no link.
    """
    try:
        if mode is not None:
            _replace(path, data, mode)
        elif path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must not be replaced.
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise TunerError(f"cannot write {path}: {error.strerror}") from error


def write_private(path: Path, data: bytes) -> None:
    """For a file that holds a program's code or data."""
    write_atomically(path, data, PRIVATE_FILE)


def copy_access(source: Path, target: Path) -> None:
    """Give `target` the permissions of `source`, and its group and owner where this user may."""
    status = source.stat()
    target.chmod(stat.S_IMODE(status.st_mode))
    for owners in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError, AttributeError):
            os.chown(target, *owners)


def remove_scratch(path: Path, older_than_s: float) -> None:
    """Remove what a writer of `path` left behind when it was killed."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime >= older_than_s:
                scratch.unlink()


def _replace(path: Path, data: bytes, mode: int | None = None) -> None:
    remove_scratch(path, _LONGEST_WRITE_S)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "xb", opener=partial(os.open, mode=mode or 0o666)) as file:
            if mode is None and path.exists():
                copy_access(path, scratch)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
