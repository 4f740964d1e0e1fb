"""Tells a program that differs from itself apart from one that we changed."""

from collections.abc import Sequence

from tuner.optimizing.runs import Written
from tuner.table.program_result import OutputState


def compare_outputs(plain: Sequence[Written], tuned: Sequence[Written]) -> dict[str, OutputState]:
    return {name: _state([each[name] for each in plain], [each[name] for each in tuned]) for name in plain[0]}


def _state(plain: list[tuple[bytes, ...]], tuned: list[tuple[bytes, ...]]) -> OutputState:
    """A line that holds a time or a date does not excuse the lines around it."""
    if len(set(map(len, plain))) > 1:
        return "varies"
    steady = [place for place, parts in enumerate(zip(*plain, strict=True)) if len(set(parts)) == 1]
    for parts in tuned:
        if len(parts) != len(plain[0]) or any(parts[place] != plain[0][place] for place in steady):
            return "changed"
    return "same" if len(steady) == len(plain[0]) else "varies"
