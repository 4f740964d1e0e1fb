"""Makes the CPU runtime of the `cpu` extra visible to PyOpenCL's loader."""

import os
import sys
from pathlib import Path

CPU_RUNTIME = Path(sys.prefix, "lib", "libintelocl.so")


def register_cpu_runtime() -> None:
    """Tell this process's loader, which looks once, at its first query. `os.environ` stays the user's."""
    given = os.environ.get("OCL_ICD_FILENAMES")
    if given == "":
        # The loader in PyOpenCL's wheel corrupts the heap on an empty list. This one also names nothing.
        os.putenv("OCL_ICD_FILENAMES", os.devnull)
    elif given is None and CPU_RUNTIME.exists():
        # The .icd files in Intel's wheel hold a wrong path, so the library is named directly.
        os.putenv("OCL_ICD_FILENAMES", str(CPU_RUNTIME))
