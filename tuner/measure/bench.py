"""Times and checks one launch in this process. A kernel that hangs or crashes takes the process with it."""

import re
import time
from collections.abc import Callable
from math import prod
from typing import TypeVar

import pyopencl as cl

from tuner.measure.clock import Reading
from tuner.measure.programs import Programs
from tuner.measure.rig import BuildError, Rig
from tuner.measure.setup import NOTHING_CHANGED, OVERRUN, Setup
from tuner.measure.workspace import Workspace, refuse_oversized
from tuner.model.launch import Launch
from tuner.model.sizes import enqueued_size, format_size
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError

CHECK_ROUNDS = 40
"""A size that corrupts one run in nine, as has been seen on Adreno, passes this many under 1% of the time."""
MIN_CHECK_ROUNDS = 5
CHECK_SECONDS = 2.0
"""A slow kernel's check ends after this long, once it has had the minimum of rounds."""

BASELINE_DEADLINE_S = 60.0
MIN_DEADLINE_S = 2.0
DEADLINE_IN_BASELINES = 50
_COMPILING_NS = 5_000_000

T = TypeVar("T")


class Bench:
    """A `Timer` for the search."""

    def __init__(self, rig: Rig, launch: Launch, seed: int = 0, timeout_s: float | None = None) -> None:
        all_inputs = (launch.inputs, *launch.more_inputs)
        refuse_oversized(all_inputs, rig.device)
        self._rig, self._launch = rig, launch
        self._programs = Programs(rig, launch)
        self.grids, self.baseline = self._programs.grids, self._programs.baseline
        self._workspaces = [Workspace(rig, inputs, seed) for inputs in all_inputs]
        self.launches = self.check_launches = 0
        self._launched: set[Candidate] = set()
        self._warm_variants = {0}
        self._deadline_s = timeout_s or BASELINE_DEADLINE_S
        self._compile_allowance_s = 5.0
        try:
            self._unverifiable = self._run_baseline(timeout_s)
        except cl.Error as error:
            raise TunerError(f"the baseline ({format_size(self.baseline.lws)}) failed: {error}") from error

    @property
    def setup(self) -> Setup:
        programs = self._programs
        return Setup(
            self.grids, self.baseline, programs.default_allowed, self._unverifiable, tuple(programs.notes)
        )

    def sample(self, candidate: Candidate) -> float | Failure:
        return self._failure_as_value(self._sample, candidate)

    def check(self, candidate: Candidate) -> Failure | None:
        return self._failure_as_value(self._check, candidate)

    def _run_baseline(self, timeout_s: float | None) -> str | None:
        """Record the right results, and return the reason if they cannot vouch for another size."""
        changes = []
        first_ns = 0
        for workspace in self._workspaces:
            workspace.reset()
            first_ns = max(first_ns, self._run_for_check(self.baseline, workspace).host_ns)
            changes.append(workspace.adopt_as_expected(self._launch.tolerance))
        warm = self._run_timed(self.baseline)
        self._batch = self._rig.clock.batch_for(warm)
        self._deadline_s = timeout_s or max(MIN_DEADLINE_S, DEADLINE_IN_BASELINES * warm.host_ns / 1e9)
        self._compile_allowance_s = 1 + 3 * max(0, first_ns - warm.host_ns) / 1e9
        for workspace, changed in zip(self._workspaces, changes, strict=True):
            if changed.guards:
                return f"the baseline itself {OVERRUN} {workspace.name_of(changed.guards[0])}"
        if not any(changed.data for changed in changes):
            return NOTHING_CHANGED
        if _needs_varied_data(self._launch) and all(each.reads_blank_data() for each in self._workspaces):
            return (
                "its input is one value repeated, as in a blank frame, on which a wrong size could look right"
            )
        return self._programs.unknown_tile

    def _sample(self, candidate: Candidate) -> float:
        clock = self._rig.clock
        if candidate not in self._launched:
            first = self._run_timed(candidate)
            # Some drivers compile at the first launch of a size; the others need no warm-up for each.
            compiled = first.host_ns - first.event_ns > _COMPILING_NS
            is_warm = candidate.variant in self._warm_variants and not self._launch.local_macros
            self._warm_variants.add(candidate.variant)
            if is_warm and not compiled and not clock.fault:
                unused = [first]
                return clock.time_ns(
                    lambda: unused.pop() if unused else self._run_timed(candidate), self._batch
                )
        return clock.time_ns(lambda: self._run_timed(candidate), self._batch)

    def _check(self, candidate: Candidate) -> Failure | None:
        try:
            failures = (self._check_on(candidate, workspace) for workspace in self._workspaces)
            return next(filter(None, failures), None)
        finally:
            self._workspaces[0].reset()

    def _check_on(self, candidate: Candidate, workspace: Workspace) -> Failure | None:
        tolerance = self._launch.tolerance
        ends_at = time.monotonic() + CHECK_SECONDS
        workspace.reset()
        for done in range(1, CHECK_ROUNDS + 1):
            self._run_for_check(candidate, workspace)
            is_last = done == CHECK_ROUNDS or (done >= MIN_CHECK_ROUNDS and time.monotonic() > ends_at)
            if done > 1 and not is_last:
                # The other memory is not restored between rounds, so damage to it is still there at the end.
                workspace.compare_outputs(tolerance)
                continue
            found = workspace.differences(tolerance)
            if found.guards:
                return Failure("wrong", f"it {OVERRUN} {workspace.name_of(found.guards[0])}")
            if found.data:
                return Failure("wrong", f"the output in {workspace.name_of(found.data[0])} differs")
            if is_last:
                break
        return None

    def _run_timed(self, candidate: Candidate) -> Reading:
        self._workspaces[0].restore_outputs(unread_too=False)
        self.launches += 1
        return self._run(candidate, self._workspaces[0])

    def _run_for_check(self, candidate: Candidate, workspace: Workspace) -> Reading:
        workspace.restore_outputs(unread_too=True)
        self.check_launches += 1
        return self._run(candidate, workspace)

    def _run(self, candidate: Candidate, workspace: Workspace) -> Reading:
        grid = self.grids[candidate.variant]
        if grid is None:
            raise BuildError("its variant does not build")
        kernel, lws = self._programs.kernel(candidate), candidate.lws
        workspace.set_args(kernel, prod(lws) if lws else grid.limits.max_items)
        deadline_s = self._deadline_s + (0 if candidate in self._launched else self._compile_allowance_s)
        global_size = enqueued_size(grid.global_size, lws, grid.limits)
        reading = self._rig.run(kernel, global_size, lws, workspace.inputs.global_offset, deadline_s)
        self._launched.add(candidate)
        return reading

    def _failure_as_value(self, action: Callable[[Candidate], T], candidate: Candidate) -> T | Failure:
        try:
            return action(candidate)
        except BuildError as error:
            return Failure("build", str(error))
        except TunerError as error:
            return Failure("refused", str(error))
        except cl.Error as error:
            status = cl.status_code.to_string(error.code, "error %d")
            if self._rig.is_healthy():
                return Failure("refused", f"the driver answered {status}")
            return Failure("crash", f"the context was lost ({status})")


def _needs_varied_data(launch: Launch) -> bool:
    """Whether the kernel may use its groups, on data that nobody chose for the purpose."""
    if launch.check_signature:
        return False
    if isinstance(launch.code, bytes):
        return True
    return bool(re.search(r"get_(local|group|sub_group)\w*_id|_group_|barrier", launch.code))
