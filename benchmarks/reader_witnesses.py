"""What a driver and a separate clang say of a program. Neither goes through the reader."""

import hashlib
import re
import shlex
import subprocess
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import pyopencl as cl

from tuner.clsource import Kernel, Parameter
from tuner.clsource.kernel import split_type
from tuner.devices.local import LocalDevice

_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}
_IDIOM_SYMBOL = re.compile(r"get_(group_id|local_id|local_size|enqueued_local_size)")
_GROUP_SYMBOL = re.compile(r"^_Z\d+\w*(group|local|barrier|fence)|^local memory$")
_DEFINITION = re.compile(r"^define [^@]*@([\w.]+)(.*?)^}", re.M | re.S)
_Answer = TypeVar("_Answer")


class DriverParameter(msgspec.Struct):
    name: str
    type_name: str
    address_space: str
    is_const: bool
    size: int | None
    """The size of value that the driver takes for it, if it takes only one."""

    def matches(self, ours: Parameter) -> bool:
        is_pointer, bare = self.type_name.endswith("*"), self.type_name.rstrip("* ")
        if (self.name, self.address_space) != (ours.name, ours.address_space):
            return False
        if is_pointer != (ours.kind in ("buffer", "local memory")):
            return False
        # A driver gives an alias by its name, which says nothing about the type behind it.
        is_plain = split_type(bare) is not None or bare.startswith(("image", "sampler_t", "void"))
        same_details = self.is_const == ours.is_const if is_pointer else self.size in (None, ours.size)
        return same_details and (not is_plain or bare == ours.type_name)


class Signature(msgspec.Struct):
    parameters: list[DriverParameter]

    def matches(self, ours: Sequence[Parameter] | None) -> bool:
        if ours is None or len(ours) != len(self.parameters):
            return False
        return all(theirs.matches(mine) for theirs, mine in zip(self.parameters, ours, strict=True))


class Witnesses:
    def __init__(self, found: LocalDevice, clang: str, cache: Path) -> None:
        self._found, self._clang, self._cache = found, clang, cache
        self._context = cl.Context([found.handle])

    def signatures(self, file: str, options: str) -> dict[str, Signature] | None:
        """None if the driver does not build it."""
        key = (self._found.device.id, self._found.device.driver_version, file, options)
        return self._kept(key, lambda: self._built(file, options), dict[str, Signature] | None)

    def second_opinion(self, file: str, options: str, kernel: Kernel) -> str:
        """On a kernel that the reader calls independent."""
        key = (self._clang, file, options)
        symbols = self._kept(key, lambda: self._symbols(file, options), dict[str, list[str]])
        if kernel.name not in symbols:
            return "no_ir"
        reached = [kernel.name]
        for symbol in reached:
            reached += [each for each in symbols.get(symbol, ()) if each not in reached]
        seen = [symbol for symbol in reached if symbol not in symbols and _GROUP_SYMBOL.search(symbol)]
        if not seen:
            return "confirmed_by_ir"
        is_idiom = kernel.needs_whole_groups and all(map(_IDIOM_SYMBOL.search, seen))
        return "only_the_idiom_in_ir" if is_idiom else "contradicted_by_ir"

    def _kept(self, key: object, work: Callable[[], _Answer], kind: object) -> _Answer:
        path = self._cache / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.json"
        if not path.exists():
            self._cache.mkdir(exist_ok=True)
            path.write_bytes(msgspec.json.encode(work()))
        answer: _Answer = msgspec.json.decode(path.read_bytes(), type=kind)
        return answer

    def _built(self, file: str, options: str) -> dict[str, Signature] | None:
        program = cl.Program(self._context, Path(file).read_text(errors="replace"))
        try:
            with warnings.catch_warnings(action="ignore"):
                program.build(
                    f"{options} -I {Path(file).parent} -cl-kernel-arg-info -cl-opt-disable", cache_dir=False
                )
        except cl.Error:
            return None
        return {
            kernel.function_name: Signature([_parameter(kernel, index) for index in range(kernel.num_args)])
            for kernel in program.all_kernels()
        }

    def _symbols(self, file: str, options: str) -> dict[str, list[str]]:
        """The symbols that each function names in unoptimised IR."""
        command = [
            self._clang,
            "-x",
            "cl",
            "-cl-std=CL1.2",
            "-target",
            "spir64",
            "-O0",
            "-w",
            "-S",
            "-emit-llvm",
        ]
        # Without these, an inline function leaves no body, and only a driver defines the version.
        command += ["-Dinline=", "-D__OPENCL_VERSION__=300", *shlex.split(options), file, "-o", "-"]
        text = subprocess.run(command, capture_output=True, text=True, check=False).stdout
        return {
            name: sorted(
                {*re.findall(r"@([\w.]+)", body), *(["local memory"] if "addrspace(3)" in body else [])}
            )
            for name, body in _DEFINITION.findall(text)
        }


def _parameter(kernel: cl.Kernel, index: int) -> DriverParameter:
    info = cl.kernel_arg_info
    type_name = kernel.get_arg_info(index, info.TYPE_NAME)
    space = _SPACES[kernel.get_arg_info(index, info.ADDRESS_QUALIFIER)]
    is_const = bool(kernel.get_arg_info(index, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST)
    is_value = space == "private" and type_name != "sampler_t"
    sizes = [size for size in (1, 2, *range(4, 260, 4)) if is_value and _takes(kernel, index, size)]
    name = kernel.get_arg_info(index, info.NAME)
    return DriverParameter(name, type_name, space, is_const, sizes[0] if len(sizes) == 1 else None)


def _takes(kernel: cl.Kernel, index: int, size: int) -> bool:
    try:
        kernel.set_arg(index, bytes(size))
    except cl.Error:
        return False
    return True
