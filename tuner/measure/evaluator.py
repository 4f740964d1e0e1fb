"""Times and checks the configs of one launch, and survives hangs, crashes and lost contexts."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from tuner.measure.bench import Bench, GeneratedDataFailed, ProbeFailed
from tuner.measure.builders import Builders
from tuner.measure.builds import Builds
from tuner.measure.context import DeviceError, Scope
from tuner.measure.generated import Varied
from tuner.measure.stray_reads import StrayReads
from tuner.measure.supervisor import Supervisor
from tuner.measure.task import MeasureTask, Spent
from tuner.model.config import Config
from tuner.model.trial import Failure, Unchecked
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

_FATAL = ("timeout", "crash")
_MOST_SAMPLES_PER_TRIP = 10
_SAMPLE_OVERHEAD_S = 0.0003
"""About what the host spends on choosing and recording one."""


class DeviceEvaluator:
    """The search's `Evaluator` on a worker's device."""

    def __init__(
        self,
        supervisor: Supervisor,
        task: MeasureTask,
        builders: Builders | None,
        on_loss: Callable[[Config, Failure], None],
    ) -> None:
        self._supervisor, self.task, self._on_loss = supervisor, task, on_loss
        self._known_inputs: set[tuple[int, int]] = set()
        self._varied = Varied.UNLESS_IT_STEERS
        self._have_run: set[Config] = set()
        self._spent_by_the_dead = Spent()
        self._builds = Builds(task, supervisor, builders)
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
        wait_s = self._supervisor.connection.round_trip_s if self._supervisor.connection else 0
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
        reads = StrayReads(self._supervisor, self.task, self.setup.baseline, self._bench.cold_deadline_s)
        verdict = reads.check(config)
        if self._context.link.loss:
            self._restart()
        return verdict

    def clock_note(self) -> str | None:
        notes, connection = [self._context.clock.note], self._supervisor.connection
        if connection and (connection.gpu.is_throttled or connection.throttled_at_s >= self._began_s):
            notes.append(f"the GPU was throttled during the search ({connection.last_throttled})")
        return "; ".join(filter(None, notes)) or None

    def close(self) -> None:
        self._builds.close()
        self._scope.close()
        if self._bench.has_overrun:
            self._context.link.end()

    def _prepare(self) -> None:
        self._supervisor.retry_if_disconnected(self._set_up_bench)

    def _set_up_bench(self) -> None:
        while True:
            self._context = self._supervisor.live_context()
            self._scope = Scope(self._context.link)
            try:
                with ExitStack() as unless_prepared:
                    unless_prepared.push(self._scope)
                    uploads = self._supervisor.uploads
                    self._bench = Bench(
                        self._context,
                        uploads,
                        self._scope,
                        self.task,
                        self._builds,
                        self._known_inputs,
                        self._varied,
                    )
                    unless_prepared.pop_all()
                    return
            except ProbeFailed:
                self._context.link.end()
            except GeneratedDataFailed:
                self._varied = Varied(self._varied - 1)
                self._context.link.end()
            except DeviceError as error:
                if error.failure.kind not in _FATAL:
                    raise
                advice = ". Are its buffers large enough, and does it need a `local` size?"
                is_crash = error.failure.kind == "crash"
                raise TunerError(f"the baseline itself failed: {error}{advice * is_crash}") from error

    def _retries(self, config: Config, failure: Failure) -> bool:
        """What has run before is hardly to blame for a lost connection, nor the baseline for any loss."""
        connection = self._supervisor.connection
        is_cut_off = config in self._have_run and connection is not None and connection.is_lost
        if not (is_cut_off or config == self.setup.baseline) or failure.kind == "wrong":
            return False
        self._restart()
        return True

    def _recover(self, config: Config, failure: Failure) -> None:
        if failure.kind in _FATAL:
            self._on_loss(config, failure)
        if self._context.link.loss or (failure.kind == "wrong" and self._bench.has_overrun):
            self._restart()

    def _restart(self) -> None:
        self._context.link.end()
        self._scope.close()
        spent = self._spent_by_the_dead + self._bench.spent
        self._prepare()
        self._spent_by_the_dead = spent
