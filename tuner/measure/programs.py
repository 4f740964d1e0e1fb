"""The built kernels of one launch, and the sizes that each may be given."""

from dataclasses import replace
from functools import lru_cache

import pyopencl as cl

from tuner.clsource.signature import Parameter, check_arguments, parse_parameter
from tuner.clsource.source_text import without_comments
from tuner.devices.kernel_limits import query_limits
from tuner.measure.rig import ARGUMENT_TYPES, BuildError, Rig
from tuner.model.launch import Launch
from tuner.model.options import with_macros
from tuner.model.sizes import Limits, divides, format_size, is_legal
from tuner.model.trial import Candidate
from tuner.search.problem import Grid
from tuner.support.errors import TunerError

_COUNTERS_BYTES = 16
"""So little local memory is taken for a few counters, not a tile."""


class Programs:
    def __init__(self, rig: Rig, launch: Launch) -> None:
        self._rig, self._launch = rig, launch
        self._kernel = lru_cache(maxsize=16)(self._build)
        self.notes: list[str] = []
        self.unknown_tile: str | None = None
        """Set if the kernel has a tile and nothing tells what size it was made for."""
        self.default_allowed = not launch.local_macros
        self._check_signature(self.kernel(Candidate(launch.baseline)))
        first = self._grid(0)
        self.baseline = Candidate(launch.baseline or first.limits.required)
        self._check_baseline(first)
        self.grids = (first, *map(self._grid_if_it_builds, range(1, len(launch.variants))))

    def kernel(self, candidate: Candidate) -> cl.Kernel:
        macros = self._launch.macros_for(candidate.variant, candidate.lws)
        return self._kernel(with_macros(self._launch.options, macros))

    def _build(self, options: str) -> cl.Kernel:
        launch = self._launch
        metadata = ARGUMENT_TYPES if launch.check_signature else ""
        return self._rig.kernel(launch.code, options + metadata, launch.kernel)

    def _grid_if_it_builds(self, variant: int) -> Grid | None:
        try:
            return self._grid(variant)
        except BuildError as error:
            self.notes.append(f"a variant was left out: {error}")
            return None

    def _grid(self, variant: int) -> Grid:
        launch, rig = self._launch, self._rig
        kernel = self.kernel(Candidate(launch.baseline, variant))
        limits = query_limits(
            kernel,
            rig.handle,
            rig.device,
            axes=len(launch.global_size),
            options=launch.options,
            pad=launch.pad,
            local_args=launch.local_args,
        )
        fixed_bytes = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, rig.handle)
        fixed_bytes += sum(arg.fixed_bytes for arg in launch.local_args)
        if fixed_bytes > rig.device.local_memory_bytes:
            raise BuildError(
                f"the local memory is too large: {fixed_bytes:,} bytes, and the device has "
                f"{rig.device.local_memory_bytes:,}"
            )
        chosen = launch.variants[variant]
        label = with_macros("", chosen.macros)
        return Grid(chosen.global_size, self._within_tile(limits, fixed_bytes), label=label)

    def _within_tile(self, limits: Limits, fixed_bytes: int) -> Limits:
        baseline = self._launch.baseline
        if self._launch.local_macros:
            # A required size then comes from the macros, and follows them.
            return replace(limits, required=None)
        if fixed_bytes <= _COUNTERS_BYTES or limits.required or self._launch.traits is not None:
            return limits
        # Local memory has no guard: a larger group could run off a fixed tile and still pass every check.
        if baseline is None:
            self.unknown_tile = (
                f"the kernel has {fixed_bytes} bytes of fixed local memory, so its result may depend on the "
                "local size, and no size is given (`local`, in a launch file) that it is known to hold"
            )
            return limits
        if self.default_allowed:
            self.notes.append("the kernel has fixed local memory, so no size above the baseline was tried")
        self.default_allowed = False
        return replace(limits, max_axes=tuple(map(min, baseline, limits.max_axes)))

    def _check_baseline(self, grid: Grid) -> None:
        lws, limits = self.baseline.lws, grid.limits
        if lws is None or is_legal(lws, grid.global_size, limits):
            return
        if limits.required not in (None, lws):
            reason = f"the kernel requires {format_size(limits.required)}"
        elif limits.edges == "divide" and not divides(lws, grid.global_size):
            reason = (
                f"it does not divide the global size {format_size(grid.global_size)} "
                "(if the kernel guards its edges, say so with `pad`)"
            )
        else:
            axes = format_size(self._rig.device.max_work_item_sizes)
            reason = f"the kernel allows {limits.max_items} items in a group, and the device {axes} by axis"
        raise TunerError(f"the local size {format_size(lws)} is illegal: {reason}")

    def _check_signature(self, kernel: cl.Kernel) -> None:
        launch = self._launch
        if kernel.num_args != len(launch.inputs.args):
            raise TunerError(
                f"kernel {launch.kernel} takes {kernel.num_args} arguments, "
                f"but {len(launch.inputs.args)} are given"
            )
        if launch.check_signature and isinstance(launch.code, str):
            source = without_comments(launch.code)
            try:
                parameters = [_parameter(kernel, index, source) for index in range(kernel.num_args)]
            except cl.Error:
                self.notes.append("the driver does not tell the kernel's types, so they were not checked")
            else:
                check_arguments(parameters, launch.inputs)


def _parameter(kernel: cl.Kernel, index: int, source: str) -> Parameter:
    info = cl.kernel_arg_info
    is_local = kernel.get_arg_info(index, info.ADDRESS_QUALIFIER) == cl.kernel_arg_address_qualifier.LOCAL
    declaration = f"{kernel.get_arg_info(index, info.TYPE_NAME)} {kernel.get_arg_info(index, info.NAME)}"
    return parse_parameter(f"local {declaration}" if is_local else declaration, source)
