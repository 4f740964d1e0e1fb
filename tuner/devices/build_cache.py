"""Lets the runners of one worker share NVIDIA's compiled code, even where the user has turned its cache off.

NVIDIA's binaries are PTX text. Loading one compiles it again, unless another process has left the machine
code in the driver's cache. So the runners get a cache of their own, which is emptied after each launch.
"""

import os
import shutil
import tempfile
import weakref
from pathlib import Path

from tuner.devices.link import Transport


class LocalRunners:
    def __init__(self) -> None:
        self._cache: Path | None = None
        variables = {}
        if os.environ.get("CUDA_CACHE_DISABLE") == "1":
            folder = tempfile.mkdtemp(prefix="lwstune-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self._cache = Path(folder, "cache")
            variables = {"CUDA_CACHE_DISABLE": "0", "CUDA_CACHE_PATH": str(self._cache)}
        self.transport = Transport.local(**variables)

    def forget_builds(self) -> None:
        if self._cache:
            shutil.rmtree(self._cache, ignore_errors=True)
