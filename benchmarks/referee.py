"""One plain timer that judges finished tunings, and has no part in the search."""

import random
from collections.abc import Iterable
from statistics import mean

from tuner.measure.client import Worker
from tuner.measure.setup import Request
from tuner.model.launch import Launch
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError


def time_again(
    worker: Worker, launch: Launch, candidates: Iterable[Candidate], rounds: int
) -> dict[Candidate, float]:
    """The mean of the middle half of each candidate's samples, taken in shuffled rounds, in nanoseconds."""
    shuffler = random.Random(0)
    samples: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
    order = [each for _ in range(rounds) for each in shuffler.sample(list(samples), len(samples))]
    with worker.timer(Request(launch)) as timer:
        for candidate, sample in zip(order, timer.samples(order), strict=True):
            if isinstance(sample, Failure):
                raise TunerError(f"{launch.config_id}, {candidate}: {sample.reason}")
            samples[candidate].append(sample)
    quarter = rounds // 4
    return {
        candidate: mean(sorted(times)[quarter : rounds - quarter]) for candidate, times in samples.items()
    }
