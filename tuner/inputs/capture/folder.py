"""A capture's folder: making it ready for the library, adding a board's run, and reading it."""

import fcntl
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from tuner.inputs.capture.records import (
    FORMAT,
    KEY_PATTERN,
    NEARBY_SCALARS,
    VERSION,
    InputsOutline,
    InputsRecord,
    LaunchRecord,
    Manifest,
    Origin,
    RunProfile,
    decode,
    size_of,
    start_up_ids,
)
from tuner.model.sizes import format_size
from tuner.support.access import PRIVATE_FILE, PRIVATE_FOLDER, make_folders, make_private
from tuner.support.errors import TunerError
from tuner.support.files import write_private
from tuner.support.phrases import printable

_MANIFEST = "capture.json"
_SCRATCH = ("*.tmp", "data/*.tmp", "launches/*/*.tmp")
_INPUTS_FILE = re.compile(f"inputs-(?:(?P<run>{KEY_PATTERN})-)?(?P<scalars>{KEY_PATTERN})\\.json")
_VARIES_FILE = re.compile(r"varies-(?P<place>[0-9]{1,5})")
_SKIP_FILE = re.compile(f"skipped-(?P<run>{KEY_PATTERN})-(?P<reason>[a-z0-9-]+)")
_VERSION_1_RUN = ""
"""Its files name no run, so they are read as those of one run that came before all others."""
_Record = TypeVar("_Record")
_BYTES_USED = "bytes-used"
UNFINISHED = "unfinished"
UNKNOWN_KIND = "unknown-kind"

SKIP_REASONS = {
    "more-scalars": "it ran with more than three sets of scalars, and a run stores only the first three "
    "and frequent ones. Tuning goes by those",
    "over-limit": "the capture would pass its size limit; raise it with --max-mib",
    "disk-full": "the disk is full",
    "file-size-limit": "its data is over the limit on a file's size; raise it with `ulimit -f`",
    "unwritable": "its data could not be written",
    "host-memory": "the host has too little memory for a copy of its arguments",
    "svm": "it uses shared virtual memory (SVM)",
    "pointers": "it may reach other memory than its arguments, by what was set with clSetKernelExecInfo",
    "extension-argument": "an argument was set through an extension, such as unified shared memory",
    "recorded": "its queue only records it, and a replay may change its arguments",
    "other-memory": "an argument is a pipe or another kind that cannot be replayed",
    "protected-memory": "an argument is protected memory, which may not be read",
    "shared-image": "an image shares its memory with another argument",
    "released-argument": "the program released an argument before the launch",
    "no-binary": "the driver gives no binary of its program",
    "sampler": "the driver does not describe its sampler",
    "read-refused": "the driver refused to read an argument",
    "earlier-failure": "a command before it failed",
    UNFINISHED: "the program ended before the launch could start",
    UNKNOWN_KIND: "it has a kind of argument or code that this release cannot replay; upgrade lws-tuner",
}
"""Why a set of inputs is not in a capture, by the library's code (layer/c/3_tracking/skips.h)."""


@dataclass(frozen=True)
class CapturedLaunch:
    """One distinct launch."""

    launch: LaunchRecord
    count: int
    inputs: list[InputsRecord]
    """The latest run's first, and each run's in the order in which the program used them."""
    skip_reasons: list[str]
    """Why the latest run that made this launch did not store all of its inputs."""
    varying: frozenset[int]
    """The places of the scalars that changed from one occurrence to another."""
    time_ns: int
    """Of all occurrences, inside the program. 0 if it was not measured."""
    uses: dict[str, tuple[int, int]]
    """The count and the time of each set of inputs, by its `contents`."""
    is_start_up: bool
    name: str
    """Of its folder, and so its id in a run's timings."""
    by_scalars: dict[str, InputsRecord]
    """The earliest run's inputs for each hash of scalars."""
    nearby_ns: int = 0
    """The part of `time_ns` that went to shapes which were not stored."""

    def __str__(self) -> str:
        return f"{printable(self.launch.kernel)} at {format_size(self.launch.global_size)}"


@contextmanager
def open_for_adding(folder: Path) -> Iterator[Path]:
    """Start a capture in a new or empty folder, or go on with the one there. Yields a scratch folder."""
    with ExitStack() as stack:
        try:
            make_folders(folder)
            handle = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            _write_manifest(folder)
            make_private(folder.resolve())
            for name in ("data", "keys", "launches"):
                (folder / name).mkdir(PRIVATE_FOLDER, exist_ok=True)
            _join_writers(folder, handle)
            scratch = Path(tempfile.mkdtemp(suffix=".tmp", dir=folder))
        except OSError as error:
            raise TunerError(f"cannot write a capture to {folder}: {error.strerror}") from error
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


def _write_manifest(folder: Path) -> None:
    if (folder / _MANIFEST).exists():
        _check_manifest(folder)
    elif any(not file.name.startswith(f".{_MANIFEST}.") for file in folder.iterdir()):
        raise TunerError(f"{folder} holds other files and is not a capture; name a new or empty folder")
    write_private(folder / _MANIFEST, msgspec.json.encode(Manifest(FORMAT, VERSION)) + b"\n")


def _join_writers(folder: Path, handle: int) -> None:
    """Each capture that is running shares a lock. The first clears away what killed ones left."""
    with suppress(BlockingIOError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for path in [path for pattern in _SCRATCH for path in folder.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
    fcntl.flock(handle, fcntl.LOCK_SH)


def is_being_written(folder: Path) -> bool:
    handle = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(handle)
    return False


def add_profile(folder: Path, run: str, profile: RunProfile) -> None:
    # Without it the capture is whole, and is only ordered by replaying it.
    with suppress(TunerError):
        if profile.launches:
            write_private(folder / f"profile-{run}.json", msgspec.json.encode(profile))


def read_launches(folder: Path) -> list[CapturedLaunch]:
    """Every launch that the driver accepted, the most frequent first."""
    _check_manifest(folder)
    places = sorted(file.parent for file in folder.glob("launches/*/launch.json"))
    profiles = {
        file.stem.partition("-")[2]: _decode(file, RunProfile) for file in folder.glob("profile-*.json")
    }
    launches = {
        place.name: _read_launch(folder, place, profiles) for place in places if (place / "count").exists()
    }
    kernels = {name: f"{each.launch.program} {each.launch.kernel}" for name, each in launches.items()}
    steady = {name for run in profiles.values() for name in run.launches.keys() - start_up_ids(run, kernels)}
    marked = (
        replace(each, is_start_up=bool(each.time_ns) and name not in steady)
        for name, each in launches.items()
    )
    return sorted(marked, key=lambda captured: -captured.count)


def read_program_keys(folder: Path) -> dict[str, set[str]]:
    """All the keys of each program, by its first."""
    keys = defaultdict(set)
    for file in folder.glob("keys/*"):
        if match := re.fullmatch(f"({KEY_PATTERN})-({KEY_PATTERN})", file.name):
            keys[match[1]].add(match[2])
    return keys


def read_origin(folder: Path, name: str) -> Origin:
    kind: Any = Origin
    origin: Origin = _decode(data_path(folder, name), kind)
    return origin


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


def _read_launch(folder: Path, place: Path, profiles: Mapping[str, RunProfile]) -> CapturedLaunch:
    timed = {run: each.launches[place.name] for run, each in profiles.items() if place.name in each.launches}
    uses: dict[str, tuple[int, int]] = {}
    varying, by_scalars = set(), dict[str, InputsRecord]()
    inputs: dict[str, list[InputsRecord]] = defaultdict(list)
    reasons: dict[str, set[str]] = defaultdict(set)
    for file in sorted(place.iterdir()):
        if match := _SKIP_FILE.fullmatch(file.name):
            reasons[match["run"]].add(match["reason"])
        elif match := _VARIES_FILE.fullmatch(file.name):
            varying.add(int(match["place"]))
        elif file.name == "skipped":
            reasons[_VERSION_1_RUN].add(file.read_text(errors="replace"))
        elif match := _INPUTS_FILE.fullmatch(file.name):
            run = match["run"] or _VERSION_1_RUN
            if not file.stat().st_size:
                reasons[run].add(UNFINISHED)
            elif not _decode(file, InputsOutline).is_understood:
                reasons[run].add(UNKNOWN_KIND)
            else:
                inputs[run].append(record := _read_inputs(folder, file))
                by_scalars.setdefault(match["scalars"], record)
                count, time_ns = timed[run].sets.get(match["scalars"], (1, 0)) if run in timed else (1, 0)
                earlier = uses.get(record.contents, (0, 0))
                uses[record.contents] = earlier[0] + count, earlier[1] + time_ns
    runs = sorted({*inputs, *reasons}, reverse=True)
    return CapturedLaunch(
        launch=_decode(place / "launch.json", LaunchRecord),
        count=(place / "count").stat().st_size,
        inputs=[item for run in runs for item in sorted(inputs.get(run, ()), key=lambda item: item.time_ns)],
        skip_reasons=sorted(reasons[runs[0]]) if runs else [UNFINISHED],
        varying=frozenset(varying),
        time_ns=sum(each.time_ns for each in timed.values()),
        uses=uses,
        is_start_up=False,
        name=place.name,
        by_scalars=by_scalars,
        nearby_ns=sum(each.sets.get(f"{NEARBY_SCALARS:016x}", (0, 0))[1] for each in timed.values()),
    )


def _read_inputs(folder: Path, file: Path) -> InputsRecord:
    record = _decode(file, InputsRecord)
    for name in record.data_names:
        data = data_path(folder, name)
        if not data.is_file() or data.stat().st_size != size_of(name):
            raise _damaged(data, "it is missing or has the wrong size")
    return record


def _decode(file: Path, kind: type[_Record]) -> _Record:
    try:
        record: _Record = decode(file.read_bytes(), kind)
    except OSError as error:
        raise _damaged(file, str(error.strerror)) from error
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise _damaged(file, str(error)) from error
    return record


def _damaged(file: Path, cause: str) -> TunerError:
    return TunerError(f"the capture is damaged at {file}: {cause}. Capture again into a new folder")


def bytes_used(folder: Path) -> int:
    file = folder / _BYTES_USED
    digits = file.read_text(errors="replace").strip() if file.exists() else ""
    return int(digits) if digits.isdecimal() else 0


def receive_run(folder: Path, names: Iterable[str], read: Callable[[Sequence[str]], Iterable[bytes]]) -> None:
    """Adds another machine's run. Counts come last, so the capture opens wherever this is cut off."""
    paths = [path for path in map(PurePosixPath, names) if len(path.parts) > 1 and path.suffix != ".tmp"]
    wanted = [path for path in paths if path.name == "count" or not (folder / path).exists()]
    wanted.sort(key=lambda path: (path.name == "count", path))
    (folder / _BYTES_USED).touch(PRIVATE_FILE)
    with (folder / _BYTES_USED).open("r+b", buffering=0) as total:
        fcntl.flock(total, fcntl.LOCK_EX)
        used = bytes_used(folder)
        for path, data in zip(wanted, read(list(map(str, wanted))), strict=True):
            make_folders((folder / path).parent)
            if path.name == "count" or not data:
                (folder / path).touch(PRIVATE_FILE)
                with (folder / path).open("ab") as file:
                    file.write(data)
            else:
                write_private(folder / path, data)
                used += len(data)
                os.pwrite(total.fileno(), f"{used}\n".encode(), 0)


def describe_skip(reason: str) -> str:
    """A reason that is no known code stands for itself."""
    return SKIP_REASONS.get(reason) or printable(reason)
