"""Turns launches into durations, trusting the driver's event times only while they make sense."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil, gcd

TICKS_PER_SAMPLE = 50
"""A sample lasts at least this many ticks of its clock, so that a tick is 2% of it."""
MAX_BATCH = 256
HOST_TICK_NS = 10_000
"""The host's clock is finer, but waking up after a launch jitters by about this much."""
_LONGEST_HOST_TICK_NS = 200_000
"""Keeps a sample within 10 ms, however long the driver takes to answer a wait."""
_CALIBRATION_NS = 3_000_000
_TRIES = 3


@dataclass(frozen=True)
class Reading:
    """One launch: its event's two timestamps, and the wall time from enqueue to completion.

    Of launches that share one wait: the last one's timestamps, and the mean wall time.
    """

    start_ns: int
    end_ns: int
    host_ns: int

    @property
    def event_ns(self) -> int:
        return self.end_ns - self.start_ns


class Clock:
    def __init__(self, tick_ns: int = 1, wait_ns: int = 0) -> None:
        """`wait_ns` is the wall time of an empty launch, by which the host's clock reads high."""
        self.tick_ns, self._wait_ns = tick_ns, wait_ns
        self.fault: str | None = None
        """Why the host's clock is in use, if it is."""
        self._flawed_in_a_row = 0

    @classmethod
    def calibrated(cls, spin: Callable[[int, int], list[Reading]], claimed_tick_ns: int) -> "Clock":
        """Test the event times on `spin(steps, count)`, whose launches last longer with more `steps`."""
        short = spin(1, 5)
        overhead_ns = min(reading.host_ns for reading in short)
        for steps in (4**power for power in range(7, 15)):
            long = spin(steps, 3)
            if min(reading.host_ns for reading in long) > max(_CALIBRATION_NS, 8 * overhead_ns):
                break
        # NVIDIA claims 1,000 ns and ticks every 32, so a step that all timestamps share is believed first.
        step_ns = gcd(*(reading.event_ns for reading in short + long))
        clock = cls(step_ns if step_ns > 1 else max(1, claimed_tick_ns), overhead_ns)
        short_ns = min(reading.event_ns for reading in short)
        long_ns = sorted(reading.event_ns for reading in long)[1]
        if not any(reading.start_ns or reading.end_ns for reading in long):
            clock._use_host("missing")
        elif long_ns <= 0:
            clock._use_host("zero" if long_ns == 0 else "reversed")
        elif long_ns <= 2 * short_ns:
            clock._use_host("constant")
        elif all(map(clock._flaw, long)):
            clock._use_host("implausible")
        return clock

    @property
    def note(self) -> str | None:
        return self.fault and f"the driver's event times are {self.fault}, so the host clock was used"

    def batch_for(self, reading: Reading) -> int:
        """How many launches like this one make a sample that the clock resolves."""
        duration_ns = reading.host_ns if self.fault else reading.event_ns
        return min(MAX_BATCH, ceil(TICKS_PER_SAMPLE * self.tick_ns / max(duration_ns, 1)))

    def time_ns(self, batch: Sequence[Reading]) -> float | None:
        """The mean duration, or None if the batch must be taken again.

        Launches start anywhere within a tick, so rounding averages out.
        """
        if not self.fault:
            total_ns = sum(reading.event_ns for reading in batch)
            flaw = next(filter(None, map(self._flaw, batch)), None if total_ns else "zero")
            self._flawed_in_a_row = self._flawed_in_a_row + 1 if flaw else 0
            if flaw is None:
                return total_ns / len(batch)
            if self._flawed_in_a_row < _TRIES:
                return None
            self._use_host(flaw)
        return sum(reading.host_ns for reading in batch) / len(batch)

    def _flaw(self, reading: Reading) -> str | None:
        if reading.event_ns < 0:
            return "reversed"
        # A launch cannot outlast the wait for it; a counter that wrapped around says that it did.
        return "implausible" if reading.event_ns > 1.5 * reading.host_ns + self.tick_ns else None

    def _use_host(self, fault: str) -> None:
        self.fault = fault
        self.tick_ns = min(max(HOST_TICK_NS, self._wait_ns), _LONGEST_HOST_TICK_NS)
