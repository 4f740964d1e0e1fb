"""The environment in which a program loads the library."""

import ctypes
import os
from pathlib import Path

from tuner.devices.cpu_runtime import CPU_RUNTIME
from tuner.layer.aliases import ALIASES, SOURCES
from tuner.layer.build import LAYER_NAME, STAND_IN_NAME, build_layer, build_stand_in
from tuner.layer.process import path_to_descriptor
from tuner.support.cache import cache_folder
from tuner.support.errors import TunerError

_SETTINGS = (
    "LWSTUNE_CAPTURE", "LWSTUNE_CAPTURE_WINDOW", "LWSTUNE_CAPTURE_EVERY_SHAPE", "LWSTUNE_LAYER_TABLE",
    "LWSTUNE_PROFILE", "LWSTUNE_MISSES", "LWSTUNE_DRY", "LWSTUNE_DIGESTS",
    "LWSTUNE_SIZE_LOG", "LWSTUNE_FIRST_SIZES", "LWSTUNE_PADDING",
)  # fmt: skip


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def system_library() -> Path | None:
    """The OpenCL library that a program finds by name: a loader, or on some boards the driver itself."""
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        try:
            library = ctypes.CDLL(name)
            symbol = ctypes.cast(library.clGetPlatformIDs, ctypes.c_void_p)
        except (OSError, AttributeError):
            continue
        if hasattr(library, "lwstune_stand_in"):
            return Path(vendor) if (vendor := os.environ.get("LWSTUNE_VENDOR")) else None
        info = _SymbolInfo()
        ctypes.CDLL("libdl.so.2").dladdr(symbol, ctypes.byref(info))
        return Path(os.fsdecode(info.file)).absolute()
    return None


def library_without_layers() -> Path | None:
    """The system's OpenCL library, if it would ignore a layer."""
    library = system_library()
    return library if library and b"OPENCL_LAYERS" not in library.read_bytes() else None


def program_environment(vendor: Path | None) -> dict[str, str]:
    """With `vendor`, the stand-in in front of it. Else the layer, and the stand-in too where it is needed."""
    environment = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    environment["LWSTUNE_ALIASES"] = str(cache_folder(ALIASES))
    environment["LWSTUNE_SOURCES"] = str(cache_folder(SOURCES))
    environment.setdefault("LWSTUNE_BINARIES", str(cache_folder("binaries")))
    if environment.get("LC_CTYPE") == "C.UTF-8" and not _was_inherited("LC_CTYPE"):
        # Python sets this for itself under the C locale.
        del environment["LC_CTYPE"]
    _offer_cpu_runtime(environment)
    layers = environment.pop("OPENCL_LAYERS", "").split(":")
    layers = [layer for layer in layers if layer and Path(layer).name != LAYER_NAME]
    if vendor is None:
        # The last layer is nearest to the program, so the user's own layers see the sizes that we pass.
        layers.append(str(_listable(build_layer().parent) / LAYER_NAME))
        vendor = library_without_layers()
    elif not vendor.is_file():
        raise TunerError(f"--stand-in takes the path of the real OpenCL library, but {vendor} is not a file")
    if layers:
        environment["OPENCL_LAYERS"] = environment["LWSTUNE_LAYERS"] = ":".join(layers)
    if vendor is not None:
        folder = _listable(build_stand_in())
        environment["LD_LIBRARY_PATH"] = _joined(str(folder), environment.get("LD_LIBRARY_PATH"))
        # It comes last, so that a tracer of the user's own still sees the program's calls.
        environment["LD_PRELOAD"] = _joined(environment.get("LD_PRELOAD"), str(folder / STAND_IN_NAME))
        environment["LWSTUNE_VENDOR"] = str(vendor.absolute())
    return environment


def _joined(*paths: str | None) -> str:
    return ":".join(filter(None, paths))


def _was_inherited(name: str) -> bool:
    return f"\0{name}=".encode() in b"\0" + Path("/proc/self/environ").read_bytes()


def _listable(folder: Path) -> Path:
    """The folder by a path that a loader neither splits nor takes to hold one of its variables."""
    if not set(str(folder)) & set(":;$ "):
        return folder
    # It stays open for as long as this process, and so the program, runs.
    return path_to_descriptor(os.open(folder, os.O_RDONLY))


def _offer_cpu_runtime(environment: dict[str, str]) -> None:
    """The `cpu` extra's runtime serves where there is no other driver, and never displaces one."""
    if "OCL_ICD_FILENAMES" in environment or not CPU_RUNTIME.exists():
        return
    vendors = Path(environment.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    if not {".icd", ".so"} & set(vendors.suffixes) and not any(vendors.glob("*.icd")):
        environment["OCL_ICD_FILENAMES"] = str(CPU_RUNTIME)
        # Debian's loader reads only this variable.
        environment.setdefault("OCL_ICD_VENDORS", str(CPU_RUNTIME))
