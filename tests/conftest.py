"""Fixtures for the fake device and a real one, which `LWSTUNE_DEVICE` picks here and in commands."""

import os
import subprocess
import sys

import pyopencl as cl
import pytest
from hypothesis import settings

from tests.boards import URLS, LoopbackBoard, can_make_a_board, wait_until
from tests.fake_device import fake_transport
from tests.forked import run_forked
from tuner.cli import main
from tuner.devices.link import Transport
from tuner.devices.local import select_device
from tuner.measure.worker import Worker

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

_SLOW_FIXTURES = {"found", "need", "lwstune"}
"""A driver, a system package and a new process. A test that uses none of them is marked `quick`."""


def pytest_collection_modifyitems(items):
    for item in items:
        if "found" in item.fixturenames:
            item.add_marker(pytest.mark.device)
        if _SLOW_FIXTURES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session")
def found():
    """The device under test. Any test that depends on this is marked `device`."""
    return select_device(os.environ.get("LWSTUNE_DEVICE"))


@pytest.fixture(scope="session")
def cpu(found):
    """For kernels that hang or crash, which could take a GPU down with them."""
    if found.device.kind != "cpu":
        pytest.skip("runs on CPU drivers only")
    return found


@pytest.fixture(scope="session")
def queue(found):
    # Intel's runtime invalidates `queue.context` once the last Python reference to the context is gone.
    context = cl.Context([found.handle])
    yield cl.CommandQueue(context)


@pytest.fixture(scope="session")
def need():
    """`need(shutil.which("ffmpeg"), "FFmpeg")` skips where a system package is missing, but fails in CI."""

    def require(present, what):
        if not present:
            (pytest.fail if os.environ.get("LWSTUNE_TEST_ALL") else pytest.skip)(f"needs {what}")
        return present

    return require


@pytest.fixture(autouse=True)
def no_table_from_the_environment(monkeypatch):
    monkeypatch.delenv("LWSTUNE_TABLE", raising=False)
    monkeypatch.delenv("LWSTUNE_REMOTE", raising=False)


@pytest.fixture
def lwstune(tmp_path):
    """Runs the real command in `tmp_path`, and requires the exit code and no traceback."""

    def run(*args, code=0, env=None):
        arguments = [str(arg) for arg in args]
        if env is None:
            result = run_forked(arguments, tmp_path)
        else:
            # Some variables are read as Python starts.
            command = [sys.executable, "-m", "tuner", *arguments]
            result = subprocess.run(
                command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True
            )
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def worker(found):
    with Worker(str(found.index)) as opened:
        yield opened


@pytest.fixture(scope="session")
def fake():
    """A worker on the fake device."""
    with Worker(transport=fake_transport()) as opened:
        yield opened


@pytest.fixture
def fake_lwstune(tmp_path, monkeypatch, capsys):
    """Like `lwstune`, but in this process, and the fake device is the only one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LWSTUNE_DEVICE", raising=False)
    monkeypatch.setattr(Transport, "local", lambda **_: fake_transport())

    def run(*args, code=0):
        monkeypatch.setattr(sys, "argv", ["lwstune", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        result = subprocess.CompletedProcess(args, ended.value.code, *capsys.readouterr())
        assert result.returncode == code, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def booted_board(cpu, need, tmp_path_factory):
    need(can_make_a_board(), "root, sshd, and what .ci/unpack-boards fetches")
    booted = LoopbackBoard(tmp_path_factory.mktemp("board"), cpu.device)
    yield booted
    booted.close()


@pytest.fixture
def board(booted_board, monkeypatch):
    """Every test must leave it with no file and no process."""
    monkeypatch.setenv("PATH", booted_board.path)
    monkeypatch.delenv("LWSTUNE_DEVICE", raising=False)
    yield booted_board
    wait_until(booted_board.is_clean)


@pytest.fixture(params=URLS)
def url(request, board):
    return URLS[request.param]
