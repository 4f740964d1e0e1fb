"""What a PyOpenCL kernel was built from."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import pyopencl as cl

from tuner.clsource.source_text import inline_includes
from tuner.model.device import Device, describe
from tuner.model.options import include_folders, without_includes

_CACHE_DEFEATER = re.compile(r"\s*__constant int pyopencl_defeat_cache_\w+ = 0;\s*$")


@dataclass(frozen=True)
class Provenance:
    kernel: cl.Kernel
    handle: cl.Device
    device: Device
    code: str | bytes
    options: str

    @classmethod
    def for_each_device(cls, kernel: cl.Kernel) -> "dict[cl.Device, Provenance]":
        try:
            program = kernel.program
        except cl.Error:
            warnings.warn(
                f"the driver has forgotten the program of {kernel.function_name}, so every call is a miss; "
                "keep the program in a variable until the kernel is wrapped",
                stacklevel=4,
            )
            return {}
        return {handle: cls._of(kernel, program, handle) for handle in program.devices}

    @classmethod
    def _of(cls, kernel: cl.Kernel, program: cl.Program, handle: cl.Device) -> "Provenance":
        options = program.get_build_info(handle, cl.program_build_info.OPTIONS)
        source = _remembered_source(kernel) or program.source
        code: str | bytes
        if source:
            text = source.decode(errors="replace") if isinstance(source, bytes) else source
            # PyOpenCL's own headers are found wherever it builds, and a launch file does not inline them.
            own = Path(cl.__file__).parent / "cl"
            folders = [Path(name) for name in include_folders(options) if Path(name) != own]
            code = inline_includes(_CACHE_DEFEATER.sub("", text), [*folders, Path()])
        else:
            code = bytes(program.binaries[program.devices.index(handle)])
        return cls(kernel, handle, describe(handle), code, without_includes(options))


def _remembered_source(kernel: cl.Kernel) -> str | bytes | None:
    """A program loaded from PyOpenCL's cache has no source for the driver to give, but Python has it."""
    source: str | bytes | None
    try:
        source = kernel._source
    except (AttributeError, TypeError):
        # PyOpenCL raises the second for a kernel from `all_kernels` or from a binary.
        source = vars(kernel._lws_program).get("_source") if hasattr(kernel, "_lws_program") else None
    return source
