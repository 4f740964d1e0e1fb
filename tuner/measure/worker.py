"""The measuring process. It serves one parent over a socket, and ends itself when a deadline passes."""

import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection

import pyopencl as cl

from tuner.devices.probe import cannot_build, select_device
from tuner.measure.bench import Bench
from tuner.measure.rig import PATIENCE_S, BuildError, Rig
from tuner.measure.setup import Request, Setup, Spent
from tuner.model.device import Device, DeviceId
from tuner.model.trial import Candidate, Failure
from tuner.support.errors import TunerError


class Service:
    """The calls that a parent may make, in this order."""

    _rig: Rig
    _bench: Bench | None = None

    def open(self, wanted: str | None, preferred: Sequence[DeviceId]) -> tuple[int, Device, list[str]]:
        skipped: list[str] = []
        try:
            found = select_device(wanted, skipped.append, preferred, self._set_up)
        except TunerError as error:
            raise TunerError("\n".join([*skipped, str(error)])) from error
        return found.index, found.device, skipped

    def _set_up(self, handle: cl.Device) -> str | None:
        try:
            self._rig = Rig(handle, set_deadline)
        except (cl.Error, BuildError) as error:
            return cannot_build(error)
        return None

    def prepare(self, request: Request) -> Setup:
        self.release()
        self._rig.build_s = 0.0
        self._bench = Bench(self._rig, request.launch, request.seed, request.timeout_s)
        return self._bench.setup

    def sample(self, candidate: Candidate) -> float | Failure:
        assert self._bench
        return self._bench.sample(candidate)

    def check(self, candidate: Candidate) -> Failure | None:
        assert self._bench
        return self._bench.check(candidate)

    def evaluate(self, source: str, options: str, nbytes: int) -> bytes:
        kernel, answer = self._rig.kernel(source, options, "ask"), bytearray(nbytes)
        out = cl.Buffer(self._rig.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=answer)
        kernel.set_arg(0, out)
        self._rig.run(kernel, (1,), (1,))
        cl.enqueue_copy(self._rig.queue, answer, out)
        return bytes(answer)

    def clock_note(self) -> str | None:
        return self._rig.clock.note

    def is_healthy(self) -> bool:
        return self._rig.is_healthy()

    def release(self) -> None:
        self._bench = None

    def spent(self) -> Spent:
        bench = self._bench
        return Spent(bench.launches, bench.check_launches, self._rig.build_s) if bench else Spent()


def set_deadline(seconds: float) -> None:
    # The alarm's default action is the operating system's, so it works whatever the driver is stuck in.
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _end_with_parent(parent: int) -> None:
    # Linux's parent-death signal follows the thread that started us, which may end long before its process.
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def serve(connection: Connection, parent: int) -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    service = Service()
    while True:
        name, args = connection.recv()
        set_deadline(PATIENCE_S)
        try:
            result = getattr(service, name)(*args)
        except (TunerError, OSError, MemoryError) as error:
            result = TunerError(str(error) or "the host is out of memory")
        set_deadline(0)
        connection.send((result, service.spent()))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
