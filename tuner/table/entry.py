"""One row of a table."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tuner.model.batch_modifier import CL_INTS, BatchUnit
from tuner.model.options import is_same_program, with_macros
from tuner.model.sizes import round_up
from tuner.model.trial import Kept
from tuner.table.rewrite import Count, Duration, Hex, Rewrite, StoredSize

Safety = Literal["proved", "vouched", "neither"]
BATCH_UNIT = "wbsm_unit"
"""The extension that says what `wbsm` counts. An entry has it if its device had a batch modifier."""


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The size to use for one configuration on one device, as it is stored.

    Its fields are of four kinds: the key that finds it (`is_for`), its guards and its actions
    (`actions_of` reads both), and the evidence (`EVIDENCE_FIELDS`).
    """

    config_id: Annotated[str, Meta(min_length=1)]
    lws: StoredSize | None
    """None leaves the size to the driver."""
    kernel: str = ""
    global_size: StoredSize | None = None
    """For the winning macros, before padding. None if unknown, as in an imported entry."""
    global_offset: tuple[Count, ...] | None = None
    """The offset that it was checked at. Padding holds only there."""
    pad: bool = False
    """Round the global size up to whole groups."""
    macros: dict[str, int | float | str] = field(default_factory=dict)
    """Build with these values."""
    local_bytes: tuple[Count, ...] = ()
    """The size of each local-memory argument that `lws` was checked with."""
    baseline_lws: StoredSize | None = None
    time_ns: Duration | None = None
    baseline_time_ns: Duration | None = None
    interval: tuple[float, float] | None = None
    """Confidence interval of the speed-up."""
    samples: Count = 0
    launches: Count = 0
    check_launches: Count = 0
    occurrences: Count = 1
    driver_version: str = ""
    source_hash: str = ""
    setup_hash: str = ""
    """Of the arguments, answers, tolerance and space that its owner gave, or of a capture's inputs."""
    program_keys: tuple[str, ...] = ()
    origin: Literal["measured", "imported", "suggested"] = "measured"
    wbsm: int | None = None
    """Arm's work-group batch size modifier, as stored. Read `batch_modifier`."""
    notes: tuple[str, ...] = ()
    safety: Safety = "neither"
    """What shows that the result does not depend on the size: the kernel's source, or its owner."""
    verdict: Literal["independent", "dependent", "unknown"] | None = None
    """None if the kernel was not read."""
    kept: Kept | None = None
    """Why the baseline stayed."""
    saw_wrong: bool = False
    """Some other size changed the outputs."""
    headers: dict[str, str] = field(default_factory=dict)
    """The hash of each header, by its path from an include folder."""
    scalars: dict[Count, Hex] = field(default_factory=dict)
    """The bytes that these arguments must hold, by their place from 0."""
    tied: bool = False
    """`macros` or `local_bytes` were made for `lws`, so a kernel that has them is right at no other size."""
    reads_checked: bool | None = None
    """Whether it was seen to read nothing past its buffers. None where that needed no check."""
    local_macros: tuple[str, ...] = ()
    """Those of `macros` that hold the local size, one for each axis."""
    driver_bound: bool = False
    """The proof rests on macros that this driver predefines, so the entry applies with no other driver."""
    extensions: dict[str, Any] = field(default_factory=dict)
    """Further choices, by name. The entry is right without them, so a reader may pass over any."""
    rewrite: Rewrite | None = None
    """Runs in place of the kernel where it can. `time_ns` and `interval` are then its own."""
    rewrites_tried: bool = False
    shapes: tuple[StoredSize, StoredSize] | None = None
    """The least and the greatest of the other global sizes that `lws` serves, in a captured program."""
    needs_given_size: bool = False
    """The driver's own size may round otherwise than `lws`, so a call that gives none keeps that."""
    outdated: bool = False
    """It was cleared by weaker rules than today's, so it applies only where the caller vouches."""
    tolerance: tuple[float, float] | None = None
    """The `rtol` and `atol` that it was checked within. None if it gives the baseline's very bytes."""
    speedup_with_tolerance: float | None = None
    """Over the baseline, of the best choice that only its rounding ruled out, if that beats this entry."""
    addressing: dict[Count, Hex] = field(default_factory=dict)
    """The bytes of the integer arguments that may feed addresses, by place, in a captured launch.

    With others the entry is still right, but may be slower.
    """
    guarded: Rewrite | None = None
    """The kernel at `lws` with only a guard for its edges, for shapes that `lws` cannot be cut to fit."""

    def __post_init__(self) -> None:
        if self.lws and self.global_size and len(self.lws) != len(self.global_size):
            raise ValueError(f"{self.config_id}: lws and global_size differ in their number of axes")
        if any(
            each and len(each.global_size) != len(self.global_size or ())
            for each in (self.rewrite, self.guarded)
        ):
            raise ValueError(f"{self.config_id}: its rewrite has another number of axes")
        if self.shapes and {len(each or ()) for each in (*self.shapes, self.lws)} != {
            len(self.global_size or "-")
        }:
            raise ValueError(f"{self.config_id}: shapes needs lws and global_size, with as many axes")

    def is_for(self, kernel: str, source_hash: str, headers: Mapping[str, str]) -> bool:
        """Whether that is its key. An imported file of bare sizes leaves the key blank."""
        blank = ("",) if self.origin == "imported" else ()
        has_name = self.kernel in (kernel, *blank)
        return has_name and self.has_program(
            self.source_hash if self.source_hash in blank else source_hash, headers
        )

    def has_program(self, source_hash: str, headers: Mapping[str, str]) -> bool:
        """Comments aside."""
        return self.headers.keys() == headers.keys() and is_same_program(
            [self.source_hash, *self.headers.values()], [source_hash, *map(headers.__getitem__, self.headers)]
        )

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        """All the code that it holds, from the most assuming to the least."""
        return (*(self.rewrite.chain if self.rewrite else ()), *filter(None, [self.guarded]))

    @property
    def has_range(self) -> bool:
        """Whether its size, or one of its rewrites, serves other shapes."""
        return bool(self.shapes) or any(each.shapes for each in self.rewrites)

    @property
    def batch_modifier(self) -> int:
        """Mali's work-group batch size modifier for the original kernel at `lws`; 0 for none."""
        return self.wbsm if self.wbsm and self.wbsm in CL_INTS else 0

    @property
    def batch_unit(self) -> BatchUnit | None:
        """What `batch_modifier` counted where it was tuned. None if unknown, as for ACL's own values."""
        unit: BatchUnit | None = self.extensions.get(BATCH_UNIT)
        return unit if unit in get_args(BatchUnit) else None

    @property
    def speedup(self) -> float | None:
        """None for an entry that was not measured."""
        if self.time_ns is None or self.baseline_time_ns is None:
            return None
        return self.baseline_time_ns / self.time_ns

    @property
    def plain_time_ns(self) -> float | None:
        """Of the original kernel at `lws`."""
        return self.rewrite.plain_time_ns if self.rewrite else self.time_ns

    @property
    def plain_speedup(self) -> float | None:
        """What the size gives by itself."""
        if self.plain_time_ns is None or self.baseline_time_ns is None:
            return None
        return self.baseline_time_ns / self.plain_time_ns

    @property
    def rewrite_speedup(self) -> float | None:
        """What the rewrite adds to that."""
        return self.rewrite.plain_time_ns / self.time_ns if self.rewrite and self.time_ns else None

    @property
    def build_options(self) -> str:
        """The `-D` options that define `macros`."""
        return with_macros("", self.macros)

    @property
    def enqueued_size(self) -> tuple[int, ...] | None:
        """The global size to pass along with `lws`."""
        return round_up(self.global_size, self.lws) if self.pad and self.global_size else self.global_size


EVIDENCE_FIELDS = (
    "time_ns", "baseline_time_ns", "interval", "samples", "launches", "check_launches", "occurrences",
    "setup_hash", "notes", "verdict", "kept", "saw_wrong", "reads_checked", "rewrites_tried",
    "tolerance", "speedup_with_tolerance",
)  # fmt: skip
DECIDING_FIELDS = tuple(name for name in Entry.__struct_fields__ if name not in EVIDENCE_FIELDS)
"""These say how a kernel is launched, or whether the entry applies. So does any new field, by default."""


def needs_padding(entry: Entry) -> bool:
    """False where padding is allowed but the size divides the global size anyway."""
    return bool(entry.pad and entry.lws) and not (
        entry.global_size and entry.enqueued_size == entry.global_size
    )


def changes_launch(entry: Entry) -> bool:
    return bool(entry.rewrite or entry.batch_modifier) or entry.lws != entry.baseline_lws


def with_each_rewrite(entry: Entry, change: Callable[[Rewrite], Rewrite]) -> Entry:
    def changed(rewrite: Rewrite | None) -> Rewrite | None:
        return rewrite and replace(change(rewrite), fallback=changed(rewrite.fallback))

    if not (entry.rewrite or entry.guarded):
        return entry
    return replace(entry, rewrite=changed(entry.rewrite), guarded=changed(entry.guarded))


def without_rewrites(entry: Entry) -> Entry:
    gain = entry.rewrite_speedup or 1
    interval = entry.interval and (round(entry.interval[0] / gain, 3), round(entry.interval[1] / gain, 3))
    return replace(entry, rewrite=None, guarded=None, time_ns=entry.plain_time_ns, interval=interval)


def without_change(entry: Entry, kept: Kept, reason: str) -> Entry:
    """For a winner that a later test has ruled out."""
    return replace(
        entry,
        lws=entry.baseline_lws,
        wbsm=None,
        rewrite=None,
        guarded=None,
        shapes=None,
        time_ns=entry.baseline_time_ns,
        interval=(1.0, 1.0),
        tolerance=None,
        speedup_with_tolerance=None,
        kept=kept,
        notes=(f"the baseline stays: the search had a winner, but {reason}",),
    )


def total_times_ns(entries: Sequence[Entry]) -> tuple[float, float]:
    """Before and after, with each entry counted as often as its launch occurs."""
    return (
        sum((entry.baseline_time_ns or 0) * entry.occurrences for entry in entries),
        sum((entry.time_ns or 0) * entry.occurrences for entry in entries),
    )
