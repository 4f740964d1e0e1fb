"""Which tuned shape lends its size to an untuned one: for a search to start from, or to launch with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import log2, prod

from tuner.model.sizes import Size, carry_over, is_legal
from tuner.table.entry import Entry
from tuner.table.rule import Call, Refusal, why_not

_MOST_SHRINKAGE = 8
"""Cut further than this to divide an awkward shape, a size has nothing left of what made it fast."""


@dataclass(frozen=True)
class Loan:
    lender: Entry
    call: Call

    @property
    def remoteness(self) -> tuple[bool, float]:
        return remoteness(self.lender.global_size or (), self.call.global_size)

    @property
    def is_near(self) -> bool:
        return not self.remoteness[0]


def remoteness(one: Size, other: Size) -> tuple[bool, float]:
    """Whether two global sizes are far apart, and by how many doublings.

    The first axis counts twice, since it decides how memory is read. Near is within one doubling on the
    first two; the third, planes or images, matters little.
    """
    steps = [abs(log2(a / b)) for a, b in zip(one, other, strict=True)]
    return steps[0] + sum(steps[:2]) > 1, steps[0] + sum(steps)


def find_loans(offers: Iterable[tuple[Entry, Call]]) -> Iterator[tuple[Loan, Size]]:
    """Best first, each with a size that is legal for the call, but neither timed nor checked there.

    The size needs padding only if the call's own limits allow that.
    """
    loans, withheld = [], set()
    for entry, call in offers:
        if entry.origin != "measured" or len(entry.global_size or ()) != len(call.global_size):
            continue
        # All that the rule tests before the shape must hold.
        if (why_not(entry, call) or Refusal.SHAPE) < Refusal.SHAPE:
            continue
        if _shows_any_size_is_right(entry, call):
            loans.append(Loan(entry, call))
        else:
            withheld.add(entry.global_size)
    for loan in sorted(loans, key=lambda loan: (loan.remoteness, loan.lender.config_id)):
        if loan.lender.global_size not in withheld and (lws := _adapted(loan.lender, loan.call)):
            yield loan, lws


def _shows_any_size_is_right(entry: Entry, call: Call) -> bool:
    return call.any_size or (not entry.saw_wrong and entry.safety != "neither")


def _adapted(entry: Entry, call: Call) -> Size | None:
    # That the driver's default won at one shape says nothing about another.
    if entry.lws is None or entry.global_size is None:
        return None
    # A ragged group was checked only where it stood.
    limits = call.limits if call.limits.edges == "pad" else replace(call.limits, edges="divide")
    if not entry.tied:
        lws = carry_over(entry.lws, entry.global_size, call.global_size, limits)
        wanted_items = min(prod(entry.lws), prod(call.global_size))
        return None if limits.edges == "divide" and prod(lws) * _MOST_SHRINKAGE < wanted_items else lws
    return entry.lws if is_legal(entry.lws, call.global_size, limits) else None
