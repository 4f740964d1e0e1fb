"""Which sizes a launch may be given: others than its own only if that is proved safe, or vouched for."""

import re
from dataclasses import replace
from functools import cache

from tuner.clsource import DriverMacros, Kernel, check_arguments, read_launch
from tuner.model.arguments import ScalarArg
from tuner.model.launch import Launch
from tuner.model.sizes import divides
from tuner.search.problem import Grid
from tuner.table.entry import Safety


class Clearance:
    """Reads each variant only once something depends on it."""

    def __init__(self, launch: Launch, driver: DriverMacros | None) -> None:
        self.launch, self.driver = launch, driver
        self.kernel = cache(self._read)

    @property
    def is_proved(self) -> bool:
        """Whether the first variant's work items do just what they did, whatever size they are given."""
        choices = self.launch.choices
        return self.safety(0) == "proved" and not (choices and choices.global_follows_size)

    def is_driver_bound(self, variant: int) -> bool:
        """Whether all that frees the size is a proof that another driver's macros could undo."""
        kernel = self.kernel(variant)
        is_proof_alone = not self.launch.is_vouched and self.safety(variant) == "proved"
        return is_proof_alone and kernel is not None and not kernel.holds_for_any_driver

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
        how = "any_size = true in a launch file, or any_size=True in Python"
        if launch.program_keys:
            how = f"--any-size {launch.kernel}"
        return f"the result may depend on the local size, since {obstacle}. If it does not, say so with {how}"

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
        return None
