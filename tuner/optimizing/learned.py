"""What `run --learn` is asked to keep to, and what it has to report at the end."""

import threading
from dataclasses import dataclass, field

from tuner.model.device import DeviceId
from tuner.table import Entry

_MOST_NOTED = 1000


@dataclass(frozen=True)
class LearningOptions:
    longest_pause_s: float
    percent_of_time: int
    """For all pauses together."""
    rewrites: bool


@dataclass
class Learned:
    """All that is in `entries` has been saved."""

    entries: dict[str, Entry] = field(default_factory=dict)
    device: DeviceId | None = None
    left_alone: dict[str, str] = field(default_factory=dict)
    """The reason, by kernel."""
    unfinished: int = 0
    """The searches that the program's end cut short."""
    paused_s: float = 0.0
    """Of the process that was paused for longest."""
    wall_s: float = 0.0
    is_over: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)

    def note_pauses(self, paused_ns: int) -> None:
        self.paused_s = max(self.paused_s, paused_ns / 1e9)

    def note_left_alone(self, kernel: str, reason: str | None) -> None:
        with self.lock:
            if reason is None:
                self.left_alone.pop(kernel, None)
            elif len(self.left_alone) < _MOST_NOTED and not self.is_over:
                self.left_alone[kernel] = reason
