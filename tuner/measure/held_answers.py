"""Finds an output that the baseline seems to leave alone, because it held the answer before the run.

No check could see a size skip a write to it. So it gets a new start, in which every byte that the baseline
writes is wrong. The memory may as well be an input, and hold indices, so it is changed gently at first.
"""

from collections.abc import Callable, Collection

from tuner.devices.protocol import BatchCommand
from tuner.measure.instruments import Stage
from tuner.measure.workspace import RaisedFlags, Workspace
from tuner.model.arguments import Random

RunBaseline = Callable[[list[BatchCommand], list[BatchCommand]], RaisedFlags]
"""Runs the baseline between these two lists of commands."""


def suspects(workspace: Workspace, read_only: Collection[int]) -> list[int]:
    """The unchanged memories that the kernel may write. Seeded data holds no answer."""
    unchanged = sorted(
        workspace.writable_slots(read_only).difference(workspace.outputs, workspace.uncompared)
    )
    return [slot for slot in unchanged if not isinstance(workspace.inputs.memories[slot].contents, Random)]


def nudge(workspace: Workspace, slot: int, run: RunBaseline) -> RaisedFlags:
    """The memory is `disturbed` if the baseline then changes any word. Those words are spoiled."""
    before = workspace.reset() + workspace.memories[slot].to_flat() + workspace.disturb(slot, Stage.NUDGE)
    before += workspace.memories[slot].from_flat()
    return run(before, workspace.compare_all() + workspace.disturb(slot, Stage.SPOIL))


def give_new_start(workspace: Workspace, slot: int, run: RunBaseline) -> bool:
    """Follows `nudge`. It holds only if the baseline gives the same results from there as it did before."""
    memory = workspace.memories[slot]
    answer, spoiled = memory.start, memory.new_copy()
    memory.confirm()
    before = memory.copy(memory.flat, spoiled) + workspace.reset()
    before += memory.copy(spoiled, memory.flat) + memory.from_flat()
    if not run(before, memory.to_flat() + workspace.disturb(slot, Stage.KEEP_REWRITTEN, spoiled)).disturbed:
        return False
    memory.start = spoiled
    found = run(workspace.reset(), workspace.compare_all())
    if found.differing or found.overrun:
        memory.start = answer
        return False
    memory.take_as_output(answer)
    memory.is_read = False
    workspace.add_output(slot)
    return True
