"""Where the line of progress goes."""

import io
import sys
from types import SimpleNamespace

from tuner.model.config import Config
from tuner.model.trial import Failure, Trial
from tuner.scripting.tuning import progress_line

TRIALS = [
    Trial(Config((1,)), 9000.0, 1),
    Trial(Config((2,)), 10.0, 1),
    Trial(Config((2,)), 10.0, 1, Failure("wrong", "it differs")),
    Trial(Config((4,)), 2000.0, 1),
]


def search():
    with progress_line("[bold]k", pause_s=0) as count:
        for trial in TRIALS:
            count(trial)


def test_a_pipe_gets_nothing_even_if_colour_is_forced(monkeypatch, capfd):
    monkeypatch.setenv("FORCE_COLOR", "1")
    search()
    assert capfd.readouterr() == ("", "")


def test_a_terminal_gets_a_line_that_is_erased(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    search()
    assert "Tuning [bold]k: 3 candidates" in sys.stderr.getvalue()
    assert sys.stderr.getvalue().endswith("\x1b[2K")


def test_a_notebook_gets_one_output_that_is_updated(monkeypatch):
    texts = []

    def show(data, **_):
        texts.append(data["text/plain"])
        return SimpleNamespace(update=show)

    monkeypatch.setattr("builtins.get_ipython", type("ZMQInteractiveShell", (), {}), raising=False)
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=show))
    search()
    assert (texts[0], texts[-1]) == ("Tuning [bold]k", "")
    assert texts[-2].endswith("1 failed, fastest 2.00 us")
