"""Measuring as the rest of the package sees it: a device, and an evaluator for each launch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Self

from tuner.devices import protocol as wire
from tuner.devices.link import PATIENCE_S, Link, LocalRunners, Transport
from tuner.devices.remote.board import Board
from tuner.measure.builds import Builders, Builds, build_binary, max_builders, times_beside_builds
from tuner.measure.context import DeviceError, Scope, lost_in_build
from tuner.measure.evaluator import DeviceEvaluator
from tuner.measure.kernels import KernelCache
from tuner.measure.preparation import BASELINE_DEADLINE_S
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask
from tuner.measure.uploads import KEPT_BYTES
from tuner.model.config import Config
from tuner.model.device import DeviceId
from tuner.model.launch import Compilation, Launch
from tuner.model.trial import Failure
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

_SHARED_BUILDERS = 4
"""With the runner that times, they build most rounds of rewrites in one or two goes."""


class Worker:
    """One device, measured through a runner that is reused until it dies."""

    def __init__(
        self,
        wanted: str | None = None,
        preferred: Sequence[DeviceId] = (),
        *,
        transport: Transport | None = None,
        kept_bytes: int = KEPT_BYTES,
        board: Board | None = None,
    ) -> None:
        """`wanted` and `preferred` are `choose_device`'s. Up to `kept_bytes` of sent data are kept."""
        self.board, self._local_runners = board, LocalRunners()
        self._builders: Builders | None = None
        self.supervisor = Supervisor(
            transport or self._local_runners.transport, wanted, preferred, kept_bytes=kept_bytes, board=board
        )
        self.index, self.device = self.supervisor.listed.index, self.supervisor.listed.device
        self.skipped = self.supervisor.skipped
        self.in_program: Callable[[MeasureTask, Builders | None], DeviceEvaluator] | None = None
        """Makes the evaluator for a launch of a running program."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def link(self) -> Link:
        """To the latest runner, which may have ended."""
        return self.supervisor.link

    @property
    def clock_note(self) -> str | None:
        """Why the host's clock times this device, if it does."""
        return self.supervisor.context.clock.note

    @contextmanager
    def evaluator(
        self, task: MeasureTask, on_loss: Callable[[Config, Failure], None] = lambda *_: None
    ) -> Iterator[DeviceEvaluator]:
        """`on_loss` hears at once of a config that cost the runner."""
        try:
            if task.launch.running_id is None:
                evaluator = DeviceEvaluator(self.supervisor, task, self._builders, on_loss)
            elif self.in_program:
                evaluator = self.in_program(task, self._builders)
            else:
                raise TunerError("its data was not captured")
            with closing(evaluator):
                yield evaluator
        finally:
            self._local_runners.forget_builds()

    def built_grid(self, launch: Launch) -> Grid:
        """The first variant's, with its kernel's own limits. Nothing is launched."""
        context, task = self.supervisor.live_context(), MeasureTask(launch)
        with Scope(context.link) as scope, closing(Builds(task, self.supervisor, None)) as builds:
            kernels = KernelCache(context, scope, task, builds)
            return kernels.grid_for(kernels.baseline)

    def query(self, source: str, options: str, nbytes: int) -> bytes:
        """What one work item of `kernel void ask(global uchar *out)` leaves in a zeroed buffer."""
        return self.supervisor.retry_if_disconnected(lambda: self._query(source, options, nbytes))

    def binary_of(self, compilation: Compilation, deadline_s: float = PATIENCE_S) -> bytes:
        """For another runner of the device to load. Raises `DeviceError`."""
        link = self.supervisor.live_context().link
        built = (self._builders and self._builders.take(compilation)) or build_binary(
            link, compilation, deadline_s
        )
        if isinstance(built, bytes):
            return built
        raise DeviceError(
            built
            or (link.loss and lost_in_build(link.loss))
            or Failure("build", "the driver gives no binary")
        )

    def keep_builders(self) -> None:
        """For many launches with a few builds each. No one of them would repay starting its own."""
        transport = self.supervisor.transport
        if self._builders is None and transport.is_local and times_beside_builds(self.device):
            self._builders = Builders(transport, self.supervisor.listed.place)
            self._builders.grow_to(min(_SHARED_BUILDERS, max_builders(self.device, 0)))

    def dismiss_builders(self) -> None:
        if self._builders:
            self._builders.close()
        self._builders = None

    def cool_down(self, deadline: float | None = None) -> None:
        """For the time between two launches."""
        if self.board:
            self.board.cool_down(deadline)

    def close(self) -> None:
        self.dismiss_builders()
        self.supervisor.close()

    def _query(self, source: str, options: str, nbytes: int) -> bytes:
        context = self.supervisor.live_context()
        with Scope(context.link) as scope:
            kernel, out = scope.new_handle(), scope.new_handle()
            context.make_kernel(kernel, source, options, "ask")
            ask = context.timed(wire.Enqueue(kernel, (1,), (1,)), BASELINE_DEADLINE_S)
            messages = (
                wire.MakeBuffer(out, nbytes),
                wire.Write(out, 0, bytes(nbytes)),
                wire.RunBatch((wire.SetObject(kernel, 0, out), ask)),
                wire.Read(out, 0, nbytes),
            )
            receipts = [context.link.send(message) for message in messages]
            return [context.require(receipt) for receipt in receipts][-1].data
