"""One plain timer that judges finished tunings, and has no part in the search."""

import random
from collections.abc import Iterable
from statistics import mean

from tuner.measure.bench import Bench
from tuner.measure.rig import Rig
from tuner.model.launch import Launch
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError


def time_again(
    rig: Rig, launch: Launch, candidates: Iterable[Candidate], rounds: int
) -> dict[Candidate, float]:
    """The mean of the middle half of each candidate's samples, taken in shuffled rounds, in nanoseconds."""
    bench, shuffler = Bench(rig, launch), random.Random(0)
    samples: dict[Candidate, list[float]] = {candidate: [] for candidate in candidates}
    for _ in range(rounds):
        for candidate in shuffler.sample(list(samples), len(samples)):
            sample = bench.sample(candidate)
            if isinstance(sample, Failure):
                raise TunerError(f"{launch.config_id}, {candidate}: {sample.reason}")
            samples[candidate].append(sample)
    quarter = rounds // 4
    return {
        candidate: mean(sorted(times)[quarter : rounds - quarter]) for candidate, times in samples.items()
    }
