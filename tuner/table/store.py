"""Changing a table's file and the files beside it, safely among other processes and users."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path

from filelock import FileLock

from tuner.support.errors import TunerError
from tuner.support.files import copy_access, remove_scratch, write_atomically, write_private
from tuner.table import codec
from tuner.table.table import Table


def load_for_writing(path: Path) -> Table:
    """The table, or an empty one. Raises now whatever would stop a later save."""
    _check_writable(path)
    return Table.load(path) if path.exists() else Table()


def _check_writable(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise TunerError(f"cannot write {path}: a table must be an ordinary file")
    if path.exists() and not os.access(path, os.W_OK):
        raise TunerError(f"cannot write {path}: the file is read-only")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise TunerError(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock that every writer of this table and its trials takes."""
    real = path.resolve()
    lock = real.with_name(f".{real.name}.lock")
    try:
        # Open to all, since whoever may write the table must be able to lock it. It holds no data.
        with FileLock(lock, mode=0o666):
            remove_scratch(real, older_than_s=-inf)
            yield
    except OSError as error:
        raise TunerError(f"cannot write {error.filename or path}: {error.strerror}") from error


@contextmanager
def editing(path: Path) -> Iterator[Table]:
    """The table as it is on disk now, saved when the block ends without an error."""
    # Checked before locking too: taking the lock would create a mistyped folder.
    _check_writable(path)
    with locked(path):
        table = load_for_writing(path)
        yield table
        try:
            data = table.to_json()
            # Entries are validated only on reading, and one bad entry would make the whole file unreadable.
            codec.decode(data)
        except (TunerError, UnicodeError) as error:
            raise TunerError(f"{path} was not changed, since it would not load again: {error}") from error
        if path.exists() or not _may_get_code(table):
            write_atomically(path, data)
        else:
            write_private(path.resolve(), data)


def _may_get_code(table: Table) -> bool:
    """Judged once, as the file is made. To close it later would shut out those who read it by then."""
    entries = [entry for _, entry in table]
    return not entries or any(
        entry.rewrite or entry.rewrites_tried or entry.program_keys for entry in entries
    )


def restrict_like(table: Path, beside: Path) -> None:
    """Call it before writing. The file then exists, and is no more open than the table."""
    # A file that cannot be made is for the writer to report, and another user's is theirs to restrict.
    with suppress(OSError):
        allowed = table.stat().st_mode
        if beside.exists():
            allowed &= beside.stat().st_mode
        else:
            beside.touch(0o600)
        if beside.is_file():
            copy_access(table, beside)
            beside.chmod(allowed)
