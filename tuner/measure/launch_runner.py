"""Turns the launches that it is given into commands for a runner, and the replies into times."""

from collections.abc import Sequence
from math import inf
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from tuner.devices import protocol as wire
from tuner.devices.link import Receipt
from tuner.devices.protocol import BatchCommand, StatusCode
from tuner.measure.clock import Reading
from tuner.measure.context import DeviceContext, readings_in
from tuner.measure.generated import uses_by_slot
from tuner.measure.kernels import BuiltKernel
from tuner.measure.task import MeasureTask
from tuner.measure.workspace import Workspace
from tuner.model.config import Config
from tuner.model.trial import Failure

_COMPILING_NS = 5_000_000
"""A launch that the host waits for this much longer than its event says was being compiled."""


def _launches_among(receipt: Receipt, finished: int) -> int:
    """In the batch's first `finished` timings."""
    commands = receipt.message.commands if receipt.message else ()
    return sum([each.count for each in commands if isinstance(each, wire.Time)][:finished])


class LaunchRunner:
    def __init__(
        self, context: DeviceContext, task: MeasureTask, timing_workspace: Workspace, deadline_s: float
    ) -> None:
        self._context, self._task, self._workspace = context, task, timing_workspace
        self.deadline_s = deadline_s
        self.compile_allowance_s = 5.0
        self.launches_per_sample = 1
        self.launches = self.check_launches = 0
        self._bound_items: WeakKeyDictionary[BuiltKernel, int] = WeakKeyDictionary()
        """The kernels whose arguments are set for timing, with the size of group that they are set for."""
        self._needs_reset = False

    @property
    def cold_deadline_s(self) -> float:
        """For a size's first launch."""
        return self.deadline_s + self.compile_allowance_s

    def samples(self, launches: Sequence[tuple[Config, BuiltKernel]]) -> dict[int, float | Failure]:
        """One round trip, which ends at the first failure. A place that is missing is still to be timed."""
        sent = [self._send_sample(*launch, chained=place > 0) for place, launch in enumerate(launches)]
        results: dict[int, float | Failure] = {}
        for place, (receipt, is_first, warm_ups) in enumerate(sent):
            readings = readings_in(receipt.reply)
            self.launches += _launches_among(receipt, len(readings))
            if failure := self._context.failure_of(receipt):
                self.launches += 1
                self._bound_items.clear()
                for (config, kernel), (_, was_first, _) in zip(launches[place:], sent[place:], strict=True):
                    if was_first:
                        kernel.launched.discard(config.lws)
                return results | {place: failure}
            # Some drivers compile at the first launch of a size; the others need no warm-up for each.
            if is_first and not warm_ups and readings[0].host_ns - readings[0].event_ns > _COMPILING_NS:
                continue
            if (time_ns := self._context.clock.time_ns(readings[warm_ups:])) is not None:
                _, kernel = launches[place]
                results[place], kernel.best_ns = time_ns, min(kernel.best_ns, time_ns or inf)
        return results

    def forget_timing_state(self) -> None:
        """Before other launches change the memory and the arguments that samples rely on."""
        self._bound_items.clear()
        self._needs_reset = True

    def timed(self, config: Config, kernel: BuiltKernel, workspace: Workspace) -> wire.Time:
        global_size = self._task.program_for(config).enqueued_size(config.lws)
        enqueue = wire.Enqueue(kernel.handle, global_size, config.lws, workspace.inputs.global_offset)
        deadline_s = self.deadline_s if config.lws in kernel.launched else self.cold_deadline_s
        return self._context.timed(enqueue, deadline_s)

    def set_modifier(self, config: Config, kernel: BuiltKernel) -> list[BatchCommand]:
        """0 is set too, since configs share a kernel and it keeps the last one's value."""
        if self._context.batch_unit or config.batch_modifier:
            return [wire.SetBatchModifier(kernel.handle, config.batch_modifier)]
        return []

    def await_check_launches(self, receipts: Sequence[Receipt]) -> list[Reading]:
        """Raises `DeviceError` at the first that failed."""
        readings = []
        for receipt in receipts:
            finished = readings_in(receipt.reply)
            self.check_launches += len(finished) + (receipt.reply.status != StatusCode.SUCCESS)
            self._context.require(receipt)
            readings += finished
        return readings

    def _reads_outputs(self) -> bool:
        workspace = self._workspace
        uses = uses_by_slot(workspace.inputs, self._task.uses)
        return any(
            workspace.memories[slot].is_read and (slot not in uses or uses[slot].is_read)
            for slot in workspace.outputs
        )

    def _send_sample(
        self, config: Config, kernel: BuiltKernel, *, chained: bool
    ) -> tuple[Receipt, bool, int]:
        """Also tells whether this is the config's first launch, and how many are only to warm it up."""
        workspace, is_first = self._workspace, config.lws not in kernel.launched
        warm_ups = 1 if is_first and (not kernel.launched or self._context.clock.fault) else 0
        commands = workspace.reset() if self._needs_reset else []
        self._needs_reset = False
        items = kernel.items_at(config.lws) if self._task.launch.local_args else 0
        # A program may have gone on to other arguments since the last batch.
        if self._bound_items.get(kernel) != items or self._task.launch.running_id is not None:
            self._bound_items[kernel] = items
            commands += workspace.set_args(
                kernel.handle, items, self._task.program_for(config).further_argument
            )
        commands += self.set_modifier(config, kernel)
        restore = workspace.restore_outputs(unread_too=False)
        # The host's clock counts the wait too, so launches that need nothing in between share one.
        shares_wait = self._context.clock.fault and not self._reads_outputs()
        counts = [self.launches_per_sample] if shares_wait else [1] * self.launches_per_sample
        for count in [1] * warm_ups + counts:
            commands += [*restore, replace(self.timed(config, kernel, workspace), count=count)]
            kernel.launched.add(config.lws)
        return self._context.link.send(wire.RunBatch(tuple(commands), chained=chained)), is_first, warm_ups
