"""Runs a program so that its streams, signals and exit status are as they would be without us."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from tuner.support.errors import TunerError

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_PR_SET_PDEATHSIG = 1


def supervise(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """The program's exit code, or minus the signal that ended it."""
    watched = {*_PASSED_ON, signal.SIGCHLD}
    prctl = ctypes.CDLL(None).prctl
    # If our parent ignores this signal, we would never hear that the program has ended.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)

    def prepare_child() -> None:
        # SIGKILL cannot be caught and passed on, so the kernel is asked to do that.
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        raise TunerError(f"cannot run {command[0]}: {error.strerror}") from error
    else:
        while (status := child.poll()) is None:
            received = signal.sigtimedwait(watched, 0.5)
            # A positive code means that the kernel sent it, as for Ctrl-C, and to the program as well.
            if received and received.si_signo in _PASSED_ON and received.si_code <= 0:
                child.send_signal(received.si_signo)
        while signal.sigtimedwait(watched, 0):
            pass
        return status
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def path_to_descriptor(descriptor: int) -> Path:
    """How the program and its children reach a file that is open here, without inheriting it."""
    return Path("/proc/self").resolve(strict=True) / "fd" / str(descriptor)


def exit_like(status: int) -> NoReturn:
    """End as a program with this status did, by the same signal if need be."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
