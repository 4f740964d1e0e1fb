"""Turns a launch, and what its searches found, into its entry."""

from msgspec.structs import replace

from tuner.measure.evaluator import DeviceEvaluator
from tuner.model.config import Config, MacroValues
from tuner.model.device import Device
from tuner.model.launch import Launch
from tuner.model.sizes import Size, divides
from tuner.model.trial import Failure, Kept
from tuner.search import Outcome
from tuner.support.errors import TunerError
from tuner.table import Entry
from tuner.table.entry import BATCH_UNIT
from tuner.tuning.rewriting import Rewritten
from tuner.tuning.safety import SizeSafety


def untimed_entry(safety: SizeSafety, config: Config, global_size: Size) -> Entry:
    """All that follows from the launch and the config alone."""
    launch, kernel = safety.launch, safety.kernel(config.macros)
    tolerance = launch.tolerance_in_force
    is_exact = tolerance.is_exact or (kernel is not None and not safety.may_round(config.macros))
    return Entry(
        config_id=launch.config_id,
        lws=config.lws,
        kernel=launch.kernel,
        global_size=global_size,
        global_offset=launch.inputs.global_offset,
        macros=launch.macros_for(config),
        baseline_lws=launch.baseline,
        occurrences=launch.occurrences,
        source_hash=launch.source_hash,
        setup_hash=launch.setup_hash,
        verdict=kernel.verdict if kernel else None,
        headers=dict(launch.headers),
        tied=_is_tied(launch, config.lws),
        local_macros=launch.local_macros,
        tolerance=None if is_exact else tolerance.bounds,
    )


def plain_entry(safety: SizeSafety, device: Device, evaluator: DeviceEvaluator, outcome: Outcome) -> Entry:
    """It has no notes yet."""
    launch = safety.launch
    winner, comparison = outcome.winner.unmodified, outcome.comparison
    grid = evaluator.setup.grid if winner == evaluator.setup.baseline else evaluator.build(winner)
    if isinstance(grid, Failure):
        raise TunerError(f"the winner no longer builds: {grid.reason}")
    is_padded = launch.pad and winner.lws is not None and not divides(winner.lws, grid.global_size)
    return replace(
        untimed_entry(safety, winner, grid.global_size),
        pad=is_padded or safety.may_pad(winner.macros),
        local_bytes=launch.local_bytes_for(winner.lws or (grid.limits.max_items,)),
        time_ns=round(comparison.time_ns, 1),
        baseline_time_ns=round(comparison.baseline_time_ns, 1),
        interval=(round(comparison.interval[0], 3), round(comparison.interval[1], 3)),
        samples=comparison.samples,
        launches=evaluator.spent.launches,
        check_launches=evaluator.spent.check_launches,
        driver_version=device.driver_version,
        program_keys=launch.program_keys,
        wbsm=outcome.winner.batch_modifier or None,
        extensions={BATCH_UNIT: device.batch_unit} if device.batch_unit else {},
        safety=safety.basis(winner.macros),
        kept=outcome.kept,
        saw_wrong=outcome.saw_wrong,
        scalars=safety.assumed_scalars(winner.macros) if is_padded else {},
        driver_bound=safety.is_driver_bound(winner.macros, device),
        needs_given_size=bool(safety.rounding_obstacle(winner.macros)),
        reads_checked=outcome.reads_checked,
        addressing=_addressing(safety, winner.macros) if launch.program_keys else {},
    )


def _is_tied(launch: Launch, lws: Size | None) -> bool:
    """Whether the macros or the local memory that go with this size are right at no other."""
    follows_size = bool(launch.local_macros) or any(arg.bytes_per_item for arg in launch.local_args)
    return lws is not None and (follows_size or bool(launch.choices and launch.choices.limits_size))


def _addressing(safety: SizeSafety, macros: MacroValues) -> dict[int, str]:
    """One that the program varies is left out: the entry is timed on its other values too."""
    uses = safety.data_flow(macros).uses
    return {
        place: value
        for place, value in safety.assumed_scalars(macros).items()
        if safety.launch.is_constant(place) and (place not in uses or uses[place].steers)
    }


def notes_of(safety: SizeSafety, outcome: Outcome, rewritten: Rewritten) -> tuple[str, ...]:
    choices, reason = safety.launch.choices, outcome.reason
    subject = "the size stays" if outcome.winner.batch_modifier else "the baseline stays"
    notes = (
        choices and choices.baseline_note,
        reason and f"{'the original keeps its size' if rewritten.rewrite else subject}: {reason.sentence}",
        *outcome.notes,
        rewritten.note,
    )
    return tuple(note for note in notes if note)


def with_rewrite(plain: Entry, rewritten: Rewritten, safety: SizeSafety) -> Entry:
    entry = replace(
        plain,
        kept=_why_kept(plain, rewritten, safety),
        launches=plain.launches + rewritten.spent.launches,
        check_launches=plain.check_launches + rewritten.spent.check_launches,
        rewrites_tried=rewritten.is_finished,
        guarded=rewritten.guarded,
    )
    if (rewrite := rewritten.rewrite) is None or (gain := rewritten.gain) is None:
        return entry
    # Both comparisons had fresh samples, so their ratios multiply.
    low, high = (a * b for a, b in zip(plain.interval or (1, 1), gain.interval, strict=True))
    return replace(
        entry,
        rewrite=rewrite,
        tolerance=plain.tolerance or rewrite.tolerance,
        time_ns=round(rewrite.plain_time_ns / gain.speedup, 1),
        interval=(round(low, 3), round(high, 3)),
    )


def _why_kept(plain: Entry, rewritten: Rewritten, safety: SizeSafety) -> Kept | None:
    """Its use of the group is not what holds back a program's kernel that could be regrouped."""
    kernel = safety.kernel(safety.launch.macros)
    if plain.kept != "unproved" or not (
        plain.program_keys and plain.baseline_lws and kernel and kernel.is_regroupable
    ):
        return plain.kept
    if rewritten.is_held_back or not rewritten.is_finished:
        return "rounding" if rewritten.is_held_back else "budget"
    return "tie" if rewritten.trials else plain.kept
