"""`lwstune run --learn`: keeps a tuner beside the program, which neither waits for it nor ends with it."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.optimizing.learned import Learned, LearningOptions

if TYPE_CHECKING:
    from tuner.devices.pauses import Pauses
    from tuner.devices.remote.board import Board

_ENDING_S = 1.0
"""For the tuner to save a winner that needs the program no more."""


@contextmanager
def learning(
    table: Path, options: LearningOptions, board: "Board | None", warn: Callable[[str], None]
) -> Iterator[tuple[dict[str, str], Learned]]:
    """Yields the library's settings, and what has been learnt by the end."""
    learned, began_s, started = Learned(), time.monotonic(), list["Pauses"]()

    def tune() -> None:
        try:
            started.append(Pauses(settings, board))
            # It takes a second to import, which the program must not wait for.
            from tuner.optimizing.learner import Learner

            if not learned.is_over:
                Learner(table, started[0], board, options, learned).serve()
        except Exception as error:
            if not learned.is_over:
                warn(f"the tuning has stopped, and the program goes on with what it has: {error}")
        finally:
            for pauses in started:
                pauses.close()

    # Signals are for the thread that passes them on to the program. A new thread inherits this mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGSEGV, signal.SIGFPE})
    try:
        from tuner.devices.pauses import Pauses, PauseSettings

        settings = PauseSettings(options.longest_pause_s, options.percent_of_time)
        thread = threading.Thread(target=tune, daemon=True)
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        yield settings.for_library(board), learned
    finally:
        learned.wall_s = time.monotonic() - began_s
        for pauses in started:
            learned.unfinished = len(pauses.tasks)
            pauses.close()
        thread.join(_ENDING_S * bool(learned.unfinished))
        with learned.lock:
            learned.is_over = True
