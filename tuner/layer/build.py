"""Builds the library at first use, and keeps it in the user's cache."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from tuner.layer.forwarders import undeclared_forwarders, write_forwarders
from tuner.support.errors import TunerError
from tuner.support.toolchain import Toolchain

LAYER_NAME = "liblwstune_layer.so"
STAND_IN_NAMES = STAND_IN_NAME, _OTHER_NAME = "libOpenCL.so.1", "libOpenCL.so"
FILE_LOG_NAME, OVERLAY_NAME = "liblwstune_file_log.so", "liblwstune_overlay.so"
REDIRECT_NAME = "liblwstune_redirect.so"

_FORWARDERS = "forwarders.inc"
_PRODUCT = "the interception library"
_HERE = Path(__file__).parent
_SOURCES = _HERE / "c"
_RUNNER = _HERE.parent / "devices" / "c"
_ENTRY_POINTS = _SOURCES / "7_entry_points"
_PRELOAD = _HERE / "preload"
_PRELOADED = {
    FILE_LOG_NAME: ["file_log.c"],
    OVERLAY_NAME: ["overlay.c", "overlay_calls.c", "landlock.c", "network.c"],
    REDIRECT_NAME: ["redirect.c"],
}
_CODE = ["-O2", "-fPIC", "-fvisibility=hidden", "-pthread"]
# With nodelete, a program that closes its OpenCL library does not unload code that a thread still runs.
_LIBRARY = [*_CODE, "-shared", "-Wl,-z,nodelete"]


def build_layer(toolchain: Toolchain | None = None) -> Path:
    """The layer's file, for this machine unless a board's `toolchain` is given."""
    return _cached(toolchain, LAYER_NAME, _make_layer)


def build_stand_in(toolchain: Toolchain | None = None, exported: Iterable[str] = ()) -> Path:
    """A folder that holds the stand-in under both of the names that programs ask for.

    `exported` has the vendor's functions, to any of which a program may be linked.
    """
    forwarders = _cached(toolchain, _FORWARDERS, _make_forwarders).read_text()
    forwarders += undeclared_forwarders(forwarders, exported)
    return _cached(toolchain, STAND_IN_NAME, partial(_make_stand_in, forwarders), text=forwarders).parent


def build_preloaded(name: str, toolchain: Toolchain | None = None) -> Path:
    """One of the libraries that stand between a program and its files."""
    return _cached(toolchain, name, partial(_make_preloaded, name), _PRELOAD.iterdir())


def _make_preloaded(name: str, toolchain: Toolchain, folder: Path) -> None:
    # Whatever CFLAGS say: they enter programs that have no sanitizer, and need their tail calls.
    plain = replace(toolchain, flags=(*toolchain.flags, "-fno-sanitize=all", "-O2"))
    _link(plain, folder / name, *(_PRELOAD / source for source in ["opening.c", *_PRELOADED[name]]))


def _make_layer(toolchain: Toolchain, folder: Path) -> None:
    with _compiled(toolchain, [*_shared_sources(), _ENTRY_POINTS / "layer.c"], folder) as inputs:
        _link(toolchain, folder / LAYER_NAME, *inputs)


@contextmanager
def _compiled(toolchain: Toolchain, sources: Sequence[Path], folder: Path) -> Iterator[Sequence[Path]]:
    """On every core. The user's flags may be meant for the linker, so with those it gets the sources."""
    from concurrent.futures import ThreadPoolExecutor
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(dir=folder) as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:

        def compile_one(number: int, source: Path) -> Path:
            toolchain.compile(_PRODUCT, *_CODE, "-c", source, "-o", made := Path(scratch, f"{number}.o"))
            return made

        yield sources if toolchain.flags else list(pool.map(compile_one, count(), sources))


def _make_forwarders(toolchain: Toolchain, folder: Path) -> None:
    header = _SOURCES / "1_base" / "driver.h"
    declarations = toolchain.compile(_PRODUCT, "-E", "-P", "-include", header, "-xc", "-")
    (folder / _FORWARDERS).write_text(write_forwarders(declarations))


def _make_stand_in(forwarders: str, toolchain: Toolchain, folder: Path) -> None:
    (folder / _FORWARDERS).write_text(forwarders)
    sources = [*_shared_sources(), _ENTRY_POINTS / "stand_in.c"]
    flags = [f"-I{folder}", f'-DLAYER_FILE="{LAYER_NAME}"']
    _link_as_opencl(toolchain, folder / STAND_IN_NAME, *flags, *sources)
    _link_as_opencl(toolchain, folder / _OTHER_NAME, _ENTRY_POINTS / "other_name.c", folder / STAND_IN_NAME)
    (folder / _FORWARDERS).unlink()


def _cached(
    toolchain: Toolchain | None,
    name: str,
    make: Callable[[Toolchain, Path], None],
    more: Iterable[Path] = (),
    text: str = "",
) -> Path:
    """`more` files and the `text` are what it is made from, beside the usual sources."""
    if toolchain is None and sys.platform != "linux":
        raise TunerError("intercepting a program's OpenCL calls works on Linux only")
    chosen = toolchain or Toolchain.native()
    sources = [
        *more,
        *_SOURCES.glob("*/*"),
        *(_HERE.parent / "table").glob("*.h"),
        *_RUNNER.iterdir(),
        Path(__file__),
        _HERE / "forwarders.py",
    ]
    return chosen.built(name, sources, lambda folder: make(chosen, folder), text)


def _shared_sources() -> list[Path]:
    own = sorted(source for source in _SOURCES.glob("*/*.c") if source.parent != _ENTRY_POINTS)
    return own + [_RUNNER / f"{name}.c" for name in ("batches", "messages", "objects", "opencl", "wire")]


def _link_as_opencl(toolchain: Toolchain, library: Path, *inputs: str | Path) -> None:
    versions = ("-Xlinker", f"--version-script={_ENTRY_POINTS / 'stand_in.map'}")
    _link(toolchain, library, f"-Wl,-soname,{library.name}", *versions, *inputs)


def _link(toolchain: Toolchain, library: Path, *inputs: str | Path) -> None:
    toolchain.compile(_PRODUCT, *_LIBRARY, *inputs, "-o", library, "-ldl")
