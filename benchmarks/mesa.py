"""Mesa's Mali driver with no Mali. It answers queries, compiles and takes launches, but executes nothing."""

import os
import re
import sys
import tempfile
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import psutil

from tuner.devices import protocol as wire
from tuner.devices.discovery import ask_for_devices, list_devices
from tuner.devices.kernel_limits import KernelInfo
from tuner.devices.link import Link, Transport
from tuner.devices.remote.compilers import build_runner, toolchain_for
from tuner.devices.remote.system import BoardSystem
from tuner.model.launch import Compilation
from tuner.support.errors import TunerError

ROOT = Path(sys.prefix, "boards", "mesa")
"""Unpacked by .ci/unpack-boards. Debian builds this driver only for Arm, so it runs under QEMU."""
GPU_IDS = {"t860": "860", "g72": "6221", "g52": "7212", "g57": "9093", "g610": "a867", "g720": "c800:4"}
"""A model for each of six versions of the architecture."""

_STUB = Path(__file__).parent / "c" / "signalled_fence.c"
_STATISTICS = re.compile(r"^\w+ shader: (.* spills:fills.*)$", re.M)
_ACCESS = re.compile(r"@(?:load|store)_(?:global|scratch)")
_HARMLESS = re.compile(r"^(?:Unknown DRM_IOCTL_|MESA: info:).*", re.M)
_PROGRAM, _KERNEL = 1, 2


class CompilerError(TunerError):
    pass


@dataclass(frozen=True)
class Statistics:
    """Counts over the whole kernel: a rare branch counts in full, and a loop once."""

    instructions: int
    registers: int
    spills: int
    load_store_cycles: float
    """Midgard's compiler does not say, so there each load, store, spill and fill counts as one."""

    @classmethod
    def of(cls, listing: str, summary: str) -> "Statistics":
        values = {name: value for value, name in re.findall(r"([\d.:]+) (\w+)", summary)}
        spills, fills = map(int, values["spills"].split(":"))
        cycles = values.get("ls") or values.get("ldst") or len(_ACCESS.findall(listing)) + spills + fills
        instructions = values.get("instrs") or values["inst"]
        return cls(int(instructions), int(values["registers"]), spills, float(cycles))


@dataclass(frozen=True)
class Built:
    handle: int
    """Of the kernel, until the next build."""
    info: KernelInfo
    statistics: Statistics


def transport(model: str, log: str = os.devnull) -> Transport:
    """To the runner for boards. What the driver prints is added to the file `log`."""
    toolchain = toolchain_for(BoardSystem("aarch64", "glibc", (2, 41)))

    def make_stub(folder: Path) -> None:
        toolchain.compile("the stub", "-shared", "-fPIC", _STUB, "-o", folder / "stub.so")

    libraries = ROOT / "usr/lib/aarch64-linux-gnu"
    stub = toolchain.built("stub.so", [_STUB], make_stub)
    variables = {
        "PATH": os.environ["PATH"],
        "OCL_ICD_VENDORS": str(ROOT / "etc/OpenCL/vendors"),
        "RUSTICL_ENABLE": "panfrost",
        "PAN_GPU_ID": GPU_IDS[model],
        "BIFROST_MESA_DEBUG": "shaderdb",
        "MIDGARD_MESA_DEBUG": "shaderdb,shaders",
        # A build from the cache prints no statistics.
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
    # QEMU's usual processor authenticates pointers, which is slow to emulate.
    qemu = ["qemu-aarch64", "-cpu", "cortex-a76", "-L", str(ROOT), "-E", f"LD_LIBRARY_PATH={libraries}"]
    preload = ["-E", f"LD_PRELOAD={stub}:{libraries}/libpanfrost_noop_drm_shim.so"]
    logged = ["sh", "-c", 'exec "$@" 2>>"$0"', log]
    return Transport([*logged, *qemu, *preload, str(build_runner(toolchain)), "serve"], variables)


class Driver:
    """One model's driver, in a runner that is started again if a build ends it."""

    def __init__(self, model: str) -> None:
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._transport = transport(model, self._log.name)
        self._start()

    def close(self) -> None:
        self.link.end()
        self._log.close()

    def build(self, compilation: Compilation, name: str, most_cpu_s: int = 60) -> Built:
        """Midgard's compiler reports success after it has given up, so any complaint counts as a failure."""
        if not self.link.is_alive:
            self.link.end()
            self._start()
        self._log.read()
        # It may look for registers without end. A limit on CPU time holds however busy the machine is.
        runner = psutil.Process(self.link.process.pid)
        used_s = ceil(sum(runner.cpu_times()[:2]))
        runner.rlimit(psutil.RLIMIT_CPU, (used_s + most_cpu_s, psutil.RLIM_INFINITY))
        program = self.link.send(wire.Build.of(_PROGRAM, *compilation))
        made = self.link.send(wire.MakeKernel(_KERNEL, _PROGRAM, name)).reply
        printed = self._log.read()
        complaint = _HARMLESS.sub("", _STATISTICS.sub("", printed)).strip().partition("\n")[0]
        if complaint or made.status:
            reason = self.link.loss.reason if self.link.loss else program.reply.data.decode(errors="replace")
            raise CompilerError(complaint or reason or wire.status_name(made.status))
        # The driver compiles a kernel twice, the second time for launches without an offset, such as ours.
        *_, listing, summary, _ = _STATISTICS.split(printed)
        return Built(_KERNEL, KernelInfo(*made.numbers), Statistics.of(listing, summary))

    def _start(self) -> None:
        self.link = Link(self._transport)
        (listed,) = list_devices(ask_for_devices(self.link).devices)
        self.device = listed.device
        if status := self.link.send(wire.Open(listed.place)).reply.status:
            raise TunerError(f"{self.device.id} does not open ({wire.status_name(status)})")
