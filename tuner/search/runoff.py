"""Spends repeated samples on the few candidates that could be the fastest.

Noise is taken to be a narrow bell with, now and then, a delay on top. So one slow sample does not sink a
candidate, and one fast sample says more than one slow one. How wide the bell is and how often delays come is
learned from the samples.
"""

from collections.abc import Callable, Mapping, Sequence
from heapq import nsmallest
from itertools import chain, cycle, islice, product

import numpy as np

from tuner.model.trial import Candidate
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.space import Floats

_BELLS = (0.002, 0.005, 0.012, 0.03, 0.08, 0.2)
"""The widths that are considered, from a locked GPU's to a busy CPU's, each about 2.5 times the last."""
_DELAYED_SHARES = (0.04, 0.25)
"""The shares of samples with a delay that are considered: a quiet device's and a busy one's."""
_WIDTHS, _DELAY_RATES = np.array(list(product(_BELLS, _DELAYED_SHARES))).T[:, :, None]
_DELAY = 0.1
"""The median delay, as the log of a ratio."""
_TOO_QUICK = 0.01
"""A sample can also be too quick, if the clock moved unnoticed, but that is this much rarer than a delay."""
_BELL_REACH = 30
"""Widths beyond which the bell is held level, since it would underflow."""
_NEVER_ZERO = 1e-300
"""Added to weights that may all have underflowed, so that they can be divided by."""
_OFFSETS = np.sinh(np.linspace(-3.8, 4.6, 100)) * 0.012
"""The true log times that are considered, relative to the leader's first estimate.

They run from 0.76 to 1.8 times it, and lie 0.1% apart close to it, where the contest is decided.
"""
_STEPS = np.gradient(_OFFSETS)
"""The stretch that each of them stands for."""
_RESOLVED_WIDTHS = np.maximum(_WIDTHS, _STEPS / 2)
"""A narrower bell could fall between two of those times."""
_BELL_HEIGHTS = (1 - _DELAY_RATES) / (_RESOLVED_WIDTHS * np.sqrt(2 * np.pi))
"""The density at each bell's centre."""
_HOPELESS = 1.35
"""A size this much slower than the leader is no finalist: few delays are as long."""
_HOPELESS_SPREADS = 4
"""That limit widens by this many spreads of the noise, two for each of the two samples."""
_DOUBT = 1.05
"""A prediction earns a place in the final as a sample this much slower would."""
_VAGUE = 0.15
"""The spread of the prior where no model speaks: wide enough to cover the finalists."""
_MIN_PRIOR_SPREAD = 0.02
"""However sure the model is, a few samples must be able to overrule it."""
_PRIOR_FREEDOM = 3
"""Of Student's t. The tails are heavy, since the odd winner is just the size that others did not foretell."""
_MIN_GAIN = 0.0006
"""A rival that is expected to gain less on the leader is not worth a launch."""
_RISE = 4
"""Among many equals some rival always looks a little better, so by the end that bar is this much higher."""
_RIVALS_DELAYS = 0.5
"""The share of a rival's delays that is held against it, since they may have been bad luck."""
_LEADER_SAMPLES = 2
"""A second one shows whether the first was an outlier, and if so earns more."""
_LEADER_SAMPLES_PER_DELAY = 60
"""More of them for each unit of the mean delay, since a leader may owe its place to luck."""
_COUNTED_DELAYS = (0.04, 0.3)
"""Shorter ones are ordinary noise, and longer ones count as no longer."""
_SHARED_SAMPLES = 3
"""Delays are mostly the device's doing, so each finalist is given this many samples of the average."""


def pick_finalists(
    samples: CorrectedSamples,
    candidates: Sequence[Candidate],
    expected: Mapping[Candidate, tuple[float, float]],
    most: int,
) -> list[Candidate]:
    """The fastest, and those whose one slow sample is at odds with what the other sizes suggest."""
    hopes_ns = {candidate: samples.times_ns[candidate] for candidate in candidates}
    cutoff_ns = _HOPELESS * (1 + _HOPELESS_SPREADS * samples.noise) * min(hopes_ns.values())
    for candidate in candidates:
        if candidate in expected and samples.count(candidate) == 1:
            hopes_ns[candidate] = min(hopes_ns[candidate], expected[candidate][0] * _DOUBT)
    return [c for c in nsmallest(most, hopes_ns, key=hopes_ns.__getitem__) if hopes_ns[c] <= cutoff_ns]


def run_off(
    samples: CorrectedSamples,
    finalists: Sequence[Candidate],
    expected: Mapping[Candidate, tuple[float, float]],
    most: int,
    may_go_on: Callable[[], bool],
    at_once: Callable[[], int] = lambda: 1,
) -> dict[Candidate, float]:
    """Each surviving finalist's likely time, after up to `most` more samples of those that might be fastest.

    `expected` holds the time and relative spread that other sizes suggest for a finalist, where known.
    """
    beliefs = _Beliefs(samples, finalists, expected)
    taken = 0
    while taken < most and may_go_on():
        if not (doubted := beliefs.in_doubt(_MIN_GAIN * (1 + _RISE * (taken / most) ** 2))):
            break
        count = min(at_once(), most - taken)
        samples.time(*islice(cycle(doubted), count))
        taken += count
    samples.settle()
    return beliefs.times_ns()


class _Beliefs:
    """A distribution over each finalist's true time."""

    def __init__(
        self,
        samples: CorrectedSamples,
        finalists: Sequence[Candidate],
        expected: Mapping[Candidate, tuple[float, float]],
    ) -> None:
        self._samples, self._finalists = samples, finalists
        self._origin_ns = min(samples.times_ns[candidate] for candidate in finalists)
        centres_ns, spreads = np.array([expected.get(c, (self._origin_ns, _VAGUE)) for c in finalists]).T
        spreads = np.hypot(spreads, _MIN_PRIOR_SPREAD)
        misses = (_OFFSETS - np.log(centres_ns / self._origin_ns)[:, None]) / spreads[:, None]
        self._priors = _STEPS / (1 + misses**2 / _PRIOR_FREEDOM) ** ((_PRIOR_FREEDOM + 1) / 2)
        self._weights = np.empty((len(finalists), len(_WIDTHS), len(_OFFSETS)))
        self._evidence = np.empty((len(finalists), len(_WIDTHS)))
        self._counts = np.zeros(len(finalists), dtype=np.intp)
        self._seen: list[tuple[float, ...]] = [()] * len(finalists)

    def times_ns(self) -> dict[Candidate, float]:
        means = (self._posteriors() * _OFFSETS).sum(axis=1)
        means += self._delays(means)[0]
        times_ns = zip(self._finalists, (self._origin_ns * np.exp(means)).tolist(), strict=True)
        return {candidate: time_ns for candidate, time_ns in times_ns if candidate in self._samples.times_ns}

    def in_doubt(self, min_gain: float) -> list[Candidate]:
        """The leader and the rivals that are likely to gain on it, the one most in need of a sample first."""
        alive = np.array([candidate in self._samples.times_ns for candidate in self._finalists])
        if not alive.any():
            return []
        posteriors = self._posteriors()
        counts = self._counts
        means = (posteriors * _OFFSETS).sum(axis=1)
        delays, usual = self._delays(means)
        leader = int(np.argmin(np.where(alive, means + delays, np.inf)))
        # For each time that a rival may have, by how much the leader is expected to be slower.
        from_the_top = posteriors[leader, ::-1]
        lag = np.cumsum(from_the_top * _OFFSETS[::-1])[::-1] - np.cumsum(from_the_top)[::-1] * _OFFSETS
        lags = np.interp(_OFFSETS + (delays - delays[leader])[:, None] * _RIVALS_DELAYS, _OFFSETS, lag)
        gains = np.where(alive, (posteriors * lags).sum(axis=1) / np.sqrt(counts), -1)
        gains[leader] = -1
        places = [place for place in np.argsort(-gains, kind="stable").tolist() if gains[place] >= min_gain]
        if places:
            places.insert(int(counts[leader] > counts[places[0]]), leader)
        elif counts[leader] < _LEADER_SAMPLES + _LEADER_SAMPLES_PER_DELAY * usual:
            places = [leader]
        return [self._finalists[place] for place in places]

    def _delays(self, means: Floats) -> tuple[Floats, float]:
        """What delays add to a launch of each finalist, and to the average one. Users pay for them."""
        counts = self._counts
        owners = np.repeat(np.arange(len(counts)), counts)
        excess = (
            np.log(np.fromiter(chain.from_iterable(self._seen), np.float64) / self._origin_ns) - means[owners]
        )
        least, most = _COUNTED_DELAYS
        excess = np.where(excess > least, np.minimum(excess, most), 0)
        usual = float(excess.mean())
        return (np.bincount(owners, excess) + _SHARED_SAMPLES * usual) / (counts + _SHARED_SAMPLES), usual

    def _posteriors(self) -> Floats:
        for place, candidate in enumerate(self._finalists):
            if (samples_ns := self._samples.of(candidate)) != self._seen[place]:
                known = len(self._seen[place])
                if not known or samples_ns[:known] != self._seen[place]:
                    known, self._weights[place] = 0, self._priors[place]
                for sample_ns in samples_ns[known:]:
                    self._weights[place] *= _likelihood(np.log(sample_ns / self._origin_ns))
                    self._weights[place] /= self._weights[place].max()
                self._seen[place], self._counts[place] = samples_ns, len(samples_ns)
                self._evidence[place] = self._weights[place].sum(axis=1) + _NEVER_ZERO
        evidence = self._evidence
        fits = np.log(evidence).sum(axis=0)
        mixed = np.einsum("ch,cht->ct", np.exp(fits - fits.max()) / evidence, self._weights) + _NEVER_ZERO
        posteriors: Floats = mixed / mixed.sum(axis=1, keepdims=True)
        return posteriors


def _likelihood(offset: float) -> Floats:
    """The density of a sample, for each kind of noise and each true time."""
    excess = offset - _OFFSETS
    bell = np.exp(-0.5 * np.minimum(np.abs(excess) / _RESOLVED_WIDTHS, _BELL_REACH) ** 2)
    delay = np.where(excess > 0, 1, _TOO_QUICK) * _DELAY / (_DELAY + np.abs(excess)) ** 2
    density: Floats = _BELL_HEIGHTS * bell + _DELAY_RATES * delay
    return density
