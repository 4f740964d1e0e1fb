"""The last check of a winner: that it reads nothing past its buffers, which no output need show."""

from tuner.measure.client import WorkerTimer
from tuner.measure.stray_reads import Unseen
from tuner.model.trial import Candidate, Failure
from tuner.tuning.clearance import Clearance


class ReadsCheck:
    """A new size for a proved kernel needs none: its work items do just what they did."""

    def __init__(self, clearance: Clearance, timer: WorkerTimer) -> None:
        self._clearance, self._timer = clearance, timer
        self._passed: dict[Candidate, Unseen | None] = {}

    def __call__(self, candidate: Candidate) -> Failure | None:
        if self._clearance.launch.is_bundled or candidate == self._timer.setup.baseline:
            return None
        if candidate.variant == 0 and self._clearance.is_proved:
            return None
        if isinstance(verdict := self._timer.check_reads(candidate), Failure):
            return verdict
        self._passed[candidate] = verdict
        return None

    def check_if_chosen_by_us(self, winner: Candidate) -> None:
        """No program has ever run a baseline that the restrictions picked."""
        choices = self._clearance.launch.choices
        if winner == self._timer.setup.baseline and choices and choices.baseline_note:
            verdict = self._timer.check_reads(winner)
            self._passed[winner] = Unseen(verdict.reason) if isinstance(verdict, Failure) else verdict

    def was_checked(self, winner: Candidate) -> bool | None:
        return self._passed[winner] is None if winner in self._passed else None

    def note(self, winner: Candidate) -> str | None:
        unseen = self._passed.get(winner)
        return f"it was not checked for reads past its buffers: {unseen.reason}" if unseen else None
