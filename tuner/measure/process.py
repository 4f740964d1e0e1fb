"""Starts, calls and ends the measuring process."""

import os
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Pipe
from typing import Any

from tuner.measure.setup import Spent
from tuner.model.trial import Failure
from tuner.support.errors import TunerError


class WorkerLost(TunerError):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


class WorkerProcess:
    """A plain subprocess: fork is unsafe once OpenCL runs, and spawn would rerun an unguarded script."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.spent = Spent()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "tuner.measure.worker", str(theirs.fileno()), str(os.getpid())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                # A kernel's printf must not land in the parent's JSON.
                stdout=subprocess.DEVNULL,
                stderr=self._log,
                # Ctrl-C is for the parent, which then ends the worker.
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, name: str, *args: object) -> Any:
        """Call a method of `worker.Service`."""
        try:
            self._connection.send((name, args))
            result, self.spent = self._connection.recv()
        except (EOFError, OSError) as error:
            raise WorkerLost(self._cause_of_death()) from error
        except BaseException:
            # After an interrupt the reply would be taken for that of the next call.
            self.end()
            raise
        if isinstance(result, TunerError):
            raise result
        return result

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def _cause_of_death(self) -> Failure:
        code = self._process.wait()
        if code == -signal.SIGALRM:
            return Failure("timeout", "it hung, or ran past its deadline (see --timeout)")
        if code < 0:
            return Failure("crash", f"it crashed the worker ({signal.strsignal(-code)})")
        self._log.seek(0)
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return Failure("crash", f"it ended the worker with status {code}: {last_words}")
