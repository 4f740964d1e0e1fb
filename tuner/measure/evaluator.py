"""Times and checks the configs of one launch, and survives hangs, crashes and lost contexts."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from statistics import median

from tuner.measure.builds import Builders, Builds
from tuner.measure.checks import OutputChecker
from tuner.measure.context import DeviceContext, DeviceError, Scope
from tuner.measure.kernels import KEPT_LATEST, BuiltKernel
from tuner.measure.preparation import DataLimits, PreparedLaunch, UnsafeData
from tuner.measure.stray_reads import StrayReads
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask, Spent
from tuner.measure.uploads import Uploads
from tuner.model.config import Config
from tuner.model.trial import Failure, Unchecked
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

_FATAL = ("timeout", "crash")
_MOST_SAMPLES_PER_TRIP = 10
_SAMPLE_OVERHEAD_S = 0.0003
"""About what the host spends on choosing and recording one."""


class DeviceEvaluator:
    """The search's `Evaluator` on a device."""

    def __init__(
        self,
        supervisor: Supervisor,
        task: MeasureTask,
        shared_builders: Builders | None,
        on_loss: Callable[[Config, Failure], None],
        data_limits: DataLimits | None = None,
    ) -> None:
        self._supervisor, self.task, self._on_loss = supervisor, task, on_loss
        self._data_limits = data_limits or DataLimits()
        self._have_run: set[Config] = set()
        self._spent_in_earlier_runners = Spent()
        self._builds = Builds(task, supervisor, shared_builders)
        self._began_s = time.monotonic()
        self._scope, self._prepared = supervisor.retry_if_disconnected(self._prepare)
        self.setup = self._prepared.setup

    @property
    def spent(self) -> Spent:
        return self._spent_in_earlier_runners + self._prepared.spent + Spent(build_s=self._builds.waited_s)

    @property
    def mean_build_s(self) -> float:
        """Of this launch's builds, or of earlier ones if it found its programs built."""
        context = self._prepared.context
        if builders_s := self._builds.builders.mean_s:
            return builders_s
        if builds := context.builds - self._prepared.earlier_builds:
            return self._prepared.spent.build_s / builds
        return context.build_s / max(1, context.builds)

    @property
    def median_load_s(self) -> float:
        """Of the latest binaries, or 0 if all was built from source."""
        return median(self._prepared.context.load_times_s or [0.0])

    @property
    def samples_per_trip(self) -> int:
        """As many as take about as long as the wait for the link."""
        wait_s = self._supervisor.connection.round_trip_s if self._supervisor.connection else 0
        return min(_MOST_SAMPLES_PER_TRIP, 1 + int(wait_s / (self.setup.launch_s + _SAMPLE_OVERHEAD_S)))

    def prefetch(self, configs: Sequence[Config]) -> None:
        self._builds.expect(configs)

    def build(self, config: Config) -> Grid | Failure:
        """With its own kernel's limits, such as a required size. That may take a build, but no launch."""
        self._prepared.kernels.trim()
        try:
            return self._prepared.kernels.grid_for(config)
        except DeviceError as error:
            self._recover(config, error.failure)
            return error.failure

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        results: dict[int, float | Failure] = {}
        may_retry = True
        self.prefetch(configs)
        while places := [place for place in range(len(configs)) if place not in results]:
            for number, result in self._time_once([configs[place] for place in places]).items():
                config = configs[places[number]]
                if not isinstance(result, Failure):
                    results[places[number]] = result
                    self._have_run.add(config)
                elif may_retry and self._deserves_retry(config, result):
                    may_retry = False
                    self._restart()
                else:
                    self._recover(config, result)
                    same = (place for place in places if configs[place] == config)
                    results |= {place: result for place in same if place not in results}
        return [results[place] for place in range(len(configs))]

    def check(self, config: Config) -> Failure | None:
        failure = self._check_once(config)
        if failure and self._deserves_retry(config, failure):
            self._restart()
            failure = self._check_once(config)
        if failure:
            self._recover(config, failure)
        return failure

    def check_reads(self, config: Config) -> Failure | Unchecked | None:
        """None if it was seen to stay inside its buffers. `Unchecked` says why nothing could tell."""
        deadline_s = self._prepared.runner.cold_deadline_s
        verdict = StrayReads(self._supervisor, self.task, self.setup.baseline, deadline_s).check(config)
        if self._prepared.context.link.loss:
            self._restart()
        return verdict

    def clock_note(self) -> str | None:
        notes, connection = [self._prepared.context.clock.note], self._supervisor.connection
        if connection and (connection.gpu.is_throttled or connection.throttled_at_s >= self._began_s):
            notes.append(f"the GPU was throttled during the search ({connection.last_throttled})")
        return "; ".join(filter(None, notes)) or None

    def close(self) -> None:
        self._builds.close()
        self._scope.close()
        if self._prepared.has_overrun:
            self._prepared.context.link.end()

    def _time_once(self, configs: Sequence[Config]) -> dict[int, float | Failure]:
        """By place, what one round trip tells. It takes no more kernels than the cache keeps."""
        prepared = self._prepared
        prepared.kernels.trim()
        launches: list[tuple[Config, BuiltKernel]] = []
        for place, config in enumerate(configs):
            try:
                launches.append((config, prepared.kernels.kernel_for(config)))
            except DeviceError as error:
                return {place: error.failure}
            if len({kernel for _, kernel in launches}) >= KEPT_LATEST:
                break
        self._builds.wait_before_timing(prepared.context)
        return prepared.runner.samples(launches)

    def _check_once(self, config: Config) -> Failure | None:
        prepared = self._prepared
        prepared.kernels.trim()
        prepared.runner.forget_timing_state()
        try:
            return self._checker(config, prepared.kernels.kernel_for(config)).run()
        except DeviceError as error:
            return error.failure

    def _checker(self, config: Config, kernel: BuiltKernel) -> OutputChecker:
        return OutputChecker(self._prepared, config, kernel)

    def _open(self) -> tuple[DeviceContext, Uploads]:
        return self._supervisor.live_context(), self._supervisor.uploads

    def _prepare(self) -> tuple[Scope, PreparedLaunch]:
        while True:
            context, uploads = self._open()
            try:
                with ExitStack() as unless_prepared:
                    scope = unless_prepared.enter_context(Scope(context.link))
                    prepared = PreparedLaunch(
                        context, uploads, scope, self.task, self._builds, self._data_limits
                    )
                    unless_prepared.pop_all()
                    return scope, prepared
            except UnsafeData:
                context.link.end()
            except DeviceError as error:
                if error.failure.kind not in _FATAL:
                    raise
                advice = ". Are its buffers large enough, and does it need a `local` size?"
                is_crash = error.failure.kind == "crash"
                raise TunerError(f"the baseline itself failed: {error}{advice * is_crash}") from error

    def _deserves_retry(self, config: Config, failure: Failure) -> bool:
        """What has run before is hardly to blame for a lost connection, nor the baseline for any loss."""
        connection = self._supervisor.connection
        is_cut_off = config in self._have_run and connection is not None and connection.is_lost
        return (is_cut_off or config == self.setup.baseline) and failure.kind != "wrong"

    def _recover(self, config: Config, failure: Failure) -> None:
        if failure.kind in _FATAL:
            self._on_loss(config, failure)
        if self._prepared.context.link.loss or (failure.kind == "wrong" and self._prepared.has_overrun):
            self._restart()

    def _restart(self) -> None:
        self._prepared.context.link.end()
        self._scope.close()
        spent = self._prepared.spent
        self._scope, self._prepared = self._supervisor.retry_if_disconnected(self._prepare)
        self._spent_in_earlier_runners += spent
