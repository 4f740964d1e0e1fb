"""The sampler that models how a device's speed follows the local size."""

from collections.abc import Sequence

import numpy as np

from tuner.model.config import Config, Variant
from tuner.search.grid import Floats, Mask, Rows
from tuner.search.samplers.base import Observations, Sampler
from tuner.search.samplers.candidates import Candidates
from tuner.search.samplers.features import SHORTLIST, describe, shortlist
from tuner.search.samplers.gaussian_process import expected_improvement
from tuner.search.samplers.speed_model import SpeedModel
from tuner.search.samplers.success import success_probability
from tuner.search.space import Space

_SHORTLIST_PER_VARIANT = 120
"""However many variants there are, each keeps about a dozen sizes in every octave of group size."""
_MIN_SIZES = 18
"""With fewer timed, the model is too sure of itself to be allowed to end the search."""
_PLATEAU_SPEED = 0.97
"""A size this close to the best is as good, given the noise of single samples."""
_PLATEAU_SHARE = 0.85
"""Where this share of the sizes is that close to the best, the size does not matter."""
_GAIN_PER_NOISE = 0.1
"""A gain under this share of the noise is not pursued: a few more samples could not show it."""
_EXPLORATION = 1.2
"""The model's deviations are widened by this, since its figures come from one card."""
_PATIENCE = 20
"""After this many sizes without a new leader, twice as much must be promised to go on."""
_IMPATIENCE = 4
"""The power by which that demand grows: hardly at all before then, and steeply after."""
_PROGRESS = 1.005
"""A leader by less than this is probably noise, and does not count as a new one."""
_INFORMED = 8
"""Sizes to time before the best of them, or a prediction, means much."""
_DESCENT_SPEED = 0.65
"""Smaller groups are probed for as long as they reach this share of the best speed."""
_DESCENT_STEP = 4
"""Each probe has this many times fewer items, so that one costs at most about that many launches."""
_TINY = (3, 4)
"""The least and most items of the odd winners in the recordings, where the descent ends."""
_SAFE = 0.3
"""Hints and probes bypass the model, so they need this chance of success. One like refusal leaves 0.4."""
_RISKY = 0.1
"""Below this probability of success, a size's promise counts for less as a reason to go on."""
_MIN_SPEED = 0.02
"""The model can predict a speed of 0 or less, which would turn the order of gains upside down."""
_MOST_UNSEEN_PICKS = 4
"""With more in one round trip, the search ends before the model has had its say."""
_CROWDING = 4
"""The power of its correlation with a pick that is not yet timed, by which a size's promise is cut."""


class SizeSampler(Sampler):
    """Times the hints, then whichever size promises the most gain for the device time that it will take.

    It has no randomness of its own, and stops once no size promises `min_gain`.
    """

    def __init__(
        self,
        space: Space,
        variants: Sequence[Variant],
        hints: Sequence[Config] = (),
        min_gain: float = 0.0,
        samples_per_trip: int = 1,
    ) -> None:
        each, wanted = max(SHORTLIST // len(variants), _SHORTLIST_PER_VARIANT), (space.baseline, *hints)
        sizes = {
            variant: shortlist(
                space.grids[variant], each, [c.lws for c in wanted if c.lws and c.variant == variant]
            )
            for variant in variants
        }
        super().__init__(candidates := Candidates.of(space, sizes))
        self._min_gain, self._at_once = min_gain, min(samples_per_trip, _MOST_UNSEEN_PICKS)
        features = [describe(rows, space.grids[variant]) for variant, rows in sizes.items()]
        self._model = SpeedModel(features, candidates.variants)
        rows = (candidates.nearest(candidates.params_of(hint)) for hint in hints if len(candidates))
        self._hints = list(dict.fromkeys(rows))
        self._chosen: tuple[Observations, int, Mask, tuple[int, float]] | None = None
        """What the last choice was made from, and that choice, which `has_next` and `pick` both need."""

    def has_next(self) -> bool:
        seen = self.seen
        if not seen.untried.any():
            return False
        # What has been ruled out would pass for a plateau, or for a leader of long standing.
        contenders = seen.may_win[list(seen.times)]
        if contenders.sum() < _MIN_SIZES or (gain := self._choice(seen.untried)[1]) == np.inf:
            return True
        speeds = self._speeds()[contenders]
        if np.count_nonzero(speeds > _PLATEAU_SPEED) / len(speeds) > _PLATEAU_SHARE:
            return False
        stalled = len(speeds) - int(np.argmax(speeds * _PROGRESS >= 1))
        worth = max(self._min_gain, _GAIN_PER_NOISE * seen.noise)
        return gain >= worth * (1 + (stalled / _PATIENCE) ** _IMPATIENCE)

    def batch_size(self) -> int:
        untried = self.seen.untried
        return max(int(np.count_nonzero(untried[self._hints])), min(self._at_once, int(untried.sum())))

    def pick(self, among: Mask) -> int:
        return self._choice(among)[0]

    def _speeds(self) -> Floats:
        """Of the timed rows, as shares of the best speed that may win."""
        times, may_win = np.array(list(self.seen.times.values())), self.seen.may_win[list(self.seen.times)]
        return np.asarray(times[may_win].min() / times)

    def _choice(self, among: Mask) -> tuple[int, float]:
        last = self._chosen
        if last is None or last[:2] != (self.seen, self.seen.revision) or not np.array_equal(last[2], among):
            last = self._chosen = self.seen, self.seen.revision, among.copy(), self._choose(among)
        return last[3]

    def _choose(self, among: Mask) -> tuple[int, float]:
        """The next row to time, and the share of the best speed that it is expected to add."""
        seen, timed = self.seen, np.fromiter(self.seen.times, dtype=np.intp)
        success = success_probability(self.candidates, seen.failures, timed)
        allowed = among & (success > _SAFE)
        if (hint := next((row for row in self._hints if allowed[row]), None)) is not None:
            return hint, np.inf
        # They go in the same round trip, so what lies beside them would tell little more.
        room = np.prod([1 - self._model.correlation(row) ** _CROWDING for row in seen.running], axis=0)
        if not (contenders := seen.may_win[timed]).any():
            return _best(room * success * np.exp(self._model.prior), among), np.inf
        speeds = self._speeds()
        mean, deviation = self._model.predict(list(seen.times), speeds, seen.noise)
        due = self._descent(timed, speeds)
        if due is not None and not due[seen.running].any() and (probes := allowed & due).any():
            return _best(mean + deviation, probes), np.inf
        gains = expected_improvement(mean - mean[timed[contenders]].max(), _EXPLORATION * deviation)
        row = _best(room * gains * success * np.maximum(np.minimum(mean, 1), _MIN_SPEED), among)
        return row, float(gains[row] * min(1, success[row] / _RISKY))

    def _descent(self, timed: Rows, speeds: Floats) -> Mask | None:
        """The smaller groups that are due a probe, whatever the model says.

        On a few kernels groups of 3 or 4 items win, and no trend among large groups points to them. On most
        they are tens of times slower, so they are approached in steps, and only while that costs little.
        """
        items, (least, most) = self.candidates.items, _TINY
        smallest_good = items[timed][speeds >= _DESCENT_SPEED].min()
        # Nothing is due if a group of half that size or less has been tried, and was slow.
        if len(timed) < _INFORMED or 2 * items[timed].min() <= smallest_good:
            return None
        if smallest_good > most:
            step = max(smallest_good // _DESCENT_STEP, most)
            return (items <= step) & (2 * items > step)
        # Tiny groups hold their own, so try one along each axis.
        along: Mask = (self.candidates.sides == items[:, None]) & ((items >= least) & (items <= most))[
            :, None
        ]
        return np.asarray(along[:, ~along[timed].any(axis=0)].any(axis=1))


def _best(merits: Floats, among: Mask) -> int:
    return int(np.argmax(np.where(among, merits, -np.inf)))
