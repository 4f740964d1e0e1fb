"""The fixed rule that settles a tie between candidates."""

from collections.abc import Mapping

from tuner.model.sizes import three_axes
from tuner.model.trial import Candidate
from tuner.search.problem import Problem
from tuner.search.space import overhangs

_TIE = 1.002
"""The run-off cannot resolve less, so a fixed rule gives the same answer from run to run."""


def break_tie(times_ns: Mapping[Candidate, float], problem: Problem) -> Candidate:
    """The fastest. Ties go to no modifier, the baseline's variant, whole groups, smaller, then wider ones."""

    def preference(candidate: Candidate) -> tuple[int, ...]:
        x, y, z = three_axes(candidate.lws or (0,))
        other_variant = candidate.variant != problem.baseline.variant
        shape = overhangs(candidate, problem), x * y * z, -x, -y
        return abs(candidate.batch_modifier), other_variant, *shape, candidate.variant

    best_ns = min(times_ns.values())
    return min((candidate for candidate in times_ns if times_ns[candidate] <= best_ns * _TIE), key=preference)
