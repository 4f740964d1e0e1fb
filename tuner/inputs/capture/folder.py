"""Makes a capture folder ready for the library, and reads what it wrote there."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from tuner.inputs.capture.keys import KEY_PATTERN
from tuner.inputs.capture.records import FORMAT, VERSION, InputsRecord, LaunchRecord, Manifest, size_of
from tuner.model.sizes import format_size
from tuner.support.errors import TunerError
from tuner.support.files import write_atomically
from tuner.support.phrases import printable

_MANIFEST = "capture.json"
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Captured:
    """One distinct launch."""

    launch: LaunchRecord
    count: int
    inputs: list[InputsRecord]
    """In the order in which the program used them."""
    skip_reason: str
    """Why there are no inputs, if there are none."""

    def __str__(self) -> str:
        return f"{printable(self.launch.kernel)} at {format_size(self.launch.global_size)}"


def prepare_folder(folder: Path) -> None:
    """Start a capture in a new or empty folder, or go on with the one that is there."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if (folder / _MANIFEST).exists():
            _check_manifest(folder)
        elif any(folder.iterdir()):
            raise TunerError(f"{folder} holds other files and is not a capture; name a new or empty folder")
        write_atomically(folder / _MANIFEST, msgspec.json.encode(Manifest(FORMAT, VERSION)) + b"\n")
        for name in ("data", "keys", "launches"):
            (folder / name).mkdir(exist_ok=True)
        for inputs in folder.glob("launches/*/inputs-*.json"):
            # An empty file is a place that a program claimed, and ended before it could fill.
            if inputs.stat().st_size == 0:
                inputs.unlink()
    except OSError as error:
        raise TunerError(f"cannot write a capture to {folder}: {error.strerror}") from error


def read_launches(folder: Path) -> list[Captured]:
    """Every launch that the driver accepted, the most frequent first."""
    _check_manifest(folder)
    places = sorted(file.parent for file in folder.glob("launches/*/launch.json"))
    launches = [_read_launch(folder, place) for place in places if (place / "count").exists()]
    return sorted(launches, key=lambda captured: -captured.count)


def read_program_keys(folder: Path) -> dict[str, set[str]]:
    """All the keys of each program, by its first."""
    keys = defaultdict(set)
    for file in folder.glob("keys/*"):
        if match := re.fullmatch(f"({KEY_PATTERN})-({KEY_PATTERN})", file.name):
            keys[match[1]].add(match[2])
    return keys


def data_path(folder: Path, name: str) -> Path:
    return folder.absolute() / "data" / name


def stored_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("data/*"))


def _check_manifest(folder: Path) -> None:
    if not (folder / _MANIFEST).is_file():
        raise TunerError(f"{folder} is not a capture: it has no {_MANIFEST}. `lwstune capture` makes one")
    manifest = _decode(folder / _MANIFEST, Manifest)
    if manifest.format != FORMAT or manifest.version < 1:
        raise TunerError(
            f"{folder} is not a capture: it says {manifest.format!r}, version {manifest.version}"
        )
    if manifest.version > VERSION:
        raise TunerError(
            f"the capture {folder} has format version {manifest.version}, newer than this release reads "
            f"({VERSION}); upgrade lws-tuner"
        )


def _read_launch(folder: Path, place: Path) -> Captured:
    inputs = [_decode(file, InputsRecord) for file in place.glob("inputs-*.json") if file.stat().st_size]
    for name in (name for record in inputs for name in record.data_names):
        file = data_path(folder, name)
        if not file.is_file() or file.stat().st_size != size_of(name):
            raise _damaged(file, "it is missing or has the wrong size")
    note = place / "skipped"
    return Captured(
        launch=_decode(place / "launch.json", LaunchRecord),
        count=(place / "count").stat().st_size,
        inputs=sorted(inputs, key=lambda record: record.time_ns),
        skip_reason=printable(note.read_text(errors="replace"))
        if note.exists()
        else "the program ended before the launch could start",
    )


def _decode(file: Path, kind: type[_Record]) -> _Record:
    try:
        return msgspec.json.decode(file.read_text("utf-8-sig", errors="replace"), type=kind)
    except OSError as error:
        raise _damaged(file, str(error.strerror)) from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise _damaged(file, str(error)) from error


def _damaged(file: Path, cause: str) -> TunerError:
    return TunerError(f"the capture is damaged at {file}: {cause}. Capture again into a new folder")
