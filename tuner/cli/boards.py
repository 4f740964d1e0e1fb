"""What `--remote` means for the commands that take it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.shared import warn

if TYPE_CHECKING:
    from tuner.devices.remote.board import Board
    from tuner.layer.sites import Site
    from tuner.table import Table


@contextmanager
def open_board(remote: str | None) -> Iterator["Board | None"]:
    if remote is None:
        yield None
        return
    from tuner.devices.remote.board import Board

    with Board(remote, warn) as board:
        yield board


def site_of(board: "Board | None", stand_in: Path | None, table: "Table | None" = None) -> "Site":
    if board is None:
        from tuner.layer.sites import LocalSite

        return LocalSite(stand_in)
    from tuner.layer.board_site import BoardSite

    return BoardSite(board, stand_in, table)
