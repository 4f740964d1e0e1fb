"""Measuring as the pipeline sees it: a timer that survives hangs, crashes and lost contexts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

from tuner.measure.process import WorkerLost, WorkerProcess
from tuner.measure.setup import OVERRUN, Request, Setup, Spent
from tuner.model.device import Device, DeviceId
from tuner.model.trial import Candidate, Failure
from tuner.search.problem import one_by_one
from tuner.support.errors import TunerError


class Worker:
    """One device, measured in a process that is reused until it dies."""

    def __init__(self, wanted: str | None = None, preferred: Sequence[DeviceId] = ()) -> None:
        """The arguments are those of `select_device`."""
        self._process, (self.index, self.device, self.skipped) = _start(wanted, preferred)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._process.end()

    @contextmanager
    def timer(
        self, request: Request, on_loss: Callable[[Candidate, Failure], None] = lambda *_: None
    ) -> Iterator["WorkerTimer"]:
        """`on_loss` hears at once of a candidate that cost the process."""
        try:
            yield WorkerTimer(self, request, on_loss)
        finally:
            if self._process.is_alive:
                with suppress(WorkerLost):
                    self._process.call("release")

    def evaluate(self, source: str, options: str, nbytes: int) -> bytes:
        """What one work item of `kernel void ask(global uchar *out)` leaves in a zeroed buffer."""
        if not self._process.is_alive:
            self._process.end()
            self._process, _ = _start(str(self.index))
        answer: bytes = self._process.call("evaluate", source, options, nbytes)
        return answer

    def prepared(self, request: Request) -> tuple[WorkerProcess, Setup]:
        if not self._process.is_alive:
            self._process.end()
            self._process, _ = _start(str(self.index))
        try:
            return self._process, self._process.call("prepare", request)
        except WorkerLost as lost:
            advice = ". Are its buffers large enough, and does it need a `local` size?"
            is_crash = lost.failure.kind == "crash"
            raise TunerError(f"the baseline itself failed: {lost}{advice * is_crash}") from lost
        except TunerError:
            if not self._process.call("is_healthy"):
                self._process.end()
            raise


class WorkerTimer:
    def __init__(
        self, worker: Worker, request: Request, on_loss: Callable[[Candidate, Failure], None]
    ) -> None:
        self._worker, self._request, self._on_loss = worker, request, on_loss
        self._process, self.setup = worker.prepared(request)
        self._spent_by_the_dead = Spent()

    @property
    def spent(self) -> Spent:
        return self._spent_by_the_dead + self._process.spent

    @property
    def launches(self) -> int:
        return self.spent.launches

    def sample(self, candidate: Candidate) -> float | Failure:
        result: float | Failure = self._call("sample", candidate)
        return result

    def samples(self, candidates: Sequence[Candidate]) -> list[float | Failure]:
        return one_by_one(self.sample, candidates)

    def check(self, candidate: Candidate) -> Failure | None:
        result: Failure | None = self._call("check", candidate)
        return result

    def clock_note(self) -> str | None:
        note: str | None = self._process.call("clock_note")
        return note

    def _call(self, name: str, candidate: Candidate) -> Any:
        result = self._try(name, candidate)
        if isinstance(result, Failure) and result.kind != "wrong" and candidate == self.setup.baseline:
            # The baseline has run before, so an earlier size may have damaged the process.
            self._restart()
            result = self._try(name, candidate)
        if isinstance(result, Failure) and result.kind in ("timeout", "crash"):
            self._on_loss(candidate, result)
            self._restart()
        elif isinstance(result, Failure) and OVERRUN in result.reason:
            # It may have written beyond the guard too.
            self._restart()
        return result

    def _try(self, name: str, candidate: Candidate) -> Any:
        try:
            return self._process.call(name, candidate)
        except WorkerLost as lost:
            self._spent_by_the_dead += Spent(launches=1)
            return lost.failure

    def _restart(self) -> None:
        self._process.end()
        self._spent_by_the_dead = self.spent
        self._process, _ = self._worker.prepared(self._request)


def _start(
    wanted: str | None, preferred: Sequence[DeviceId] = ()
) -> tuple[WorkerProcess, tuple[int, Device, list[str]]]:
    process = WorkerProcess()
    try:
        return process, process.call("open", wanted, preferred)
    except WorkerLost as lost:
        process.end()
        raise TunerError(f"opening an OpenCL device failed: {lost}. Try another with --device") from lost
    except TunerError:
        process.end()
        raise
