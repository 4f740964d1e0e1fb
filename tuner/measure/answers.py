"""Holds outputs against what their owner says is right: an answer, or a function that judges them."""

from collections.abc import Collection, Mapping

import numpy as np

from tuner.measure.workspace import Workspace
from tuner.model.arguments import MemoryArg
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError


def answered_slots(workspace: Workspace, answer: Mapping[int, bytes]) -> set[int]:
    """Raises `TunerError` for an answer that does not fit its argument."""
    slots = workspace.slots_by_place
    for place, data in answer.items():
        if place not in slots:
            raise TunerError(f"there is an answer for argument {place + 1}, which is no buffer or image")
        if len(data) != (nbytes := _span(workspace, place)[1]):
            raise TunerError(f"the answer for argument {place + 1} has {len(data):,} bytes, not {nbytes:,}")
    return {slots[place] for place in answer}


def adopt(workspace: Workspace, answer: Mapping[int, bytes]) -> None:
    for place, data in answer.items():
        slot = workspace.slots_by_place[place]
        workspace.memories[slot].expect(_span(workspace, place)[0], data)
        workspace.add_output(slot)


def read_back(workspace: Workspace, places: Collection[int]) -> dict[int, bytes]:
    """What these arguments held at the last `compare_all`."""
    slots = workspace.slots_by_place
    return {place: workspace.memories[slots[place]].read(*_span(workspace, place)) for place in places}


def how_it_differs(
    workspace: Workspace, slot: int, answer: Mapping[int, bytes], tolerance: Tolerance
) -> str | None:
    """Where and by how much the memory is off its answer now, if it has one and is."""
    lane, padding = workspace.memories[slot].lane, workspace.memories[slot].padding
    places = [place for place in answer if workspace.slots_by_place[place] == slot]
    for place, data in read_back(workspace, places).items():
        got, wanted = (
            np.frombuffer(each, lane, len(each) // lane.itemsize) for each in (data, answer[place])
        )
        with np.errstate(all="ignore"):
            if lane.kind == "f" and not tolerance.is_exact:
                wide = got.astype(float), wanted.astype(float)
                is_off = ~np.isclose(*wide, tolerance.relative, tolerance.absolute, equal_nan=True)
            else:
                is_off = got.view(f"u{lane.itemsize}") != wanted.view(f"u{lane.itemsize}")
            is_padding = np.resize(np.frombuffer(padding or bytes(1), bool), got.nbytes)[:: lane.itemsize]
            off = np.flatnonzero(is_off & ~is_padding)
            if not off.size:
                continue
            # NaN is the greatest to `argmax`, and the worst to the owner.
            worst = off[np.argmax(np.abs(got[off].astype(float) - wanted[off].astype(float)))]
        gap, right = abs(got[worst].item() - wanted[worst].item()), abs(wanted[worst].item())
        share = (
            f", or {gap / right:.2g} of it"
            if lane.kind == "f" and 0 < right < np.inf and not np.isnan(gap)
            else ""
        )
        return (
            f"the output in {workspace.argument_name(place)} differs from the answer in {off.size:,} of "
            f"{got.size:,} values, first at index {off[0]}. The worst is at index {worst}: {got[worst]!s} "
            f"where the answer is {wanted[worst]!s} (off by {gap:.3g}{share})"
        )
    return None


def _span(workspace: Workspace, place: int) -> tuple[int, int]:
    arg = workspace.inputs.args[place]
    assert isinstance(arg, MemoryArg)
    return arg.region or (0, workspace.memories[arg.index].layout.data_bytes)
