"""Which sizes a launch may be given: others than its own only if that is proved safe, or vouched for."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Self

from tuner.clsource import DataFlow, DriverMacros, Kernel, check_arguments, read_data_flow, read_launch
from tuner.measure.task import MeasureTask, OutputCheck
from tuner.measure.worker import Worker
from tuner.model.arguments import ArgumentUse, ScalarArg
from tuner.model.config import Config, MacroValues
from tuner.model.device import Device
from tuner.model.hazards import Hazard
from tuner.model.launch import Launch
from tuner.model.sizes import divides
from tuner.search.grid import Grid
from tuner.search.outcome import Reason
from tuner.search.space import SafetyFilter
from tuner.table.entry import Safety
from tuner.tuning.rounding import Change, RoundingProbe


def driver_macros(worker: Worker) -> DriverMacros:
    return DriverMacros(worker.device, worker.query, worker.board.address.options.env if worker.board else ())


class SizeSafety(SafetyFilter):
    """Reads each variant only once something depends on it."""

    def __init__(
        self, launch: Launch, driver: DriverMacros | None, probe: RoundingProbe | None = None
    ) -> None:
        """Without a `probe` nothing is known of rounding, which will do only where nothing is tuned."""
        self.launch, self.driver, self._probe = launch, driver, probe
        self.kernel, self.data_flow = cache(self._read), cache(self._trace)

    @classmethod
    def on(cls, worker: Worker, launch: Launch) -> Self:
        driver = driver_macros(worker)
        return cls(launch, driver, RoundingProbe(worker, driver))

    def task(
        self, seed: int = 0, timeout_s: float | None = None, check: OutputCheck | None = None
    ) -> MeasureTask:
        """Raises `TunerError` for arguments that do not suit the kernel, which a driver may not notice."""
        self.check_arguments()
        kernel = self.kernel(self.launch.macros)
        parameters = list(enumerate((kernel and kernel.parameters) or ()))
        return MeasureTask(
            self.launch,
            seed,
            timeout_s,
            read_only=frozenset(place for place, parameter in parameters if parameter.is_const),
            is_proved=self.is_proved,
            uses=self.argument_uses(),
            check=check,
            parameter_names={place: parameter.name for place, parameter in parameters},
        )

    @property
    def is_proved(self) -> bool:
        """Whether the first variant's work items do just what they did, whatever size they are given."""
        choices = self.launch.choices
        return self.basis(self.launch.macros) == "proved" and not (choices and choices.global_follows_size)

    def is_driver_bound(self, macros: MacroValues, device: Device) -> bool:
        """Whether all that frees the size is a proof that another driver's macros or rounding could undo."""
        kernel = self.kernel(macros)
        if kernel is None or self.launch.is_vouched or self.basis(macros) != "proved":
            return False
        # A GPU runs the same instructions for every work item, whichever compiler wrote them.
        is_probed = device.kind != "gpu" and self.launch.tolerance_in_force.is_exact
        return not kernel.holds_for_any_driver or (is_probed and self.may_round(macros))

    def may_round(self, macros: MacroValues) -> bool:
        """Whether it has any arithmetic that some driver might round in two ways."""
        return bool(self.data_flow(macros).hazards)

    def moved_by(self, change: Change, macros: MacroValues) -> Hazard | None:
        """What the kernel does whose bits that change may move on this driver."""
        launch = self.launch
        options = " ".join(unit.options for unit in launch.units) or launch.options
        return (
            self._probe.first_moved(self.data_flow(macros).hazards, change, options) if self._probe else None
        )

    def rounding_obstacle(self, macros: MacroValues) -> Hazard | None:
        """What holds a kernel to its size although it ignores its group."""
        launch, kernel = self.launch, self.kernel(macros)
        is_exact = launch.tolerance_in_force.is_exact and not launch.is_vouched
        is_independent = kernel is not None and kernel.verdict == "independent"
        return self.moved_by(Change.SIZE, macros) if is_exact and is_independent else None

    def argument_uses(self) -> Mapping[int, ArgumentUse]:
        kernel = self.kernel(self.launch.macros)
        if kernel is None:
            return {}
        uses = self.data_flow(self.launch.macros).uses
        if kernel.depends_on_order:
            # Its owner may know that the order does not show in their data. In ours it would.
            return {place: replace(use, steers=True) for place, use in uses.items()}
        return uses

    def check_arguments(self) -> None:
        if self.launch.check_signature and (kernel := self.kernel(self.launch.macros)):
            check_arguments(kernel.parameters, self.launch.inputs)

    def basis(self, macros: MacroValues) -> Safety:
        """What shows that the result does not depend on the size."""
        if self._obstacle(macros) is None:
            return "proved"
        return "vouched" if self.launch.is_vouched else "neither"

    def may_pad(self, macros: MacroValues) -> bool:
        return self.launch.pad and not ((kernel := self.kernel(macros)) and kernel.reads_global_size)

    def safe_part(self, grid: Grid, macros: MacroValues) -> Grid:
        """The part of a variant's sizes that may be tried."""
        launch = self.launch
        if not launch.is_vouched and self._obstacle(macros) and not grid.limits.required:
            return grid.pinned_to(launch.baseline)
        dividing = replace(grid.limits, edges="divide")
        if grid.limits.edges == "pad" and not self.may_pad(macros):
            return replace(grid, limits=dividing)
        if grid.limits.edges == "non-uniform" and self._needs_whole_groups(macros):
            # The driver's own choice could be ragged too.
            return replace(grid, limits=dividing, default_allowed=launch.baseline is None)
        return grid

    def is_safe(self, config: Config, grid: Grid) -> bool:
        launch, lws = self.launch, config.lws
        is_whole = lws is None or divides(lws, grid.global_size)
        # Reading the kernel could tell nothing against these.
        if is_whole and (lws == launch.baseline or (launch.is_vouched and lws is not None)):
            return grid.offers(lws)
        return super().is_safe(config, grid)

    def may_read_out_of_bounds(self, config: Config) -> bool:
        """At a new size, the work items of a proved kernel do just what they did."""
        launch = self.launch
        is_todays = config.macros == launch.macros and (config.lws == launch.baseline or self.is_proved)
        return not launch.is_bundled and not is_todays

    def why_pinned(self) -> Reason | None:
        """What stands in the way of another size that the owner allows, and how to vouch."""
        launch = self.launch
        has_other_sizes = not (launch.choices and launch.choices.local_sizes == (launch.baseline,))
        if launch.is_vouched or not has_other_sizes or (obstacle := self._obstacle(launch.macros)) is None:
            return None
        if self.rounding_obstacle(launch.macros):
            return Reason("rounding", f"{obstacle}. To allow that, give {self.how_to_tolerate()}")
        how = "any_size = true in a launch file, or any_size=True in Python"
        if launch.program_keys:
            how = f"--any-size {launch.kernel}"
        cause = f"the result may depend on the local size, since {obstacle}"
        return Reason("unproved", f"{cause}. If it does not, say so with {how}")

    def how_to_tolerate(self, rtol: float | None = None) -> str:
        if self.launch.program_keys:
            return f"--rtol {rtol:g}" if rtol else "--rtol or --atol"
        return f"rtol = {rtol:g}" if rtol else "rtol or atol"

    def why_unpadded(self) -> str | None:
        if not self.launch.pad or self.may_pad(self.launch.macros) or self.why_pinned():
            return None
        kernel = self.kernel(self.launch.macros)
        verb = "may read" if kernel and kernel.verdict == "unknown" else "reads"
        return f"no padded size was tried, since the kernel {verb} get_global_size, which padding changes"

    def assumed_scalars(self, macros: MacroValues) -> dict[int, str]:
        """What a padded size rests on: edges are guarded by comparing with integer arguments."""
        if (kernel := self.kernel(macros)) is None:
            return {}
        return {
            place: arg.data.hex()
            for place, arg in enumerate(self.launch.inputs.args)
            if isinstance(arg, ScalarArg) and (not kernel.parameters or kernel.parameters[place].is_integer)
        }

    def _read(self, macros: MacroValues) -> Kernel | None:
        # The tests prove the bundled kernels, which saves reading them at every tuning.
        return None if self.launch.is_bundled else read_launch(self.launch, macros, self.driver)

    def _trace(self, macros: MacroValues) -> DataFlow:
        return read_data_flow(self.launch, macros, self.driver)

    def _needs_whole_groups(self, macros: MacroValues) -> bool:
        return bool((kernel := self.kernel(macros)) and kernel.needs_whole_groups)

    def _obstacle(self, macros: MacroValues) -> str | None:
        """What keeps the variant from being proved right at any size."""
        launch, kernel = self.launch, self.kernel(macros)
        if kernel is None:
            return "it was not read"
        if kernel.verdict != "independent":
            return kernel.reason
        if launch.local_macros:
            return "it is built for each size"
        is_ragged = launch.baseline and not divides(
            launch.baseline, launch.global_size_for(Config(launch.baseline, macros))
        )
        if kernel.needs_whole_groups and is_ragged and not launch.pad:
            return "it works its position out from its group's, and today's size leaves the last group ragged"
        if hazard := self.rounding_obstacle(macros):
            return f"{hazard}, which this driver may round otherwise at another size"
        return None
