"""Finds the entries of a wrapped kernel, and asks `decide` about each distinct call."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.model.sizes import Size, divides, format_size, is_legal, round_up
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.actions import is_checked, needs_the_given_size, rests_on_addresses
from tuner.table.decide import Call, Decision, Refusal, decide, other_driver
from tuner.table.entry import without_rewrites
from tuner.table.offers import Offer
from tuner.table.shapes import nearest_entries
from tuner.wrapping.program import BuiltKernel


@dataclass(frozen=True)
class WrapOptions:
    """What the caller of `wrap` asked for."""

    tune: bool
    borrow: bool
    pad: bool
    any_size: bool
    tolerance: Tolerance
    rewrite: bool | None = None


class Lookup:
    """One kernel's entries on one device. `offers` starts with the device's own."""

    def __init__(self, built: BuiltKernel, offers: Sequence[Offer], options: WrapOptions) -> None:
        self._indexes = [_Index(built, offer, options) for offer in offers]

    @property
    def assumed_scalars(self) -> list[dict[int, str]]:
        return [each for index in self._indexes for each in index.assumed_scalars]

    @property
    def made_for(self) -> Size | None:
        """The size, if an entry says that this build is right at no other."""
        return next(filter(None, (index.made_for for index in self._indexes)), None)

    @property
    def minds_overlap(self) -> bool:
        return any(index.minds_overlap for index in self._indexes)

    def decide(self, call: Call, *, has_run: bool, overlaps: bool) -> Decision:
        """`has_run` says that the driver has accepted the call, as NVIDIA's does beyond a kernel's limit.

        `overlaps` says that two of its buffers may share memory.
        """
        misses = []
        for index in self._indexes:
            decision = index.decide(call, has_run=has_run, overlaps=overlaps)
            if decision.is_hit or decision.is_withheld:
                return decision
            misses.append((index.knowledge, decision))
            # As in a C header, a shape that has an entry is that entry's to refuse.
            if index.has_entry_for(call):
                break
        # A size that was borrowed, or that the kernel was built for, outweighs any reason.
        return max(misses, key=lambda each: (each[1].entry is not None, each[1].lws != call.lws, each[0]))[1]


class _Index:
    """One offer's entries for the kernel, indexed so that a decision need not read them all."""

    def __init__(self, built: BuiltKernel, offer: Offer, options: WrapOptions) -> None:
        self._built, self._offer, self._options = built, offer, options
        self._of_same_name = [entry for entry in offer.entries.values() if entry.kernel == built.name]
        self._entries = [
            without_rewrites(entry) if options.rewrite is False else entry
            for entry in self._of_same_name
            # An unproved entry says only that nobody had vouched yet.
            if built.has_key_of(entry) and not (options.any_size and entry.kept == "unproved")
        ]
        self._by_shape: dict[Size | None, list[Entry]] = defaultdict(list)
        kinds = {}
        for entry in self._entries:
            self._by_shape[entry.global_size].append(entry)
            kinds[entry.origin, entry.local_bytes, entry.tied, entry.baseline_lws] = entry
        self._for_other_shapes = [*kinds.values(), *(each for each in self._entries if each.has_range)]
        """At a shape that has no entry, all of a kind are refused for the same reason."""

    @property
    def assumed_scalars(self) -> list[dict[int, str]]:
        of_rewrites = [rewrite.scalars for entry in self._entries for rewrite in entry.rewrites]
        return [entry.scalars for entry in self._entries if entry.scalars] + of_rewrites

    @property
    def made_for(self) -> Size | None:
        return next((entry.lws for entry in self._for_other_shapes if entry.tied), self._built_size)

    @cached_property
    def _built_size(self) -> Size | None:
        """What the program's own macros say, where the entries know them as the local size."""
        return next(filter(None, map(self._built.size_built_for, self._of_same_name)), None)

    @property
    def minds_overlap(self) -> bool:
        return any(map(rests_on_addresses, self._entries))

    @property
    def knowledge(self) -> tuple[bool, bool]:
        """The index that knows the kernel best says why a call missed."""
        return bool(self._entries), bool(self._of_same_name)

    def has_entry_for(self, call: Call) -> bool:
        return any(map(is_checked, self._by_shape.get(call.global_size, ())))

    def decide(self, call: Call, *, has_run: bool, overlaps: bool) -> Decision:
        own = self._by_shape.get(call.global_size, [])
        fitting = [each for each in own if not (overlaps and rests_on_addresses(each))]
        if own and not fitting:
            reason = "the suggested size was proved safe only for buffers that share no memory"
            return Decision(call.global_size, call.lws, "caller", reason)
        decision = decide([*fitting, *(each for each in self._for_other_shapes if each not in own)], call)
        if not self._of_same_name:
            reason = f"the table has no entry for {self._built.name} on {self._built.device.id}"
            return replace(decision, reason=reason)
        may_borrow = self._options.borrow and self._offer.is_own
        if may_borrow and decision.refusal and decision.refusal >= Refusal.SHAPE:
            decision = self._borrow(call, decision.refusal) or decision
        if decision.entry is None:
            return replace(decision, lws=decision.lws or self._built_size)
        if has_run or self._driver_accepts(call, decision.entry):
            offer = self._offer
            return decision if offer.is_own else replace(decision, origin=offer.origin, reason=offer.remark)
        reason = f"the driver may refuse the caller's size {format_size(call.lws)}: {call.limits}"
        return Decision(call.global_size, call.lws, "caller", reason, is_withheld=True)

    def _borrow(self, call: Call, refusal: Refusal) -> Decision | None:
        if call.lws and not divides(call.lws, call.global_size):
            # A kernel that works its position out from its group sees a ragged one.
            return None
        for nearest in nearest_entries((entry, call) for entry in self._entries):
            reason = f"unmeasured at this shape; from {nearest.entry.config_id}"
            size = round_up(call.global_size, nearest.lws)
            return Decision(size, nearest.lws, "borrowed", reason, nearest.entry, refusal=refusal)
        return None

    def _driver_accepts(self, call: Call, entry: Entry) -> bool:
        """Programs search for a size by the driver's errors. layer/c/5_apply/lookup.c asks the same."""
        if call.lws is None and not needs_the_given_size(entry):
            # The caller leaves the size to the table.
            return True
        limits, device = call.limits, self._built.device
        is_from_here = self._offer.is_own and not other_driver(entry, device.driver_version)
        if call.lws in (entry.baseline_lws, entry.lws) and is_from_here:
            # It ran in tuning, whatever the kernel's queries say.
            limits = replace(limits, max_items=device.max_work_group_size, required=None)
        if (call.lws, call.global_size) == (entry.baseline_lws, entry.global_size):
            limits = replace(limits, edges="non-uniform")
        return is_legal(call.lws, call.global_size, limits)


def require_fit(kernel: str, decision: Decision, call: Call) -> None:
    """A kernel that was made for one size gives wrong results at another, so this miss cannot go ahead."""
    if (
        decision.origin == "caller"
        and decision.lws != call.lws
        and not is_legal(decision.lws, call.global_size, call.limits)
    ):
        raise TunerError(
            f"{kernel} was made for the local size {format_size(decision.lws)}, which does not fit the "
            f"global size {format_size(call.global_size)}, and {decision.reason}. Give that local size and a "
            "global size of whole groups, or add this launch to the launch file"
        )
