"""Turns a capture into launches for the tuner."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from tuner.inputs.capture import records
from tuner.inputs.capture.folder import (
    CapturedLaunch,
    data_path,
    describe_skip,
    read_launches,
    read_program_keys,
)
from tuner.inputs.capture.programs import CapturedProgram, read_program
from tuner.model.arguments import (
    Argument,
    Borrowed,
    Buffer,
    Image,
    Inputs,
    LocalArg,
    MemoryArg,
    SamplerArg,
    ScalarArg,
)
from tuner.model.device import DeviceId
from tuner.model.launch import Launch, LaunchProfile, derive_config_id
from tuner.model.options import source_hash
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.support.phrases import counted, first_few
from tuner.table.selection import id_matches

MOST_INPUT_SETS = 9
"""Three runs' worth. A winner is checked on each set, so more would only slow the tuning."""

_NO_SOURCE = (
    "the program loaded it ready built. To get the source, capture into a new folder with the program's "
    "own cache empty or off"
)
_HEADER_IN_DOUBT = "it is not certain which file one of its #include lines means"

_Replayable = tuple[CapturedLaunch, CapturedProgram]


class NothingToTune(TunerError):
    pass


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
        raise NothingToTune(f"the capture {folder} holds no launch")
    for line in list_skipped(everything):
        warn(line)
    usable = with_programs(folder, everything)
    if device is not None:
        usable = _for_device(usable, device, warn)
    if not usable:
        raise NothingToTune(f"nothing to tune: no launch in {folder} can be replayed here")

    keys = read_program_keys(folder)
    launches: dict[str, Launch] = {}
    for captured, program in usable:
        launch = _to_launch(folder, captured, program, keys.get(captured.launch.program, ()))
        if earlier := launches.get(launch.config_id):
            launch = replace(earlier, occurrences=earlier.occurrences + launch.occurrences)
        launches[launch.config_id] = launch
    result = _vouched_for(list(launches.values()), any_size)
    vouched = {launch.config_id for launch in result if launch.any_size}
    for line in list_binaries(pair for pair in usable if captured_config_id(pair[0]) not in vouched):
        warn(line)
    return result


def with_programs(folder: Path, launches: Iterable[CapturedLaunch]) -> list[_Replayable]:
    """Those that have inputs, each with its program."""
    read = cache(partial(read_program, folder))
    pairs = []
    for captured in launches:
        # A cold and a warm run may have recorded the same program with and without its source.
        programs = [read(record.code, record.options) for record in captured.inputs]
        if programs:
            pairs.append((captured, max(programs, key=lambda program: program.has_source)))
    return pairs


def launch_from(folder: Path, captured: CapturedLaunch) -> Launch | None:
    """For a caller that groups a capture's inputs itself. None if there are none."""
    for _, program in with_programs(folder, [captured]):
        return _to_launch(folder, captured, program, read_program_keys(folder)[captured.launch.program])
    return None


def vouched_names(patterns: Sequence[str], kernels: Iterable[str], ids: Iterable[str]) -> set[str]:
    """The kernels and ids that `--any-size` means."""
    kernels = sorted(set(kernels))
    names, vouched = {*kernels, *ids}, set()
    for pattern in patterns:
        # Whoever vouches for `scale` has said nothing about `scale_count`.
        meant = {pattern} if pattern in names else {name for name in names if id_matches(name, pattern)}
        # An empty pattern, as from a shell variable that is not set, would vouch for everything.
        if not pattern or not meant:
            raise TunerError(
                f"--any-size {pattern!r} matches no kernel or id; the kernels are {first_few(kernels)}"
            )
        vouched |= meant
    return vouched


def _vouched_for(launches: list[Launch], patterns: Sequence[str]) -> list[Launch]:
    names = vouched_names(patterns, (each.kernel for each in launches), (each.config_id for each in launches))
    return [replace(each, any_size=bool(names & {each.kernel, each.config_id})) for each in launches]


def list_skipped(launches: Iterable[CapturedLaunch]) -> list[str]:
    """A line for each kernel and reason for which inputs are missing."""
    groups = defaultdict(list)
    for captured in launches:
        reasons = [describe_skip(reason) for reason in captured.skip_reasons]
        if len(_distinct_inputs(captured)) > MOST_INPUT_SETS:
            reasons.append(f"only the latest {MOST_INPUT_SETS} sets of inputs are replayed")
        for reason in reasons:
            extent = "captured in part" if captured.inputs else "not captured"
            groups[captured.launch.kernel, extent, reason].append(str(captured))
    return [
        f"{extent}: {first_few(names)}: {reason}" for (_, extent, reason), names in sorted(groups.items())
    ]


def list_binaries(launches: Iterable[_Replayable]) -> list[str]:
    """A line for each reason for which launches have no source."""
    groups = defaultdict(list)
    for captured, program in launches:
        if not program.has_source:
            groups[_HEADER_IN_DOUBT if program.only_key else _NO_SOURCE].append(str(captured))
    return [
        f"known only as a binary: {first_few(names)}: {reason}. Without source a kernel keeps its size, "
        "unless you vouch for it with `lwstune tune --any-size KERNEL`"
        for reason, names in groups.items()
    ]


def _for_device(
    launches: Sequence[_Replayable], device: DeviceId, warn: Callable[[str], None]
) -> list[_Replayable]:
    kept = [(captured, program) for captured, program in launches if captured.launch.device.id == device]
    if launches and not kept:
        warn(f"the program ran on {launches[0][0].launch.device.id}, but the sizes will be for {device}")
        kept = [
            (captured, moved) for captured, program in launches if (moved := program.for_another_device())
        ]
    if left_out := len(launches) - len(kept):
        warn(f"left out {counted(left_out, 'distinct launch')} captured on another device than {device}")
    return kept


def captured_config_id(captured: CapturedLaunch) -> str:
    return config_id_of(captured.launch, captured.inputs[0])


def config_id_of(record: records.LaunchRecord, inputs: records.ArgumentsRecord) -> str:
    # Users' tables hold these ids, so what goes into them must not change.
    kinds = records.LocalRecord | records.NullRecord
    sizes = [argument.size for argument in inputs.arguments if isinstance(argument, kinds)]
    return derive_config_id(record.kernel, record.global_size, record.program, record.local_size, sizes)


def _distinct_inputs(captured: CapturedLaunch) -> list[records.InputsRecord]:
    return list({record.contents: record for record in captured.inputs}.values())


def _costliest_scalars_first(
    sets: Sequence[records.InputsRecord], captured: CapturedLaunch
) -> list[records.InputsRecord]:
    """Among sets that differ only in their data, the latest stays first."""
    times_ns = Counter[str]()
    for inputs in sets:
        times_ns[repr(inputs.arguments)] += captured.uses[inputs.contents][1]
    return sorted(sets, key=lambda inputs: -times_ns[repr(inputs.arguments)])


def _to_launch(
    folder: Path, captured: CapturedLaunch, program: CapturedProgram, keys: Iterable[str]
) -> Launch:
    sets = _costliest_scalars_first(_distinct_inputs(captured)[:MOST_INPUT_SETS], captured)
    first, *more = (to_inputs(inputs, folder) for inputs in sets)
    return replace(
        launch_of(captured.launch, sets[0], program, keys),
        inputs=first,
        more_inputs=tuple(more),
        occurrences=captured.count,
        profile=LaunchProfile(
            captured.time_ns,
            tuple(captured.uses[each.contents] for each in sets),
            captured.is_start_up,
            captured.nearby_ns,
        ),
        varying=captured.varying,
        setup_hash=_hash_of_contents(sets),
        place=f"{folder}, {captured}",
        running_id=None
        if all(records.is_stored(each.data) for each in sets[0].memories)
        else int(captured.name, 16),
    )


def launch_of(
    record: records.LaunchRecord,
    inputs: records.ArgumentsRecord,
    program: CapturedProgram,
    keys: Iterable[str],
) -> Launch:
    """As one occurrence shows it, with its memory still in the program."""
    return Launch(
        config_id=config_id_of(record, inputs),
        code=program.code,
        options=program.options,
        unexpanded=program.unexpanded,
        headers=program.headers,
        units=program.units,
        kernel=record.kernel,
        global_size=record.global_size,
        inputs=to_inputs(inputs),
        baseline=record.local_size,
        tolerance=Tolerance(0, 0),
        program_keys=(program.only_key,) if program.only_key else tuple(sorted({record.program, *keys})),
        setup_hash=_hash_of_contents([inputs]),
    )


def _hash_of_contents(sets: Iterable[records.ArgumentsRecord]) -> str:
    """Other data or scalars call for a new tuning, since no stored size was checked on them."""
    return source_hash(repr(sorted(record.contents for record in sets)), "")


def to_inputs(record: records.ArgumentsRecord, folder: Path | None = None) -> Inputs:
    """Memory that is not in the `folder` is borrowed."""
    args, memories = list(map(_to_argument, record.arguments)), list[Buffer | Image]()
    parts = []
    for slot, memory in enumerate(record.memories):
        places = {
            place: arg.region
            for place, arg in enumerate(args)
            if isinstance(arg, MemoryArg) and arg.index == slot
        }
        if folder and records.is_stored(memory.data):
            memories.append(_to_memory(memory, data_path(folder, memory.data)))
        elif regions := _if_apart(places):
            # A small part of a large pool must not cost a copy of the pool.
            (_, place), *others = regions.items()
            parts += [(slot, region, place) for region, place in others]
            memories.append(Buffer("uint8", next(iter(regions))[1], Borrowed(place)))
            args = [MemoryArg(slot) if arg == args[place] else arg for arg in args]
        else:
            memories.append(_to_memory(memory, Borrowed(min(places), is_enclosing=True)))
    for slot, region, place in parts:
        args = [MemoryArg(len(memories)) if arg == MemoryArg(slot, region) else arg for arg in args]
        memories.append(Buffer("uint8", region[1], Borrowed(place)))
    return Inputs(tuple(args), tuple(memories), record.offset if any(record.offset or ()) else None)


def _if_apart(regions: Mapping[int, tuple[int, int] | None]) -> dict[tuple[int, int], int]:
    """A place for each sub-buffer, if the arguments are all sub-buffers, and no two overlap in part."""
    places = {region: place for place, region in regions.items() if region}
    are_apart = all(sum(one) <= other[0] for one, other in pairwise(sorted(places)))
    return places if are_apart and None not in regions.values() else {}


def _to_argument(record: records.ArgumentRecord) -> Argument:
    match record:
        case records.ScalarRecord():
            return ScalarArg(bytes.fromhex(record.hex))
        case records.LocalRecord():
            return LocalArg(record.size)
        case records.NullRecord():
            return None
        case records.SamplerRecord():
            return SamplerArg(record.normalized, record.addressing_mode, record.filter_mode)
        case records.MemoryReference():
            return MemoryArg(record.index, record.region)


def _to_memory(record: records.MemoryRecord, contents: Path | Borrowed) -> Buffer | Image:
    if isinstance(record, records.BufferRecord):
        return Buffer("uint8", records.size_of(record.data), contents)
    pixel, is_buffer = (
        (record.channel_order, record.channel_type),
        isinstance(record, records.ImageBufferRecord),
    )
    return Image(record.extent, *pixel, contents, record.is_array, is_buffer)
