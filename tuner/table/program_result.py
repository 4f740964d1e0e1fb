"""What `lwstune optimize` measured of a whole program. It is kept beside the table, for the report."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from tuner.support.files import write_atomically
from tuner.table.access import guard_like

OutputState = Literal["same", "varies", "changed"]
"""`varies`: the program differs from itself, and was the same wherever it does not."""
STANDARD_OUTPUT, EXIT_STATUS, READ_BACKS = "standard output", "exit status", "data read back"
SHORTEST_S = 1e-9
"""Stands for a time of zero, which has no ratio."""


class Estimate(msgspec.Struct, frozen=True):
    """Of a time that was measured in alternating runs."""

    before_s: float
    after_s: float
    speedup: float
    interval: tuple[float, float] | None
    """Of the speed-up, at 95%. None after one pair of runs."""

    @property
    def is_measured(self) -> bool:
        """A program that never waits for its kernels gives the library no moment to read their times."""
        return max(self.before_s, self.after_s) > 2 * SHORTEST_S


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

    @property
    def same_output(self) -> bool | None:
        """None where not all could be compared. Only entries with a tolerance leave it False."""
        states = set(self.outputs.values())
        return False if "changed" in states else None if "varies" in states or self.not_compared else True

    @property
    def is_faster(self) -> bool:
        return bool(self.changed and self.wall.interval and self.wall.interval[0] > 1)

    @property
    def host_share(self) -> float:
        return max(0.0, 1 - self.kernel.before_s / self.wall.before_s)


def save_program_result(table: Path, result: ProgramResult) -> None:
    stamped = msgspec.structs.replace(result, table_hash=_hash_of(table))
    guard_like(table, _path_beside(table))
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
