"""A device made ready for measuring: its queue, its clock and the programs built on it."""

import time
import warnings
from collections.abc import Callable
from functools import lru_cache
from importlib.resources import files
from statistics import median

import numpy as np
import pyopencl as cl

from tuner.measure.clock import Clock, Reading
from tuner.model.device import describe
from tuner.model.sizes import Size, divisors
from tuner.support.errors import TunerError

PATIENCE_S = 600.0
"""The deadline for whatever is not a launch: builds and copies."""
ARGUMENT_TYPES = " -cl-kernel-arg-info"
"""Appended to the options, it makes the driver tell a kernel's signature."""
_LEAD_IN_SAMPLES = 15
_LEAD_IN_ROUND_TRIPS = 2
_PROBE_STEPS = 2**14


class BuildError(TunerError):
    pass


class Rig:
    def __init__(self, handle: cl.Device, set_deadline: Callable[[float], object] = lambda _: None) -> None:
        """`set_deadline(seconds)` must end the process unless it is called again within that time."""
        self.handle = handle
        self.device = describe(handle)
        self.context = cl.Context([handle])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._set_deadline = set_deadline
        self.build_s = 0.0
        # Bounded, so that memory stays flat over any number of configurations.
        self._program = lru_cache(maxsize=32)(self._build)
        instruments = files("tuner.measure").joinpath("instruments.cl").read_text()
        self.compare = self.kernel(instruments, "", "compare")
        self.compare.set_scalar_arg_dtypes(
            [None, None, "uint64", "uint32", "float32", "float32", None, "uint32"]
        )
        most = self.compare.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, handle)
        # Given, not left to the driver: PoCL aborts when it must choose under a small limit.
        self.compare_lws = (divisors(256, min(most, self.device.max_work_item_sizes[0]))[-1],)
        self._spinner = self.kernel(instruments, "", "spin")
        self._spun = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4)
        self._lead_in: cl.Kernel | None = None
        self.clock = Clock.calibrated(self._spin, handle.profiling_timer_resolution)
        if self.device.kind == "gpu":
            self._try_lead_in(self.kernel(instruments, "", "spin"))

    def kernel(self, code: str | bytes, options: str, name: str) -> cl.Kernel:
        """A new kernel object, with no arguments set."""
        program = self._program(code, options)
        try:
            return cl.Kernel(program, name)
        except cl.Error as error:
            names = ", ".join(program.kernel_names.split(";")) or "none"
            raise BuildError(f"the program has no kernel {name!r}; its kernels: {names}") from error

    def run(
        self,
        kernel: cl.Kernel,
        global_size: Size,
        lws: Size | None,
        offset: Size | None = None,
        deadline_s: float = PATIENCE_S,
    ) -> Reading:
        """Launch once, after all that is queued has finished, and wait for the end."""
        self.queue.finish()
        self._set_deadline(deadline_s)
        try:
            if self._lead_in is not None and not self.clock.fault:
                cl.enqueue_nd_range_kernel(self.queue, self._lead_in, (1,), (1,))
            began_ns = time.perf_counter_ns()
            event = cl.enqueue_nd_range_kernel(self.queue, kernel, global_size, lws, offset)
            event.wait()
            host_ns = time.perf_counter_ns() - began_ns
        finally:
            self._set_deadline(PATIENCE_S)
        return Reading(event.profile.start, event.profile.end, host_ns)

    def is_healthy(self) -> bool:
        """False once the context is lost, as after an illegal access on a GPU."""
        try:
            self._spin(1)
        except cl.Error:
            return False
        return True

    def _try_lead_in(self, lead_in: cl.Kernel) -> None:
        """Keep the device busy while a launch is enqueued, if that shortens the event of an empty one.

        On an idle NVIDIA GPU an event starts before the host has handed the kernel over, so the host's
        delays count as kernel time and drown a short kernel.
        """
        idle = [self._spin(1) for _ in range(_LEAD_IN_SAMPLES)]
        wanted_ns = _LEAD_IN_ROUND_TRIPS * median(reading.host_ns for reading in idle)
        step_ns = max(self._spin(_PROBE_STEPS).event_ns, 1) / _PROBE_STEPS
        lead_in.set_args(self._spun, np.uint32(min(wanted_ns / step_ns, 16 * _PROBE_STEPS)))
        self._lead_in = lead_in
        busy_ns = median(self._spin(1).event_ns for _ in range(_LEAD_IN_SAMPLES))
        if not 0 < busy_ns < 0.9 * median(reading.event_ns for reading in idle):
            self._lead_in = None

    def _spin(self, steps: int) -> Reading:
        self._spinner.set_args(self._spun, np.uint32(steps))
        return self.run(self._spinner, (1,), (1,))

    def _build(self, code: str | bytes, options: str) -> cl.Program:
        began_s = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            try:
                given = (code,) if isinstance(code, str) else ([self.handle], [code])
                program = cl.Program(self.context, *given)
            except cl.Error as error:
                raise BuildError(f"the program's binary is not for this device: {error}") from error
            # Touching the program first bypasses PyOpenCL's disk cache, whose lock a killed worker would
            # leave behind and whose programs have no argument types.
            _ = program.int_ptr
            try:
                return program.build([options])
            except cl.Error as error:
                log = program.get_build_info(self.handle, cl.program_build_info.LOG).strip()
                given_options = options.removesuffix(ARGUMENT_TYPES)
                raise BuildError(
                    f"the build failed with options {given_options!r}:\n{log or error}"
                ) from error
            finally:
                self.build_s += time.perf_counter() - began_s
