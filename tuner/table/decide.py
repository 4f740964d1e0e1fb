"""Which entry serves a call and how, or why none does. decide.h gives the same answers in C."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

from tuner.model.batch_modifier import BatchUnit
from tuner.model.sizes import (
    Limits,
    Size,
    divides,
    enqueued_size,
    format_size,
    is_between,
    is_legal,
    size_at_shape,
)
from tuner.table.actions import Action, Guards, actions_of, is_outdated, why_unchecked
from tuner.table.entry import Entry
from tuner.table.rewrite import Rewrite

SOURCE_CHANGED = "the source has changed since the entry was tuned, or a header, an option or a macro has"
"""Why an entry whose key is another program's does not apply."""


@dataclass(frozen=True)
class Call:
    """One enqueue as its caller wrote it."""

    global_size: Size
    limits: Limits
    """Their edges are `pad` only for a kernel that is known to guard them, whatever its arguments."""
    lws: Size | None = None
    offset: Size | None = None
    """None for all zeros."""
    local_bytes: tuple[int, ...] = ()
    scalars: Mapping[int, bytes] = field(default_factory=dict)
    """By their place among the arguments. One that is left out matches nothing."""
    any_size: bool = False
    """The caller vouches that the result does not depend on the size."""
    driver_version: str = ""
    batch_unit: BatchUnit | None = None


class Refusal(IntEnum):
    """In the order of testing, so a greater one came nearer to applying. The values are decide.h's."""

    UNCHECKED = 1
    PROGRAM = 2
    LOCAL_MEMORY = 3
    GIVEN_SIZE = 4
    SHAPE = 5
    OFFSET = 6
    SCALARS = 7
    ILLEGAL = 8


@dataclass(frozen=True)
class Decision:
    """What is enqueued for a call, and why."""

    global_size: Size
    lws: Size | None
    origin: Literal["table", "stale", "same-model", "suggested", "borrowed", "caller"]
    """`stale` is an entry from another driver version, and `same-model` from another device of this GPU
    model. `suggested` was never measured, and `borrowed` only at another shape."""
    reason: str = ""
    entry: Entry | None = field(default=None, repr=False)
    rewrites: tuple[Rewrite, ...] = field(default=(), repr=False)
    """The first whose buffers do not overlap, and that the driver takes, runs in place of the above."""
    batch_modifier: int = 0
    """Mali's, for the original kernel. With 0 the caller's own stays."""
    refusal: Refusal | None = field(default=None, repr=False)
    """Of the entry that came nearest to applying, if none did."""
    is_withheld: bool = field(default=False, repr=False)
    """The table has a size, which serves once the driver has accepted the call as written."""

    @property
    def is_hit(self) -> bool:
        return self.origin not in ("borrowed", "caller")

    @property
    def is_tuned_here(self) -> bool:
        return self.origin in ("table", "stale")

    @property
    def rewrite(self) -> Rewrite | None:
        return self.rewrites[0] if self.rewrites else None


def decide(entries: Iterable[Entry], call: Call) -> Decision:
    """`entries` are those whose key is the call's kernel and program."""
    rewriting: list[Action] = []
    refused: list[tuple[Refusal, Action]] = []
    for action in _in_order(entries, call):
        refusal = _why_not(action, call)
        if refusal is None and action.rewrite is None:
            return _hit(action, call, rewriting, refused)
        if refusal:
            refused.append((refusal, action))
        else:
            rewriting.append(action)
        # An entry that changes more must not take the place of one that was right for the call.
        if refusal == Refusal.ILLEGAL and not action.rewrite:
            break
    if rewriting and rewriting[0].is_for_range:
        return _hit(rewriting[0], call, rewriting, refused)
    return _miss(call, refused)


def _in_order(entries: Iterable[Entry], call: Call) -> list[Action]:
    """First those tuned against the call's own size.

    Entries that differ only in their data must all be right for the call, so the one that changes least
    comes first. Each may have a rewrite for its own scalars.
    """
    actions = [action for entry in entries for action in actions_of(entry)]
    if any(each.guards.is_checked and each.entry.global_size == call.global_size for each in actions):
        # A shape that has entries of its own is theirs to refuse.
        actions = [each for each in actions if not each.is_for_range]
    return sorted(actions, key=lambda each: (each.guards.given_sizes[0] != call.lws, each.rank))


def failed_guard(guards: Guards, call: Call) -> Refusal | None:
    if not guards.is_checked and not call.any_size:
        return Refusal.UNCHECKED
    if guards.driver not in (None, call.driver_version):
        return Refusal.PROGRAM
    if guards.local_bytes != call.local_bytes:
        return Refusal.LOCAL_MEMORY
    is_free = guards.no_given_size if call.lws is None else guards.any_given_size and _gave_whole_groups(call)
    if call.lws not in guards.given_sizes and not is_free:
        return Refusal.GIVEN_SIZE
    if not (is_between(call.global_size, *guards.shapes) if guards.shapes else call.any_size):
        return Refusal.SHAPE
    if guards.offset not in (None, call.offset or ()):
        return Refusal.OFFSET
    if any(call.scalars.get(place, b"").hex() != value for place, value in guards.scalars):
        return Refusal.SCALARS
    return None


def _why_not(action: Action, call: Call) -> Refusal | None:
    if refusal := failed_guard(action.guards, call):
        return refusal
    entry = action.entry
    # A rewrite has another global size, and could pass where the original's ids are too large.
    ends = map(sum, zip(call.offset or (), call.global_size, strict=False))
    if action.rewrite and max(ends, default=0) >= 2**32:
        return Refusal.OFFSET
    if action.is_for_range:
        # Even the baseline is known to be legal only at the entry's own shape.
        is_served = _gave_whole_groups(call) and (action.rewrite or _local_size(action, call))
        return None if is_served else Refusal.SHAPE
    # Padding must not rescue a call that the driver would refuse.
    is_ragged = call.limits.edges == "divide" and not _gave_whole_groups(call)
    if action.pad and is_ragged and call.lws != entry.baseline_lws:
        return Refusal.GIVEN_SIZE
    # The size that the program itself gives is legal, whatever the driver's queries say.
    is_own = call.lws is not None and entry.lws == call.lws
    return None if is_own or is_legal(entry.lws, call.global_size, _limits(action, call)) else Refusal.ILLEGAL


def _gave_whole_groups(call: Call) -> bool:
    return call.lws is None or divides(call.lws, call.global_size)


def _limits(action: Action, call: Call) -> Limits:
    if action.is_for_range:
        return replace(call.limits, edges="divide")
    return replace(call.limits, edges="pad") if action.pad else call.limits


def _local_size(action: Action, call: Call) -> Size | None:
    if action.rewrite:
        return call.lws
    lws = action.lws
    return size_at_shape(lws, call.global_size, _limits(action, call)) if lws and action.is_for_range else lws


def _hit(
    action: Action, call: Call, rewriting: list[Action], refused: list[tuple[Refusal, Action]]
) -> Decision:
    entry, lws = action.entry, _local_size(action, call)
    rewrites = tuple(each.rewrite for each in rewriting if each.rewrite)
    if rewrites:
        proviso = " unless its buffers overlap" * bool(rewrites[0].distinct)
        remark = f"rewritten{proviso}: {'; '.join(rewrites[0].steps)}"
    elif action.is_for_range:
        remark = f"within the shapes that {entry.config_id} serves"
    else:
        remark = next((_explain(code, each, call) for code, each in refused if each.entry is entry), "")
    stale = other_driver(entry, call.driver_version)
    return Decision(
        global_size=enqueued_size(call.global_size, lws, _limits(action, call)),
        lws=lws,
        origin="stale" if stale else "suggested" if entry.origin == "suggested" else "table",
        reason=stale or remark,
        entry=entry,
        rewrites=rewrites,
        batch_modifier=0 if action.rewrite else action.modifier_on(call.batch_unit),
    )


def _miss(call: Call, refused: list[tuple[Refusal, Action]]) -> Decision:
    """The call keeps its own size, but a kernel that was made for one size is never left to the driver."""
    if not refused:
        return Decision(call.global_size, call.lws, "caller", SOURCE_CHANGED, refusal=Refusal.PROGRAM)
    refusal, action = max(refused, key=lambda each: (not each[1].rewrite, each[0]))
    entry, reached, explained = action.entry, refusal, (refusal, action)
    for code, each in refused if refusal == Refusal.SHAPE else ():
        if each.is_for_range and each.guards.shapes and is_between(call.global_size, *each.guards.shapes):
            explained = code, each
    if is_outdated(entry):
        reached = failed_guard(action.guards, replace(call, any_size=True)) or Refusal.ILLEGAL
    lws = entry.lws if call.lws is None and entry.tied and reached > Refusal.LOCAL_MEMORY else call.lws
    return Decision(call.global_size, lws, "caller", _explain(*explained, call), refusal=refusal)


def _explain(refusal: Refusal, action: Action, call: Call) -> str:
    entry = action.entry
    match refusal:
        case Refusal.UNCHECKED:
            return str(why_unchecked(entry))
        case Refusal.PROGRAM if action.rewrite:
            return f"the rewrite was checked only with driver {entry.driver_version}"
        case Refusal.PROGRAM:
            return f"the kernel was proved right at any size only for driver {entry.driver_version}"
        case Refusal.LOCAL_MEMORY:
            return "the entry is for other local-memory sizes"
        case Refusal.GIVEN_SIZE if action.rewrite and action.rewrite.group:
            return f"the rewrite needs the caller to give the size {format_size(action.rewrite.group)}"
        case Refusal.GIVEN_SIZE:
            return f"the caller's size {format_size(call.lws)} is no entry's baseline"
        case Refusal.SHAPE if action.is_for_range and not _gave_whole_groups(call):
            return "at other global sizes than the tuned one, the caller's size must divide"
        case Refusal.SHAPE:
            return f"the entry was tuned for the global size {format_size(entry.global_size)}"
        case Refusal.OFFSET if action.rewrite:
            return "the rewrite does not hold at this global offset"
        case Refusal.OFFSET if entry.origin == "suggested":
            return "the size was suggested for another global offset"
        case Refusal.OFFSET:
            return "the entry's padding was checked at another global offset"
        case Refusal.SCALARS if action.rewrite:
            return "the rewrite was made for other scalar arguments"
        case Refusal.SCALARS:
            return "the entry was checked with other scalar arguments"
        case Refusal.ILLEGAL:
            return f"the stored size {format_size(entry.lws)} is illegal here: {_limits(action, call)}"


def other_driver(entry: Entry, driver_version: str) -> str | None:
    """Such an entry still applies, and is called stale."""
    if entry.driver_version in (driver_version, ""):
        return None
    return f"tuned with driver {entry.driver_version}"
