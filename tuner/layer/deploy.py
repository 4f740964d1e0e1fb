"""Writes a folder with which a machine that has no Python applies a table."""

import os
import re
import shlex
import stat
from collections.abc import Iterable
from pathlib import Path, PurePath

from tuner.inputs.capture.records import KEY_PATTERN
from tuner.layer.aliases import aliases_of
from tuner.layer.build import LAYER_NAME, STAND_IN_NAMES, build_layer, build_stand_in
from tuner.layer.table_file import encode_for_library
from tuner.support import access
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically
from tuner.support.toolchain import Toolchain
from tuner.table import Table

LAUNCHER_NAME = "run.sh"
"""The one file that must be executable."""
TABLE_NAME = "table.txt"
FOLDERS = ("stand-in", "aliases", "binaries")
"""They must exist even if they are empty, since the library writes into the last two."""
_ONLY_OWNER_WRITES, _ALL_READ = 0o755, 0o644


def deployment_files(
    table: Table, vendor: PurePath | None, toolchain: Toolchain | None = None, exported: Iterable[str] = ()
) -> dict[str, bytes]:
    """Each file by its relative name.

    `vendor` is that machine's library, if it must use the stand-in, and `exported` has its functions.
    """
    launcher = (Path(__file__).parent / LAUNCHER_NAME).read_text()
    stand_in = build_stand_in(toolchain, exported)
    known = aliases_of({key for _, entry in table for key in entry.program_keys})
    return {
        LAYER_NAME: build_layer(toolchain).read_bytes(),
        **{f"stand-in/{name}": (stand_in / name).read_bytes() for name in STAND_IN_NAMES},
        TABLE_NAME: encode_for_library(table),
        LAUNCHER_NAME: os.fsencode(launcher.replace("@VENDOR@", shlex.quote(str(vendor or "")))),
        **{f"aliases/{binary_key}": alias.encode() for binary_key, alias in known.items()},
    }


def write_deployment(
    folder: Path,
    table: Table,
    vendor: PurePath | None,
    toolchain: Toolchain | None = None,
    exported: Iterable[str] = (),
    table_mode: int = _ALL_READ,
) -> None:
    """`table_mode` is that of the table's file. Rewrites reach no more users here than they do there."""
    files = deployment_files(table, vendor, toolchain, exported)
    taken = [name for name in (*files, *FOLDERS) if (folder / name).exists()]
    if taken and LAYER_NAME not in taken:
        raise TunerError(f"{folder / taken[0]} exists and is no part of a deployment; give -o another folder")
    try:
        _make_folders(folder)
    except OSError as error:
        raise TunerError(f"cannot write {folder}: {error.strerror}") from error
    modes = {LAUNCHER_NAME: _ONLY_OWNER_WRITES}
    if any(entry.rewrite or entry.guarded for _, entry in table):
        # Whoever could run the earlier deployment still can.
        earlier_mode = (folder / TABLE_NAME).stat().st_mode if TABLE_NAME in taken else 0
        modes[TABLE_NAME] = (table_mode | earlier_mode | access.PRIVATE_FILE) & _ALL_READ
    for name, data in files.items():
        write_atomically(folder / name, data, modes.get(name, _ALL_READ))


def _make_folders(folder: Path) -> None:
    """Other users may run the folder, but its compiled rewrites are a cache."""
    access.make_folders(folder, _ONLY_OWNER_WRITES)
    status = folder.stat()
    if was_open := access.others_can_write(status):
        if status.st_mode & stat.S_ISVTX:
            raise TunerError(f"every user can write to {folder}; give -o a folder of its own")
        folder.chmod(status.st_mode & _ONLY_OWNER_WRITES)
    for inner in (folder / name for name in FOLDERS):
        if inner.exists() and (was_open or not access.is_trusted(inner)):
            if inner.name != "stand-in" and not all(
                re.match(KEY_PATTERN, each.name) for each in inner.iterdir()
            ):
                raise TunerError(f"others can write to {inner}, and it holds other files; remove it")
            access.discard(inner)
        inner.mkdir(_ONLY_OWNER_WRITES, exist_ok=True)
    access.make_private(folder / "binaries")
