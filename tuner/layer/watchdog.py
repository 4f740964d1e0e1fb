"""Ends a program and all that it started, also when the process that runs it is killed."""

import os
import subprocess
import sys
import weakref
from contextlib import suppress

_MARK = "LWSTUNE_STARTED_BY"
"""In the environment, by which a child is known after its parent has gone."""


class Watchdog:
    """A process that waits for the end of a pipe from this one."""

    def __init__(self) -> None:
        self._token = os.urandom(8).hex()
        self.environment = {_MARK: self._token}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self._token],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        weakref.finalize(self, _stop_watchdog, self._process)

    def watch(self, pid: int) -> None:
        """0 once the program has ended, since another process may then get its id."""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % pid)

    def end_program(self, pid: int) -> None:
        _kill_tree(pid, self._token)


def _stop_watchdog(process: "subprocess.Popen[bytes]") -> None:
    with process:
        process.kill()


def _kill_tree(pid: int, token: str) -> None:
    # Only a run that must be ended waits for this import.
    import psutil

    stopped: set[psutil.Process] = set()
    while True:
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.pid == pid or process.environ().get(_MARK) == token:
                    found |= {process, *process.children(recursive=True)}
        if found <= stopped:
            break
        # A script that saw its child die would go on to its next line, or end with status 0.
        for process in found - stopped:
            with suppress(psutil.Error):
                process.suspend()
        stopped |= found
    for process in stopped:
        with suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    *_, last = 0, *map(int, sys.stdin)
    _kill_tree(last or -1, sys.argv[1])
