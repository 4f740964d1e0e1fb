"""Asks a board what must be built for it and where that can be put."""

import re
import shlex
import struct
from dataclasses import dataclass
from typing import Literal

from tuner.devices.remote.shells import BoardShell, Processor
from tuner.support.errors import TunerError

OLDEST_GLIBC = (2, 24)
_PROCESSORS: dict[int, Processor] = {183: "aarch64", 40: "arm", 62: "x86_64"}
_SOFT_FLOAT = 0x200
# /tmp comes last, because on a board it is often memory that the GPU needs.
_FOLDERS = '/data/local/tmp /var/tmp "$HOME" /tmp'
_INSPECTION = """
for parent in {parents}; do
    trial=$parent/{name}
    # Unless the folder is sticky, whoever can write to it can replace ours.
    case $(ls -ld "$parent/") in ????????w[-x]*) continue ;; esac
    mkdir -m 700 "$trial" || continue
    echo : >"$trial/t" && chmod 700 "$trial/t" && "$trial/t" && chosen=$parent
    rm -r "$trial"
    [ -z "$chosen" ] || break
done 2>/dev/null
printf '%s\\0' "$chosen"
{{
    for file in /system/bin/linker* /lib/ld-musl-* /lib/ld-uClibc*; do [ ! -e "$file" ] || echo "$file"; done
    getconf GNU_LIBC_VERSION || /lib/libc.so.6 || /lib64/libc.so.6
    printf '\\0'
    dd if=/proc/$$/exe bs=64 count=1 || cat /proc/$$/exe
}} 2>/dev/null </dev/null
"""


@dataclass(frozen=True)
class BoardSystem:
    processor: Processor
    library: Literal["glibc", "musl", "uClibc", "Android"]
    glibc: tuple[int, int] = OLDEST_GLIBC
    is_soft_float: bool = False

    def __str__(self) -> str:
        version = " {}.{}".format(*self.glibc) if self.library == "glibc" else ""
        return f"{self.processor} with {self.library}{version}"


def inspect_board(shell: BoardShell, name: str) -> tuple[BoardSystem, str]:
    """Also the path at which a folder of this name could hold programs."""
    options = shell.address.options
    parents = shlex.quote(options.folder) if options.folder else _FOLDERS
    script = _INSPECTION.format(parents=parents, name=name)
    parent, _, facts = shell.run("chosen= sh", script.encode()).partition(b"\0")
    if not parent:
        raise TunerError(
            f"on {shell.address.name}, no program can be written to and run from {parents}, "
            "or other users could replace it there. "
            f"Name a folder: {shell.address.name}?folder=/path"
        )
    libraries, _, elf = facts.partition(b"\0")
    system = read_system(libraries.decode(errors="replace"), elf, options.processor)
    return system, f"{parent.decode(errors='surrogateescape').rstrip('/')}/{name}"


def read_system(libraries: str, shell_program: bytes, processor: Processor | None = None) -> BoardSystem:
    """The shell's own file tells the processor: `uname` tells the kernel's, which may be wider."""
    magic, word_class, byte_order, machine, flags = struct.unpack_from(
        "<4sBB12xH16xI", shell_program.ljust(40)
    )
    found = _PROCESSORS.get(machine) if (magic, byte_order) == (b"\x7fELF", 1) else None
    if not (processor := processor or found):
        raise TunerError("the board's processor is none of 64-bit Arm, 32-bit Arm and x86-64, little-endian")
    is_soft_float = found == "arm" == processor and word_class == 1 and bool(flags & _SOFT_FLOAT)
    if "/system/bin/linker" in libraries:
        return BoardSystem(processor, "Android")
    if version := re.search(r"(?:glibc|release version) (\d+)\.(\d+)", libraries):
        return BoardSystem(processor, "glibc", (int(version[1]), int(version[2])), is_soft_float)
    if "musl" in libraries or "uClibc" in libraries:
        return BoardSystem(
            processor, "musl" if "musl" in libraries else "uClibc", OLDEST_GLIBC, is_soft_float
        )
    return BoardSystem(processor, "glibc", OLDEST_GLIBC, is_soft_float)
