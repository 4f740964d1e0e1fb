"""Times every size of a launch, in the form that a search can be replayed on."""

import random

from tuner.measure.landscape import Landscape
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.sizes import Size
from tuner.model.trial import Failure
from tuner.search.evaluator import Evaluator
from tuner.search.grid import Grid, tidy_sizes
from tuner.support.errors import TunerError

SAMPLES = 7
HOPELESS_SAMPLES = 2
"""For a size over twice the best."""


def record_landscape(
    evaluator: Evaluator, launch: Launch, device: Device, grid: Grid, also: tuple[Size | None, ...] = (None,)
) -> Landscape:
    """Every size that the search could reach in the first variant, and those in `also`."""
    axes = len(grid.global_size)
    sizes = [*also, *(tuple(row[:axes]) for row in tidy_sizes(grid).tolist())]
    points: dict[Size | None, list[float]] = {lws: [] for lws in sizes}
    shuffler = random.Random(0)
    # One sample of each per pass, in a new order, so that a drifting clock favours none.
    for done in range(SAMPLES):
        best_ns = min((min(samples) for samples in points.values() if samples), default=0.0)
        wanted = [lws for lws in points if done < HOPELESS_SAMPLES or min(points[lws]) <= 2 * best_ns]
        for lws in shuffler.sample(wanted, len(wanted)):
            (sample,) = evaluator.time([launch.at(lws)])
            if isinstance(sample, Failure):
                del points[lws]
            else:
                points[lws].append(sample)
    if not points:
        raise TunerError("no size could be launched")
    return Landscape(
        name=launch.config_id,
        kernel=launch.kernel,
        device_name=device.id.name,
        compute_units=device.id.compute_units,
        max_work_item_sizes=device.max_work_item_sizes,
        max_work_group_size=grid.limits.max_items,
        preferred_multiple=grid.limits.preferred_multiple,
        global_size=grid.global_size,
        points={lws: tuple(samples) for lws, samples in points.items()},
    )
