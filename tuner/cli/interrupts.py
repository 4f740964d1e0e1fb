"""Ends a command quietly on Ctrl-C, at whatever point that comes."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_AGAIN_AFTER_S = 0.01


@contextmanager
def exiting_on_interrupt() -> Iterator[None]:
    """The command unwinds first, so that it saves its work and ends what it started."""
    was_interrupted = False
    handler, report = signal.getsignal(signal.SIGINT), sys.unraisablehook

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        raise KeyboardInterrupt

    def repeat_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """An exception in a finaliser is printed and dropped, and every import runs one."""
        if lost.exc_type is KeyboardInterrupt:
            from threading import Timer

            again = Timer(_AGAIN_AFTER_S, os.kill, [os.getpid(), signal.SIGINT])
            again.daemon = True
            again.start()
        else:
            report(lost)

    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = repeat_if_lost
    try:
        yield
    except (KeyboardInterrupt, Exception):
        # An import that is cut short can fail with any error.
        if was_interrupted:
            sys.exit(128 + signal.SIGINT)
        raise
    finally:
        sys.unraisablehook = report
        signal.signal(signal.SIGINT, handler)
