"""Finds a compiler for a board, and builds the runner with it."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tuner.devices.remote.system import OLDEST_GLIBC, BoardSystem
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError
from tuner.support.toolchain import Toolchain, words_of

RUNNER_NAME = "lwstune-runner"
_SOURCES = Path(__file__).parents[1] / "c"
_ANDROID_API = 24
"""Android 7, the first whose `adb shell` passes bytes unchanged."""
_NDK_VARIABLES = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK")
_SDK_VARIABLES = ("ANDROID_HOME", "ANDROID_SDK_ROOT")
_HEADER_FOLDERS = ("/usr/local/include/CL", "/usr/include/CL", "/opt/homebrew/opt/opencl-headers/include/CL")


def build_runner(toolchain: Toolchain) -> Path:
    def make(folder: Path) -> None:
        flags = ("-O2", "-s", "-fPIE", "-pie", "-pthread", "-o", folder / RUNNER_NAME)
        toolchain.compile("the runner", *flags, *sorted(_SOURCES.glob("*.c")), "-ldl")

    return toolchain.built(RUNNER_NAME, [*_SOURCES.iterdir(), Path(__file__)], make)


def toolchain_for(system: BoardSystem) -> Toolchain:
    """CC and CFLAGS are for this machine's own programs, so a board has a variable of its own."""
    command = words_of("LWSTUNE_REMOTE_CC")
    if command and not shutil.which(command[0]):
        raise TunerError(f"LWSTUNE_REMOTE_CC names {command[0]!r}, which was not found")
    command = command or (_ndk(system) if system.library == "Android" else next(_compilers(system), ()))
    if not command:
        raise TunerError(
            f"no compiler here builds for the board, which is {system}. Install one with "
            "`pip install '.[cross]'` in the project's folder, or name the board's own with LWSTUNE_REMOTE_CC"
        )
    return Toolchain(command, (*_opencl_headers(), *_page_alignment(system)))


def _page_alignment(system: BoardSystem) -> tuple[str, ...]:
    """Nothing loads that is aligned to less than a page. Many linkers assume 4 KiB, as NDK r27's does."""
    if system.library == "Android":
        return ("-Wl,-z,max-page-size=16384",)
    return () if system.processor == "x86_64" else ("-Wl,-z,max-page-size=65536",)


def _compilers(system: BoardSystem) -> Iterator[tuple[str, ...]]:
    abi = ("eabi" if system.is_soft_float else "eabihf") * (system.processor == "arm")
    if system.library == "glibc":
        for name in (f"{system.processor}-linux-gnu{abi}-gcc", "cc"):
            if shutil.which(name) and _fits(name, system):
                yield (name,)
    if find_spec("ziglang") and system.library != "uClibc":
        version = ".{}.{}".format(*min(system.glibc, OLDEST_GLIBC))
        library = f"gnu{abi}{version}" if system.library == "glibc" else f"musl{abi}"
        # Zig would link musl statically, and such a program can load no driver.
        linking = ("-dynamic",) * (system.library == "musl")
        yield (
            sys.executable,
            "-m",
            "ziglang",
            "cc",
            "-target",
            f"{system.processor}-linux-{library}",
            *linking,
        )


def _fits(compiler: str, system: BoardSystem) -> bool:
    """What it builds needs the C library that it was made for, or a later one."""
    macros = Toolchain((compiler,)).run("-E", "-dM", "-include", "stdio.h", "-xc", "-").stdout
    minor = re.search(r"#define __GLIBC_MINOR__ (\d+)", macros)
    is_soft_float = system.processor == "arm" and "__ARM_PCS_VFP" not in macros
    return (
        f"#define __{system.processor}__ " in macros
        and is_soft_float == system.is_soft_float
        and minor is not None
        and (2, int(minor[1])) <= system.glibc
    )


def _ndk(system: BoardSystem) -> tuple[str, ...]:
    named = [Path(os.environ[name]) for name in _NDK_VARIABLES if os.environ.get(name)]
    sdks = [Path(os.environ[name]) for name in _SDK_VARIABLES if os.environ.get(name)]
    sdks += [Path.home() / "Android/Sdk", Path.home() / "Library/Android/sdk"]
    for ndk in named or [ndk for sdk in sdks for ndk in sorted(sdk.glob("ndk/*"), reverse=True)]:
        for clang in ndk.glob("toolchains/llvm/prebuilt/*/bin/clang"):
            target = (
                "armv7a-linux-androideabi"
                if system.processor == "arm"
                else f"{system.processor}-linux-android"
            )
            return str(clang), f"--target={target}{_ANDROID_API}"
    fault = f"{named[0]} holds no toolchains/llvm/prebuilt/*/bin/clang" if named else "none was found"
    raise TunerError(
        f"building for Android takes the Android NDK, and {fault}. Install it with Android Studio's SDK "
        f"Manager or `sdkmanager`, and set {_NDK_VARIABLES[0]} to its folder"
    )


def _opencl_headers() -> tuple[str, ...]:
    """A cross compiler must see this machine's OpenCL headers, and none of its others."""
    for headers in filter(Path.is_dir, map(Path, _HEADER_FOLDERS)):
        folder = cache_folder("opencl-headers" + str(headers.parent).replace("/", "-"))
        with suppress(FileExistsError):
            (folder / "CL").symlink_to(headers)
        return "-isystem", str(folder)
    return ()
