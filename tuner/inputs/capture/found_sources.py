"""Adds a source that was found after the run to the launches that were captured as binaries."""

import hashlib
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from tuner.inputs.capture.folder import data_path, read_launches
from tuner.support.access import PRIVATE_FILE
from tuner.support.files import write_private


def kernels_by_program(folder: Path) -> dict[str, set[str]]:
    kernels = defaultdict(set)
    for captured in read_launches(folder):
        kernels[captured.launch.program].add(captured.launch.kernel)
    return kernels


def add_source(folder: Path, program: str, binary_key: str, source_key: str, origin: bytes) -> None:
    """The launches then have the ids that they would have had with an empty cache."""
    name = f"{hashlib.sha256(origin).hexdigest()[:16]}-{len(origin)}"
    write_private(data_path(folder, name), origin)
    for key in (source_key, binary_key):
        (folder / "keys" / f"{source_key}-{key}").touch(PRIVATE_FILE)
    for file in folder.glob("launches/*/launch.json"):
        if (launch := _load(file))["program"] != program:
            continue
        for inputs_file in file.parent.glob("inputs-*.json"):
            if inputs_file.stat().st_size and (inputs := _load(inputs_file))["code"]["kind"] == "binary":
                inputs["code"]["origin"] = name
                write_private(inputs_file, json.dumps(inputs).encode())
        write_private(file, json.dumps(launch | {"program": source_key}).encode())


def _load(file: Path) -> Any:
    """With the fields that this release does not know, and the program's own bytes."""
    return json.loads(file.read_bytes().decode(errors="surrogateescape"))
