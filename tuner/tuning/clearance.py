"""Which sizes a launch may be given: others than its own only if that is proved safe, or vouched for."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from tuner.clsource import DataFlow, DriverMacros, Kernel, check_arguments, read_data_flow, read_launch
from tuner.model.arguments import ArgumentUse, ScalarArg
from tuner.model.device import Device
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import divides
from tuner.search.problem import Grid
from tuner.table.entry import Safety
from tuner.tuning.rounding import Change, RoundingProbe


class Clearance:
    """Reads each variant only once something depends on it."""

    def __init__(
        self, launch: Launch, driver: DriverMacros | None, probe: RoundingProbe | None = None
    ) -> None:
        """Without a `probe` nothing is known of rounding, which will do only where nothing is tuned."""
        self.launch, self.driver, self._probe = launch, driver, probe
        self.kernel, self.data_flow = cache(self._read), cache(self._trace)

    @property
    def is_proved(self) -> bool:
        """Whether the first variant's work items do just what they did, whatever size they are given."""
        choices = self.launch.choices
        return self.safety(0) == "proved" and not (choices and choices.global_follows_size)

    def is_driver_bound(self, variant: int, device: Device) -> bool:
        """Whether all that frees the size is a proof that another driver's macros or rounding could undo."""
        kernel = self.kernel(variant)
        if kernel is None or self.launch.is_vouched or self.safety(variant) != "proved":
            return False
        # A GPU runs the same instructions for every work item, whichever compiler wrote them.
        is_probed = device.kind != "gpu" and self.launch.tolerance_in_force.is_exact
        return not kernel.holds_for_any_driver or (is_probed and self.may_round(variant))

    def may_round(self, variant: int) -> bool:
        """Whether it has any arithmetic that some driver might round in two ways."""
        return bool(self.data_flow(variant).hazards)

    def moved_by(self, change: Change, variant: int) -> Hazard | None:
        """What the kernel does whose bits that change may move on this driver."""
        launch = self.launch
        options = " ".join(unit.options for unit in launch.units) or launch.options
        return (
            self._probe.first_moved(self.data_flow(variant).hazards, change, options) if self._probe else None
        )

    def rounding_obstacle(self, variant: int) -> Hazard | None:
        """What holds a kernel to its size although it ignores its group."""
        launch, kernel = self.launch, self.kernel(variant)
        is_exact = launch.tolerance_in_force.is_exact and not launch.is_vouched
        is_independent = kernel is not None and kernel.verdict == "independent"
        return self.moved_by(Change.SIZE, variant) if is_exact and is_independent else None

    def argument_uses(self) -> Mapping[int, ArgumentUse]:
        kernel = self.kernel(0)
        if kernel is None:
            return {}
        uses = self.data_flow(0).uses
        if kernel.depends_on_order:
            # Its owner may know that the order does not show in their data. In ours it would.
            return {place: replace(use, steers=True) for place, use in uses.items()}
        return uses

    def check_arguments(self) -> None:
        if self.launch.check_signature and (kernel := self.kernel(0)):
            check_arguments(kernel.parameters, self.launch.inputs)

    def safety(self, variant: int) -> Safety:
        if self._obstacle(variant) is None:
            return "proved"
        return "vouched" if self.launch.is_vouched else "neither"

    def may_pad(self, variant: int) -> bool:
        return self.launch.pad and not ((kernel := self.kernel(variant)) and kernel.reads_global_size)

    def restrict(self, grid: Grid, variant: int) -> Grid:
        """The part of a variant's sizes that may be tried."""
        launch = self.launch
        if not launch.is_vouched and self._obstacle(variant) and not grid.limits.required:
            return grid.pinned_to(launch.baseline)
        dividing = replace(grid.limits, edges="divide")
        if grid.limits.edges == "pad" and not self.may_pad(variant):
            return replace(grid, limits=dividing)
        if grid.limits.edges == "non-uniform" and self._needs_whole_groups(variant):
            # The driver's own choice could be ragged too.
            return replace(grid, limits=dividing, default_allowed=launch.baseline is None)
        return grid

    def why_pinned(self) -> str | None:
        """What stands in the way of another size, and how to vouch."""
        launch = self.launch
        if launch.is_vouched or (obstacle := self._obstacle(0)) is None:
            return None
        if self.rounding_obstacle(0):
            return f"{obstacle}. To allow that, give {self.how_to_tolerate()}"
        how = "any_size = true in a launch file, or any_size=True in Python"
        if launch.program_keys:
            how = f"--any-size {launch.kernel}"
        return f"the result may depend on the local size, since {obstacle}. If it does not, say so with {how}"

    def how_to_tolerate(self, rtol: float | None = None) -> str:
        if self.launch.program_keys:
            return f"--rtol {rtol:g}" if rtol else "--rtol or --atol"
        return f"rtol = {rtol:g}" if rtol else "rtol or atol"

    def why_unpadded(self) -> str | None:
        if not self.launch.pad or self.may_pad(0) or self.why_pinned():
            return None
        kernel = self.kernel(0)
        verb = "may read" if kernel and kernel.verdict == "unknown" else "reads"
        return f"no padded size was tried, since the kernel {verb} get_global_size, which padding changes"

    def unwritten_arguments(self) -> frozenset[int]:
        kernel = self.kernel(0)
        parameters = (kernel and kernel.parameters) or ()
        return frozenset(place for place, parameter in enumerate(parameters) if parameter.is_const)

    def with_argument_names(self, note: str) -> str:
        """Measuring knows arguments only by their place."""
        parameters = (kernel.parameters if "argument" in note and (kernel := self.kernel(0)) else None) or ()
        names = {f"argument {place}": each.name for place, each in enumerate(parameters, 1) if each.name}
        return re.sub(r"argument \d+", lambda found: names.get(found[0], found[0]), note)

    def assumed_scalars(self, variant: int) -> dict[int, str]:
        """What a padded size rests on: edges are guarded by comparing with integer arguments."""
        if (kernel := self.kernel(variant)) is None:
            return {}
        return {
            place: arg.data.hex()
            for place, arg in enumerate(self.launch.inputs.args)
            if isinstance(arg, ScalarArg) and (not kernel.parameters or kernel.parameters[place].is_integer)
        }

    def _read(self, variant: int) -> Kernel | None:
        # The tests prove the bundled kernels, which saves reading them at every tuning.
        return None if self.launch.is_bundled else read_launch(self.launch, variant, self.driver)

    def _trace(self, variant: int) -> DataFlow:
        return read_data_flow(self.launch, variant, self.driver)

    def _needs_whole_groups(self, variant: int) -> bool:
        return bool((kernel := self.kernel(variant)) and kernel.needs_whole_groups)

    def _obstacle(self, variant: int) -> str | None:
        """What keeps the variant from being proved right at any size."""
        launch, kernel = self.launch, self.kernel(variant)
        if kernel is None:
            return "it was not read"
        if kernel.verdict != "independent":
            return kernel.reason
        if launch.local_macros:
            return "it is built for each size"
        is_ragged = launch.baseline and not divides(launch.baseline, launch.variants[variant].global_size)
        if kernel.needs_whole_groups and is_ragged and not launch.pad:
            return "it works its position out from its group's, and today's size leaves the last group ragged"
        if hazard := self.rounding_obstacle(variant):
            return f"{hazard}, which this driver may round otherwise at another size"
        return None
