"""Finds the source of the binaries that a captured program took from its own cache.

The program runs once more with that cache hidden, so that it builds from source. That run writes only to
copies (preload/overlay.h), and ends as soon as it has built what is wanted. A cached binary is tied to a
source only if building that source gave the same machine code. Its name or place in the cache would prove
nothing, since a cache may be stale.
"""

import os
import stat
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from tuner.inputs.capture.found_sources import add_source, kernels_by_program
from tuner.layer.aliases import source_key_in, store_alias
from tuner.layer.build import FILE_LOG_NAME, OVERLAY_NAME
from tuner.layer.cache_files import find_cache_files
from tuner.layer.file_log import BuiltBinary, FileLog, LoadedBinary, parse_file_log
from tuner.layer.local import Machine, Streams
from tuner.support.errors import TunerError
from tuner.support.phrases import first_few, printable

FILE_LOG, HIDDEN, OVERLAY = "LWSTUNE_FILE_LOG", "LWSTUNE_HIDDEN", "LWSTUNE_OVERLAY"
_RUN_ONCE = "LWSTUNE_RUN_ONCE"
_BUILD_S, _SLOWDOWN = 60, 3
"""The second run may take this long for each binary, and this many times as long as the first."""
_NO_LAUNCH = f"#{2**64 - 1} {2**64 - 1}"
"""A window for the library."""
_TAIL_BYTES = 200


def _input_position() -> int | None:
    """A file can be read again. A pipe or a terminal cannot."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):
            return os.lseek(0, 0, os.SEEK_CUR)
    return None


@dataclass(frozen=True)
class _SecondRun:
    built: list[BuiltBinary]
    ending: str


@dataclass(frozen=True)
class SourceSearch:
    """Make it before the program's first run."""

    machine: Machine
    say: Callable[[str], None]
    warn: Callable[[str], None]
    deadline: float = inf
    """By `time.monotonic`. Even past it, the second run gets as long as the first took."""
    is_offline: bool = False
    """The second run gets no network. For a command whose user expects the program to run only once."""
    input_position: int | None = field(default_factory=_input_position)

    def watching(self, environment: Mapping[str, str], scratch: Path) -> Mapping[str, str]:
        """The environment for the first run."""
        try:
            (scratch / FILE_LOG).touch()
        except OSError:
            return environment
        if os.environ.get(_RUN_ONCE) == "1":
            return environment
        return self.machine.preloading({**environment, FILE_LOG: _place(scratch, FILE_LOG)}, FILE_LOG_NAME)

    def finish(self, command: Sequence[str], folder: Path, scratch: Path, first_run_s: float) -> bool:
        """Adds the sources to the capture, or says why not. True if the program ran again."""
        log = _read_log(scratch)
        kernels = kernels_by_program(folder) if log.loaded else {}
        wanted = list({each.key: each for each in reversed(log.loaded) if each.program in kernels}.values())
        if not wanted:
            return False
        cache = find_cache_files(log, wanted, self.machine.read)
        if not cache:
            names = sorted({name for binary in wanted for name in kernels[binary.program]})
            self.warn(f"no source for {first_few(names)}: the binary is in no file that the program opened.")
            return False
        files = first_few(cache, 2, lambda path: printable(str(path)))
        self.say(
            f"The program loaded its kernels as binaries. To get their source, it now runs once more with "
            f"{files} hidden. What that run prints or writes to files is discarded."
            + " It has no network."
            * self.is_offline
        )
        deadline_s = _SLOWDOWN * first_run_s + _BUILD_S * len({binary.key for binary in log.loaded})
        deadline_s = min(deadline_s, max(first_run_s, self.deadline - time.monotonic()))
        try:
            second = self._run_again(command, scratch, _hidden_list(log, cache), wanted, deadline_s)
            causes = defaultdict[str, set[str]](set)
            for binary in wanted:
                if built := _same_code(binary, second.built):
                    store_alias(binary.key, built.alias)
                    add_source(folder, binary.program, binary.key, source_key_in(built.alias), built.origin)
                else:
                    for name in kernels[binary.program]:
                        causes[_cause(name, second, files, self.is_offline)].add(name)
        except (OSError, TunerError) as error:
            self.warn(f"the search for the source failed: {error}.")
            return True
        for cause, missed in causes.items():
            self.warn(f"no source for {first_few(sorted(missed))}: {cause}.")
        return True

    def _run_again(
        self,
        command: Sequence[str],
        scratch: Path,
        hidden: bytes,
        wanted: Sequence[LoadedBinary],
        deadline_s: float,
    ) -> _SecondRun:
        (scratch / HIDDEN).write_bytes(hidden)
        (scratch / FILE_LOG).write_bytes(b"")
        for name in (OVERLAY, "LWSTUNE_CAPTURE", "LWSTUNE_CAPTURE/keys"):
            (scratch / name).mkdir()
        settings = {
            **{name: _place(scratch, name) for name in (FILE_LOG, HIDDEN, OVERLAY, "LWSTUNE_CAPTURE")},
            # It is a capture, so that the library keeps each source, but one of no launch.
            "LWSTUNE_CAPTURE_LIMIT": "0",
            "LWSTUNE_CAPTURE_WINDOW": _NO_LAUNCH,
            "LWSTUNE_WANTED": " ".join(f"{each.program}-{each.machine_code_key}" for each in wanted),
            # NVIDIA's driver has a cache of its own, which must not answer for an edited header.
            "CUDA_CACHE_DISABLE": "1",
            **({"LWSTUNE_OFFLINE": "1"} if self.is_offline else {}),
        }
        environment = self.machine.preloading({**self.machine.environment, **settings}, OVERLAY_NAME)
        with ExitStack() as stack:
            output = stack.enter_context(Path(os.devnull).open("wb"))
            errors = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            given = subprocess.DEVNULL
            if self.input_position is not None:
                # The caller's own position in the file must stay where the first run left it.
                given = stack.enter_context(Path("/proc/self/fd/0").open("rb")).fileno()
                os.lseek(given, self.input_position, os.SEEK_SET)
            streams = Streams(given, output, errors)
            status, wall_s = self.machine.start_timed(command, environment, streams, deadline_s)
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _TAIL_BYTES))
            last_lines = errors.read().decode(errors="replace").strip().splitlines()[-1:]
        if wall_s >= deadline_s:
            ending = f"was stopped after {wall_s:.0f} s"
        else:
            ending = f"ended with status {status}" if status >= 0 else f"was ended by signal {-status}"
            ending += "".join(f" and the words {line!r}" for line in last_lines if status)
        return _SecondRun(_read_log(scratch).built, ending)


def _place(scratch: Path, name: str) -> str:
    return str(scratch.absolute() / name)


def _read_log(scratch: Path) -> FileLog:
    try:
        return parse_file_log((scratch / FILE_LOG).read_bytes())
    except OSError:
        return FileLog()


def _hidden_list(log: FileLog, cache: Sequence[Path]) -> bytes:
    """It also undoes the first run's output, since a program that finds its work done builds nothing."""
    sizes = log.earlier_sizes | dict.fromkeys(cache)
    return b"".join(os.fsencode(f"{-1 if size is None else size} {path}\0") for path, size in sizes.items())


def _same_code(binary: LoadedBinary, built: Sequence[BuiltBinary]) -> BuiltBinary | None:
    """The surest match comes first, since two sources may compile to one machine code."""
    matches = [
        *(each for each in built if source_key_in(each.alias) == binary.program),
        *(each for each in built if each.key == binary.key),
        *(each for each in built if each.machine_code_key == binary.machine_code_key),
    ]
    return matches[0] if matches else None


def _cause(kernel: str, second: _SecondRun, files: str, was_offline: bool) -> str:
    if any(os.fsencode(kernel) in each.origin for each in second.built):
        return (
            f"the program's source now compiles to other code than is cached in {files}. That cache is "
            "stale, or this driver never builds the same code twice. Empty the cache and capture again"
        )
    return (
        f"with {files} hidden, the program built none of the same code and {second.ending}. "
        "It may have no source, or need more from those files than binaries"
        + ". If it needs the network, empty the cache and capture again"
        * was_offline
    )
