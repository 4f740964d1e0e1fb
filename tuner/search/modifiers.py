"""Which of Mali's batch modifiers are tried, and at which candidates.

The values are reasoned, not measured: we have no Mali.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.model.batch_modifier import BatchUnit
from tuner.model.trial import Candidate
from tuner.search.allowances import Allowance
from tuner.search.corrected_samples import CorrectedSamples
from tuner.search.problem import Problem

_STEPS: dict[BatchUnit, tuple[int, ...]] = {"doublings": (1, 2, 3), "groups": (1, 2, 4, 8, 16)}
"""Doublings go as far as ACL means its own search to. Nothing tells the batch that groups are added to, so
those steps grow."""


def values_to_try(unit: BatchUnit | None) -> list[int]:
    return [sign * step for step in (_STEPS[unit] if unit else ()) for sign in (1, -1)]


def planned_samples(unit: BatchUnit | None, allowance: Allowance) -> int:
    return len(values_to_try(unit)) * allowance.modified_sizes + allowance.finalists


def modified_candidates(
    problem: Problem, allowance: Allowance, samples: CorrectedSamples, ranked: Sequence[Candidate]
) -> Iterator[list[Candidate]]:
    """Every value at each of the fastest, and then the best value at the next ones.

    `ranked` are without a modifier, fastest first. Each list must be timed before the next is asked for.
    """
    if problem.is_baseline_settled:
        ranked = [each for each in ranked if each.variant != problem.baseline.variant]
    leaders, others = ranked[: allowance.modified_sizes], ranked[allowance.modified_sizes :]
    for leader in leaders:
        # A value that failed at one size might cost a hang at each.
        lost = (*samples.failures, *problem.excluded)
        failed = {each.batch_modifier for each in lost if each.unmodified not in samples.failures}
        values = [value for value in values_to_try(problem.batch_unit) if value not in failed]
        yield [replace(leader, batch_modifier=value) for value in values]
    times_ns = samples.times_ns
    ratios = {
        each: time_ns / times_ns[each.unmodified]
        for each, time_ns in times_ns.items()
        if each.batch_modifier and each != problem.baseline and each.unmodified in times_ns
    }
    if ratios and ratios[best := min(ratios, key=ratios.__getitem__)] < 1:
        # A batch is counted in groups, so a size that lost without the value may win with it.
        yield [replace(each, batch_modifier=best.batch_modifier) for each in others[: allowance.finalists]]
