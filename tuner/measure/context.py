"""An open device in one runner: its clock, its programs, the helper kernels, and what its errors mean."""

import re
import struct
import time
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from statistics import median

from tuner.devices import protocol as wire
from tuner.devices.discovery import ListedDevice
from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.link import Channel, Receipt
from tuner.devices.protocol import BatchCommand, DeviceFacts, Enqueue, Reply, StatusCode, status_name
from tuner.measure.clock import Clock, Reading
from tuner.measure.helper_kernels import HelperKernels, helper_source
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

KEPT_PROGRAMS = 32
"""Bounded, so that memory stays flat over any number of configurations."""
_LATEST_LOADS = 9
_PIECE_BYTES = 4 * 2**20
_OWN_DEADLINE_S = 600.0
_LEAD_IN_SAMPLES = 15
_LEAD_IN_ROUND_TRIPS = 2
_PROBE_STEPS = 2**14
_LOG_CHARACTERS = 2**16
_LINE_CHARACTERS = 200
_FIRST_ERROR = (r"(?im)^.*\berror\s*:.*", r"(?im)^.*\berror\b.*", r".+")
"""The most telling first. Warnings, and the source lines that they quote, may come before the error."""
_TEMPORARY_FILE = re.compile(r"/\S*/tempfile\S*?\.cl:")


class DeviceError(TunerError):
    """Work on the device failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(f"{failure.reason}\n{failure.log}".strip())
        self.failure = failure


class Scope(ExitStack):
    """Objects on the device that are released together."""

    def __init__(self, link: Channel) -> None:
        super().__init__()
        self._link = link
        self._handles: list[int] = []
        self.callback(link.release, self._handles)

    def new_handle(self) -> int:
        self._handles.append(self._link.new_handle())
        return self._handles[-1]


class DeviceContext:
    def __init__(
        self, link: Channel, listed: ListedDevice, facts: DeviceFacts, *, only_clock: bool = False
    ) -> None:
        """`only_clock` saves building the other helper kernels, and leaves it unfit for measuring."""
        self.link, self.device = link, listed.device
        self.max_constant_bytes = facts.max_constant_buffer_size
        self.builds, self.build_s = 0, 0.0
        self.load_times_s: deque[float] = deque(maxlen=_LATEST_LOADS)
        """Of the latest builds from binaries."""
        self._programs: dict[tuple[str | bytes, str], int] = {}
        self._spinner = wire.NULL
        self._lead_in: Enqueue | None = None
        self.require(link.send(wire.Open(listed.place)), "it does not open")
        source = helper_source()

        def own_kernel(name: str) -> tuple[int, KernelInfo]:
            handle = link.new_handle()
            return handle, self.make_kernel(handle, source, "-DONLY_SPIN" * only_clock, name)

        if not only_clock:
            self.helpers = HelperKernels(self.device, own_kernel)
        self._spun = link.new_handle()
        link.send(wire.MakeBuffer(self._spun, 4))
        self._spinner, _ = own_kernel("spin")
        self.clock = Clock.calibrated(self._spin, facts.profiling_timer_resolution)
        if self.device.kind == "gpu" and not self.clock.fault:
            self._try_lead_in(own_kernel("spin")[0])
        # A driver that claims the modifier and refuses it must still have its sizes tuned.
        is_taken = (
            self.device.batch_unit and not self.run([wire.SetBatchModifier(self._spinner, 0)]).reply.status
        )
        self.batch_unit = self.device.batch_unit if is_taken else None

    def make_kernel(self, handle: int, code: str | bytes, options: str, name: str) -> KernelInfo:
        """A new kernel object, with no arguments set."""
        program = self._programs.pop((code, options), None)
        is_new, began_s = program is None, time.perf_counter()
        if program is None:
            loaded = self._to_load(code, options)
            program, sent_s = self.link.new_handle(), time.perf_counter()
            built = self.link.send(wire.Build.of(program, loaded, options))
        made = self.link.send(wire.MakeKernel(handle, program, name)).reply
        loss = self.link.loss and lost_in_build(self.link.loss)
        if is_new:
            self.builds += 1
            self.build_s += time.perf_counter() - began_s
            if built.reply.status:
                self.link.release([program])
                raise DeviceError(loss or build_failure(built.reply))
            if isinstance(loaded, bytes):
                self.load_times_s.append(time.perf_counter() - sent_s)
        self._programs[code, options] = program
        if len(self._programs) > KEPT_PROGRAMS:
            self.link.release([self._programs.pop(next(iter(self._programs)))])
        if made.status:
            raise DeviceError(loss or _kernel_failure(made, name))
        return KernelInfo(*made.numbers)

    def timed(self, enqueue: Enqueue, deadline_s: float) -> wire.Time:
        deadline_ms = max(1, round(min(1000 * deadline_s, 2**31 - 1)))
        return wire.Time(enqueue, None if self.clock.fault else self._lead_in, deadline_ms)

    def run(self, commands: Iterable[BatchCommand]) -> Receipt:
        return self.link.send(wire.RunBatch(tuple(commands)))

    def write(self, buffer: int, origin: int, data: bytes) -> list[Receipt]:
        starts = range(0, len(data), _PIECE_BYTES)
        return [
            self.link.send(wire.Write(buffer, origin + at, data[at : at + _PIECE_BYTES])) for at in starts
        ]

    def read(self, buffer: int, origin: int, nbytes: int) -> bytes:
        starts = range(0, nbytes, _PIECE_BYTES)
        asked = [
            self.link.send(wire.Read(buffer, origin + at, min(_PIECE_BYTES, nbytes - at))) for at in starts
        ]
        return b"".join(self.require(receipt).data for receipt in asked)

    def failure_of(self, receipt: Receipt) -> Failure | None:
        """Why the message failed, if it did. A runner that has lost its context is ended."""
        status = receipt.reply.status
        if status == StatusCode.SUCCESS:
            return None
        if status == StatusCode.LOST:
            return self.link.loss
        if not self.is_healthy():
            lost = Failure("crash", f"the context was lost ({status_name(status)})")
            self.link.end(lost)
            return lost
        batch, place = receipt.message, receipt.reply.numbers[:1]
        for command in batch.commands[place[0] : place[0] + 1] if batch and place else ():
            if isinstance(command, wire.SetArgument):
                reason = f"argument {command.place + 1} does not suit the kernel ({status_name(status)})"
                return Failure("refused", reason)
            if isinstance(command, wire.SetBatchModifier):
                return Failure("refused", f"the driver refused the batch modifier ({status_name(status)})")
        return Failure("refused", f"the driver answered {status_name(status)}")

    def require(self, receipt: Receipt, otherwise: str = "") -> Reply:
        """The reply, or a `DeviceError`. `otherwise` says what a refusal means."""
        if failure := self.failure_of(receipt):
            reason = f"{otherwise}: {failure.reason}" if otherwise else failure.reason
            raise DeviceError(Failure(failure.kind, reason))
        return receipt.reply

    def is_healthy(self) -> bool:
        """False once the context is lost, as after an illegal access on a GPU."""
        if self._spinner == wire.NULL:
            # Still opening, so there is nothing to lose, and the runner may yet serve another device.
            return True
        return self.run(self._spin_commands(1, 1)).reply.status == StatusCode.SUCCESS

    def _to_load(self, code: str | bytes, options: str) -> str | bytes:
        return code

    def _try_lead_in(self, lead_in: int) -> None:
        """Keep the device busy while a launch is enqueued, if that shortens the event of an empty one.

        On an idle NVIDIA GPU an event starts before the host has handed the kernel over, so the host's
        delays count as kernel time and drown a short kernel.
        """
        idle = self._spin(1, _LEAD_IN_SAMPLES)
        wanted_ns = _LEAD_IN_ROUND_TRIPS * median(reading.host_ns for reading in idle)
        step_ns = max(self._spin(_PROBE_STEPS, 1)[0].event_ns, 1) / _PROBE_STEPS
        self.run(self._spin_arguments(lead_in, int(min(wanted_ns / step_ns, 16 * _PROBE_STEPS))))
        self._lead_in = Enqueue(lead_in, (1,), (1,))
        busy_ns = median(reading.event_ns for reading in self._spin(1, _LEAD_IN_SAMPLES))
        if not 0 < busy_ns < 0.9 * median(reading.event_ns for reading in idle):
            self._lead_in = None

    def _spin(self, steps: int, count: int) -> list[Reading]:
        reply = self.run(self._spin_commands(steps, count)).reply
        if reply.status:
            refusal = Failure("refused", f"it cannot run a kernel ({status_name(reply.status)})")
            raise DeviceError(self.link.loss or refusal)
        return readings_in(reply)

    def _spin_commands(self, steps: int, count: int) -> list[BatchCommand]:
        timed = wire.Time(Enqueue(self._spinner, (1,), (1,)), self._lead_in, int(1000 * _OWN_DEADLINE_S))
        return [*self._spin_arguments(self._spinner, steps), *[timed] * count]

    def _spin_arguments(self, kernel: int, steps: int) -> list[BatchCommand]:
        return [wire.SetObject(kernel, 0, self._spun), wire.SetValue(kernel, 1, struct.pack("<I", steps))]


def readings_in(reply: Reply) -> list[Reading]:
    """One for each timed launch that a batch finished."""
    times = reply.numbers
    return list(map(Reading, times[1::3], times[2::3], times[3::3]))


def build_failure(reply: Reply) -> Failure:
    log = reply.data.decode(errors="replace").strip("\0 \t\r\n")
    found = (match[0] for pattern in _FIRST_ERROR if (match := re.search(pattern, log)))
    line = " ".join(_TEMPORARY_FILE.sub("", next(found, status_name(reply.status))).split())
    is_foreign = reply.status == StatusCode.INVALID_BINARY
    what = "the program's binary is not for this device" if is_foreign else "the build failed"
    return Failure("build", f"{what}: {_cut(line, _LINE_CHARACTERS)}", _cut(log, _LOG_CHARACTERS))


def _kernel_failure(reply: Reply, name: str) -> Failure:
    names = reply.data.decode(errors="replace").split(";")
    if name in names:
        return Failure("build", f"the driver cannot make the kernel {name!r} ({status_name(reply.status)})")
    return Failure("build", f"the program has no kernel {name!r}; its kernels: {', '.join(names) or 'none'}")


def lost_in_build(loss: Failure) -> Failure:
    """For a runner that ended while it was building."""
    if loss.kind == "timeout":
        return Failure("timeout", "its build hung, or ran past its deadline")
    return Failure(loss.kind, f"its build failed: {loss.reason}")


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}..."
