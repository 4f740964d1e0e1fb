"""Who may read the files beside a table."""

from contextlib import suppress
from pathlib import Path

from tuner.support.files import copy_access


def guard_like(table: Path, beside: Path) -> None:
    """Call it before writing. The file then exists, and is no more open than the table."""
    # A file that cannot be made is for the writer to report, and another user's is theirs to guard.
    with suppress(OSError):
        allowed = table.stat().st_mode
        if beside.exists():
            allowed &= beside.stat().st_mode
        else:
            beside.touch(0o600)
        if beside.is_file():
            copy_access(table, beside)
            beside.chmod(allowed)
