"""The kernels of one launch, each built when it is first needed, and the sizes that each may be given."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from heapq import nsmallest
from math import inf, prod

from tuner.devices.kernel_limits import KernelInfo, fixed_local_bytes, limits_for
from tuner.measure.builds import Builds
from tuner.measure.context import DeviceContext, DeviceError, Scope
from tuner.measure.task import MeasureTask
from tuner.model.config import Config
from tuner.model.launch import Compilation
from tuner.model.options import split_options
from tuner.model.sizes import Limits, Size, divides, format_size, is_legal
from tuner.model.trial import Failure
from tuner.search.grid import Grid
from tuner.support.errors import TunerError

KEPT_LATEST = 32
KEPT_FASTEST = 16
"""A search comes back to the fastest, however long ago it built them."""
_EMPTY_KERNEL = "__kernel void lws_empty(__global int *lws_unused) {}"


@dataclass(eq=False)
class BuiltKernel:
    handle: int
    info: KernelInfo
    limits: Limits
    launched: set[Size | None] = field(default_factory=set)
    best_ns: float = inf

    def items_at(self, lws: Size | None) -> int:
        """The most that a group may then have."""
        return prod(lws) if lws else self.limits.max_items


class KernelCache:
    def __init__(self, context: DeviceContext, scope: Scope, task: MeasureTask, builds: Builds) -> None:
        self._context, self._task, self._builds = context, task, builds
        self._launch = launch = task.launch
        self._kernels: dict[Compilation, BuiltKernel] = {}
        """The least recently used first."""
        scope.callback(lambda: context.link.release(each.handle for each in self._kernels.values()))
        try:
            self._first = self._built(launch.at(launch.baseline))
        except DeviceError as error:
            if launch.check_signature and error.failure.kind == "build" and (name := self._reserved_macro()):
                raise TunerError(
                    f"the macro {name} breaks the driver's own header, which uses that name; rename it"
                ) from error
            raise
        if self._first.info.argument_count != len(launch.inputs.args):
            raise TunerError(
                f"kernel {launch.kernel} takes {self._first.info.argument_count} arguments, "
                f"but {len(launch.inputs.args)} are given"
            )
        self.baseline = launch.at(launch.baseline or self._first.limits.required)
        # A launch that a program made has run. One typed by hand has not, and not every driver checks these.
        is_illegal = self._shortage_of_local_memory(self._first) or self._is_baseline_ragged()
        if launch.check_signature and is_illegal:
            raise TunerError(self.why_baseline_is_illegal())

    def kernel_for(self, config: Config) -> BuiltKernel:
        """It lasts until the next `trim`. Raises `DeviceError` if it must not be launched at that size."""
        kernel = self._usable(config)
        if config.unmodified != self.baseline:
            # Every driver tests for itself whether a size divides, and some allow more than they admit.
            limits = replace(self._limits_to_hold(kernel, config.lws), edges="pad")
            if not is_legal(config.lws, self._launch.global_size, limits):
                raise DeviceError(Failure("refused", str(limits)))
        return kernel

    def grid_for(self, config: Config) -> Grid:
        """Raises `DeviceError` if its kernel does not build."""
        launch, kernel = self._launch, self._usable(config)
        listed = launch.choices and launch.choices.local_sizes
        # With a list, the search has none but sizes that the owner named.
        limits = self._limits_to_hold(kernel, listed[0] if listed else None)
        if launch.local_macros:
            # A required size then comes from the macros, and follows them.
            limits = replace(limits, required=None)
        global_size = self._task.program_for(config).global_size
        return Grid(global_size, limits, default_allowed=not launch.local_macros)

    def trim(self) -> None:
        """Release all but the baseline's, the latest and the fastest kernels."""
        kernels = list(self._kernels.values())
        fastest = nsmallest(KEPT_FASTEST, kernels, key=lambda kernel: kernel.best_ns)
        kept = {self._first, *kernels[-KEPT_LATEST:], *fastest}
        self._kernels = {key: kernel for key, kernel in self._kernels.items() if kernel in kept}
        self._context.link.release(kernel.handle for kernel in kernels if kernel not in kept)

    def why_baseline_is_illegal(self) -> str | None:
        """What the driver's own limits hold against the baseline. It may run all the same."""
        lws, limits = self.baseline.lws, self._first.limits
        global_size = self._launch.global_size_for(self.baseline)
        shortage = self._shortage_of_local_memory(self._first)
        if shortage or lws is None or is_legal(lws, global_size, limits):
            return shortage
        if limits.required not in (None, lws):
            reason = f"the kernel requires {format_size(limits.required)}"
        elif len(lws) != len(global_size) or min(lws) < 1:
            reason = f"it needs a positive side for each axis of {format_size(global_size)}"
        elif self._is_baseline_ragged():
            reason = (
                f"it does not divide the global size {format_size(global_size)} "
                "(if the kernel guards its edges, say so with `pad`)"
            )
        else:
            axes = format_size(limits.max_axes)
            reason = f"the kernel allows {limits.max_items} items in a group, and the device {axes} by axis"
        return f"the local size {format_size(lws)} is illegal: {reason}"

    def _is_baseline_ragged(self) -> bool:
        lws, global_size = self.baseline.lws, self._launch.global_size_for(self.baseline)
        return lws is not None and self._first.limits.edges == "divide" and not divides(lws, global_size)

    def _usable(self, config: Config) -> BuiltKernel:
        kernel = self._built(config)
        if kernel is not self._first and (shortage := self._shortage_of_local_memory(kernel)):
            raise DeviceError(Failure("build", shortage))
        return kernel

    def _built(self, config: Config) -> BuiltKernel:
        link, compilation = self._context.link, self._task.program_for(config).compilation
        kernel = self._kernels.pop(compilation, None)
        if kernel is None:
            handle = link.new_handle()
            try:
                info = self._builds.make_kernel(self._context, handle, compilation)
            except DeviceError:
                link.release([handle])
                raise
            kernel = BuiltKernel(handle, info, self._limits(info))
        self._kernels[compilation] = kernel
        return kernel

    def _reserved_macro(self) -> str | None:
        """One with which not even an empty kernel builds. Drivers' logs do not all name it."""
        options = split_options(self._launch.options_for(self._launch.at(self._launch.baseline)))
        defined = [option for option in options if option.startswith("-D")]
        if not defined or self._builds_with(defined) or not self._builds_with([]):
            return None
        first = bisect_left(
            range(len(defined)), True, key=lambda last: not self._builds_with(defined[: last + 1])
        )
        name = defined[first][2:].partition("=")[0]
        # Otherwise it is the value that the driver cannot read, and its own message says so.
        return None if not name.isidentifier() or self._builds_with([f"-D{name}=1"]) else name

    def _builds_with(self, options: list[str]) -> bool:
        handle = self._context.link.new_handle()
        try:
            self._context.make_kernel(handle, _EMPTY_KERNEL, " ".join(options), "lws_empty")
        except DeviceError:
            return False
        finally:
            self._context.link.release([handle])
        return True

    def _limits_to_hold(self, kernel: BuiltKernel, lws: Size | None) -> Limits:
        """NVIDIA says 256 items of every kernel and runs 1,024, so a size that the owner named is tried.

        A kernel that allows less than the baseline's does is believed.
        """
        choices = self._launch.choices
        named = (self.baseline.lws, kernel.limits.required, *((choices and choices.local_sizes) or ()))
        if lws is None or lws not in named or kernel.info.max_items < self._first.info.max_items:
            return kernel.limits
        return self._limits(kernel.info._replace(max_items=self._context.device.max_work_group_size))

    def _limits(self, info: KernelInfo) -> Limits:
        launch = self._launch
        return limits_for(
            info,
            self._context.device,
            axes=len(launch.global_size),
            options=launch.options,
            pad=launch.pad,
            local_args=launch.local_args,
        )

    def _shortage_of_local_memory(self, kernel: BuiltKernel) -> str | None:
        needed = fixed_local_bytes(kernel.info, self._launch.local_args)
        if needed <= (there := self._context.device.local_memory_bytes):
            return None
        return f"the local memory is too large: {needed:,} bytes, and the device has {there:,}"
