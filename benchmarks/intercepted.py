"""What the benchmarks of interception share."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from tuner.devices.local import find_devices
from tuner.inputs.capture import captured_devices
from tuner.model.device import Device

LWSTUNE = (sys.executable, "-m", "tuner")


def compile_c(name: str, folder: Path, *flags: str) -> Path:
    source = Path(__file__).parent / "c" / f"{name}.c"
    subprocess.run(["cc", "-O2", "-w", source, "-o", folder / name, *flags], check=True)
    return folder / name


def compile_layer(name: str, folder: Path) -> Path:
    return compile_c(name, folder, "-shared", "-fPIC", "-Wl,-Bsymbolic")


def programs_under(folder: Path) -> list[Path]:
    return sorted(
        path.absolute() for path in folder.rglob("*") if path.is_file() and os.access(path, os.X_OK)
    )


def run(
    environment: Mapping[str, str], *command: object, cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    result = subprocess.run(words, env=environment, cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{command} failed:\n{result.stderr}")
    return result


def device_of_capture(folder: Path) -> Device:
    wanted = captured_devices(folder)[0]
    return next(found.device for found in find_devices() if found.device.id == wanted)
