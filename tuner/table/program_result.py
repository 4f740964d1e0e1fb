"""What `lwstune optimize` measured of a whole program. It is kept beside the table, for the report."""

import hashlib
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Literal

import msgspec

from tuner.support.files import write_atomically
from tuner.support.phrases import counted, format_duration, printable
from tuner.table.store import restrict_like

OutputState = Literal["same", "varies", "changed"]
"""`varies`: the program differs from itself, and was the same wherever it does not."""
STANDARD_OUTPUT, EXIT_STATUS, READ_BACKS = "standard output", "exit status", "data read back"
SHORTEST_S = 1e-9
"""Stands for a time of zero, which has no ratio."""
_NO_GAIN = 1.02


class Estimate(msgspec.Struct, frozen=True):
    """Of a time that was measured with and without a table, in turn."""

    before_s: float
    after_s: float
    speedup: float
    interval: tuple[float, float] | None
    """Of the speed-up, at 95%. None after one pair of runs."""

    @property
    def is_measured(self) -> bool:
        """A program that never waits for its kernels gives the library no moment to read their times."""
        return max(self.before_s, self.after_s) > 2 * SHORTEST_S

    @property
    def is_gain(self) -> bool:
        return bool(self.interval and self.interval[0] > 1)


class ProgramResult(msgspec.Struct, frozen=True):
    """It holds no command line, which may have a password in it."""

    runs: int
    """With the table, and as many without."""
    kernel: Estimate
    wall: Estimate
    outputs: dict[str, OutputState]
    launches: int
    changed: int
    """Of the launches of one run."""
    table_hash: str = ""
    not_compared: str | None = None
    """Why the runs say nothing of the program's results."""
    pending: int = 0
    """How many entries could not be confirmed, and so have no part in the table or in these figures."""
    steady: Estimate | None = None
    """The wall time of the program's main loop, from blocks of its launches in one run."""
    uneven_launches: tuple[int, int] | None = None
    """The fewest and the most launches of the runs without the table, if those differ much."""

    @property
    def same_output(self) -> bool | None:
        """None where not all could be compared. Only entries with a tolerance leave it False."""
        states = set(self.outputs.values())
        return False if "changed" in states else None if "varies" in states or self.not_compared else True

    @property
    def is_faster(self) -> bool:
        return bool(self.changed) and self.wall.is_gain and not self.uneven_launches

    @property
    def is_steady_faster(self) -> bool:
        return bool(self.changed and self.steady and self.steady.is_gain)

    @property
    def is_clear(self) -> bool:
        """Whether further runs would leave the answer as it is."""
        low, high = (self.steady and self.steady.interval) or self.wall.interval or (0, inf)
        return low > 1 or high < _NO_GAIN

    @property
    def host_share(self) -> float:
        return max(0.0, 1 - self.kernel.before_s / self.wall.before_s)


def save_program_result(table: Path, result: ProgramResult) -> None:
    stamped = msgspec.structs.replace(result, table_hash=_hash_of(table))
    restrict_like(table, _path_beside(table))
    write_atomically(_path_beside(table), msgspec.json.format(msgspec.json.encode(stamped)) + b"\n")


def read_program_result(table: Path) -> ProgramResult | None:
    """None if there is none, or if the table has changed since."""
    with suppress(OSError, msgspec.DecodeError):
        result = msgspec.json.decode(_path_beside(table).read_bytes(), type=ProgramResult)
        return result if result.table_hash == _hash_of(table) else None
    return None


def _path_beside(table: Path) -> Path:
    return table.with_name(f"{table.name.removesuffix('.json')}.program.json")


def _hash_of(table: Path) -> str:
    return hashlib.sha256(table.read_bytes()).hexdigest()[:16]


def describe_estimate(estimate: Estimate) -> str:
    if not estimate.is_measured:
        return "not measured: the program made no call that waits for its kernels"
    before, after = (format_duration(1e9 * each) for each in (estimate.before_s, estimate.after_s))
    interval = (
        "{:.2f} to {:.2f}".format(*estimate.interval) if estimate.interval else "one run each, so no interval"
    )
    return f"{before} before, {after} after: {estimate.speedup:.2f}x ({interval})"


def describe_outputs(result: ProgramResult) -> str:
    same, varying, changed = (
        " and ".join(
            "the data read back" if name == READ_BACKS else printable(name)
            for name, its in result.outputs.items()
            if its == state and name != EXIT_STATUS
        )
        for state in ("same", "varies", "changed")
    )
    if result.not_compared:
        return f"not compared: {result.not_compared}"
    parts = (
        changed and f"differs in {changed}, through the entries that have a tolerance (--rtol, --atol)",
        same and f"the same in {same}",
        varying and f"{varying} could not be compared in full, as the program differs from itself there",
    )
    return "; ".join(filter(None, parts))


def describe_gain(result: ProgramResult) -> str:
    """The answer, in a sentence."""
    host = f"the host takes {result.host_share:.0%} of the time"
    (kernel_low, _), (_, wall_high) = (each.interval or (0, inf) for each in (result.kernel, result.wall))
    if result.pending and not result.changed:
        return f"No gain: {counted(result.pending, 'winner')} could not be confirmed in the program."
    if result.steady and result.is_steady_faster:
        steady = f"The steady state is {result.steady.speedup:.2f}x faster"
        if result.is_faster:
            return f"{steady}, and the whole run {result.wall.speedup:.2f}x."
        if result.uneven_launches:
            return f"{steady}."
        doubt = "" if wall_high < 1 else ", which so few runs cannot tell from noise"
        return f"{steady}. With start-up, the whole run measured {result.wall.speedup:.2f}x{doubt}."
    if result.is_faster:
        return f"The program is {result.wall.speedup:.2f}x faster."
    if not result.kernel.is_measured:
        return "No gain was shown." if result.changed else "No gain: no launch was changed."
    if not result.changed:
        return f"No gain: no launch was changed, and {host}."
    if wall_high < 1:
        return f"No gain: the program is slower with the table, as applying it takes time too, and {host}."
    if result.uneven_launches:
        return "No gain was shown: the runs do unlike amounts of work."
    if not result.wall.interval and not result.steady:
        return "One run each cannot show a gain; give a larger --budget, or --runs."
    if kernel_low > 1 and result.host_share < 0.5:
        return "The kernels are faster, but the wall time is too noisy to show it; give more --runs."
    return f"No gain: {host}." if result.host_share >= 0.5 else "No gain was shown beyond the noise."
