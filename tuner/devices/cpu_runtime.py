"""Makes the CPU runtime of the `cpu` extra visible to PyOpenCL's loader."""

import os
import sys
from pathlib import Path

CPU_RUNTIME = Path(sys.prefix, "lib", "libintelocl.so")


def register_cpu_runtime() -> None:
    """Add the runtime if it is installed. The loader reads the variable once, at its first query."""
    if os.environ.get("OCL_ICD_FILENAMES") == "":
        # The loader in PyOpenCL's wheel corrupts the heap on an empty list. This one also names nothing.
        os.environ["OCL_ICD_FILENAMES"] = os.devnull
    # The .icd files in Intel's wheel hold a wrong path, so the library is named directly.
    if CPU_RUNTIME.exists():
        os.environ.setdefault("OCL_ICD_FILENAMES", str(CPU_RUNTIME))
