"""What `import tuner` arranges for PyOpenCL, without loading it.

Until this is imported, `lwstune` cannot catch Ctrl-C, so it does without `pathlib` and `typing`.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CPU_RUNTIME = f"{sys.prefix}/lib/libintelocl.so"
HAS_CPU_RUNTIME = os.access(CPU_RUNTIME, os.F_OK)


def register_cpu_runtime() -> None:
    """Shows the `cpu` extra's runtime to this process's loader. `os.environ` stays the user's."""
    given = os.environ.get("OCL_ICD_FILENAMES")
    if given == "":
        # The loader in PyOpenCL's wheel corrupts the heap on an empty list. This one also names nothing.
        os.putenv("OCL_ICD_FILENAMES", os.devnull)
    elif given is None and HAS_CPU_RUNTIME and not _is_one_driver_chosen():
        # The .icd files in Intel's wheel hold a wrong path, so the library is named directly.
        os.putenv("OCL_ICD_FILENAMES", CPU_RUNTIME)


def _is_one_driver_chosen() -> bool:
    """OCL_ICD_VENDORS may name one .icd file or library, which the loader ignores beside a list of others."""
    vendors = os.environ.get("OCL_ICD_VENDORS")
    return bool(vendors and not os.path.isdir(vendors))  # noqa: PTH112


def keep_programs() -> None:
    """Makes `program.blur` hold on to `program`, as soon as PyOpenCL is loaded.

    OpenCL says that a kernel keeps its program alive, but Intel's CPU runtime forgets the program, and with
    it the build options that `wrap` needs, as soon as Python lets go of it: `cl.Program(...).build().blur`.
    """
    if "pyopencl" in sys.modules:
        _patch(sys.modules["pyopencl"])
    else:
        sys.meta_path.insert(0, _PatchOnImport())


class _PatchOnImport:
    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, *where) if name == "pyopencl" else None
        if spec is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_patch(module: ModuleType) -> None:
                load(module)
                _patch(module)

            loader.exec_module = load_and_patch
        return spec


def _patch(cl: Any) -> None:
    kernel_of, kernels_of = cl.Program.__getattr__, cl.Program.all_kernels

    def holding(program: object, kernel: Any) -> Any:
        kernel._lws_program = program
        return kernel

    cl.Program.__getattr__ = lambda program, name: holding(program, kernel_of(program, name))
    cl.Program.all_kernels = lambda program: [holding(program, kernel) for kernel in kernels_of(program)]
