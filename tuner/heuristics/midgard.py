"""Midgard: Mali-T600 to T880. It has no warps, and its drivers prefer multiples of 4."""

from collections.abc import Iterator
from math import inf, prod

from tuner.heuristics import by_pattern, mali
from tuner.heuristics.rules import Proposal, Subject, plausible_sizes
from tuner.model.sizes import Limits, Size, is_legal
from tuner.model.target import Target

_WARP = 4

tiles = mali.tiles


def typical_limits(target: Target) -> Limits:
    return Limits(256, (256, 256, 256), preferred_multiple=_WARP, compute_units=4, edges="pad")


def sizes(target: Target, subject: Subject, limits: Limits) -> Iterator[Proposal]:
    yield from mali.by_kernel_type(subject)
    default = (128, 1, 1)[: len(subject.global_size)]
    proposals = list(mali.advised(subject, limits, _WARP))
    # Arm's library drops this size where it does not fit, and never shrinks it.
    fits = subject.global_size[0] >= 128 and is_legal(default, subject.global_size, limits)
    if fits and default in (subject.allowed or (default,)):
        is_unfit = _runs_across_memory(default, subject, limits)
        proposals.insert(1 if is_unfit else 0, Proposal(default, "acl-midgard-default", "published"))
    yield from proposals
    yield Proposal(None, "acl-driver-default", "published")


def _runs_across_memory(row: Size, subject: Subject, limits: Limits) -> bool:
    """A long row does not suit a kernel whose first axis jumps through memory."""
    if subject.pattern is None:
        return False
    time_ns = by_pattern.cost_model(subject, limits, mali.hardware(_WARP, limits)).time_ns
    rivals = [lws for lws in plausible_sizes(subject, limits, row[0]) if prod(lws) <= row[0]]
    return time_ns(row) > by_pattern.CLEAR_GAIN * min(map(time_ns, rivals), default=inf)
