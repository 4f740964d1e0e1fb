"""What `--remote` takes, and the ssh or adb command that runs a script there."""

import os
import re
import secrets
import shlex
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Literal, Self, TypeVar, get_args
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct

from tuner.support.errors import TunerError

Processor = Literal["aarch64", "arm", "x86_64"]
_AbsolutePath = Annotated[str, Meta(pattern=r"^/[^\x00]*$")]
GREETING = b"lwstune speaks\n"
"""Whatever a login script prints comes before it."""
GREET = f"echo {GREETING.decode().strip()}"
_SHARED_FOR_S = 30
_PROMPT_S = 300
_LOCAL_S = 10
_Result = TypeVar("_Result")


class BoardOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Those after the `?`."""

    library: Annotated[str, Meta(pattern=r"^[^\x00]+$")] | None = None
    folder: _AbsolutePath | None = None
    processor: Processor | None = None
    patience: Annotated[float, Meta(ge=1, le=86400)] = 30
    """Seconds of silence after which the connection counts as lost."""
    wait: Annotated[float, Meta(ge=0, le=86400)] = 180
    """Seconds for a lost board to come back, as from a reboot."""
    env: tuple[str, ...] = ()
    """Each is NAME=value, for the runner and the program."""

    @property
    def exports(self) -> str:
        """`env` as lines for sh."""
        pairs = (each.partition("=") for each in self.env)
        return "".join(f"export {name}={shlex.quote(value)}\n" for name, _, value in pairs)


def _parse_options(query: str) -> BoardOptions:
    # A plus sign is part of a path, not a space.
    pairs = parse_qsl(query.replace("+", "%2B"), keep_blank_values=True, errors="surrogateescape")
    try:
        options = msgspec.convert(dict(pairs) | {"env": ()}, BoardOptions, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(
            f"{error}. The options are {', '.join(BoardOptions.__struct_fields__)}. Times are in "
            f"seconds, and the processors are {', '.join(get_args(Processor))}. A variable is set with "
            "env=NAME=value, and an & in a value is written %26"
        ) from error
    variables = tuple(value for option, value in pairs if option == "env")
    for variable in variables:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*=[^\x00]*", variable):
            raise ValueError("env takes NAME=value, as in ?env=RUSTICL_ENABLE=panfrost")
        if variable.startswith("PATH="):
            raise ValueError("the tuner's own scripts need the board's PATH. Give the program by its path")
    return msgspec.structs.replace(options, env=variables)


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
        if re.search(r"[\t\r\n]", text):
            # `urlsplit` would drop them without a word.
            raise ValueError("it holds a tab or a line break, which are written %09 and %0A")
        options = _parse_options(parts.query)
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


class Unreachable(TunerError):
    pass


def retry_if_lost(action: Callable[[], _Result]) -> _Result:
    """For an action that asks its board for the connection, and so gets a new one."""
    try:
        return action()
    except Unreachable:
        return action()


class BoardShell(ABC):
    """Serves one connection."""

    package: str
    asks_for_passwords = False

    def __init__(self, address: RemoteAddress) -> None:
        self.address = address

    def command(self, script: str, *, may_ask: bool = False) -> list[str]:
        """`may_ask` lets it ask for a password. The user's login shell need not be sh."""
        return [*self._start(may_ask), f"sh -c {shlex.quote(script)}"]

    def run(self, script: str, given: bytes = b"") -> bytes:
        """What it printed. It must succeed."""
        patience_s = self.address.options.patience + _PROMPT_S * (self.asks_for_passwords and os.isatty(2))
        status, printed, said = self._call(
            self.command(f"{GREET}; {script}", may_ask=True), given, patience_s
        )
        _, greeting, answer = printed.partition(GREETING)
        if not greeting:
            raise Unreachable(f"cannot reach {self.address.name}: {self._why_no_greeting(printed, said)}")
        if status:
            raise TunerError(f"on {self.address.name}: {said or f'a command ended with status {status}'}")
        return answer

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def disconnect(self) -> None: ...

    @abstractmethod
    def _start(self, may_ask: bool) -> list[str]: ...

    def _why_no_greeting(self, printed: bytes, said: str) -> str:
        # An adb that knows of the old shell refuses it, and an earlier one goes ahead.
        if "only supports allocating a pty" in said or GREETING.replace(b"\n", b"\r\n") in printed:
            return (
                "its shell changes the bytes that pass through it, as Android's did before version 7. "
                "If it runs an ssh server, use ssh://"
            )
        return said or printed.decode(errors="replace").strip()[-300:] or "it gave no answer"

    def _call(self, command: list[str], given: bytes, patience_s: float) -> tuple[int, bytes, str]:
        # Files, since a server that the command leaves in the background would hold pipes open.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            status = 1
            try:
                with suppress(subprocess.TimeoutExpired):
                    ended = subprocess.run(
                        command, input=given, stdout=out, stderr=errors, timeout=patience_s
                    )
                    status = ended.returncode
            except OSError as error:
                raise TunerError(
                    f"--remote needs {command[0]}: {error.strerror} "
                    f"(Debian, Ubuntu: apt install {self.package})"
                ) from error
            out.seek(0)
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().splitlines()
            return status, out.read(), " ".join(line.strip() for line in said[-4:] if line[:1] != "*")


class SshShell(BoardShell):
    """Its commands share one login, so a password is asked for once and a new runner starts quickly."""

    package = "openssh-client"
    asks_for_passwords = True

    def __init__(self, address: RemoteAddress) -> None:
        super().__init__(address)
        # A socket's path must be short, which TMPDIR need not be.
        self._socket = f"/tmp/lwstune-{os.getuid()}-{secrets.token_hex(8)}"

    def connect(self) -> None:
        """The first command logs in."""

    def disconnect(self) -> None:
        self._call(self._ssh("-O", "exit"), b"", _LOCAL_S)

    def _start(self, may_ask: bool) -> list[str]:
        settings = [
            "ControlMaster=auto",
            f"ControlPersist={_SHARED_FOR_S}",
            f"ConnectTimeout={round(self.address.options.patience)}",
            # Otherwise a master whose host was killed would wait for ever on a cable that is out.
            f"ServerAliveInterval={round(self.address.options.patience)}",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
            *["BatchMode=yes"] * (not may_ask),
        ]
        return self._ssh("-T", *(f"-o{setting}" for setting in settings))

    def _ssh(self, *flags: str) -> list[str]:
        user, port = self.address.user, self.address.port
        given = (["-l", user] if user else []) + ([] if port is None else ["-p", str(port)])
        return ["ssh", "-S", self._socket, *flags, *given, "--", self.address.host]


class AdbShell(BoardShell):
    package = "adb"

    def connect(self) -> None:
        if re.fullmatch(r".+:\d+", self.address.host):
            self._call(["adb", "connect", self.address.host], b"", self.address.options.patience)
            # A connection from before a reboot is offline until the adb server has renewed it.
            adb = ["adb", "-s", self.address.host]
            if "offline" in self._call([*adb, "get-state"], b"", _LOCAL_S)[2]:
                self._call([*adb, "wait-for-device"], b"", self.address.options.patience)

    def disconnect(self) -> None:
        """The connection is the adb server's, and the user's."""

    def _start(self, may_ask: bool) -> list[str]:
        return ["adb", *["-s", self.address.host] * bool(self.address.host), "shell", "-T"]


def shell_for(address: RemoteAddress) -> BoardShell:
    return (SshShell if address.scheme == "ssh" else AdbShell)(address)
