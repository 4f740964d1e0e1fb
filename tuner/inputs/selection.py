"""Makes Launches from whatever the user names: a workload, a launch file or a capture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path

from tuner.inputs import capture
from tuner.inputs.capture.folder import read_launches as read_captured
from tuner.inputs.capture.launches import list_skipped
from tuner.inputs.launchfile.reader import read_launches
from tuner.inputs.workloads import bundled_names, load_workload
from tuner.model.device import Device, DeviceId
from tuner.model.launch import Launch
from tuner.model.options import source_hash
from tuner.model.target import Target, parse_target
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.support.files import read_toml
from tuner.table.formats.importing import holds_sizes
from tuner.table.selection import id_matches, is_selected

_MODEL_SUFFIXES = (
    ".onnx",
    ".tflite",
    ".pb",
    ".pt",
    ".pth",
    ".h5",
    ".caffemodel",
    ".safetensors",
    ".gguf",
    ".mnn",
)


@dataclass(frozen=True)
class Selection:
    """The command line's words on what to tune."""

    name: str
    batch: int | None = None
    dtype: str | None = None
    layout: str | None = None
    only: Sequence[str] | None = None
    any_size: tuple[str, ...] = ()
    target: str | None = None
    rewrite: bool = False
    rtol: float | None = None
    atol: float | None = None


class LaunchSource:
    """Read at once, so that a bad file is refused before any device is opened."""

    def __init__(self, selection: Selection, warn: Callable[[str], None]) -> None:
        self._selection, self._warn = selection, warn
        self.target = parse_target(selection.target) if selection.target else None
        self.refusals: list[str] = []
        """Launches of the file that could not be read."""
        path = Path(selection.name)
        is_bundled = selection.name.lower() in bundled_names() and not path.is_file()
        self.is_capture = not is_bundled and path.is_dir()
        self.devices: list[DeviceId] = capture.captured_devices(path) if self.is_capture else []
        """Where a captured program ran, busiest first."""
        self._fixed = None if is_bundled or self.is_capture else self._read_file(path)
        is_workload = self._fixed is None and not self.is_capture
        if not is_workload and (selection.batch or selection.dtype or selection.layout):
            raise TunerError(f"--batch, --dtype and --layout apply to workloads, and {path} is not one")
        if selection.any_size and not self.is_capture:
            raise TunerError(
                f"--any-size applies to captures, and {path} is not one; a launch file says any_size = true"
            )
        bounds = [bound for bound in (selection.rtol, selection.atol) if bound is not None]
        if bounds and not self.is_capture:
            raise TunerError(
                f"--rtol and --atol apply to captures, and {path} is not one; a launch file says rtol = 1e-5"
            )
        if not all(map(isfinite, bounds)):
            raise TunerError("--rtol and --atol take finite numbers, such as 1e-5")
        if not self.is_capture:
            self.launches(None)

    def launches(self, device: Device | None) -> list[Launch]:
        """Never empty. A workload's launches depend on the target, which picks their variants."""
        chosen, launches = self._selection, self._fixed
        if self.is_capture:
            used = device.id if device else None
            launches = capture.load_capture(
                Path(chosen.name), warn=self._warn, device=used, any_size=chosen.any_size
            )
            launches = [
                with_tolerance(launch, Tolerance(chosen.rtol or 0, chosen.atol or 0)) for launch in launches
            ]
        elif launches is None:
            target = self.target or (device.target if device else Target("generic"))
            launches = load_workload(
                chosen.name, target, batch=chosen.batch, dtype=chosen.dtype, layout=chosen.layout
            )
        if not launches:
            raise TunerError("\nerror: ".join(self.refusals) or f"{chosen.name} holds no launch to tune")
        for pattern in chosen.only or ():
            if any(id_matches(launch.config_id, pattern) for launch in launches):
                continue
            if why := self._left_out(pattern):
                raise TunerError(f"--only {pattern!r} matches only launches that were left out: {why}")
            raise TunerError(f"--only {pattern!r} matches no id; the first is {launches[0].config_id}")
        matching = [launch for launch in launches if is_selected(launch.config_id, chosen.only)]
        return [replace(launch, rewrite=True) for launch in matching] if chosen.rewrite else matching

    def _left_out(self, pattern: str) -> str | None:
        if not self.is_capture:
            return "it may be among those that the errors above name" if self.refusals else None
        named = [
            each
            for each in read_captured(Path(self._selection.name))
            if id_matches(each.launch.kernel, pattern)
        ]
        return "; ".join(list_skipped(named)) or ("they ran on another device" if named else None)

    def _read_file(self, path: Path) -> list[Launch] | None:
        if not path.exists():
            raise TunerError(
                f"{path} is neither a file nor a bundled workload ({', '.join(bundled_names())})"
            )
        if path.suffix == ".cl":
            raise TunerError(f"{path} is a kernel; describe its launch first, with `lwstune init {path}`")
        if path.suffix.lower() in _MODEL_SUFFIXES:
            raise TunerError(
                f"{path} is a model, not a launch file; run the program that uses it under `lwstune optimize`"
            )
        try:
            document = read_toml(path)
        except TunerError as error:
            if not holds_sizes(path):
                raise
            raise TunerError(
                f"{path} holds tuned sizes, not launches. `lwstune import` reads an ACL file or CSV into "
                "a table, and `lwstune acl` tunes a program that uses ACL"
            ) from error
        if any(key.lower() == "layer" for key in document):
            return None
        return read_launches(path, document, self.refusals.append)


def with_tolerance(launch: Launch, tolerance: Tolerance) -> Launch:
    """Another tolerance calls for another tuning."""
    if tolerance.is_exact:
        return launch
    setup_hash = source_hash(f"{launch.setup_hash} {tolerance.bounds}", "")
    return replace(launch, tolerance=tolerance, setup_hash=setup_hash)
