"""The host's side of a runner inside a program, which serves only while it is paused at a launch.

Several launches may be in tuning at once, each waiting for the program to come back to it. So each has a
thread, which lets it be written as straight code. Only one thread ever runs: they take turns at the pauses.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from tuner.devices import protocol as wire
from tuner.devices.link import Link, Transport
from tuner.devices.protocol import Reply, StatusCode
from tuner.devices.remote.board import Board
from tuner.devices.remote.compilers import build_runner
from tuner.support.errors import TunerError
from tuner.support.toolchain import Toolchain

NEVER = wire.Resume(2**64 - 1, 0)
_SILENCE_S = 0.02
"""A host that has said nothing for this long is busy with something that needs no pause."""
_WAITING_S = 2e6
"""About as long as `poll` can wait. A service may launch nothing for days."""


@dataclass(frozen=True)
class PauseSettings:
    """What the library is told, before the program starts."""

    longest_s: float | None
    """None lets a pause last as long as the host likes, but only at the `launches` with these ids."""
    percent_of_time: int = 100
    ready_s: float = 0.0
    """How long the commands before a launch may take to end, if no `longest_s` says."""
    launches: Collection[int] = ()
    address: str = field(default_factory=lambda: f"lwstune-{secrets.token_hex(16)}")

    def for_library(self, board: Board | None) -> dict[str, str]:
        silence_s = _SILENCE_S + (2 * board.connection.round_trip_s if board else 0)
        longest_ns, ready_ns, silence_ns = (
            round(1e9 * each)
            for each in (
                self.longest_s or 0,
                self.longest_s / 2 if self.longest_s else self.ready_s,
                silence_s,
            )
        )
        numbers = f"{longest_ns} {self.percent_of_time} {ready_ns} {silence_ns}"
        ids = "".join(f" {each:016x}" for each in self.launches)
        return {"LWSTUNE_TUNER": self.address, "LWSTUNE_PAUSE": numbers + ids}


class Offer(NamedTuple):
    """The launch at which a process has paused."""

    process: int
    is_open: int
    """Whether the runner has been opened in this launch's context."""
    launch: int
    """Its id, as a capture names it."""
    earlier: int
    """How often the process has made it before."""
    time_ns: int
    """About what those took, where pauses have a limit."""
    varying: int
    """A bit for each scalar that has changed."""
    total_ns: int
    """About what all the launches of the process took."""
    paused_ns: int
    """What the earlier pauses of the process took."""
    description: bytes


class Place(NamedTuple):
    """Where a task needs the program to pause."""

    launch: int
    accepts: Callable[[Offer], bool]
    earlier: int = 0
    """Not before the launch has been made this often."""


class Interrupted(Exception):
    """The program did not come to the place. It is no `TunerError`, which would be put down to the launch."""


class Task:
    def __init__(self, place: Place) -> None:
        self.place = place
        self.served_s = time.monotonic()
        """When it last had a pause."""
        self.not_ready = 0
        """How many of its pauses in a row came to nothing, because earlier commands did not end."""
        self.turn = threading.Semaphore(0)
        self.is_cancelled = False


class Pauses:
    def __init__(self, settings: PauseSettings, board: Board | None) -> None:
        """It listens from the moment that this returns."""
        self.is_sliced = settings.longest_s is not None
        words = ("relay", settings.address, str(int(not self.is_sliced)))
        transport = (
            board.connection.runner_with(*words)
            if board
            else Transport([str(build_runner(Toolchain.native())), *words])
        )
        self._relay = Link(transport, _WAITING_S)
        if self._relay.send(wire.Describe()).reply.status != StatusCode.RESUMED:
            self._relay.end()
            raise TunerError(f"cannot wait for the program: {self._relay.loss and self._relay.loss.reason}")
        self.offer: Offer | None = None
        """None while the program runs."""
        self.tasks: list[Task] = []
        self.current: Task | None = None
        self._turn, self._error = threading.Semaphore(0), list[BaseException]()

    def serve(self, on_offer: Callable[[Offer], bool], on_resume: Callable[[Offer], wire.Resume]) -> None:
        """Until `close`. `on_offer` may start tasks, and says whether this pause is for them.

        `on_resume` says when to offer the launch again, if no task needs it sooner.
        """
        try:
            while (reply := self._relay.send(wire.AwaitLaunch()).reply).status == StatusCode.SUCCESS:
                self.offer = offer = Offer._make((*reply.numbers, reply.data))
                is_used = on_offer(offer)
                while is_used and (
                    task := next((each for each in self.tasks if self._is_at(each.place)), None)
                ):
                    self._give_turn(task)
                resume = on_resume(offer)
                if counts := [each.place.earlier for each in self.tasks if each.place.launch == offer.launch]:
                    resume = wire.Resume(min(*counts, resume.count), 0)
                self.resume(resume)
        finally:
            self.offer = None
            while self.tasks:
                self.cancel(self.tasks[0])
            self._relay.end()

    def close(self) -> None:
        """From any thread."""
        self._relay.process.kill()

    def start(self, place: Place, work: Callable[[], None]) -> Task:
        """`work` begins at the first pause there."""
        task = Task(place)

        def run() -> None:
            task.turn.acquire()
            try:
                work()
            except Interrupted:
                pass
            except BaseException as error:
                self._error.append(error)
            finally:
                self.tasks.remove(task)
                self._turn.release()

        self.tasks.append(task)
        threading.Thread(target=run, daemon=True).start()
        return task

    def cancel(self, task: Task) -> None:
        task.is_cancelled = True
        self._give_turn(task)

    def hold(self, place: Place | None = None) -> Offer:
        """For the current task: waits until the program is paused at that place, or at its last one."""
        task = self.current
        assert task is not None
        task.place = place or task.place
        if not task.is_cancelled and not self._is_at(task.place):
            self._turn.release()
            task.turn.acquire()
        if task.is_cancelled or self.offer is None:
            raise Interrupted
        return self.offer

    def ask(self, messages: Collection[msgspec.Struct]) -> list[Reply]:
        """The replies to as many of them as the pause lasted for."""
        offer = self.offer
        receipts, replies = [self._relay.send(each) for each in messages if self.offer], []
        for message, receipt in zip(messages, receipts, strict=False):
            if self.current and receipt.reply.status == StatusCode.NOT_READY:
                self.current.not_ready += 1
            if receipt.reply.status in (StatusCode.LOST, StatusCode.RESUMED, StatusCode.NOT_READY):
                self.offer = None
                break
            if self.current and isinstance(message, wire.RunBatch):
                self.current.not_ready = 0
            elif isinstance(message, wire.Open) and offer:
                self.offer = offer._replace(is_open=True)
            replies.append(receipt.reply)
        return replies

    def resume(self, message: wire.Resume | None = None) -> None:
        self.ask([message or wire.Resume(0, 0)])
        self.offer = None

    def _is_at(self, place: Place) -> bool:
        offer = self.offer
        if offer is None or offer.launch != place.launch:
            return False
        return offer.earlier >= place.earlier and place.accepts(offer)

    def _give_turn(self, task: Task) -> None:
        self.current, task.served_s = task, time.monotonic()
        task.turn.release()
        self._turn.acquire()
        self.current = None
        if self._error:
            raise self._error.pop()
