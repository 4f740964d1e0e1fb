"""A running program as the place where its own launches are tuned."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from tuner.devices import protocol as wire
from tuner.devices.discovery import ask_for_devices, list_devices
from tuner.devices.pauses import Offer, Pauses, Place
from tuner.devices.program_link import ProgramLink
from tuner.inputs.capture import records
from tuner.inputs.capture.launches import launch_of, to_inputs
from tuner.inputs.capture.programs import program_from
from tuner.layer.table_file import encode_for_library, rewrite_digest
from tuner.measure.builds import Builders
from tuner.measure.context import DeviceError
from tuner.measure.in_program import ProgramContext, ProgramEvaluator
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import ScalarArg
from tuner.model.launch import Compilation, Launch
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.tuning.safety import SizeSafety

_COMPARED_ARGUMENTS = 64
"""The library tells of no further ones whether they vary."""


@lru_cache(maxsize=64)
def record_of(description: bytes) -> records.OfferRecord:
    record: records.OfferRecord = records.decode(description, records.OfferRecord)
    return record


def why_not_in_program(safety: SizeSafety) -> str | None:
    """Such a launch needs a worker of its own, and so a capture."""
    launch = safety.launch
    if launch.is_vouched:
        return "it was vouched for, so another size could hang or crash it"
    if not safety.data_flow(launch.macros).is_confined:
        return "it may print, or use more memory than its arguments"
    return None


def is_like(launch: Launch, offer: Offer) -> bool:
    """Whether what was set up for the launch suits this occurrence. Its data may differ, and what varies."""
    record, own = record_of(offer.description), launch.inputs
    if record.skipped:
        return False
    inputs = to_inputs(record)
    if (inputs.memories, inputs.global_offset, len(inputs.args)) != (
        own.memories,
        own.global_offset,
        len(own.args),
    ):
        return False
    return all(
        one == other
        or (place in launch.varying and isinstance(one, ScalarArg) and isinstance(other, ScalarArg))
        for place, (one, other) in enumerate(zip(own.args, inputs.args, strict=True))
    )


@dataclass
class _Process:
    link: ProgramLink
    context: ProgramContext | None = None


class RunningProgram:
    """While it lasts, the worker measures each launch that has a `running_id` inside the program."""

    def __init__(self, pauses: Pauses, worker: Worker, longest_pause_s: float | None) -> None:
        self.pauses, self.worker, self._longest_pause_s = pauses, worker, longest_pause_s
        self._processes: dict[int, _Process] = {}
        worker.in_program = self._evaluator

    def launch_at(self, offer: Offer) -> Launch:
        """For a task that is paused there, with the program read from the process."""
        while not (replies := self.pauses.ask([wire.ReadCode()])):
            offer = self.pauses.hold()
        record, data, (code_end, origin_bytes) = (
            record_of(offer.description),
            replies[0].data,
            replies[0].numbers,
        )
        origin_end = code_end + origin_bytes
        described: records.CodeRecord = records.decode(data[origin_end:], records.CodeRecord)
        origin = records.decode(data[code_end:origin_end], records.Origin) if origin_bytes else None
        program = program_from(described.code, described.options, data[:code_end], origin)
        launch = launch_of(record.launch, record, program, described.keys)
        varying = frozenset(
            place
            for place in range(len(record.arguments))
            if place >= _COMPARED_ARGUMENTS or offer.varying >> place & 1
        )
        return replace(launch, occurrences=offer.earlier + 1, varying=varying, running_id=offer.launch)

    def occurrence_of(self, launch: Launch, earlier: int, after: Offer | None = None) -> Launch:
        """For a task: waits until the launch has been made so often, and gives it with its arguments."""
        assert launch.running_id is not None

        def accepts(offer: Offer) -> bool:
            is_later = not after or (offer.process, offer.earlier) != (after.process, after.earlier)
            return is_later and not record_of(offer.description).skipped

        inputs = to_inputs(
            record_of(self.pauses.hold(Place(launch.running_id, accepts, earlier)).description)
        )
        known = (launch.inputs, *launch.more_inputs)
        differing = {
            place
            for each in known
            for place, arg in enumerate(inputs.args)
            if each.args[place : place + 1] != (arg,)
        }
        profile = replace(launch.profile, sets=())
        return replace(
            launch, inputs=inputs, more_inputs=(), varying=launch.varying | differing, profile=profile
        )

    def entries_for_library(self, entries: Iterable[Entry], *, applies: bool) -> wire.AddEntries:
        """With their rewrites built, so that the program only has to load them."""
        table, binaries = Table(), []
        for entry in entries:
            table.put(self.worker.device.id, entry)
            for rewrite in entry.rewrites:
                with suppress(DeviceError):
                    binary = self.worker.binary_of(Compilation(rewrite.code, rewrite.options))
                    binaries.append((rewrite_digest(rewrite), binary))
        return wire.AddEntries(encode_for_library(table if applies else Table()), tuple(binaries))

    def free_released(self, offer: Offer) -> None:
        """Before the program goes on, so that it has its memory back."""
        if process := self._processes.get(offer.process):
            process.link.free_released()

    def close(self, process: int) -> None:
        """For a runner that is about to be closed, or whose process has gone."""
        if closed := self._processes.pop(process, None):
            closed.link.end()

    def _evaluator(self, task: MeasureTask, builders: Builders | None) -> ProgramEvaluator:
        opened = partial(self._context_for, task.launch)
        return ProgramEvaluator(self.worker, task, builders, opened, self._longest_pause_s)

    def _context_for(self, launch: Launch) -> ProgramContext:
        assert launch.running_id is not None
        first = self.pauses.hold(Place(launch.running_id, partial(is_like, launch)))
        process = self._processes.get(first.process)
        is_open = bool(process and process.link.is_alive and first.is_open)

        def accepts(offer: Offer) -> bool:
            return (
                offer.process == first.process
                and (bool(offer.is_open) or not is_open)
                and is_like(launch, offer)
            )

        self.pauses.hold(Place(launch.running_id, accepts))
        if not (is_open and process and process.context):
            self.close(first.process)
            process = self._processes[first.process] = _Process(ProgramLink(self.pauses))
            (facts,) = ask_for_devices(process.link).devices
            if list_devices([facts])[0].device.id != self.worker.device.id:
                raise TunerError(f"it runs on another device than {self.worker.device.id}")
            process.context = ProgramContext(process.link, self.pauses, self.worker, facts)
            is_open = True
        return process.context
