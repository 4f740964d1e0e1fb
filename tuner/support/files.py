"""Reading users' text files, and writing files so that a failure loses nothing."""

import os
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any

from tuner.support.errors import TunerError


def read_text(path: Path, max_bytes: int = 64 * 2**20) -> str:
    """The text of a UTF-8 file, less any byte order mark, with every line end as a newline."""
    try:
        if path.stat().st_size > max_bytes:
            raise TunerError(f"{path} is over the limit of {max_bytes // 2**20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TunerError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise TunerError(f"{path} is not UTF-8 text; save it with the encoding UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # Quoted, the line shows what an editor hides: a no-break space, a curly quote.
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1][:120] if number else None
        raise TunerError(f"{path} is not valid TOML: {error}" + (f": {line!a}" if line else "")) from error


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file in one step: a reader, a crash or a full disk sees the old one or the new one."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device, such as /dev/stdout, must not be replaced.
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        raise TunerError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, data: bytes) -> None:
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with scratch.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
