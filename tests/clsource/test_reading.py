"""The process that parses, and the verdicts that are kept on disk."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.clsource.helpers import kernel_of, read
from tuner.clsource import DriverMacros, read_kernels, reader_process, reading, verdict_cache
from tuner.model.launch import Unit

DOUBLING = "#define A0 n +\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(17))


@pytest.mark.parametrize(
    "code",
    [
        kernel_of("*out = " + "+".join(["out[1]"] * 30_000) + ";"),
        kernel_of("*out = A17 1;", DOUBLING),
        kernel_of("", "#pragma clang __debug crash"),
    ],
    ids=["a long sum", "a long sum from macros", "a crash"],
)
def test_a_source_that_crashes_clang_is_unknown_and_the_next_is_read(empty_cache, code):
    kernel = read(code)
    assert (kernel.verdict, "clang gave up" in kernel.reason) == ("unknown", True)
    assert read(kernel_of(f"*out = {len(code)};")).verdict == "independent"


def test_a_reader_that_has_ended_is_started_again(empty_cache):
    read(kernel_of("/* first */"))
    os.kill(reader_process._idle[os.getpid()]._process.pid, signal.SIGTERM)
    assert read(kernel_of("/* second */")).verdict == "independent"


@pytest.fixture
def parses(empty_cache, monkeypatch):
    """Reads as a new process would, and tells whether that took a parse."""
    calls = []
    monkeypatch.setattr(reading, "_read", reading._read.__wrapped__)
    monkeypatch.setattr(
        reading, "read_apart", lambda *request: calls.append(1) or reader_process.read_apart(*request)
    )

    def run(code, options="", ask=None):
        calls.clear()
        run.kernels = read_kernels([Unit(code, options)], ask)
        return bool(calls)

    return run


def test_a_verdict_is_kept_until_something_that_it_rests_on_changes(parses, worker, driver, monkeypatch):
    code = "struct S { int a[2]; }; kernel void k(struct S s) { barrier(0); }"
    assert parses(code, "", driver)
    first = parses.kernels
    assert not parses(code, "", driver)
    assert parses.kernels == first
    newer = DriverMacros(replace(worker.device, driver_version="newer"), worker.evaluate)
    assert parses(code + " ", "", driver) and parses(code, "-DX", driver) and parses(code, "", newer)
    monkeypatch.setattr(verdict_cache, "_reader_version", lambda: b"another release")
    assert parses(code, "", driver)


def test_the_cache_is_bounded_and_a_displaced_or_damaged_verdict_is_read_again(parses, monkeypatch, tmp_path):
    monkeypatch.setattr(verdict_cache, "_SLOTS", 1)
    for body, verdict in (("", "independent"), ("barrier(0);", "dependent"), ("", "independent")):
        assert parses(kernel_of(body))
        assert parses.kernels["k"].verdict == verdict
    (kept,) = tmp_path.rglob("*.msgpack")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert parses(kernel_of(""))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_programs_signal_handlers_stay():
    script = """if True:
        from tuner.clsource import expand
        caught = lambda: open("/proc/self/status").read().split("SigCgt:")[1].split()[0]
        before = int(caught(), 16)
        expand("kernel void k() {}")
        # Only the low signals count: starting a thread makes the C library catch one above them.
        print((int(caught(), 16) ^ before) & 0xFFFF)
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "0\n"
