"""Runs a command, and delays all that passes to and from it: `slow_link.py ROUND_TRIP_MS COMMAND...`."""

import os
import subprocess
import sys
import time
from queue import SimpleQueue
from threading import Thread


def relay(source: int, target: int, delay_s: float) -> None:
    """Many pieces may be under way at once, as on a real link."""
    under_way: SimpleQueue[tuple[float, bytes]] = SimpleQueue()

    def receive() -> None:
        while data := os.read(source, 2**16):
            under_way.put((time.monotonic() + delay_s, data))
        under_way.put((0, b""))

    Thread(target=receive, daemon=True).start()
    with os.fdopen(target, "wb") as pipe:
        for due_s, data in iter(under_way.get, (0, b"")):
            time.sleep(max(0, due_s - time.monotonic()))
            pipe.write(data)
            pipe.flush()


def main(round_trip_ms: str, *command: str) -> int:
    delay_s = float(round_trip_ms) / 2000
    its_input, to_it = os.pipe()
    runner = subprocess.Popen(command, stdin=its_input, stdout=subprocess.PIPE)
    assert runner.stdout
    Thread(target=relay, args=(0, to_it, delay_s), daemon=True).start()
    relay(runner.stdout.fileno(), 1, delay_s)
    code = runner.wait()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
