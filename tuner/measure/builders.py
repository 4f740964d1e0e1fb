"""Further runners that only build, and hand back binaries. They run no kernel."""

import threading
from collections.abc import Iterable
from contextlib import suppress

from tuner.devices import protocol as wire
from tuner.devices.link import Link, Transport
from tuner.devices.protocol import StatusCode
from tuner.measure.build_logs import build_failure, lost_in_build
from tuner.model.launch import Compilation
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

_KEPT_BYTES = 64 * 2**20
_PROGRAM = 1


class Builders:
    """A thread waits on each runner."""

    def __init__(self, transport: Transport, place: int) -> None:
        self._transport, self._place = transport, place
        self._changed = threading.Condition()
        """Guards all that follows."""
        self._waiting: dict[Compilation, float] = {}
        """With their deadlines, the first asked for first."""
        self._under_way: set[Compilation] = set()
        self._built: dict[Compilation, bytes | Failure] = {}
        self._threads: list[threading.Thread] = []
        self._links: list[Link] = []
        self._working = 0
        self._is_closed = self._cannot_start = False

    @property
    def backlog(self) -> int:
        return len(self._waiting) + len(self._under_way)

    def add(self, compilations: Iterable[Compilation], deadline_s: float) -> None:
        with self._changed:
            for compilation in compilations:
                if compilation not in self._built and compilation not in self._under_way:
                    self._waiting[compilation] = deadline_s
            self._changed.notify_all()

    def grow_to(self, count: int) -> None:
        """It does not wait for the new runners to start."""
        with self._changed:
            while self._working < count and not self._cannot_start:
                self._working += 1
                self._threads.append(threading.Thread(target=self._serve, daemon=True))
                self._threads[-1].start()

    def take(self, compilation: Compilation) -> bytes | Failure | None:
        """Waits for a build that is under way. None leaves the build to the caller."""
        with self._changed:
            self._waiting.pop(compilation, None)
            self._changed.wait_for(lambda: compilation not in self._under_way)
            return self._built.get(compilation)

    def settle(self) -> None:
        """Wait until no runner has anything to do."""
        with self._changed:
            self._changed.wait_for(lambda: not (self.backlog and self._working))

    def forget(self) -> None:
        """What was wanted so far is wanted no more. The runners stay."""
        with self._changed:
            self._waiting.clear()
            self._built.clear()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for link in self._links:
                link.process.kill()
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        has_started = False
        try:
            # The runner that times can do every build, so nothing that goes wrong here is an error.
            with suppress(TunerError, OSError):
                link = Link(self._transport)
                try:
                    with self._changed:
                        self._links.append(link)
                    has_started = not (self._is_closed or link.send(wire.Open(self._place)).reply.status)
                    while has_started and link.is_alive and self._build_next(link):
                        pass
                finally:
                    link.end()
        finally:
            with self._changed:
                self._working -= 1
                self._cannot_start |= not has_started
                self._changed.notify_all()

    def _build_next(self, link: Link) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            if self._is_closed:
                return False
            compilation = next(iter(self._waiting))
            deadline_s = self._waiting.pop(compilation)
            self._under_way.add(compilation)
        result = None
        try:
            result = self._build(link, compilation, deadline_s)
        finally:
            with self._changed:
                self._under_way.remove(compilation)
                if result:
                    self._keep(compilation, result)
                self._changed.notify_all()
        return True

    def _build(self, link: Link, compilation: Compilation, deadline_s: float) -> bytes | Failure | None:
        """None where the fault may be this runner's, such as a want of memory."""
        with link.within(deadline_s):
            built = link.send(wire.Build.of(_PROGRAM, *compilation))
            binary = link.send(wire.ReadBinary(_PROGRAM))
            link.send(wire.Release((_PROGRAM,)))
            link.wait()
        if link.loss and link.loss.kind == "timeout" and built.reply.status:
            return lost_in_build(link.loss)
        if built.reply.status == StatusCode.BUILD_PROGRAM_FAILURE:
            return build_failure(built.reply)
        return binary.reply.data or None

    def _keep(self, compilation: Compilation, result: bytes | Failure) -> None:
        """A binary stays after it is taken, for a runner that restarts or has let its kernel go."""
        self._built[compilation] = result
        sizes = [len(each if isinstance(each, bytes) else each.log) for each in self._built.values()]
        while sum(sizes) > _KEPT_BYTES and len(sizes) > 1:
            del self._built[next(iter(self._built))], sizes[0]
