"""Turns a capture into launches for the tuner."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.inputs.capture import records
from tuner.inputs.capture.folder import Captured, data_path, read_launches, read_program_keys
from tuner.model.arguments import Argument, Buffer, Image, Inputs, LocalArg, MemoryArg, SamplerArg, ScalarArg
from tuner.model.device import DeviceId
from tuner.model.launch import Launch, Variant, derive_config_id
from tuner.model.options import source_hash
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few
from tuner.table.selection import id_matches


def captured_devices(folder: Path) -> list[DeviceId]:
    """The devices that the program launched on, the busiest first."""
    launches: Counter[DeviceId] = Counter()
    for captured in read_launches(folder):
        launches[captured.launch.device.id] += captured.count
    return [device for device, _ in launches.most_common()]


def load_capture(
    folder: Path, *, warn: Callable[[str], None], device: DeviceId | None = None, any_size: Sequence[str] = ()
) -> list[Launch]:
    """The launches that can be tuned, on `device` if one is given. `warn` hears of all the others.

    `any_size` holds patterns for the kernels or ids whose owner vouches for them.
    """
    everything = read_launches(folder)
    if not everything:
        raise TunerError(f"the capture {folder} holds no launch")
    for line in list_skipped(everything):
        warn(line)
    usable = [captured for captured in everything if captured.inputs]
    if device is not None:
        usable = _for_device(usable, device, warn)
    if not usable:
        raise TunerError(f"nothing to tune: no launch in {folder} can be replayed here")

    keys = read_program_keys(folder)
    launches: dict[str, Launch] = {}
    for captured in usable:
        launch = _to_launch(folder, captured, keys.get(captured.launch.program, ()))
        if earlier := launches.get(launch.config_id):
            launch = replace(earlier, occurrences=earlier.occurrences + launch.occurrences)
        launches[launch.config_id] = launch
    return _vouched_for(list(launches.values()), any_size)


def _vouched_for(launches: list[Launch], patterns: Sequence[str]) -> list[Launch]:
    def matches(launch: Launch, pattern: str) -> bool:
        return id_matches(launch.kernel, pattern) or id_matches(launch.config_id, pattern)

    for pattern in patterns:
        # An empty pattern, as from a shell variable that is not set, would vouch for everything.
        if not pattern or not any(matches(launch, pattern) for launch in launches):
            kernels = first_few(sorted({launch.kernel for launch in launches}))
            raise TunerError(f"--any-size {pattern!r} matches no kernel or id; the kernels are {kernels}")
    return [
        replace(launch, any_size=any(matches(launch, pattern) for pattern in patterns)) for launch in launches
    ]


def list_skipped(launches: Iterable[Captured]) -> list[str]:
    """A line for each kernel and reason that could not be captured."""
    groups = defaultdict(list)
    for captured in launches:
        if not captured.inputs:
            groups[captured.launch.kernel, captured.skip_reason].append(str(captured))
    return [f"not captured: {first_few(names)}: {reason}" for (_, reason), names in sorted(groups.items())]


def _for_device(
    launches: Sequence[Captured], device: DeviceId, warn: Callable[[str], None]
) -> list[Captured]:
    kept = [captured for captured in launches if captured.launch.device.id == device]
    if launches and not kept:
        warn(f"the program ran on {launches[0].launch.device.id}, but the sizes will be for {device}")
        kept = [captured for captured in launches if _best_code(captured).code.kind == "source"]
    if left_out := len(launches) - len(kept):
        warn(f"left out {counted(left_out, 'distinct launch')} captured on another device than {device}")
    return kept


def _best_code(captured: Captured) -> records.InputsRecord:
    """A cold and a warm run may have recorded the same program in both forms."""
    return min(captured.inputs, key=lambda record: record.code.kind != "source")


def _to_launch(folder: Path, captured: Captured, keys: Iterable[str]) -> Launch:
    record, built = captured.launch, _best_code(captured)
    code = data_path(folder, built.code.data).read_bytes()
    first, *more = (_to_inputs(folder, inputs) for inputs in captured.inputs)
    local_bytes = [arg.fixed_bytes for arg in first.args if isinstance(arg, LocalArg)]
    return Launch(
        config_id=derive_config_id(
            record.kernel, record.global_size, record.program, record.local_size, local_bytes
        ),
        code=code.decode(errors="replace") if built.code.kind == "source" else code,
        options=built.options,
        kernel=record.kernel,
        variants=(Variant(record.global_size),),
        inputs=first,
        more_inputs=tuple(more),
        baseline=record.local_size,
        tolerance=Tolerance(0, 0),
        occurrences=captured.count,
        program_keys=tuple(sorted({record.program, *keys})),
        setup_hash=_hash_of_scalars([first, *more]),
        place=f"{folder}, {captured}",
    )


def _hash_of_scalars(all_inputs: Iterable[Inputs]) -> str:
    """A further set of scalars calls for a new tuning, since no stored size was checked on it."""
    sets = (
        repr((inputs.global_offset, [arg.data for arg in inputs.args if isinstance(arg, ScalarArg)]))
        for inputs in all_inputs
    )
    return source_hash(repr(sorted(sets)), "")


def _to_inputs(folder: Path, record: records.InputsRecord) -> Inputs:
    return Inputs(
        args=tuple(map(_to_argument, record.arguments)),
        memories=tuple(_to_memory(folder, memory) for memory in record.memories),
        global_offset=record.offset if any(record.offset or ()) else None,
    )


def _to_argument(record: records.ArgumentRecord) -> Argument:
    match record:
        case records.ScalarRecord():
            return ScalarArg(bytes.fromhex(record.hex))
        case records.LocalRecord():
            return LocalArg(record.size)
        case records.SamplerRecord():
            return SamplerArg(record.normalized, record.addressing_mode, record.filter_mode)
        case records.MemoryReference():
            return MemoryArg(record.index, record.region)


def _to_memory(folder: Path, record: records.BufferRecord | records.ImageRecord) -> Buffer | Image:
    contents = data_path(folder, record.data)
    if isinstance(record, records.BufferRecord):
        return Buffer("uint8", records.size_of(record.data), contents)
    return Image(record.extent, record.channel_order, record.channel_type, contents, record.is_array)
