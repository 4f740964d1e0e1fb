"""The process that parses, and the verdicts that are kept on disk."""

import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.clsource.helpers import kernel_of, read
from tuner.clsource import DriverMacros, verdict_cache

PACKAGE = Path(__file__).parents[2] / "tuner"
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
    running = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
    [reader] = (each for each in running if "reader_process" in " ".join(each.cmdline()))
    reader.terminate()
    assert read(kernel_of("/* second */")).verdict == "independent"


READING = """
import psutil
from tuner.clsource import read_kernels
from tuner.model.launch import Unit

def read():
    code = "struct S { int a[2]; }; kernel void k(struct S s) { barrier(0); }"
    kernel = read_kernels([Unit(code, "")], None)["k"]
    print(kernel.verdict, kernel.parameters[0].size, "parsed" * bool(psutil.Process().children()))
"""
IN_A_DAEMON = """
if __name__ == "__main__":
    import multiprocessing
    daemon = multiprocessing.get_context("spawn").Process(target=read, daemon=True)
    daemon.start()
    daemon.join()
"""
PARSED, RECALLED = ["dependent", "8", "parsed"], ["dependent", "8"]


@pytest.fixture
def script(tmp_path):
    """Reads in a new process, with the package in `root`, and gives the words that it printed."""

    def run(main="read()", root=PACKAGE.parent):
        (tmp_path / "script.py").write_text(READING + main)
        variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": str(root)}
        return subprocess.check_output(
            [sys.executable, tmp_path / "script.py"], env=variables, text=True
        ).split()

    return run


@pytest.mark.parametrize("main", ["read()", IN_A_DAEMON], ids=["no main guard", "a daemon"])
def test_any_script_can_read(script, main):
    assert script(main) == PARSED


def test_a_verdict_is_kept_for_other_processes_until_it_is_damaged_or_the_release_changes(script, tmp_path):
    assert (script(), script()) == (PARSED, RECALLED)
    (kept,) = tmp_path.rglob("*.msgpack")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert script() == PARSED
    release = shutil.copytree(PACKAGE, tmp_path / "release" / "tuner")
    with (release / "clsource" / "verdict.py").open("a") as file:
        file.write("# Another release.\n")
    assert script(root=release.parent) == PARSED


def test_other_source_options_or_drivers_get_verdicts_of_their_own(empty_cache, worker, driver, tmp_path):
    code, stored = kernel_of("/* kept apart */"), []
    newer = DriverMacros(replace(worker.device, driver_version="newer"), worker.query)
    for request in ((code, "", driver), (code + " ", "", driver), (code, "-DX", driver), (code, "", newer)):
        read(*request)
        stored.append(frozenset(file.read_bytes() for file in tmp_path.rglob("*.msgpack")))
    assert all(stored) and len(set(stored)) == 4


def test_the_cache_is_bounded_and_what_was_displaced_is_read_again(empty_cache, monkeypatch, tmp_path):
    monkeypatch.setattr(verdict_cache, "SLOTS", 1)
    reads = itertools.count()
    assert [verdict_cache.cached(key, int, lambda: next(reads)) for key in "aaba"] == [0, 0, 1, 2]
    assert len(list(tmp_path.rglob("*.msgpack"))) == 1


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
