"""Runs a user's program on a board. The files that a session names go there first, and come back after."""

import os
import shlex
import signal
import subprocess
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import BufferedReader
from pathlib import Path, PurePosixPath

from tuner.devices.discovery import ask_for_devices
from tuner.devices.link import Link
from tuner.devices.remote.agent import SignalGroup, identity_of
from tuner.devices.remote.board import Board, Connection
from tuner.devices.remote.shells import GREET, GREETING
from tuner.inputs.capture.folder import bytes_used, receive_run
from tuner.layer.aliases import store_alias
from tuner.layer.build import build_preloaded
from tuner.layer.capturing import on_another_clock
from tuner.layer.deploy import FOLDERS, LAUNCHER_NAME, deployment_files
from tuner.layer.exports import exported_functions
from tuner.layer.local import Streams, ended_after
from tuner.layer.source_search import FILE_LOG, HIDDEN, OVERLAY
from tuner.support.errors import TunerError
from tuner.table import Table

_TABLE, _CAPTURE, _WINDOW = "LWSTUNE_LAYER_TABLE", "LWSTUNE_CAPTURE", "LWSTUNE_CAPTURE_WINDOW"
_PRELOAD = "LWSTUNE_PRELOAD"
_READ_BY_THE_LIBRARY = (_TABLE, HIDDEN, "LWSTUNE_FIRST_SIZES", "LWSTUNE_PADDING")
_WRITTEN_BY_THE_LIBRARY = (
    "LWSTUNE_COUNTERS",
    "LWSTUNE_PROFILE",
    "LWSTUNE_MISSES",
    "LWSTUNE_DIGESTS",
    "LWSTUNE_SIZE_LOG",
    "LWSTUNE_REDIRECT_TO",
    FILE_LOG,
)
_AMPLE_BYTES = 2**28
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


def vendor_library_on(connection: Connection, given: Path | None) -> Path | None:
    """The library that the user named, or else the board's own if it would ignore a layer."""
    if given:
        if not connection.files.status(str(given)):
            raise TunerError(
                "--stand-in takes the path of the real OpenCL library, "
                f"but {connection.address.name} has no {given}"
            )
        return given
    with Link(connection.transport) as link:
        library = os.fsdecode(ask_for_devices(link).data)
    # Android's linker may tell only the name by which it found the library.
    is_loader = library.startswith("/") and connection.files.holds(library, b"OPENCL_LAYERS")
    return None if is_loader else Path(library)


def functions_on(connection: Connection, library: Path | None) -> frozenset[str]:
    return exported_functions(partial(connection.files.read_at, str(library))) if library else frozenset()


class RemoteMachine:
    def __init__(self, board: Board, vendor: Path | None = None, table: Table | None = None) -> None:
        """The `table` tells which cached binaries the board must be able to recognise."""
        self.environment: Mapping[str, str] = {}
        self._board, self._vendor, self._table = board, vendor, table or Table()
        self._installed_on: Connection | None = None
        self._runs = 0

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return self._run(command, environment, None, None)[0]

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        return self._run(command, environment, streams, deadline_s)

    def stamp(self, path: Path) -> Hashable:
        return self._board.connection.files.status(str(path))

    def digest(self, path: Path) -> bytes:
        return self._board.connection.files.digest(str(path)).to_bytes(8, "little")

    def read(self, path: Path) -> bytes:
        with suppress(TunerError):
            return self._board.connection.files.read_whole(str(path))
        return b""

    def preloading(self, environment: Mapping[str, str], library: str) -> Mapping[str, str]:
        return {**environment, _PRELOAD: library}

    def _run(
        self,
        command: Sequence[str],
        given: Mapping[str, str],
        streams: Streams | None,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        connection = self._board.connection
        library = self._install_library(connection)
        self._runs += 1
        folder = f"{connection.folder}/run-{self._runs}"
        settings = _send_settings(connection, folder, given)
        if _CAPTURE in given and self._runs == 1 and connection.cache.room_bytes < _AMPLE_BYTES:
            self._board.warn(
                f"the capture gets only {connection.cache.room_bytes >> 20} MiB, half of what is free in "
                f"{PurePosixPath(connection.folder).parent} on the board; name another disk with ?folder="
            )
        watching = [connection.runner, "watch", connection.folder, "sh", f"{library}/{LAUNCHER_NAME}", "--"]
        # The user's words are in a file for sh, so that no login shell ever reads them.
        script = connection.address.options.exports
        script += "".join(f"export {name}={shlex.quote(value)}\n" for name, value in settings.items())
        script += f"exec {shlex.join([*watching, *command])}\n"
        connection.files.remove(f"{connection.folder}/{name}" for name in ("started", "ended"))
        connection.files.write({f"{folder}/start.sh": os.fsencode(script)})
        status, wall_s = _watch(
            connection, f"{GREET}; sh {shlex.quote(folder)}/start.sh", streams, deadline_s
        )
        for name in _WRITTEN_BY_THE_LIBRARY:
            if name in given:
                Path(given[name]).write_bytes(connection.files.read_whole(settings[name]))
        if _CAPTURE in given:
            # The counts come last, so that a run that is made again after a loss is not counted twice.
            _fetch_aliases(connection, f"{library}/aliases")
            _fetch_capture(connection, settings[_CAPTURE], Path(given[_CAPTURE]))
        else:
            connection.files.remove([folder])
        return status, wall_s

    def _install_library(self, connection: Connection) -> str:
        folder = f"{connection.folder}/library"
        if self._installed_on is not connection:
            vendor = vendor_library_on(connection, self._vendor)
            files = deployment_files(
                self._table, vendor, connection.toolchain, functions_on(connection, vendor)
            )
            connection.files.make_folders([folder, *(f"{folder}/{name}" for name in (*FOLDERS, "sources"))])
            connection.files.write({f"{folder}/{name}": data for name, data in files.items()}, 0o700)
            self._installed_on = connection
        return folder


def _send_settings(connection: Connection, folder: str, given: Mapping[str, str]) -> dict[str, str]:
    """The same settings, with the board's paths and clock."""
    files = {
        name: Path(given[name]).read_bytes()
        for name in (*_READ_BY_THE_LIBRARY, *_WRITTEN_BY_THE_LIBRARY)
        if name in given
    }
    folders = [name for name in (_CAPTURE, OVERLAY) if name in given]
    settings = {_TABLE: "", **given, **{name: f"{folder}/{name}" for name in (*files, *folders)}}
    settings["LWSTUNE_SOURCES"] = f"{connection.folder}/library/sources"
    inner = (
        [f"{settings[_CAPTURE]}/{name}" for name in ("data", "keys", "launches")] if _CAPTURE in given else []
    )
    connection.files.make_folders([folder, *(settings[name] for name in folders), *inner])
    connection.files.write({settings[name]: data for name, data in files.items()})
    if _CAPTURE in given:
        left_bytes = int(given["LWSTUNE_CAPTURE_LIMIT"]) - bytes_used(Path(given[_CAPTURE]))
        # A board with a full disk may not start again.
        settings["LWSTUNE_CAPTURE_LIMIT"] = str(max(0, min(left_bytes, connection.cache.room_bytes)))
    if _PRELOAD in given:
        preloaded = build_preloaded(given[_PRELOAD], connection.toolchain)
        connection.files.write({f"{connection.folder}/library/{preloaded.name}": preloaded.read_bytes()})
    if _WINDOW in given:
        settings[_WINDOW] = on_another_clock(given[_WINDOW], connection.clock_ns())
    return settings


def _watch(
    connection: Connection, script: str, streams: Streams | None, deadline_s: float | None
) -> tuple[int, float]:
    stdin, stdout, stderr = (
        (streams.stdin, streams.stdout.fileno(), streams.stderr) if streams else (None, 1, None)
    )
    # Ctrl-C is for the program, and must not end the command that carries its streams.
    shell = subprocess.Popen(
        connection.shell.command(script),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=stderr,
        start_new_session=True,
    )
    connection.adopt(shell)
    send = partial(_send_signal, connection)
    with (
        _passing_on(() if streams else _PASSED_ON, send),
        ended_after(deadline_s, lambda: send(signal.SIGKILL)),
    ):
        assert isinstance(shell.stdout, BufferedReader)
        _relay(shell.stdout, stdout)
        shell.wait()
    match connection.files.read_heads([f"{connection.folder}/ended"])[0].split():
        case [status, wall_ns]:
            return int(status), int(wall_ns) / 1e9
    raise TunerError(f"the program's end on {connection.address.name} was not seen. Is its disk full?")


def _relay(source: BufferedReader, target: int) -> None:
    """What a login script prints before the greeting is not the program's output."""
    with source, suppress(BrokenPipeError), os.fdopen(target, "wb", closefd=False) as out:
        if any(line.endswith(GREETING) for line in source):
            while data := source.read1():
                out.write(data)
                out.flush()


def _send_signal(connection: Connection, number: int) -> None:
    with suppress(TunerError):
        for group in connection.files.read_heads([f"{connection.folder}/started"])[0].split()[:1]:
            connection.ask([SignalGroup(int(group), int(number))])


@contextmanager
def _passing_on(numbers: Sequence[signal.Signals], send: "partial[None]") -> Iterator[None]:
    earlier = {number: signal.signal(number, lambda received, _: send(received)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _fetch_capture(connection: Connection, there: str, here: Path) -> None:
    """Its data stays on the board as well, for the tuning that may follow."""
    sizes = {path.removeprefix(f"{there}/"): size for path, size in connection.files.walk(there).items()}

    def read(names: Sequence[str]) -> Iterator[bytes]:
        return (data for _, data in connection.files.read({f"{there}/{name}": sizes[name] for name in names}))

    receive_run(here, sizes, read)
    for name, size in sizes.items():
        if name.startswith("data/") and (here / name).exists():
            connection.cache.adopt(identity_of(here / name), f"{there}/{name}", size)


def _fetch_aliases(connection: Connection, there: str) -> None:
    for path, alias in connection.files.read(connection.files.walk(there)):
        store_alias(PurePosixPath(path).name, alias.decode(errors="replace"))
