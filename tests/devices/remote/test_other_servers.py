"""Servers that act otherwise than OpenSSH's and today's adbd. Mocks of `ssh` and `adb` play them."""

import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.boards import wait_until
from tuner import TunerError
from tuner.devices import protocol as wire
from tuner.devices.link import Link
from tuner.devices.remote.board import Board

# As with Dropbear, the command's output stays open when the client has gone.
KEEPS_STREAMS_OPEN = """
case " $* " in *" -O "*) exit 0 ;; esac
for command; do :; done
cat | sh -c "$command" | cat
"""
STUCK_DRIVER = """
#include <stdio.h>
#include <unistd.h>
int clSetMemObjectDestructorCallback() { return 0; }
int clGetPlatformIDs() {
    FILE *file = fopen(PID, "w");
    fprintf(file, "%d\\n", getpid());
    fclose(file);
    for (;;) pause();
}
"""


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    return write


def test_a_stuck_runner_is_ended_although_the_server_keeps_its_streams_open(mock, need, tmp_path):
    need(shutil.which("cc") and Path("/usr/include/CL/cl.h").exists(), "a C compiler and the OpenCL headers")
    mock("ssh", KEEPS_STREAMS_OPEN)
    driver, pid = tmp_path / "driver.so", tmp_path / "pid"
    build = ["cc", "-w", "-shared", "-fPIC", f'-DPID="{pid}"', "-xc", "-", "-o", driver]
    subprocess.run(build, input=STUCK_DRIVER, text=True, check=True)
    with Board(f"ssh://mock?folder={tmp_path}&library={driver}") as board:
        with Link(board.connection.transport) as link:
            # The answer to this shows that the runner has started. The driver is loaded only for the next.
            assert link.send(wire.MakeBuffer(1, 4)).reply.status == wire.StatusCode.INVALID_CONTEXT
            link.send(wire.Describe())
            link.release([1])
            wait_until(lambda: pid.exists() and pid.read_text().endswith("\n"))
            runner = psutil.Process(int(pid.read_text()))
        wait_until(lambda: has_ended(runner), 20)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "adb",
    ["echo 'error: device only supports allocating a pty' >&2; exit 1", r"printf 'lwstune speaks\r\n'"],
)
def test_a_phone_that_is_too_old_is_named_as_such(mock, adb):
    mock("adb", adb)
    with pytest.raises(TunerError, match="before version 7"), Board("adb://") as board:
        _ = board.connection
