"""Turns a script into the command that runs it on the board."""

import os
import re
import secrets
import shlex
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tuner.devices.remote.address import RemoteAddress
from tuner.support.errors import TunerError

GREETING = b"lwstune speaks\n"
"""Whatever a login script prints comes before it."""
GREET = f"echo {GREETING.decode().strip()}"
_SHARED_FOR_S = 30
_PROMPT_S = 300
_LOCAL_S = 10
_Done = TypeVar("_Done")


class Unreachable(TunerError):
    pass


def again_if_lost(action: Callable[[], _Done]) -> _Done:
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
            raise Unreachable(f"cannot reach {self.address.name}: {said or self._why_mute(printed)}")
        if status:
            raise TunerError(f"on {self.address.name}: {said or f'a command ended with status {status}'}")
        return answer

    @abstractmethod
    def dial(self) -> None: ...

    @abstractmethod
    def hang_up(self) -> None: ...

    @abstractmethod
    def _start(self, may_ask: bool) -> list[str]: ...

    def _why_mute(self, printed: bytes) -> str:
        if GREETING.replace(b"\n", b"\r\n") in printed:
            return "its shell changes the bytes that pass through it, as Android's did before version 7"
        return printed.decode(errors="replace").strip()[-300:] or "it gave no answer"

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

    def dial(self) -> None:
        """The first command logs in."""

    def hang_up(self) -> None:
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

    def dial(self) -> None:
        if re.fullmatch(r".+:\d+", self.address.host):
            self._call(["adb", "connect", self.address.host], b"", self.address.options.patience)

    def hang_up(self) -> None:
        """The connection is the adb server's, and the user's."""

    def _start(self, may_ask: bool) -> list[str]:
        return ["adb", *["-s", self.address.host] * bool(self.address.host), "shell", "-T"]


def shell_for(address: RemoteAddress) -> BoardShell:
    return (SshShell if address.scheme == "ssh" else AdbShell)(address)
