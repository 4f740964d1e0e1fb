"""May this entry change this call? Every consumer asks here, and rule.h repeats the answer for C."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum

from tuner.model.batch_modifier import BatchUnit, values_in
from tuner.model.sizes import Limits, Size, divides, enqueued_size, format_size, is_legal
from tuner.model.spans import Span, are_distinct
from tuner.table.entry import Entry, needs_padding


@dataclass(frozen=True)
class Call:
    """One enqueue as its caller wrote it, of a program built with the entry's macros."""

    kernel: str
    source_hash: str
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


class Refusal(IntEnum):
    """In the order of testing, so a greater one came nearer to applying. The values are rule.h's."""

    UNCHECKED = 1
    PROGRAM = 2
    LOCAL_MEMORY = 3
    GIVEN_SIZE = 4
    SHAPE = 5
    OFFSET = 6
    SCALARS = 7
    ILLEGAL = 8


def why_unchecked(entry: Entry) -> str | None:
    """Such an entry applies only where the caller vouches for any size, and its rewrite never does."""
    if entry.origin != "measured":
        return "the entry was imported, and has not been measured here"
    if entry.outdated:
        return "the entry was made under weaker checks than today's; tune it again"
    is_required = entry.kept == "required" or bool(entry.macros and entry.verdict)
    if entry.safety == "neither" and entry.lws != entry.baseline_lws and not is_required:
        return "the entry changes the size of a kernel that was neither proved nor vouched for; tune it again"
    return None


def is_checked(entry: Entry) -> bool:
    return why_unchecked(entry) is None


def is_distrusted(entry: Entry) -> bool:
    """It was measured, but by rules that would not do today."""
    return entry.origin == "measured" and not is_checked(entry)


def needs_the_given_size(entry: Entry) -> bool:
    """In a capture, a launch that gave no size is another launch than one that did."""
    return entry.needs_given_size or bool(entry.program_keys)


def takes_any_given_size(entry: Entry) -> bool:
    """A program with a tuner of its own may give any size, which only a search's best can replace."""
    is_best = entry.kept in (None, "tie") and not entry.saw_wrong and not entry.pad
    return bool(entry.program_keys) and entry.safety == "proved" and is_best


def why_not(entry: Entry, call: Call) -> Refusal | None:
    if not is_checked(entry) and not call.any_size:
        return Refusal.UNCHECKED
    # An imported file of bare sizes leaves these blank.
    blank = ("", None) if call.any_size else ()
    if entry.kernel not in (call.kernel, *blank) or entry.source_hash not in (call.source_hash, *blank):
        return Refusal.PROGRAM
    if entry.driver_bound and entry.driver_version != call.driver_version:
        return Refusal.PROGRAM
    if entry.local_bytes != call.local_bytes:
        return Refusal.LOCAL_MEMORY
    leaves_it_to_us = call.lws is None and not needs_the_given_size(entry)
    is_free = takes_any_given_size(entry) and (call.lws is None or divides(call.lws, call.global_size))
    if call.lws not in (entry.baseline_lws, entry.lws) and not leaves_it_to_us and not is_free:
        return Refusal.GIVEN_SIZE
    if entry.global_size not in (call.global_size, *blank):
        return Refusal.SHAPE
    if needs_padding(entry) and entry.global_offset != call.offset:
        return Refusal.OFFSET
    if not _has_scalars(call, entry.scalars):
        return Refusal.SCALARS
    # The size that the program itself gives is legal, whatever the driver's queries say.
    is_own = call.lws is not None and entry.lws == call.lws
    return None if is_own or is_legal(entry.lws, call.global_size, _limits(entry, call)) else Refusal.ILLEGAL


def why_original(entry: Entry, call: Call, spans: Mapping[int, Span] | None) -> str | None:
    """Why a call that the entry applies to cannot have its rewrite. layer/c/5_apply/rewrites.c repeats this.

    `spans` is None if the place of some memory is not known.
    """
    if (rewrite := entry.rewrite) is None:
        return "the entry has no rewrite"
    if unchecked := why_unchecked(entry):
        return unchecked
    # Another compiler may round the rewritten arithmetic otherwise than the original's.
    if entry.driver_version != call.driver_version:
        return f"the rewrite was checked only with driver {entry.driver_version}"
    if rewrite.zero_offset and call.offset:
        return "the rewrite assumes that there is no global offset"
    if not _has_scalars(call, rewrite.scalars):
        return "the rewrite was made for other scalar arguments"
    if rewrite.distinct and (spans is None or not are_distinct(rewrite.distinct, spans)):
        return "the rewrite assumes buffers that are aligned and do not overlap"
    return None


def explain(refusal: Refusal, entry: Entry, call: Call) -> str:
    match refusal:
        case Refusal.UNCHECKED:
            return str(why_unchecked(entry))
        case Refusal.PROGRAM if entry.driver_bound and entry.driver_version != call.driver_version:
            return f"the kernel was proved right at any size only for driver {entry.driver_version}"
        case Refusal.PROGRAM:
            return "the source has changed since the entry was tuned, or a header, an option or a macro has"
        case Refusal.LOCAL_MEMORY:
            return "the entry is for other local-memory sizes"
        case Refusal.GIVEN_SIZE:
            return f"the caller's size {format_size(call.lws)} is no entry's baseline"
        case Refusal.SHAPE:
            return f"the entry was tuned for the global size {format_size(entry.global_size)}"
        case Refusal.OFFSET:
            return "the entry's padding was checked at another global offset"
        case Refusal.SCALARS:
            return "the entry was checked with other scalar arguments"
        case Refusal.ILLEGAL:
            return f"the stored size {format_size(entry.lws)} is illegal here: {_limits(entry, call)}"


def global_size_for(entry: Entry, call: Call) -> Size:
    """What to enqueue along with the size of an entry that applies."""
    return enqueued_size(call.global_size, entry.lws, _limits(entry, call))


def modifier_for(entry: Entry, unit: BatchUnit | None) -> int:
    """The batch modifier of an entry that applies, on a device with that unit. With 0 the caller's own stays.

    A driver's update may change the unit, and 16 more groups are not 16 doublings.
    """
    value = entry.batch_modifier
    return value if value and unit and entry.batch_unit in (unit, None) and value in values_in(unit) else 0


def boldness(entry: Entry) -> tuple[bool, ...]:
    return entry.lws != entry.baseline_lws, needs_padding(entry), bool(entry.batch_modifier)


def choose(offers: Iterable[tuple[Entry, Call]]) -> tuple[Entry, Call, Refusal | None] | None:
    """The entry that rules, else the one that came nearest. None if there are no entries.

    Entries that differ only in their data must all be right for the call, so the least bold one rules.
    """

    def rank(judged: tuple[Entry, Call, Refusal | None]) -> tuple[object, ...]:
        entry, call, refusal = judged
        return Refusal.ILLEGAL - (refusal or Refusal.ILLEGAL), entry.baseline_lws != call.lws, boldness(entry)

    return min(((entry, call, why_not(entry, call)) for entry, call in offers), key=rank, default=None)


def fallback_size(entry: Entry, call: Call, refusal: Refusal) -> Size | None:
    """The size for a refused call: its own, but never the driver's for a kernel that was made for one."""
    if refusal == Refusal.UNCHECKED and is_distrusted(entry):
        refusal = why_not(entry, replace(call, any_size=True)) or Refusal.ILLEGAL
    is_made_for_it = entry.tied and refusal > Refusal.LOCAL_MEMORY
    return entry.lws if call.lws is None and is_made_for_it else call.lws


def other_driver(entry: Entry, driver_version: str) -> str | None:
    """Such an entry still applies, and is called stale."""
    if entry.driver_version in (driver_version, ""):
        return None
    return f"tuned with driver {entry.driver_version}"


def _has_scalars(call: Call, assumed: Mapping[int, str]) -> bool:
    return all(call.scalars.get(place, b"").hex() == value for place, value in assumed.items())


def _limits(entry: Entry, call: Call) -> Limits:
    # Vouching for any size says nothing of edges, so an imported entry never pads.
    return replace(call.limits, edges="pad") if entry.pad and is_checked(entry) else call.limits
