"""The built kernels of one launch, and the sizes that each may be given."""

from dataclasses import replace

from tuner.devices.kernel_limits import KernelInfo, fixed_local_bytes, limits_for
from tuner.measure.rig import DeviceError, Rig, Scope
from tuner.model.launch import Launch
from tuner.model.options import with_macros
from tuner.model.sizes import divides, format_size, is_legal
from tuner.model.trial import Candidate, Failure
from tuner.search.problem import Grid
from tuner.support.errors import TunerError

_KEPT_KERNELS = 16


class VariantKernels:
    def __init__(self, rig: Rig, scope: Scope, launch: Launch) -> None:
        self._rig, self._launch = rig, launch
        self._kernels: dict[str, tuple[int, KernelInfo]] = {}
        """By their options, the least recently used first."""
        scope.callback(self.trim, entirely=True)
        self.notes: list[str] = []
        _, info = self._kernel(Candidate(launch.baseline))
        if info.argument_count != len(launch.inputs.args):
            raise TunerError(
                f"kernel {launch.kernel} takes {info.argument_count} arguments, "
                f"but {len(launch.inputs.args)} are given"
            )
        self._first, self._first_shortage = self._grid(0, info), self._shortage_of_local_memory(info)
        self.baseline = Candidate(launch.baseline or self._first.limits.required)
        # A launch that a program made has run. One typed by hand has not, and not every driver checks these.
        is_doubtful = launch.check_signature and (self._first_shortage or self._is_baseline_ragged())
        if is_doubtful:
            raise TunerError(self.against_baseline())
        self.grids = (self._first, *map(self._grid_if_it_builds, range(1, len(launch.variants))))

    def handle(self, candidate: Candidate) -> int:
        """Of its kernel, built if need be. It lasts until the next `trim`."""
        return self._kernel(candidate)[0]

    def trim(self, *, entirely: bool = False) -> bool:
        """Release all but the latest kernels, and tell whether any went."""
        oldest = list(self._kernels)[: None if entirely else -_KEPT_KERNELS]
        self._rig.link.release(self._kernels.pop(options)[0] for options in oldest)
        return bool(oldest)

    def against_baseline(self) -> str | None:
        """What the driver's own limits hold against the baseline. It may run all the same."""
        lws, grid = self.baseline.lws, self._first
        limits = grid.limits
        if self._first_shortage or lws is None or is_legal(lws, grid.global_size, limits):
            return self._first_shortage
        if limits.required not in (None, lws):
            reason = f"the kernel requires {format_size(limits.required)}"
        elif len(lws) != len(grid.global_size) or min(lws) < 1:
            reason = f"it needs a positive side for each axis of {format_size(grid.global_size)}"
        elif self._is_baseline_ragged():
            reason = (
                f"it does not divide the global size {format_size(grid.global_size)} "
                "(if the kernel guards its edges, say so with `pad`)"
            )
        else:
            axes = format_size(limits.max_axes)
            reason = f"the kernel allows {limits.max_items} items in a group, and the device {axes} by axis"
        return f"the local size {format_size(lws)} is illegal: {reason}"

    def _is_baseline_ragged(self) -> bool:
        lws, grid = self.baseline.lws, self._first
        return lws is not None and grid.limits.edges == "divide" and not divides(lws, grid.global_size)

    def _kernel(self, candidate: Candidate) -> tuple[int, KernelInfo]:
        launch, link = self._launch, self._rig.link
        options = with_macros(launch.options, launch.macros_for(candidate.variant, candidate.lws))
        kernel = self._kernels.pop(options, None)
        if kernel is None:
            handle = link.new_handle()
            try:
                kernel = handle, self._rig.make_kernel(handle, launch.code, options, launch.kernel)
            except DeviceError:
                link.release([handle])
                raise
        self._kernels[options] = kernel
        return kernel

    def _grid_if_it_builds(self, variant: int) -> Grid | None:
        self.trim()
        try:
            _, info = self._kernel(Candidate(self._launch.baseline, variant))
            if shortage := self._shortage_of_local_memory(info):
                raise DeviceError(Failure("build", shortage))
        except DeviceError as error:
            if error.failure.kind != "build":
                raise
            self.notes.append(f"a variant was left out: {error}")
            return None
        return self._grid(variant, info)

    def _grid(self, variant: int, info: KernelInfo) -> Grid:
        launch, chosen = self._launch, self._launch.variants[variant]
        limits = limits_for(
            info,
            self._rig.device,
            axes=len(launch.global_size),
            options=launch.options,
            pad=launch.pad,
            local_args=launch.local_args,
        )
        if launch.local_macros:
            # A required size then comes from the macros, and follows them.
            limits = replace(limits, required=None)
        label = with_macros("", chosen.macros)
        return Grid(chosen.global_size, limits, label=label, default_allowed=not launch.local_macros)

    def _shortage_of_local_memory(self, info: KernelInfo) -> str | None:
        needed, there = fixed_local_bytes(info, self._launch.local_args), self._rig.device.local_memory_bytes
        if needed <= there:
            return None
        return f"the local memory is too large: {needed:,} bytes, and the device has {there:,}"
