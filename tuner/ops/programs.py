"""The kernels built for a device. Each program is built once per context."""

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyopencl as cl

from tuner.device import describe
from tuner.errors import TunerError
from tuner.kernel_limits import query_limits
from tuner.launch import Variant
from tuner.ops.plan import Call, Tensor
from tuner.options import with_macros
from tuner.sizes import Limits, Size, round_up

# Shared by all devices, since the filter that hides a driver's build chatter is global.
_BUILD_LOCK = threading.Lock()


@dataclass(frozen=True)
class Built:
    program: cl.Program
    limits: Limits


class BoundKernel:
    """A kernel object for one call. Its scalars are set once, since PyOpenCL is slow to set them."""

    def __init__(self, built: Built, call: Call, global_size: Size, lws: Size | None) -> None:
        self._kernel = cl.Kernel(built.program, call.kernel)
        self._sizes = round_up(global_size, lws), lws
        self._tensor_places = [place for place, arg in enumerate(call.args) if isinstance(arg, Tensor)]
        self._lock = threading.Lock()
        for place, arg in enumerate(call.packed_args):
            if not isinstance(arg, Tensor):
                self._kernel.set_arg(place, arg)

    def enqueue(
        self, queue: cl.CommandQueue, buffers: Sequence[Any], wait_for: Sequence[cl.Event]
    ) -> cl.Event:
        # The arguments live in the kernel object until the enqueue has copied them.
        with self._lock:
            for place, buffer in zip(self._tensor_places, buffers, strict=True):
                self._kernel.set_arg(place, buffer)
            return cl.enqueue_nd_range_kernel(queue, self._kernel, *self._sizes, None, wait_for)


class Programs:
    def __init__(self, context: cl.Context, handle: cl.Device) -> None:
        self.device = describe(handle)
        self._context, self._handle = context, handle
        self._built: dict[str, Built] = {}

    def get(self, call: Call, variant: Variant) -> Built:
        options = with_macros(call.options, variant.macros)
        with _BUILD_LOCK:
            if options not in self._built:
                self._built[options] = self._build(call, options)
            return self._built[options]

    def _build(self, call: Call, options: str) -> Built:
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._context, call.code).build(options, [self._handle])
        except cl.Error as error:
            raise TunerError(f"{self.device.id} cannot build {call.kernel}: {error}") from error
        kernel = cl.Kernel(program, call.kernel)
        limits = query_limits(kernel, self._handle, self.device, axes=3, options=options, pad=True)
        return Built(program, limits)
