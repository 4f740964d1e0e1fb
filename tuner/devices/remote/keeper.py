"""The messages of a board's keeper (c/keeper.c), as docs/reference/device-interface.md describes them."""

from msgspec import Struct


class KeeperMessage(Struct, array_like=True):
    pass


class Pulse(KeeperMessage, tag=40):
    pass


class SignalGroup(KeeperMessage, tag=41):
    group: int
    number: int


class AboutPath(KeeperMessage):
    path: bytes


class PutFile(AboutPath, tag=42):
    offset: int
    data: bytes
    mode: int
    is_durable: bool


class GetFile(AboutPath, tag=43):
    offset: int
    nbytes: int


class ListFolder(AboutPath, tag=44):
    pass


class ExaminePath(AboutPath, tag=45):
    pass


class ScanFile(AboutPath, tag=46):
    sought: bytes


class MakeFolder(AboutPath, tag=47):
    pass


class RemoveTree(AboutPath, tag=48):
    pass


class MovePath(AboutPath, tag=49):
    target: bytes


class HoldFile(AboutPath, tag=50):
    target: bytes
