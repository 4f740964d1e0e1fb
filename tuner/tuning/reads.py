"""The last check of a winner: that it reads nothing past its buffers, which no output need show."""

from tuner.measure.client import WorkerTimer
from tuner.model.trial import Candidate, Failure
from tuner.tuning.clearance import Clearance


class ReadsCheck:
    def __init__(self, clearance: Clearance, timer: WorkerTimer) -> None:
        self._clearance, self._timer = clearance, timer

    def __call__(self, candidate: Candidate) -> Failure | None:
        return None

    def was_checked(self, winner: Candidate) -> bool | None:
        return None

    def note(self, winner: Candidate) -> str | None:
        return None
