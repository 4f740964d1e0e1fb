"""What a search may ask of a device, and the one loop that carries its requests there."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from tuner.model.config import Config
from tuner.model.trial import Failure, Unchecked
from tuner.search.grid import Grid

MIN_TIME_NS = 1.0
"""A coarse clock can read 0, which has no logarithm, so a shorter sample counts as this."""

_Result = TypeVar("_Result")


class Evaluator(Protocol):
    """Times and checks configs, on a device or on a recording of one. It decides nothing."""

    def prefetch(self, configs: Sequence[Config]) -> None:
        """A hint that these will be timed next, so that they can be built side by side."""

    def build(self, config: Config) -> Grid | Failure:
        """Its global size, and its own kernel's limits. Nothing is launched."""

    def time(self, configs: Sequence[Config]) -> list[float | Failure]:
        """The nanoseconds of one launch of each, in that order and in one round trip to the device.

        A config that fails is not launched again: its later places repeat the failure.
        """

    def check(self, config: Config) -> Failure | None:
        """Why its outputs cannot be trusted, or None if they match the baseline's."""

    def check_reads(self, config: Config) -> Failure | Unchecked | None:
        """None if it was seen to read nothing past its buffers, which no output need show."""


@dataclass(frozen=True)
class Prefetch:
    configs: Sequence[Config]


@dataclass(frozen=True)
class Build:
    config: Config


@dataclass(frozen=True)
class Time:
    configs: Sequence[Config]


@dataclass(frozen=True)
class Check:
    config: Config


@dataclass(frozen=True)
class CheckReads:
    config: Config


Request = Prefetch | Build | Time | Check | CheckReads
"""Each is answered as `Evaluator`'s method of that name would answer it."""
Steps = Generator[Request, Any, _Result]
"""A phase of a search. It yields a request, is sent the answer, and at last returns its result."""


class AskAndTell(Generic[_Result]):
    """Work that needs a device, held still between requests. The caller decides when and where each runs."""

    result: _Result
    """Set once `ask` gives None."""

    def __init__(self, steps: Steps[_Result]) -> None:
        self._steps = steps
        self._request: Request | None = None
        self._advance(None)

    def ask(self) -> Request | None:
        """The same request until it is answered, and None at the end."""
        return self._request

    def tell(self, answer: object) -> None:
        assert self._request is not None, "nothing was asked"
        self._advance(answer)

    def _advance(self, answer: object) -> None:
        try:
            self._request = self._steps.send(answer)
        except StopIteration as end:
            self._request, self.result = None, end.value


def run(work: AskAndTell[_Result], evaluator: Evaluator) -> _Result:
    while request := work.ask():
        work.tell(evaluate(request, evaluator))
    return work.result


def evaluate(request: Request, evaluator: Evaluator) -> object:
    match request:
        case Prefetch(configs):
            evaluator.prefetch(configs)
            return None
        case Build(config):
            return evaluator.build(config)
        case Time(configs):
            return evaluator.time(configs)
        case Check(config):
            return evaluator.check(config)
        case CheckReads(config):
            return evaluator.check_reads(config)


def one_by_one(
    sample: Callable[[Config], float | Failure], configs: Sequence[Config]
) -> list[float | Failure]:
    """`Evaluator.time`, where there are no round trips to save."""
    latest: dict[Config, float | Failure] = {}
    results = []
    for config in configs:
        if not isinstance(latest.get(config), Failure):
            latest[config] = sample(config)
        results.append(latest[config])
    return results
