"""The Optuna sampler that models how a device's speed follows the local size."""

import numpy as np
from optuna import Study
from optuna.samplers import BaseSampler

from tuner.model.trial import Candidate
from tuner.search.features import describe
from tuner.search.hazards import safety
from tuner.search.history import History
from tuner.search.model import SpeedModel, expected_gain
from tuner.search.opening import hints
from tuner.search.problem import Problem
from tuner.search.sampler import SpaceSampler
from tuner.search.shortlist import SHORTLIST, shortlist
from tuner.search.space import Floats, Mask, Rows, Space

_SHORTLIST_PER_VARIANT = 120
"""However many variants there are, each keeps about a dozen sizes in every octave of group size."""
_MIN_SIZES = 18
"""With fewer timed, the model is too sure of itself to be allowed to end the search."""
_PLATEAU_SPEED = 0.97
"""A size this close to the best is as good, given the noise of single samples."""
_PLATEAU_SHARE = 0.85
"""Where this share of the sizes is that close to the best, the size does not matter."""
_GAIN_PER_NOISE = 0.1
"""A promise under this share of the noise is not followed: a short run-off could not tell if it was kept."""
_BOLDNESS = 1.2
"""The model's spreads are widened by this, since its figures come from one card."""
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
"""Hints and probes bypass the model, so they are dropped below this safety. One like refusal leaves 0.4."""
_RISKY = 0.1
"""Below this safety, a size's promise counts for less as a reason to go on."""
_MIN_SPEED = 0.02
"""The model can predict a speed of 0 or less, which would turn the order of gains upside down."""
_PROMISING = 0.7
"""A size that is predicted to be slower than this hides nothing of use, even if its sample is an outlier."""
_SUSPECT = 1.3
"""A sample this much slower than predicted may have been delayed."""
_SUSPECT_SPREADS = 1.5
"""It must also miss by this many of the model's spreads, or a rough landscape would make all suspects."""
_MOST_UNSEEN_PICKS = 4
"""With more in one round trip, the search ends before the model has had its say."""
_CROWDING = 4
"""The power of its likeness to a pick that is not yet timed, by which a size's promise is cut."""
_EXPECTED_SPEEDS = (0.05, 1.02)
"""Predictions for the run-off are held to these: a time must be positive, and not far below any seen."""


class ModelSampler(SpaceSampler):
    """Times the hints, then whichever size promises the most gain for the device time that it will take.

    It has no randomness of its own, and stops once no size promises `min_gain`.
    """

    def __init__(
        self,
        problem: Problem,
        min_gain: float = 0.0,
        seed: int = 0,
        independent_sampler: BaseSampler | None = None,
    ) -> None:
        opening = hints(problem)
        grids = problem.grids
        each = max(SHORTLIST // len(grids), _SHORTLIST_PER_VARIANT)
        sizes = {
            variant: shortlist(
                grid, each, [c.lws for c in (problem.baseline, *opening) if c.lws and c.variant == variant]
            )
            for variant, grid in grids.items()
        }
        super().__init__(Space.of(problem, sizes), seed, independent_sampler)
        self._min_gain = min_gain
        self._at_once = min(problem.samples_per_trip, _MOST_UNSEEN_PICKS)
        self._model = SpeedModel([describe(sizes[v], grid) for v, grid in grids.items()], self.space.variants)
        rows = (self.space.nearest(hint, self.parameters.every_row) for hint in opening if len(self.space))
        self._opening = list(dict.fromkeys(rows))
        self._fitted: tuple[int, float, Floats] | None = None
        """The revision of the history, and what `_fit` returns for it."""
        self._chosen: tuple[int, Mask, tuple[int, float]] | None = None
        """The revision and rows of the last choice, which `has_next` and the trial after it both need."""

    def has_next(self, study: Study) -> bool:
        free, history = self._free_rows(study), self._history
        if not free.any():
            return False
        # What has been ruled out would pass for a plateau, or for a leader of long standing.
        contenders = history.may_win[list(history.costs)]
        if contenders.sum() < _MIN_SIZES or (gain := self._choice(history, free)[1]) == np.inf:
            return True
        speeds = self._fit(history)[1][contenders]
        if np.count_nonzero(speeds > _PLATEAU_SPEED) / len(speeds) > _PLATEAU_SHARE:
            return False
        stalled = len(speeds) - int(np.argmax(speeds * _PROGRESS >= 1))
        worth = max(self._min_gain, _GAIN_PER_NOISE * history.noise)
        return gain >= worth * (1 + (stalled / _PATIENCE) ** _IMPATIENCE)

    def picks_ahead(self, study: Study) -> int:
        free = self._free_rows(study)
        if self._history.failures:
            return 0
        unseen = min(self._at_once, int(np.count_nonzero(free))) if self._at_once > 1 else 0
        return max(int(np.count_nonzero(free[self._opening])), unseen)

    def suspects(self, study: Study) -> list[Candidate]:
        history = self._read(study)
        if len(history.costs) < _INFORMED:
            return []
        _, speeds = self._fit(history)
        means, spreads = self._model.cross_check(speeds)
        odd = (
            (means > _PROMISING) & (means > _SUSPECT * speeds) & (means > speeds + _SUSPECT_SPREADS * spreads)
        )
        places = sorted(odd.nonzero()[0].tolist(), key=lambda place: -means[place])
        return [self.space[self._model.rows[place]] for place in places]

    def expectations(self, study: Study) -> dict[Candidate, tuple[float, float]]:
        history = self._read(study)
        if not history.costs:
            return {}
        best_ns, speeds = self._fit(history)
        speeds, spreads = self._model.cross_check(speeds)
        speeds = np.clip(speeds, *_EXPECTED_SPEEDS)
        expected = zip((best_ns / speeds).tolist(), (spreads / speeds).tolist(), strict=True)
        return {self.space[row]: pair for row, pair in zip(history.costs, expected, strict=True)}

    def _pick(self, history: History, among: Mask, number: int) -> int:
        return self._choice(history, among)[0]

    def _fit(self, history: History) -> tuple[float, Floats]:
        """Brings the model up to date. Returns the best time that may win, and the timed rows' speeds."""
        if self._fitted is None or self._fitted[0] != history.revision:
            self._model.fit(list(history.costs), history.noise)
            times, may_win = history.times(), history.may_win[self._model.rows]
            best = float((times[may_win] if may_win.any() else times).min())
            self._fitted = history.revision, best, best / times
        return self._fitted[1:]

    def _choice(self, history: History, among: Mask) -> tuple[int, float]:
        last = self._chosen
        if last is None or last[0] != history.revision or not np.array_equal(last[1], among):
            last = self._chosen = history.revision, among, self._choose(history, among)
        return last[2]

    def _choose(self, history: History, among: Mask) -> tuple[int, float]:
        """The next row to time, and the share of the best speed that it is expected to add."""
        timed = np.fromiter(history.costs, dtype=np.intp)
        safe = safety(self.space, history.failures, timed)
        allowed = among & (safe > _SAFE)
        if (hint := next((row for row in self._opening if allowed[row]), None)) is not None:
            return hint, np.inf
        # They were picked for the same round trip, so what lies beside them would tell little more.
        unseen = np.flatnonzero(history.untried & ~among) if self._at_once > 1 else timed[:0]
        room = np.prod([1 - self._model.likeness(row) ** _CROWDING for row in unseen], axis=0)
        if not (contenders := history.may_win[timed]).any():
            return _best(room * safe * np.exp(self._model.prior), among), np.inf
        _, speeds = self._fit(history)
        mean, spread = self._model.predict(speeds)
        due = self._descent(timed, speeds)
        if due is not None and not due[unseen].any() and (probes := allowed & due).any():
            return _best(mean + spread, probes), np.inf
        gains = expected_gain(mean - mean[timed[contenders]].max(), _BOLDNESS * spread)
        row = _best(room * gains * safe * np.maximum(np.minimum(mean, 1), _MIN_SPEED), among)
        return row, float(gains[row] * min(1, safe[row] / _RISKY))

    def _descent(self, timed: Rows, speeds: Floats) -> Mask | None:
        """The smaller groups that are due a probe, whatever the model says.

        On a few kernels groups of 3 or 4 items win, and no trend among large groups points to them. On most
        they are tens of times slower, so they are approached in steps, and only while that costs little.
        """
        items, (least, most) = self.space.items, _TINY
        smallest_good = items[timed][speeds >= _DESCENT_SPEED].min()
        # Nothing is due if a group of half that size or less has been tried, and was slow.
        if len(timed) < _INFORMED or 2 * items[timed].min() <= smallest_good:
            return None
        if smallest_good > most:
            step = max(smallest_good // _DESCENT_STEP, most)
            return (items <= step) & (2 * items > step)
        # Tiny groups hold their own, so try one along each axis.
        along: Mask = (self.space.sides == items[:, None]) & ((items >= least) & (items <= most))[:, None]
        return np.asarray(along[:, ~along[timed].any(axis=0)].any(axis=1))


def _best(merits: Floats, among: Mask) -> int:
    return int(np.argmax(np.where(among, merits, -np.inf)))
