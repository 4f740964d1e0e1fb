"""What `--remote` takes."""

import re
from typing import Annotated, Literal, Self, get_args
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from tuner.support.errors import TunerError

Processor = Literal["aarch64", "arm", "x86_64"]
_AbsolutePath = Annotated[str, Meta(pattern=r"^/[^\x00]*$")]


class BoardOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Those after the `?`."""

    library: Annotated[str, Meta(pattern=r"^[^\x00]+$")] | None = None
    folder: _AbsolutePath | None = None
    processor: Processor | None = None
    patience: Annotated[float, Meta(ge=1, le=86400)] = 30
    """Seconds of silence after which the connection counts as lost."""
    wait: Annotated[float, Meta(ge=0, le=86400)] = 180
    """Seconds for a lost board to come back, as from a reboot."""


class RemoteAddress(Struct, frozen=True):
    scheme: str
    host: str
    """For adb the serial number, which may be empty."""
    user: str | None
    port: int | None
    options: BoardOptions
    name: str
    """For messages."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls._parse(text.strip())
        except ValueError as error:
            raise TunerError(
                f"--remote takes ssh://[user@]host[:port] or adb://[serial], and not {text!r}: {error}"
            ) from error

    @classmethod
    def _parse(cls, text: str) -> Self:
        parts = urlsplit(text, allow_fragments=False)
        if not re.match("(ssh|adb)://", text, re.IGNORECASE):
            raise ValueError("it starts with neither")
        if parts.path not in ("", "/"):
            raise ValueError("it has a path. Options follow a ?, as in ?folder=/mnt/disk")
        if parts.password is not None:
            raise ValueError("it holds a password, which ssh must ask for itself")
        # A plus sign is part of a path, not a space.
        given = dict(parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True))
        try:
            options = msgspec.convert(given, BoardOptions, strict=False)
        except msgspec.ValidationError as error:
            raise ValueError(
                f"{error}. The options are {', '.join(BoardOptions.__struct_fields__)}. Times are in "
                f"seconds, and the processors are {', '.join(get_args(Processor))}"
            ) from error
        name = f"{parts.scheme}://{parts.netloc}"
        is_adb = parts.scheme == "adb"
        host = unquote(parts.netloc if is_adb else parts.hostname or "")
        user = unquote(parts.username) if parts.username and not is_adb else None
        if not (host or is_adb):
            raise ValueError("it names no host")
        # ssh would take a leading dash for an option, and hand the rest to a ProxyCommand's shell.
        if not all(re.fullmatch(r"(?!-)[\w.:%@+\[\]-]*", word) for word in (host, user or "")):
            raise ValueError("a name in it has characters that no host, user or serial number has")
        return cls(parts.scheme, host, user, None if is_adb else parts.port, options, name)
