"""Builds the library at first use, and keeps it in the user's cache."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tuner.layer.forwarders import write_forwarders
from tuner.support.errors import TunerError

LAYER_NAME = "liblwstune_layer.so"
STAND_IN_NAME = "libOpenCL.so.1"

_HERE = Path(__file__).parent
_SOURCES = _HERE / "c"
_LANGUAGE = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-Wno-deprecated-declarations"]
# With nodelete, a program that closes its OpenCL library does not unload code that a thread still runs.
_LIBRARY = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete"]
_COMPILER_ADVICE = "install one (Debian, Ubuntu: apt install gcc libc6-dev; Fedora: dnf install gcc)"
_HEADER_ADVICE = (
    "install them (Debian, Ubuntu: apt install opencl-c-headers; Fedora: dnf install opencl-headers), "
    "or name their folder with CFLAGS=-I/path"
)


def cache_folder(name: str) -> Path:
    folder = user_cache_path("lws-tuner") / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from error
    return folder


def build_layer() -> Path:
    """The layer's file."""
    return _cached(LAYER_NAME, lambda folder: _link(folder / LAYER_NAME, without="stand_in.c"))


def build_stand_in() -> Path:
    """A folder that holds the stand-in under both of the names that programs ask for."""
    return _cached(STAND_IN_NAME, _make_stand_in).parent


def _make_stand_in(folder: Path) -> None:
    forwarders = folder / "forwarders.inc"
    declarations = _compile("-E", "-P", "-include", _SOURCES / "driver.h", "-xc", "-")
    forwarders.write_text(write_forwarders(declarations))
    _link(
        folder / STAND_IN_NAME,
        f"-I{folder}",
        f"-Wl,-soname,{STAND_IN_NAME}",
        *("-Xlinker", f"--version-script={_SOURCES / 'stand_in.map'}"),
        without="layer.c",
    )
    forwarders.unlink()
    (folder / "libOpenCL.so").symlink_to(STAND_IN_NAME)


def _cached(name: str, make: Callable[[Path], None]) -> Path:
    if sys.platform != "linux":
        raise TunerError("intercepting a program's OpenCL calls works on Linux only")
    digest = hashlib.sha256(repr((name, _compiler(), platform.machine(), platform.libc_ver())).encode())
    for source in sorted(
        [*_SOURCES.iterdir(), _HERE.parent / "table" / "rule.h", _HERE / "build.py", _HERE / "forwarders.py"]
    ):
        digest.update(source.read_bytes())
    folder = cache_folder("libraries") / digest.hexdigest()[:16]
    if not (folder / name).exists():
        try:
            with FileLock(folder.with_suffix(".lock")):
                if not (folder / name).exists():
                    _make_whole(folder, make)
        except OSError as error:
            raise _unwritable(folder.parent, error) from error
    return folder / name


def _make_whole(folder: Path, make: Callable[[Path], None]) -> None:
    scratch = folder.with_suffix(".tmp")
    for leftover in (scratch, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    scratch.mkdir()
    make(scratch)
    scratch.rename(folder)


def _unwritable(folder: Path, error: OSError) -> TunerError:
    return TunerError(
        f"cannot write to the cache {folder}: {error.strerror}. Set XDG_CACHE_HOME to another folder"
    )


def _link(library: Path, *flags: str, without: str) -> None:
    sources = sorted(source for source in _SOURCES.glob("*.c") if source.name != without)
    _compile(*_LIBRARY, *flags, *sources, "-o", library, "-ldl")


def _compiler() -> tuple[list[str], list[str]]:
    """The command and the user's flags."""
    try:
        return shlex.split(os.environ.get("CC", "")) or ["cc"], shlex.split(os.environ.get("CFLAGS", ""))
    except ValueError as error:
        raise TunerError(f"cannot read CC or CFLAGS: {error}") from error


def _compile(*arguments: str | Path) -> str:
    command, flags = _compiler()
    if not shutil.which(command[0]):
        raise TunerError(
            f"the interception library is built at first use, but the C compiler {command[0]!r} was not "
            f"found: {_COMPILER_ADVICE}, or name another with CC"
        )

    def run(*words: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*command, *_LANGUAGE, *words, *flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )

    def finds(header: str) -> bool:
        return run("-E", "-include", header, "-xc", "-").returncode == 0

    result = run(*arguments)
    if result.returncode == 0:
        return result.stdout
    if finds("stdio.h") and not finds("CL/cl_icd.h"):
        raise TunerError(f"the interception library needs the OpenCL headers (CL/cl_icd.h): {_HEADER_ADVICE}")
    raise TunerError(
        "cannot build the interception library. It needs a C compiler with the C library's headers, and "
        "OpenCL 3.0 headers (Debian, Ubuntu: apt install gcc libc6-dev opencl-c-headers). "
        f"{command[0]} said:\n" + "\n".join(result.stderr.splitlines()[:12])
    )
