"""Runs a user's program on this machine, in an environment that loads the library."""

import ctypes
import gc
import hashlib
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Timer
from typing import IO, NamedTuple, NoReturn, Protocol

from tuner.devices.pyopencl_setup import CPU_RUNTIME, HAS_CPU_RUNTIME
from tuner.layer.aliases import ALIASES, SOURCES
from tuner.layer.build import LAYER_NAME, STAND_IN_NAME, build_layer, build_preloaded, build_stand_in
from tuner.layer.exports import functions_in
from tuner.layer.watchdog import Watchdog
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGWINCH,
}
_PR_SET_PDEATHSIG = 1
_SETTINGS = (
    "LWSTUNE_CAPTURE", "LWSTUNE_CAPTURE_WINDOW", "LWSTUNE_CAPTURE_EVERY_SHAPE", "LWSTUNE_LAYER_TABLE",
    "LWSTUNE_PROFILE", "LWSTUNE_MISSES", "LWSTUNE_DRY", "LWSTUNE_DIGESTS", "LWSTUNE_DIGEST_ARGUMENTS",
    "LWSTUNE_SIZE_LOG", "LWSTUNE_FIRST_SIZES", "LWSTUNE_PADDING", "LWSTUNE_TUNER", "LWSTUNE_PAUSE",
    "LWSTUNE_PAIRED", "LWSTUNE_CAPTURE_DATA", "LWSTUNE_HOST_CLOCK", "LWSTUNE_REUSE_BUILDS",
)  # fmt: skip


class Streams(NamedTuple):
    stdin: int
    stdout: IO[bytes]
    stderr: IO[bytes]


class Machine(Protocol):
    environment: Mapping[str, str]
    """What a session adds its settings to."""

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        """With the user's own streams and signals. Gives the exit code, or minus the signal."""

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        """Also gives the wall time."""

    def stamp(self, path: Path) -> Hashable:
        """It changes whenever the file is written, and is None if there is no file."""

    def digest(self, path: Path) -> bytes: ...

    def read(self, path: Path) -> bytes:
        """Nothing, if it cannot be read."""

    def preloading(self, environment: Mapping[str, str], library: str) -> Mapping[str, str]:
        """The environment in which a program also gets one of `build_preloaded`'s libraries."""


class LocalMachine:
    def __init__(self, vendor: Path | None = None) -> None:
        self.environment: Mapping[str, str] = program_environment(vendor)

    @cached_property
    def _watchdog(self) -> Watchdog:
        return Watchdog()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> int:
        return supervise(command, environment)

    def start_timed(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        streams: Streams,
        deadline_s: float | None,
    ) -> tuple[int, float]:
        watchdog = self._watchdog
        began_s = time.perf_counter()
        try:
            child = subprocess.Popen(
                command,
                env={**environment, **watchdog.environment},
                stdin=streams.stdin,
                stdout=streams.stdout,
                stderr=streams.stderr,
            )
        except OSError as error:
            raise TunerError(f"cannot run {command[0]}: {error.strerror}") from error

        def end() -> None:
            if child.returncode is None:
                watchdog.end_program(child.pid)

        with child, ended_after(deadline_s, end):
            try:
                watchdog.watch(child.pid)
                return child.wait(), time.perf_counter() - began_s
            finally:
                end()
                watchdog.watch(0)

    def stamp(self, path: Path) -> Hashable:
        if not path.is_file():
            return None
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    def digest(self, path: Path) -> bytes:
        disk = os.statvfs(path)
        if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
            raise TunerError(f"the disk is full, so {path} may have been cut short, and cannot be compared")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    def read(self, path: Path) -> bytes:
        try:
            return path.read_bytes() if path.is_file() else b""
        except OSError:
            return b""

    def preloading(self, environment: Mapping[str, str], library: str) -> Mapping[str, str]:
        path = _loader_safe_path(build_preloaded(library).parent) / library
        return {
            **environment,
            "LD_PRELOAD": _joined(environment.get("LD_PRELOAD"), str(path)),
            # A program with AddressSanitizer would otherwise refuse to start.
            "ASAN_OPTIONS": _joined("verify_asan_link_order=0", environment.get("ASAN_OPTIONS")),
        }


@contextmanager
def ended_after(deadline_s: float | None, end: Callable[[], object]) -> Iterator[None]:
    """`Popen.wait` polls when it has a deadline, which would round the wall time."""
    alarm = Timer(deadline_s or 0, end)
    try:
        if deadline_s:
            alarm.start()
        yield
    finally:
        alarm.cancel()


def supervise(command: Sequence[str], environment: Mapping[str, str], *, outlives_us: bool = False) -> int:
    """Leaves its streams and signals as they would be without us. Gives its code, or minus the signal."""
    watched = {*_PASSED_ON, signal.SIGCHLD}
    prctl = ctypes.CDLL(None).prctl
    # If our parent ignores this signal, we would never hear that the program has ended.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, watched)

    def prepare_child() -> None:
        # SIGKILL cannot be caught and passed on, so the kernel is asked to do that.
        if not outlives_us:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare_child)
    except OSError as error:
        raise TunerError(f"cannot run {command[0]}: {error.strerror}") from error
    else:
        while (status := child.poll()) is None:
            received = signal.sigtimedwait(watched, 0.5)
            # A positive code means that the kernel sent it, as for Ctrl-C, and to the program as well.
            if received and received.si_signo in _PASSED_ON and received.si_code <= 0:
                child.send_signal(received.si_signo)
        while signal.sigtimedwait(watched, 0):
            pass
        return status
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def path_to_descriptor(descriptor: int) -> Path:
    """How the program and its children reach a file that is open here, without inheriting it."""
    return Path("/proc/self").resolve(strict=True) / "fd" / str(descriptor)


def exit_like(status: int) -> NoReturn:
    """End as a program with this status did, by the same signal if need be."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    # Python would otherwise search all its objects for cycles as it ends, while the user waits.
    gc.freeze()
    sys.exit(status if status >= 0 else 128 - status)


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def system_library() -> Path | None:
    """The OpenCL library that a program finds by name: a loader, or on some boards the driver itself."""
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        try:
            library = ctypes.CDLL(name)
            symbol = ctypes.cast(library.clGetPlatformIDs, ctypes.c_void_p)
        except (OSError, AttributeError):
            continue
        if hasattr(library, "lwstune_stand_in"):
            return Path(vendor) if (vendor := os.environ.get("LWSTUNE_VENDOR")) else None
        info = _SymbolInfo()
        ctypes.CDLL("libdl.so.2").dladdr(symbol, ctypes.byref(info))
        return Path(os.fsdecode(info.file)).absolute()
    return None


def library_without_layers() -> Path | None:
    """The system's OpenCL library, if it would ignore a layer."""
    library = system_library()
    return library if library and b"OPENCL_LAYERS" not in library.read_bytes() else None


def program_environment(vendor: Path | None) -> dict[str, str]:
    """With `vendor`, the stand-in in front of it. Else the layer, and the stand-in too where it is needed."""
    environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    environment["LWSTUNE_ALIASES"] = str(cache_folder(ALIASES))
    environment["LWSTUNE_SOURCES"] = str(cache_folder(SOURCES))
    environment.setdefault("LWSTUNE_BINARIES", str(cache_folder("binaries")))
    if environment.get("LC_CTYPE") == "C.UTF-8" and not _was_inherited("LC_CTYPE"):
        # Python sets this for itself under the C locale.
        del environment["LC_CTYPE"]
    _offer_cpu_runtime(environment)
    layers = environment.pop("OPENCL_LAYERS", "").split(":")
    layers = [layer for layer in layers if layer and Path(layer).name != LAYER_NAME]
    if vendor is None:
        # The last layer is nearest to the program, so the user's own layers see the sizes that we pass.
        layers.append(str(_loader_safe_path(build_layer().parent) / LAYER_NAME))
        vendor = library_without_layers()
    elif not vendor.is_file():
        raise TunerError(f"--stand-in takes the path of the real OpenCL library, but {vendor} is not a file")
    if layers:
        environment["OPENCL_LAYERS"] = environment["LWSTUNE_LAYERS"] = ":".join(layers)
    if vendor is not None:
        folder = _loader_safe_path(build_stand_in(exported=functions_in(vendor)))
        environment["LD_LIBRARY_PATH"] = _joined(str(folder), environment.get("LD_LIBRARY_PATH"))
        # It comes last, so that a tracer of the user's own still sees the program's calls.
        environment["LD_PRELOAD"] = _joined(environment.get("LD_PRELOAD"), str(folder / STAND_IN_NAME))
        environment["LWSTUNE_VENDOR"] = str(vendor.absolute())
    return environment


def _joined(*paths: str | None) -> str:
    return ":".join(filter(None, paths))


def _was_inherited(name: str) -> bool:
    return f"\0{name}=".encode() in b"\0" + Path("/proc/self/environ").read_bytes()


def _loader_safe_path(folder: Path) -> Path:
    """The folder by a path that a loader neither splits nor takes to hold one of its variables."""
    if not set(str(folder)) & set(":;$ "):
        return folder
    # It stays open for as long as this process, and so the program, runs.
    return path_to_descriptor(os.open(folder, os.O_RDONLY))


def _offer_cpu_runtime(environment: dict[str, str]) -> None:
    """The `cpu` extra's runtime serves where there is no other driver, and never displaces one."""
    if "OCL_ICD_FILENAMES" in environment or not HAS_CPU_RUNTIME:
        return
    vendors = Path(environment.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    if not {".icd", ".so"} & set(vendors.suffixes) and not any(vendors.glob("*.icd")):
        environment["OCL_ICD_FILENAMES"] = CPU_RUNTIME
        # Debian's loader reads only this variable.
        environment.setdefault("OCL_ICD_VENDORS", CPU_RUNTIME)
