"""One line that says how a search is going, in a terminal or a notebook. Nothing goes to a pipe."""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from math import inf

from rich.console import Console
from rich.text import Text

from tuner.model.trial import Candidate, Trial
from tuner.support.phrases import counted, format_duration, printable

_PAUSE_S = 0.5
"""Between two drawings, since drawing competes with a CPU device for its cores."""


@contextmanager
def progress_line(kernel: str) -> Iterator[Callable[[Trial], None]]:
    """Yields the call that counts a trial. The line goes when the block ends."""
    title, began_s = f"Tuning {printable(kernel)}", time.monotonic()
    trials: dict[Candidate, Trial] = {}
    drawn_s = -inf
    with _line(title) as draw:

        def count(trial: Trial) -> None:
            nonlocal drawn_s
            trials[trial.candidate] = trial
            if (now_s := time.monotonic()) - drawn_s >= _PAUSE_S:
                drawn_s = now_s
                failed = sum(each.failure is not None for each in trials.values())
                times_ns = [each.time_ns for each in trials.values() if each.time_ns and not each.failure]
                fastest = format_duration(min(times_ns, default=None))
                tried = f"{counted(len(trials), 'candidate')} in {now_s - began_s:.0f} s"
                draw(f"{title}: {tried}, {failed} failed, fastest {fastest}")

        yield count


@contextmanager
def _line(text: str) -> Iterator[Callable[[str], None]]:
    console = Console(stderr=True)
    if console.is_jupyter:
        # Optuna imports tqdm, which would complain here of widgets that we do not use.
        warnings.filterwarnings("ignore", "IProgress not found")
        # Rich's own display there would need ipywidgets.
        shown = import_module("IPython.display").display({"text/plain": text}, raw=True, display_id=True)
        try:
            yield lambda news: shown.update({"text/plain": news}, raw=True)
        finally:
            shown.update({"text/plain": ""}, raw=True)
    elif sys.stderr is not None and sys.stderr.isatty():
        with console.status(Text(text), refresh_per_second=2) as status:
            yield lambda news: status.update(Text(news))
    else:
        yield lambda _: None
