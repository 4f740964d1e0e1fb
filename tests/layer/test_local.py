"""Starting a user's program on this machine."""

import os
import signal
import subprocess
import time

import psutil

from tuner.layer.local import LocalMachine, Streams


def test_a_run_past_its_deadline_is_killed_with_all_that_it_started(own_cache, monkeypatch):
    kill = psutil.Process.kill
    # As on a busy machine, the script has time to notice each death.
    monkeypatch.setattr(psutil.Process, "kill", lambda process: (kill(process), time.sleep(0.2)))
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader:
        with os.fdopen(write_end, "wb") as writer:
            streams = Streams(subprocess.DEVNULL, writer, writer)
            command = ["sh", "-c", "{ sleep 20; echo survived; } & wait"]
            status, _ = LocalMachine().start_timed(command, os.environ, streams, 1)
        assert b"survived" not in reader.read()
    assert status == -signal.SIGKILL
