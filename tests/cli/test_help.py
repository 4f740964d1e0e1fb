import re

import typer

from tuner.cli.commands import app


def test_help_lists_every_command_once_and_whole_under_a_purpose(lwstune):
    shown = lwstune("--help").stdout.partition("Speed up a program:")[2]
    assert sorted(re.findall(r"^  (\w+)  ", shown, re.MULTILINE)) == sorted(
        typer.main.get_command(app).commands
    )
    assert "..." not in shown
