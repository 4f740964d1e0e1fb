"""One plain timer that judges finished tunings, and has no part in the search."""

import random
from collections.abc import Iterable
from statistics import mean

from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.launch import Launch
from tuner.model.trial import Failure
from tuner.support.errors import TunerError


def time_again(worker: Worker, launch: Launch, configs: Iterable[Config], rounds: int) -> dict[Config, float]:
    """The mean of the middle half of each config's samples, taken in shuffled rounds, in nanoseconds."""
    shuffler = random.Random(0)
    samples: dict[Config, list[float]] = {config: [] for config in configs}
    order = [each for _ in range(rounds) for each in shuffler.sample(list(samples), len(samples))]
    with worker.evaluator(MeasureTask(launch)) as evaluator:
        for config, sample in zip(order, evaluator.time(order), strict=True):
            if isinstance(sample, Failure):
                raise TunerError(f"{launch.config_id}, {config}: {sample.reason}")
            samples[config].append(sample)
    quarter = rounds // 4
    return {config: mean(sorted(times)[quarter : rounds - quarter]) for config, times in samples.items()}
