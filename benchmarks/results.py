"""Writes a benchmark's figures to a file named after the device."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from tuner.model.device import Device
from tuner.support.files import write_atomically


def save_result(folder: Path, name: str, device: Device, figures: Mapping[str, object]) -> None:
    document = {"device": device.id.name, "driver": device.driver_version, **figures}
    path = folder / f"{device.id.file_stem}-{name}.json"
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(path, msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    print(f"Wrote {path}", flush=True)
