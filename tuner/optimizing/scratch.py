"""A temporary folder for a capture, which holds the program's source and data."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tuner.support.errors import TunerError

_PREFIX = "lwstune-scratch-"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For its owner alone, and locked while in use. Those that killed runs left are removed first."""
    with ExitStack() as stack:
        try:
            for left in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
                _remove_if_abandoned(left)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX)))
            fcntl.flock(stack.enter_context(opened_folder(folder)), fcntl.LOCK_SH)
        except OSError as error:
            raise TunerError(f"cannot make a temporary folder: {error.strerror}. Set TMPDIR") from error
        yield folder


@contextmanager
def opened_folder(folder: Path) -> Iterator[int]:
    handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield handle
    finally:
        os.close(handle)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError), opened_folder(folder) as handle:
        # An empty one may be about to be locked.
        if os.fstat(handle).st_uid == os.geteuid() and any(folder.iterdir()):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
