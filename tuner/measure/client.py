"""Measuring as the pipeline sees it: a timer that survives hangs, crashes and lost contexts."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Self, TypeVar

import psutil

from tuner.devices import protocol as wire
from tuner.devices.discovery import (
    ListedDevice,
    ask_for_devices,
    cannot_build,
    choose_device,
    list_devices,
    require_runner,
)
from tuner.devices.link import Link, LocalRunners, Transport
from tuner.devices.remote.board import Board, Connection
from tuner.measure.bench import BASELINE_DEADLINE_S, Bench, GeneratedDataFailed, ProbeFailed
from tuner.measure.builders import Builders
from tuner.measure.builds import Builds
from tuner.measure.generated import Varied
from tuner.measure.rig import DeviceError, Rig, Scope
from tuner.measure.setup import Request, Spent
from tuner.measure.spare_cores import room_for_builders, times_beside_builds
from tuner.measure.stray_reads import StrayReads
from tuner.measure.uploads import KEPT_BYTES, Uploads
from tuner.measure.variants import VariantKernels
from tuner.model.config import Config
from tuner.model.device import DeviceId
from tuner.model.launch import Launch
from tuner.model.trial import Failure, Unchecked
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

_Done = TypeVar("_Done")
_FATAL = ("timeout", "crash")
_MOST_SAMPLES_PER_TRIP = 10
_SAMPLE_OVERHEAD_S = 0.0003
"""About what the host spends on choosing and recording one."""
_STANDING_BUILDERS = 4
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
        self.board = board
        self.connection: Connection | None = None
        self._local_runners = LocalRunners()
        self.transport, self._kept_bytes = transport or self._local_runners.transport, kept_bytes
        self._siblings: dict[int, Worker] = {}
        self.skipped: list[str] = []
        self.standing_builders: Builders | None = None
        self.listed = self._start(wanted, preferred, self.skipped)
        self.index, self.device = self.listed.index, self.listed.device

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def keep_builders(self) -> None:
        """For many launches with a few builds each. No one of them would repay starting its own."""
        if self.standing_builders is None and self.transport.is_local and times_beside_builds(self.device):
            self.standing_builders = Builders(self.transport, self.listed.place)
            self.standing_builders.grow_to(min(_STANDING_BUILDERS, room_for_builders(self.device, 0)))

    def dismiss_builders(self) -> None:
        if self.standing_builders:
            self.standing_builders.close()
        self.standing_builders = None

    def close(self) -> None:
        self.dismiss_builders()
        for worker in (self, *self._siblings.values()):
            worker.rig.link.end()

    def cool_down(self, deadline: float | None = None) -> None:
        """For the time between two launches."""
        if self.board:
            self.board.cool_down(deadline)

    def despite_a_loss(self, action: Callable[[], _Done]) -> _Done:
        """For work that is no config's. A second lost connection is put down to that work."""
        try:
            return action()
        except TunerError:
            if not (self.connection and self.connection.loss()):
                raise
        self.rig.link.end()
        return action()

    @property
    def cpus(self) -> list[ListedDevice]:
        """Those that its runner lists, its own first."""
        cpus = [listed for listed in self._devices if listed.device.kind == "cpu"]
        return sorted(cpus, key=lambda listed: listed != self.listed)

    def sibling(self, index: int) -> "Worker":
        """The worker for that device of the same machine. It ends with this one."""
        if index != self.index and index not in self._siblings:
            self._siblings[index] = Worker(
                str(index), transport=self.transport, kept_bytes=0, board=self.board
            )
        return self._siblings.get(index, self)

    @classmethod
    def behind(cls, wrapper: Sequence[str], wanted: str) -> Self:
        """A new worker, whose local runner is started by this command."""
        local = Transport.local()
        return cls(wanted, transport=Transport([*wrapper, *local.command], local.environment))

    @contextmanager
    def timer(
        self, request: Request, on_loss: Callable[[Config, Failure], None] = lambda *_: None
    ) -> Iterator["WorkerTimer"]:
        """`on_loss` hears at once of a config that cost the runner."""
        try:
            with closing(WorkerTimer(self, request, on_loss)) as timer:
                yield timer
        finally:
            self._local_runners.forget_builds()

    def built_grid(self, launch: Launch) -> Grid:
        """The first variant's, with its kernel's own limits. Nothing is launched."""
        rig, request = self.revived(), Request(launch)
        with Scope(rig.link) as scope, closing(Builds(request, self.transport, self.listed, None)) as builds:
            kernels = VariantKernels(rig, scope, request, builds)
            return kernels.grid_for(kernels.baseline)

    def evaluate(self, source: str, options: str, nbytes: int) -> bytes:
        """What one work item of `kernel void ask(global uchar *out)` leaves in a zeroed buffer."""
        return self.despite_a_loss(lambda: self._evaluate(source, options, nbytes))

    def _evaluate(self, source: str, options: str, nbytes: int) -> bytes:
        rig = self.revived()
        with Scope(rig.link) as scope:
            kernel, out = scope.new_handle(), scope.new_handle()
            rig.make_kernel(kernel, source, options, "ask")
            ask = rig.timed(wire.Enqueue(kernel, (1,), (1,)), BASELINE_DEADLINE_S)
            messages = (
                wire.MakeBuffer(out, nbytes),
                wire.Write(out, 0, bytes(nbytes)),
                wire.RunBatch((wire.SetObject(kernel, 0, out), ask)),
                wire.Read(out, 0, nbytes),
            )
            receipts = [rig.link.send(message) for message in messages]
            return [rig.require(receipt) for receipt in receipts][-1].data

    def revived(self) -> Rig:
        """The rig, behind a new runner if the last one has ended."""
        # Memory that a kernel damaged may end the runner only as it is released.
        self.rig.link.wait()
        if not self.rig.link.is_alive:
            self.rig.link.end()
            if self._start(str(self.index), (), []).device != self.device:
                self.rig.link.end()
                raise TunerError(f"a new worker does not find {self.device.id} where the last one did")
        return self.rig

    def _start(self, wanted: str | None, preferred: Sequence[DeviceId], skipped: list[str]) -> ListedDevice:
        def attempt() -> ListedDevice:
            skipped.clear()
            return self._start_runner(wanted, preferred, skipped)

        return self.board.once_ready(attempt) if self.board else attempt()

    def _start_runner(
        self, wanted: str | None, preferred: Sequence[DeviceId], skipped: list[str]
    ) -> ListedDevice:
        if self.board:
            self.connection = self.board.connection
            self.transport = self.connection.transport
        link = Link(self.transport)

        def why_unusable(listed: ListedDevice) -> str | None:
            facts = described[listed.place]
            try:
                self.rig = Rig(link, listed, facts)
            except DeviceError as error:
                require_runner(link)
                return cannot_build(error) if error.failure.kind == "build" else str(error)
            shared_bytes = self._available_bytes() if facts.host_unified_memory else None
            self.uploads = Uploads(
                self.rig, self._kept_bytes, shared_bytes, self.connection.cache if self.connection else None
            )
            return None

        try:
            described = ask_for_devices(link).devices
            self._devices = list_devices(described)
            return choose_device(self._devices, wanted, preferred, why_unusable, skipped.append)
        except TunerError as error:
            link.end()
            raise TunerError("\n".join([*skipped, str(error)])) from error

    def _available_bytes(self) -> int | None:
        return self.connection.available_bytes() if self.connection else psutil.virtual_memory().available


class WorkerTimer:
    """The search's `Evaluator` on a worker's device."""

    def __init__(self, worker: Worker, request: Request, on_loss: Callable[[Config, Failure], None]) -> None:
        self._worker, self.request, self._on_loss = worker, request, on_loss
        self._known_inputs: set[tuple[int, int]] = set()
        self._varied = Varied.UNLESS_IT_STEERS
        self._have_run: set[Config] = set()
        self._spent_by_the_dead = Spent()
        self._builds = Builds(request, worker.transport, worker.listed, worker.standing_builders)
        self._began_s = time.monotonic()
        self._prepare()
        self.setup = self._bench.setup

    @property
    def spent(self) -> Spent:
        return self._spent_by_the_dead + self._bench.spent + Spent(build_s=self._builds.waited_s)

    @property
    def launches(self) -> int:
        return self.spent.launches

    @property
    def builds(self) -> int:
        return self._builds.count

    @property
    def samples_per_trip(self) -> int:
        """As many as take about as long as the wait for the link."""
        wait_s = self._worker.connection.round_trip_s if self._worker.connection else 0
        return min(_MOST_SAMPLES_PER_TRIP, 1 + int(wait_s / (self.setup.launch_s + _SAMPLE_OVERHEAD_S)))

    def prefetch(self, configs: Sequence[Config]) -> None:
        self._builds.expect(configs)

    def build(self, config: Config) -> Grid | Failure:
        """With its own kernel's limits, such as a required size. That may take a build, but no launch."""
        grid = self._bench.grid_for(config)
        if isinstance(grid, Failure):
            self._recover(config, grid)
        return grid

    def sample(self, config: Config) -> float | Failure:
        return self.time([config])[0]

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        results: dict[int, float | Failure] = {}
        may_retry = True
        self.prefetch(configs)
        while places := [place for place in range(len(configs)) if place not in results]:
            taken = self._bench.samples([configs[place] for place in places])
            for place, result in zip(places, taken, strict=True):
                if not isinstance(result, Failure):
                    if result is not None:
                        results[place] = result
                        self._have_run.add(configs[place])
                elif may_retry and self._retries(configs[place], result):
                    may_retry = False
                else:
                    self._recover(configs[place], result)
                    same = (later for later in places if configs[later] == configs[place])
                    results |= {later: result for later in same if later not in results}
        return [results[place] for place in range(len(configs))]

    def check(self, config: Config) -> Failure | None:
        failure = self._bench.check(config)
        if failure and self._retries(config, failure):
            failure = self._bench.check(config)
        if failure:
            self._recover(config, failure)
        return failure

    def check_reads(self, config: Config) -> Failure | Unchecked | None:
        """None if it was seen to stay inside its buffers. `Unchecked` says why nothing could tell."""
        reads = StrayReads(self._worker, self.request, self.setup.baseline, self._bench.cold_deadline_s)
        verdict = reads.check(config)
        if self._rig.link.loss:
            self._restart()
        return verdict

    def clock_note(self) -> str | None:
        notes, connection = [self._rig.clock.note], self._worker.connection
        if connection and (connection.gpu.is_throttled or connection.throttled_at_s >= self._began_s):
            notes.append(f"the GPU was throttled during the search ({connection.last_throttled})")
        return "; ".join(filter(None, notes)) or None

    def close(self) -> None:
        self._builds.close()
        self._scope.close()
        if self._bench.has_overrun:
            self._rig.link.end()

    def _prepare(self) -> None:
        self._worker.despite_a_loss(self._set_up_bench)

    def _set_up_bench(self) -> None:
        while True:
            self._rig = self._worker.revived()
            self._scope = Scope(self._rig.link)
            try:
                with ExitStack() as unless_prepared:
                    unless_prepared.push(self._scope)
                    uploads = self._worker.uploads
                    self._bench = Bench(
                        self._rig,
                        uploads,
                        self._scope,
                        self.request,
                        self._builds,
                        self._known_inputs,
                        self._varied,
                    )
                    unless_prepared.pop_all()
                    return
            except ProbeFailed:
                self._rig.link.end()
            except GeneratedDataFailed:
                self._varied = Varied(self._varied - 1)
                self._rig.link.end()
            except DeviceError as error:
                if error.failure.kind not in _FATAL:
                    raise
                advice = ". Are its buffers large enough, and does it need a `local` size?"
                is_crash = error.failure.kind == "crash"
                raise TunerError(f"the baseline itself failed: {error}{advice * is_crash}") from error

    def _retries(self, config: Config, failure: Failure) -> bool:
        """What has run before is hardly to blame for a lost connection, nor the baseline for any loss."""
        connection = self._worker.connection
        is_cut_off = config in self._have_run and connection is not None and connection.is_lost
        if not (is_cut_off or config == self.setup.baseline) or failure.kind == "wrong":
            return False
        self._restart()
        return True

    def _recover(self, config: Config, failure: Failure) -> None:
        if failure.kind in _FATAL:
            self._on_loss(config, failure)
        if self._rig.link.loss or (failure.kind == "wrong" and self._bench.has_overrun):
            self._restart()

    def _restart(self) -> None:
        self._rig.link.end()
        self._scope.close()
        spent = self._spent_by_the_dead + self._bench.spent
        self._prepare()
        self._spent_by_the_dead = spent
