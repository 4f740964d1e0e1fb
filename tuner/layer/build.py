"""Builds the library at first use, and keeps it in the user's cache."""

import sys
from collections.abc import Callable
from pathlib import Path

from tuner.layer.forwarders import write_forwarders
from tuner.support.errors import TunerError
from tuner.support.toolchain import Toolchain

LAYER_NAME = "liblwstune_layer.so"
STAND_IN_NAME = "libOpenCL.so.1"

_PRODUCT = "the interception library"
_HERE = Path(__file__).parent
_SOURCES = _HERE / "c"
# With nodelete, a program that closes its OpenCL library does not unload code that a thread still runs.
_LIBRARY = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete"]


def build_layer(toolchain: Toolchain | None = None) -> Path:
    """The layer's file, for this machine unless a board's `toolchain` is given."""
    return _cached(toolchain, LAYER_NAME, _make_layer)


def build_stand_in(toolchain: Toolchain | None = None) -> Path:
    """A folder that holds the stand-in under both of the names that programs ask for."""
    return _cached(toolchain, STAND_IN_NAME, _make_stand_in).parent


def _make_layer(toolchain: Toolchain, folder: Path) -> None:
    _link(toolchain, folder / LAYER_NAME, without="stand_in.c")


def _make_stand_in(toolchain: Toolchain, folder: Path) -> None:
    forwarders = folder / "forwarders.inc"
    declarations = toolchain.compile(_PRODUCT, "-E", "-P", "-include", _SOURCES / "driver.h", "-xc", "-")
    forwarders.write_text(write_forwarders(declarations))
    _link(
        toolchain,
        folder / STAND_IN_NAME,
        f"-I{folder}",
        f"-Wl,-soname,{STAND_IN_NAME}",
        *("-Xlinker", f"--version-script={_SOURCES / 'stand_in.map'}"),
        without="layer.c",
    )
    forwarders.unlink()
    (folder / "libOpenCL.so").symlink_to(STAND_IN_NAME)


def _cached(toolchain: Toolchain | None, name: str, make: Callable[[Toolchain, Path], None]) -> Path:
    if toolchain is None and sys.platform != "linux":
        raise TunerError("intercepting a program's OpenCL calls works on Linux only")
    chosen = toolchain or Toolchain.native()
    sources = [
        *_SOURCES.iterdir(),
        _HERE.parent / "table" / "rule.h",
        Path(__file__),
        _HERE / "forwarders.py",
    ]
    return chosen.built(name, sources, lambda folder: make(chosen, folder))


def _link(toolchain: Toolchain, library: Path, *flags: str, without: str) -> None:
    sources = sorted(source for source in _SOURCES.glob("*.c") if source.name != without)
    toolchain.compile(_PRODUCT, *_LIBRARY, *flags, *sources, "-o", library, "-ldl")
