"""Decides the sizes for one call of a wrapped kernel."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tuner.model.sizes import Size, divides, format_size, is_legal, round_up
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.borrowing import find_loans
from tuner.table.rewrite import Rewrite
from tuner.table.rule import (
    Call,
    Refusal,
    choose,
    explain,
    fallback_size,
    global_size_for,
    modifier_for,
    needs_the_given_size,
    other_driver,
    why_not,
    why_original,
)
from tuner.wrapping.provenance import Provenance


@dataclass(frozen=True)
class Decision:
    """What is enqueued for a call, and why."""

    global_size: Size
    lws: Size | None
    origin: Literal["table", "stale", "borrowed", "caller"]
    """`stale` is an entry from another driver version; `borrowed` was measured at another shape only."""
    reason: str = ""
    entry: Entry | None = field(default=None, repr=False)
    rewrite: Rewrite | None = field(default=None, repr=False)
    """Runs in place of the above, unless the call's buffers overlap or the driver refuses it."""
    batch_modifier: int = 0
    """Mali's, for the original kernel. With 0 the caller's own stays."""
    is_withheld: bool = field(default=False, repr=False)
    """The table has a size, which serves once the driver has accepted the call as written."""

    @property
    def is_hit(self) -> bool:
        return self.origin in ("table", "stale")


class Lookup:
    """One kernel's entries on one device, sorted so that a decision need not read them all."""

    def __init__(self, provenance: Provenance, entries: Iterable[Entry], *, rewrites: bool) -> None:
        self._provenance, self._rewrites = provenance, rewrites
        self._entries = [entry for entry in entries if entry.kernel == provenance.name]
        self._by_shape: dict[Size | None, list[Entry]] = defaultdict(list)
        kinds = {}
        for entry in self._entries:
            self._by_shape[entry.global_size].append(entry)
            kind = (
                entry.origin,
                provenance.hash_for(entry) == entry.source_hash,
                entry.local_bytes,
                entry.tied,
            )
            kinds[kind, entry.baseline_lws] = entry
        self._one_of_each_kind = list(kinds.values())
        """At a shape that has no entry, all of a kind are refused for the same reason."""
        self.assumed_scalars = [entry.scalars for entry in self._entries if entry.scalars]
        self.assumed_scalars += [
            entry.rewrite.scalars for entry in self._entries if rewrites and entry.rewrite
        ]

    @property
    def made_for(self) -> Size | None:
        """The size, if an entry says that this build is right at no other."""
        tied = (entry for entry in self._one_of_each_kind if entry.tied)
        sizes = (entry.lws for entry in tied if self._provenance.hash_for(entry) == entry.source_hash)
        return next(sizes, self._built_size)

    def refusal(self, call: Call) -> Refusal | None:
        chosen = self._choose(call)
        return chosen[2] if chosen else Refusal.PROGRAM

    def decide(self, call: Call, *, borrow: bool, has_run: bool = False) -> Decision:
        """`has_run` says that the driver has accepted the call, as NVIDIA's does beyond a kernel's limit."""
        decision = self._decide(call, borrow=borrow)
        if decision.entry is None or has_run or self._driver_accepts(call, decision.entry):
            return decision
        reason = f"the driver may refuse the caller's size {format_size(call.lws)}: {call.limits}"
        return Decision(call.global_size, call.lws, "caller", reason, is_withheld=True)

    def _driver_accepts(self, call: Call, entry: Entry) -> bool:
        """Programs search for a size by the driver's errors. layer/c/5_apply/lookup.c asks the same."""
        if call.lws is None and not needs_the_given_size(entry):
            # The caller leaves the size to the table.
            return True
        limits, device = call.limits, self._provenance.device
        if call.lws in (entry.baseline_lws, entry.lws) and not other_driver(entry, device.driver_version):
            # It ran in tuning, whatever the kernel's queries say.
            limits = replace(limits, max_items=device.max_work_group_size, required=None)
        if (call.lws, call.global_size) == (entry.baseline_lws, entry.global_size):
            limits = replace(limits, edges="non-uniform")
        return is_legal(call.lws, call.global_size, limits)

    def _decide(self, call: Call, *, borrow: bool) -> Decision:
        device = self._provenance.device
        if (chosen := self._choose(call)) is None:
            reason = f"the table has no entry for {call.kernel} on {device.id}"
            return Decision(call.global_size, call.lws, "caller", reason)
        entry, call, refusal = chosen
        if refusal is None:
            stale = other_driver(entry, device.driver_version)
            origin: Literal["table", "stale"] = "stale" if stale else "table"
            rewrite, remark = self._rewrite_for(call)
            size, modifier = global_size_for(entry, call), modifier_for(entry, device.batch_unit)
            return Decision(size, entry.lws, origin, stale or remark, entry, rewrite, modifier)
        if borrow and refusal >= Refusal.SHAPE and (borrowed := self._borrow(call)):
            return borrowed
        lws = fallback_size(entry, call, refusal) or self._built_size
        return Decision(call.global_size, lws, "caller", explain(refusal, entry, call))

    def _rewrite_for(self, call: Call) -> tuple[Rewrite | None, str]:
        """Launches that differ only in their scalars each have their own. Memory is tested at every call."""
        if call.offset and max(map(sum, zip(call.offset, call.global_size, strict=False))) >= 2**32:
            # The rewrite has another global size, and could pass where the driver refuses the original.
            return None, "its ids may be too large for the device"
        remark = ""
        entries = self._by_shape.get(call.global_size, ()) if self._rewrites else ()
        for entry, as_its in self._offers(entries, call):
            if entry.rewrite is None or why_not(entry, as_its):
                continue
            if not (remark := why_original(entry, as_its, {}) or ""):
                proviso = " unless its buffers overlap" * bool(entry.rewrite.distinct)
                return entry.rewrite, f"rewritten{proviso}: {'; '.join(entry.rewrite.steps)}"
        return None, remark

    @cached_property
    def _built_size(self) -> Size | None:
        """What the program's own macros say, where the entries know them as the local size."""
        return next(filter(None, map(self._provenance.size_built_for, self._entries)), None)

    def _choose(self, call: Call) -> tuple[Entry, Call, Refusal | None] | None:
        entries = (*self._by_shape.get(call.global_size, ()), *self._one_of_each_kind)
        return choose(self._offers(entries, call))

    def _offers(self, entries: Iterable[Entry], call: Call) -> Iterator[tuple[Entry, Call]]:
        calls: dict[str, Call] = {}
        for entry in entries:
            if (source_hash := self._provenance.hash_for(entry)) not in calls:
                calls[source_hash] = replace(call, source_hash=source_hash)
            yield entry, calls[source_hash]

    def _borrow(self, call: Call) -> Decision | None:
        if call.lws and not divides(call.lws, call.global_size):
            # A kernel that works its position out from its group sees a ragged one.
            return None
        offers = self._offers(self._entries, call)
        for loan, lws in find_loans(offers):
            reason = f"unmeasured at this shape; from {loan.lender.config_id}"
            return Decision(round_up(call.global_size, lws), lws, "borrowed", reason, loan.lender)
        return None


def require_fit(decision: Decision, call: Call) -> None:
    """A kernel that was made for one size gives wrong results at another, so this miss cannot go ahead."""
    if (
        decision.origin == "caller"
        and decision.lws != call.lws
        and not is_legal(decision.lws, call.global_size, call.limits)
    ):
        raise TunerError(
            f"{call.kernel} was made for the local size {format_size(decision.lws)}, which does not fit the "
            f"global size {format_size(call.global_size)}, and {decision.reason}. Give that local size and a "
            "global size of whole groups, or add this launch to the launch file"
        )
