"""What a PyOpenCL kernel was built from."""

import re
import warnings
from functools import cache, partial
from pathlib import Path

import msgspec
import pyopencl as cl

from tuner.devices.kernel_limits import limits_for, read_kernel_info
from tuner.devices.local import describe_handle
from tuner.model.options import (
    include_folders,
    source_hashes,
    split_options,
    text_hash,
    without_includes,
    without_macros,
)
from tuner.model.sizes import Limits, Size
from tuner.table import Entry

_CACHE_DEFEATER = re.compile(r"\s*__constant int pyopencl_defeat_cache_\w+ = 0;\s*$")


class BuiltKernel:
    def __init__(self, kernel: cl.Kernel, program: cl.Program, handle: cl.Device) -> None:
        self.kernel, self.handle, self.device = kernel, handle, describe_handle(handle)
        self.name: str = kernel.function_name
        options = program.get_build_info(handle, cl.program_build_info.OPTIONS)
        self.options = without_includes(options)
        self.folders = [Path(name).absolute() for name in (*include_folders(options), ".")]
        source = _remembered_source(kernel) or _drivers_source(program)
        self.code: str | bytes
        if source:
            text = source.decode(errors="surrogateescape") if isinstance(source, bytes) else source
            self.code = _CACHE_DEFEATER.sub("", text)
        else:
            self.code = bytes(program.binaries[program.devices.index(handle)])
        self.limits = cache(self._query_limits)
        self._hash = cache(partial(source_hashes, self.code))
        self.header_hash = cache(self._read_header)

    @classmethod
    def for_each_device(cls, kernel: cl.Kernel) -> "dict[cl.Device, BuiltKernel]":
        try:
            program = kernel.program
        except cl.Error:
            warnings.warn(
                f"the driver has forgotten the program of {kernel.function_name}, so every call is a miss; "
                "keep the program in a variable until the kernel is wrapped",
                stacklevel=4,
            )
            return {}
        return {handle: cls(kernel, program, handle) for handle in program.devices}

    def has_key_of(self, entry: Entry) -> bool:
        """Whether this is the entry's program, built with the entry's macros."""
        options = without_macros(self.options, entry.macros) if entry.macros else self.options
        headers = {name: self.header_hash(name) or "" for name in entry.headers}
        return options is not None and entry.is_for(self.name, self._hash(options), headers)

    def size_built_for(self, entry: Entry) -> Size | None:
        """The values of the entry's local macros, if this is its program with whatever values."""
        defined = (option[2:].partition("=") for option in split_options(self.options) if option[:2] == "-D")
        values = {name: value for name, _, value in defined if name in entry.macros}
        sides = [values.get(name, "") for name in entry.local_macros]
        if not sides or not all(map(str.isdecimal, sides)):
            return None
        is_ours = self.has_key_of(msgspec.structs.replace(entry, macros=values))
        return tuple(map(int, sides)) if is_ours else None

    def _read_header(self, name: str) -> str | None:
        """None if it is missing, or if drivers could take different files: some look in `.` first."""
        found = [folder / name for folder in self.folders if (folder / name).is_file()]
        candidates = [*found[:1], *(header for header in found if header == self.folders[-1] / name)]
        hashes = {text_hash(header.read_text("utf-8-sig", errors="surrogateescape")) for header in candidates}
        return hashes.pop() if len(hashes) == 1 else None

    def _query_limits(self, axes: int) -> Limits:
        return limits_for(
            read_kernel_info(self.kernel, self.handle),
            self.device,
            axes=axes,
            options=self.options,
            pad=False,
        )


def _drivers_source(program: cl.Program) -> str | bytes:
    try:
        return str(program.source)
    except UnicodeDecodeError as error:
        # PyOpenCL has no other way to give bytes that are not UTF-8.
        return error.object


def _remembered_source(kernel: cl.Kernel) -> str | bytes | None:
    """A program loaded from PyOpenCL's cache has no source for the driver to give, but Python has it."""
    source: str | bytes | None
    try:
        source = kernel._source
    except (AttributeError, TypeError):
        # PyOpenCL raises the second for a kernel from `all_kernels` or from a binary.
        source = vars(kernel._lws_program).get("_source") if hasattr(kernel, "_lws_program") else None
    return source
