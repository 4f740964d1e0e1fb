"""What an entry does to a launch, and what it assumes. Only this module reads those from its fields."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tuner.model.batch_modifier import BatchUnit, values_in
from tuner.model.sizes import Size
from tuner.table.entry import Entry, needs_padding
from tuner.table.rewrite import Rewrite


class Guards(Struct, frozen=True, gc=False):
    """All must hold for a call. `lwstune_guards` in decide.h is the same for C."""

    is_checked: bool
    """If not, the caller must vouch for any size."""
    driver: str | None
    """None for any."""
    local_bytes: tuple[int, ...]
    given_sizes: tuple[Size | None, Size | None]
    """The local sizes that the call may give: the baseline and the stored one."""
    no_given_size: bool
    """The call may also give none."""
    any_given_size: bool
    """The call may also give any that divides its global size."""
    shapes: tuple[Size, Size] | None
    """The least and the greatest global size. None if unknown, and the caller must then vouch."""
    offset: Size | None
    """None for any, and empty for all zeros."""
    scalars: tuple[tuple[int, str], ...]
    """The place of each argument, and its bytes in hexadecimal."""
    distinct: tuple[int, ...] = ()
    """The places of buffers that must be aligned and overlap no other argument. Whoever launches tests
    this, since buffers change with every call."""


class Action(Struct, frozen=True, gc=False):
    """One way to run a call."""

    entry: Entry
    guards: Guards
    pad: bool = False
    """Round the global size up to whole groups of the entry's `lws`."""
    batch_modifier: int = 0
    rewrite: Rewrite | None = None
    """Runs in place of the kernel, with sizes of its own."""
    is_for_range: bool = False
    """It serves other shapes: a rewrite by its formula, and the entry's `lws` cut to fit."""

    @property
    def lws(self) -> Size | None:
        """For the original kernel. A rewrite for other shapes has only the call's own to fall back on."""
        return None if self.rewrite and self.is_for_range else self.entry.lws

    @property
    def rank(self) -> tuple[bool, ...]:
        """Rewrites come first, then sizes, and last a size that needs a guard. Then the least change."""
        is_guarded = self.rewrite is not None and self.rewrite is self.entry.guarded
        return is_guarded, not self.rewrite, *change_rank(self.entry)

    @property
    def time_ns(self) -> float | None:
        """Of one launch in tuning."""
        return self.rewrite.time_ns or self.entry.time_ns if self.rewrite else self.entry.plain_time_ns

    @property
    def may_alternate(self) -> bool:
        """Whether it can be compared with the original by turns. With a tolerance, results would vary."""
        entry = self.entry
        is_exact = not entry.tolerance and not (self.rewrite and self.rewrite.tolerance)
        return is_exact and entry.time_ns is not None and entry.baseline_time_ns is not None

    def modifier_on(self, unit: BatchUnit | None) -> int:
        """The batch modifier for a device with that unit. With 0 the caller's own stays.

        A driver's update may change the unit, and 16 more groups are not 16 doublings.
        """
        value = self.batch_modifier
        is_meant = unit is not None and self.entry.batch_unit in (unit, None) and value in values_in(unit)
        return value if is_meant else 0


def actions_of(entry: Entry) -> Iterator[Action]:
    """For its own shape and then for others, each from the most assuming. The original launch comes last."""
    plain = size_action(entry)
    rewrites = [
        replace(plain, guards=guards, batch_modifier=rewrite.wbsm, rewrite=rewrite)
        for rewrite in (entry.rewrites if is_measured(entry) else ())
        if (guards := _rewrite_guards(entry, rewrite, plain.guards))
    ]
    yield from (each for each in rewrites if each.rewrite is not entry.guarded)
    yield plain
    if entry.tied:
        return
    yield from filter(None, map(_for_other_shapes, rewrites))
    # Padding and the batch modifier were checked and timed at the entry's own shape only.
    if entry.shapes:
        yield Action(entry, replace(plain.guards, shapes=entry.shapes), is_for_range=True)


def _for_other_shapes(action: Action) -> Action | None:
    entry, rewrite = action.entry, action.rewrite
    if rewrite is None or rewrite.shapes is None:
        return None
    # It guards its own edges, so what the entry's padding rests on does not matter.
    scalars = (*({} if entry.pad else entry.scalars).items(), *rewrite.scalars.items())
    guards = replace(
        action.guards, shapes=rewrite.shapes, offset=() if rewrite.zero_offset else None, scalars=scalars
    )
    if rewrite.group:
        guards = replace(guards, given_sizes=(rewrite.group, rewrite.group))
    return replace(action, guards=guards, pad=False, is_for_range=True)


def size_action(entry: Entry) -> Action:
    """The original kernel at the entry's size, for the entry's own shape."""
    checked, any_given_size = is_checked(entry), takes_any_given_size(entry)
    offset = entry.global_offset if entry.global_offset and any(entry.global_offset) else ()
    guards = Guards(
        is_checked=checked,
        driver=entry.driver_version if entry.driver_bound else None,
        local_bytes=entry.local_bytes,
        given_sizes=(entry.baseline_lws, entry.lws),
        no_given_size=any_given_size or not needs_the_given_size(entry),
        any_given_size=any_given_size,
        shapes=(entry.global_size, entry.global_size) if entry.global_size else None,
        offset=offset if needs_padding(entry) or rests_on_addresses(entry) else None,
        scalars=tuple(entry.scalars.items()),
    )
    # Vouching for any size says nothing of edges, so an unchecked entry never pads.
    return Action(entry, guards, entry.pad and checked, entry.batch_modifier)


def _rewrite_guards(entry: Entry, rewrite: Rewrite, plain: Guards) -> Guards | None:
    """None if no call can meet both the entry's and the rewrite's."""
    if rewrite.zero_offset and plain.offset:
        return None
    return replace(
        plain,
        # Another compiler may round the rewritten arithmetic otherwise than the original's.
        driver=entry.driver_version,
        offset=() if rewrite.zero_offset else plain.offset,
        scalars=(*plain.scalars, *rewrite.scalars.items()),
        distinct=rewrite.distinct,
        no_given_size=plain.no_given_size and not rewrite.group,
        any_given_size=plain.any_given_size and not rewrite.group,
    )


def change_rank(entry: Entry) -> tuple[bool, ...]:
    """Sorts entries from the one that changes its launch least."""
    return entry.lws != entry.baseline_lws, needs_padding(entry), bool(entry.batch_modifier)


def why_unchecked(entry: Entry) -> str | None:
    """Such an entry applies only where the caller vouches for any size, and its rewrite never does."""
    # The interception library gives a program only what was measured.
    if entry.origin == "suggested" and entry.safety != "neither" and not entry.program_keys:
        return None
    if entry.origin != "measured":
        return f"the entry was {entry.origin}, and has not been measured here"
    if entry.outdated:
        return "the entry was made under weaker checks than today's; tune it again"
    # Other macros may bring a `reqd_work_group_size` of their own.
    is_required = entry.kept == "required" or bool(entry.macros and entry.verdict)
    if entry.safety == "neither" and entry.lws != entry.baseline_lws and not is_required:
        return "the entry changes the size of a kernel that was neither proved nor vouched for; tune it again"
    return None


def is_checked(entry: Entry) -> bool:
    return why_unchecked(entry) is None


def is_measured(entry: Entry) -> bool:
    """And by today's rules."""
    return entry.origin == "measured" and is_checked(entry)


def rests_on_addresses(entry: Entry) -> bool:
    """Nothing has run it, and only its launch's addresses show that it has no data race."""
    return entry.origin == "suggested" and entry.safety == "proved"


def is_outdated(entry: Entry) -> bool:
    """It was measured, but by rules that would not do today."""
    return entry.origin == "measured" and not is_checked(entry)


def needs_the_given_size(entry: Entry) -> bool:
    """In a capture, a launch that gave no size is another launch than one that did."""
    return entry.needs_given_size or bool(entry.program_keys)


def takes_any_given_size(entry: Entry) -> bool:
    """A program with a tuner of its own may give any size, which only a search's best can replace."""
    is_best = entry.kept in (None, "tie") and not entry.saw_wrong and not entry.pad
    return bool(entry.program_keys) and entry.safety == "proved" and is_best
