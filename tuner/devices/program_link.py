"""Makes a runner inside a program look like any other, however often the program goes on in between."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from tuner.devices import protocol as wire
from tuner.devices.link import PATIENCE_S, Receipt
from tuner.devices.pauses import Interrupted, Pauses, Place
from tuner.devices.protocol import Reply, StatusCode
from tuner.model.trial import Failure


class ProgramLink:
    """The `Channel` to one process. A message that a pause did not last for is sent again in the next."""

    def __init__(self, pauses: Pauses) -> None:
        self._pauses = pauses
        self.loss: Failure | None = None
        self.build_deadline_s = PATIENCE_S
        """Nothing inside a program can be ended, so `within` holds only for builds, made elsewhere."""
        self._queued: list[tuple[msgspec.Struct, Receipt]] = []
        self._queued_for: Place | None = None
        self._released: list[int] = []
        self._free_handles: list[int] = []
        self._last_handle = 0

    @property
    def is_alive(self) -> bool:
        return self.loss is None

    def send(self, message: msgspec.Struct) -> Receipt:
        self._drop_abandoned()
        self._queued.append((message, receipt := Receipt(self, message)))
        return receipt

    def wait(self) -> None:
        self._drop_abandoned()
        # Other tasks take their turns meanwhile, and send messages of their own.
        unanswered, self._queued = self._queued, []
        has_failed = False
        while unanswered:
            message, receipt = unanswered[0]
            if isinstance(message, wire.RunBatch) and message.chained:
                # The runner's last batch may be another task's.
                if has_failed:
                    receipt.arrived = Reply(StatusCode.SKIPPED, (0,))
                    del unanswered[0]
                    continue
                unanswered[0] = msgspec.structs.replace(message, chained=False), receipt
            self._pauses.hold()
            if self.loss:
                raise Interrupted
            for reply in self._pauses.ask([each for each, _ in unanswered]):
                _, receipt = unanswered.pop(0)
                receipt.arrived = reply
                has_failed = bool(reply.status) if receipt.message else has_failed
        self.free_released()

    @contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        self.build_deadline_s = seconds
        yield

    def new_handle(self) -> int:
        if self._free_handles:
            return self._free_handles.pop()
        self._last_handle += 1
        return self._last_handle

    def release(self, handles: Iterable[int]) -> None:
        self._released += handles

    def free_released(self) -> None:
        """For any pause of this link's process. A handle is used again only once its object is gone."""
        if self._released and self._pauses.ask([wire.Release(tuple(self._released))]):
            self._free_handles += self._released
            self._released.clear()

    def end(self, loss: Failure | None = None) -> None:
        self.loss = self.loss or loss or Failure("crash", "the program's runner was closed")

    def _drop_abandoned(self) -> None:
        """What nobody waited for must not run with the arguments of some other launch."""
        assert self._pauses.current is not None
        if self._queued_for is not self._pauses.current.place:
            self._queued, self._queued_for = [], self._pauses.current.place
