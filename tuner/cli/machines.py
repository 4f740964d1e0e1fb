"""The machine that a command works on: this one, or the board that `--remote` names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.terminal import warn
from tuner.table import Table

if TYPE_CHECKING:
    from tuner.devices.remote.board import Board
    from tuner.layer.local import Machine


def machine_for(board: "Board | None", stand_in: Path | None, table: Table | None = None) -> "Machine":
    if board is None:
        from tuner.layer.local import LocalMachine

        return LocalMachine(stand_in)
    from tuner.layer.remote import RemoteMachine

    return RemoteMachine(board, stand_in, table)


@contextmanager
def open_board(remote: str | None) -> Iterator["Board | None"]:
    if remote is None:
        yield None
        return
    from tuner.devices.remote.board import Board

    with Board(remote, warn) as board:
        yield board
