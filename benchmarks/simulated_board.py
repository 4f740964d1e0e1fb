"""A stand-in for a board: it answers with recorded timings, and sleeps for as long as a slow board would."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from benchmarks.replay_timer import ReplayTimer, nearest_listed, space_of
from tuner.measure.landscape import Landscape, read_landscapes
from tuner.measure.task import MeasureTask, Setup, Spent
from tuner.model.config import Config
from tuner.model.device import Device, DeviceId

DEVICE = Device(
    DeviceId("simulated board"), "gpu", "", "", "", 256, (1024, 1024, 64), 0, 0, 0, False, False, ()
)


class SimulatedTimer(ReplayTimer):
    samples_per_trip = 1

    def __init__(self, landscape: Landscape, launch_s: float) -> None:
        super().__init__(landscape, seed=0)
        space = space_of(landscape)
        self.setup = Setup(space.grid, space.baseline, None)
        self._recorded, self._launch_s = landscape, launch_s

    @property
    def spent(self) -> Spent:
        return Spent(self.launches)

    def sample(self, config: Config) -> float:
        time.sleep(self._launch_s)
        return super().sample(Config(nearest_listed(self._recorded, config.lws)))

    def clock_note(self) -> None:
        return None


class SimulatedBoard:
    """Takes the place of `tuner.measure.worker.Worker`. A launch's code is its place in the recording."""

    board = None

    def __init__(self, recording: Path, launch_s: float, _wanted: str | None) -> None:
        self.device, self.index = DEVICE, os.getpid()
        self._landscapes, self._launch_s = read_landscapes(recording), launch_s

    @contextmanager
    def evaluator(self, task: MeasureTask, _on_loss: object = None) -> Iterator[SimulatedTimer]:
        yield SimulatedTimer(self._landscapes[int(task.launch.code)], self._launch_s)

    def query(self, *_: object) -> NoReturn:
        raise NotImplementedError("a recording has no compiler to ask")

    def cool_down(self) -> None:
        """It does not heat up."""

    def close(self) -> None:
        """There is no process to end."""
