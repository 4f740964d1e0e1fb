"""A C compiler, for this machine or for a board, and the cache of what it built."""

import hashlib
import os
import platform
import shlex
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tuner.support.cache import cache_folder, made_once
from tuner.support.errors import TunerError

_LANGUAGE = ["-std=gnu11", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64", "-Wno-deprecated-declarations"]
_COMPILER_ADVICE = "install one (Debian, Ubuntu: apt install gcc libc6-dev; Fedora: dnf install gcc)"
_HEADER_ADVICE = (
    "install them (Debian, Ubuntu: apt install opencl-c-headers; Fedora: dnf install opencl-headers), "
    "or name their folder with CFLAGS=-I/path"
)


class BuildError(TunerError):
    pass


@dataclass(frozen=True)
class Toolchain:
    command: tuple[str, ...]
    flags: tuple[str, ...] = ()
    """They follow ours."""

    @classmethod
    def native(cls) -> Self:
        return cls(words_of("CC") or ("cc",), words_of("CFLAGS"))

    def built(self, name: str, sources: Iterable[Path], make: Callable[[Path], None], *more: object) -> Path:
        """The file `name`, which `make` writes into a folder: anew whenever `sources` or `more` change."""
        digest = hashlib.sha256(repr((name, self, platform.machine(), platform.libc_ver(), more)).encode())
        for source in sorted([*sources, Path(__file__)]):
            digest.update(source.read_bytes())
        return made_once(cache_folder("libraries") / digest.hexdigest()[:16] / name, make)

    def compile(self, product: str, *arguments: str | Path) -> str:
        """What the compiler printed. Errors name the `product`."""
        import shutil

        if not shutil.which(self.command[0]):
            raise BuildError(
                f"{product} is built at first use, but the C compiler {self.command[0]!r} was not "
                f"found: {_COMPILER_ADVICE}, or name another with CC"
            )
        result = self.run(*arguments)
        if result.returncode == 0:
            return result.stdout
        if self.finds("stdio.h") and not self.finds("CL/cl_icd.h"):
            raise BuildError(f"{product} needs the OpenCL headers (CL/cl_icd.h): {_HEADER_ADVICE}")
        raise BuildError(
            f"cannot build {product}. It needs a C compiler with the C library's headers, and "
            "OpenCL 3.0 headers (Debian, Ubuntu: apt install gcc libc6-dev opencl-c-headers). "
            f"{self.command[0]} said:\n" + "\n".join(result.stderr.splitlines()[:12])
        )

    def finds(self, header: str) -> bool:
        return self.run("-E", "-include", header, "-xc", "-").returncode == 0

    def run(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.command, *_LANGUAGE, *arguments, *self.flags],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )


def words_of(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise BuildError(f"cannot read {variable}: {error}") from error
