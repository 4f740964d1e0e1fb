"""Writes a folder with which a machine that has no Python applies a table."""

import os
import shlex
from pathlib import Path

from tuner.layer.aliases import aliases_of
from tuner.layer.build import LAYER_NAME, STAND_IN_NAME, build_layer, build_stand_in
from tuner.layer.program_caches import recognise_cached_binaries
from tuner.layer.table_file import encode_for_library
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically
from tuner.table import Table

LAUNCHER_NAME = "run.sh"


def write_deployment(folder: Path, table: Table, vendor: Path | None) -> None:
    """`vendor` is the real OpenCL library on that machine, if it must use the stand-in."""
    launcher = (Path(__file__).parent / LAUNCHER_NAME).read_text()
    files = {
        LAYER_NAME: build_layer().read_bytes(),
        f"stand-in/{STAND_IN_NAME}": (build_stand_in() / STAND_IN_NAME).read_bytes(),
        "table.txt": encode_for_library(table),
        LAUNCHER_NAME: launcher.replace("@VENDOR@", shlex.quote(str(vendor or ""))).encode(),
    }
    recognise_cached_binaries(os.environ)
    known = aliases_of({key for _, entry in table for key in entry.program_keys})
    taken = [name for name in files if (folder / name).exists()]
    if taken and LAYER_NAME not in taken:
        raise TunerError(f"{folder / taken[0]} exists and is no part of a deployment; give -o another folder")
    for name in ("stand-in", "aliases", "binaries"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)
    for binary_key, alias in known.items():
        # It may be a symbolic link, which the first release made and which would be written through.
        (folder / "aliases" / binary_key).unlink(missing_ok=True)
        write_atomically(folder / "aliases" / binary_key, alias.encode())
    (folder / LAUNCHER_NAME).chmod(0o755)
    link = folder / "stand-in" / "libOpenCL.so"
    link.unlink(missing_ok=True)
    link.symlink_to(STAND_IN_NAME)
