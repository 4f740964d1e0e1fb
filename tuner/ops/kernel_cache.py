"""The kernels built for a device. Each program is built once per context."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from tuner.devices.kernel_limits import limits_for, read_kernel_info
from tuner.devices.local import describe_handle, set_batch_modifier
from tuner.model.options import with_macros
from tuner.model.sizes import Limits, Size, round_up
from tuner.ops.plan import Step, Tensor, Variant
from tuner.support.errors import TunerError

# Shared by all devices, since the filter that hides a driver's build chatter is global.
_BUILD_LOCK = threading.Lock()


@dataclass(frozen=True)
class Compiled:
    program: cl.Program
    limits: Limits


class BoundKernel:
    """A kernel object for one call. Its scalars are set once, since PyOpenCL is slow to set them."""

    def __init__(self, compiled: Compiled, step: Step, global_size: Size, lws: Size | None) -> None:
        self._kernel = cl.Kernel(compiled.program, step.kernel)
        self._sizes = round_up(global_size, lws), lws
        self._tensor_places = [place for place, arg in enumerate(step.args) if isinstance(arg, Tensor)]
        self._lock = threading.Lock()
        for place, arg in enumerate(step.packed_args):
            if not isinstance(arg, Tensor):
                self._kernel.set_arg(place, arg)

    def takes_batch_modifier(self, value: int) -> bool:
        """Sets it for good: no other call shares this kernel object."""
        return not set_batch_modifier(self._kernel, value)

    def enqueue(
        self, queue: cl.CommandQueue, buffers: Sequence[Any], wait_for: Sequence[cl.Event]
    ) -> cl.Event:
        # The arguments live in the kernel object until the enqueue has copied them.
        with self._lock:
            for place, buffer in zip(self._tensor_places, buffers, strict=True):
                self._kernel.set_arg(place, buffer)
            return cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes, None, wait_for)


class KernelCache:
    def __init__(self, context: cl.Context, handle: cl.Device) -> None:
        self.device = describe_handle(handle)
        self._context, self._handle = context, handle
        self._compiled: dict[str, Compiled] = {}

    def get(self, step: Step, variant: Variant) -> Compiled:
        options = with_macros(step.options, variant.macros)
        with _BUILD_LOCK:
            if options not in self._compiled:
                self._compiled[options] = self._build(step, options)
            return self._compiled[options]

    def _build(self, step: Step, options: str) -> Compiled:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._context, step.code).build(options, [self._handle])
        except cl.Error as error:
            raise TunerError(f"{self.device.id} cannot build {step.kernel}: {error}") from error
        kernel = cl.Kernel(program, step.kernel)
        limits = limits_for(
            read_kernel_info(kernel, self._handle), self.device, axes=3, options=options, pad=True
        )
        return Compiled(program, limits)
