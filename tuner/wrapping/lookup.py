"""Finds the entries of a wrapped kernel, and asks `decide` about each distinct call."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from tuner.model.sizes import Size, divides, format_size, is_legal, round_up
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.actions import needs_the_given_size
from tuner.table.decide import Call, Decision, Refusal, decide, other_driver
from tuner.table.entry import without_rewrites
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
    """One kernel's entries on one device, indexed so that a decision need not read them all."""

    def __init__(self, built: BuiltKernel, entries: Iterable[Entry], options: WrapOptions) -> None:
        self._built, self._options = built, options
        self._of_same_name = [entry for entry in entries if entry.kernel == built.name]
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
        self._for_other_shapes = [*kinds.values(), *filter(_has_range, self._entries)]
        """At a shape that has no entry, all of a kind are refused for the same reason."""

    @property
    def assumed_scalars(self) -> list[dict[int, str]]:
        of_rewrites = [rewrite.scalars for entry in self._entries for rewrite in entry.rewrites]
        return [entry.scalars for entry in self._entries if entry.scalars] + of_rewrites

    @property
    def made_for(self) -> Size | None:
        """The size, if an entry says that this build is right at no other."""
        return next((entry.lws for entry in self._for_other_shapes if entry.tied), self._built_size)

    @cached_property
    def _built_size(self) -> Size | None:
        """What the program's own macros say, where the entries know them as the local size."""
        return next(filter(None, map(self._built.size_built_for, self._of_same_name)), None)

    def decide(self, call: Call, *, has_run: bool) -> Decision:
        """`has_run` says that the driver has accepted the call, as NVIDIA's does beyond a kernel's limit."""
        own = self._by_shape.get(call.global_size, [])
        decision = decide([*own, *(each for each in self._for_other_shapes if each not in own)], call)
        if not self._of_same_name:
            reason = f"the table has no entry for {self._built.name} on {self._built.device.id}"
            return replace(decision, reason=reason)
        if self._options.borrow and decision.refusal and decision.refusal >= Refusal.SHAPE:
            decision = self._borrow(call, decision.refusal) or decision
        if decision.entry is None:
            return replace(decision, lws=decision.lws or self._built_size)
        if has_run or self._driver_accepts(call, decision.entry):
            return decision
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
        if call.lws in (entry.baseline_lws, entry.lws) and not other_driver(entry, device.driver_version):
            # It ran in tuning, whatever the kernel's queries say.
            limits = replace(limits, max_items=device.max_work_group_size, required=None)
        if (call.lws, call.global_size) == (entry.baseline_lws, entry.global_size):
            limits = replace(limits, edges="non-uniform")
        return is_legal(call.lws, call.global_size, limits)


def _has_range(entry: Entry) -> bool:
    return bool(entry.shapes) or any(each.shapes for each in entry.rewrites)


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
