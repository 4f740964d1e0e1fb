"""Building the library, and its health under the sanitizers."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.layer.helpers import PROGRAMS, as_a_rewrite, last_line, output_of, write_table
from tuner.layer.build import LAYER_NAME, STAND_IN_NAME, build_layer, build_stand_in
from tuner.layer.forwarders import write_forwarders
from tuner.support.errors import TunerError
from tuner.support.toolchain import Toolchain

SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g"
TIMES = {"time_ns": 1e9, "baseline_time_ns": 2e9}
"""Far from the real ones, so that the entries are compared with the originals."""


def launches_found(result):
    """Real times decide how many of them are set aside."""
    set_aside = re.search(r"(\d+) of the misses had", result.stderr)
    return int(last_line(result).split()[0]) + int(set_aside[1] if set_aside else 0)


def test_a_missing_compiler_is_named_with_what_to_install(lwstune, tmp_path):
    settings = {"PATH": str(tmp_path), "CC": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = lwstune("capture", "-o", "cap", "--", sys.executable, "-V", code=1, env=settings)
    assert "C compiler" in result.stderr and "apt install gcc" in result.stderr


def test_missing_headers_are_named_with_what_to_install(own_cache, monkeypatch, tmp_path):
    for header in Path("/usr/include").iterdir():
        if header.name != "CL":
            (tmp_path / header.name).symlink_to(header)
    (tmp_path / "usr").mkdir()
    (tmp_path / "usr" / "include").symlink_to(tmp_path)
    monkeypatch.setenv("CFLAGS", f"-isysroot {tmp_path}")
    with pytest.raises(TunerError, match=r"OpenCL headers .* apt install opencl-c-headers\W"):
        build_layer()


def test_the_cached_library_needs_no_compiler(own_cache, monkeypatch):
    built = build_layer()
    monkeypatch.setenv("PATH", "")
    assert build_layer() == built


def test_the_stand_in_exports_every_function_of_the_loader(own_cache, loader):
    def exports(library):
        return set(re.findall(r" T (cl[A-Z]\w+)", output_of("nm", "-D", library)))

    wanted = exports(loader)
    assert len(wanted) > 100
    assert wanted <= exports(build_stand_in() / STAND_IN_NAME)


def test_forwarders_pass_on_callbacks_arrays_and_nothing():
    header = """
        extern cl_int clOne(void) __attribute__((deprecated));
        extern void clTwo(void * all[], void ( * notify)(const char * text, void * data),
                          int count) ;
    """
    one, two = write_forwarders(header).splitlines()
    assert one == "FORWARD(cl_int, clOne, (void), return, (), return CL_INVALID_OPERATION)"
    assert two.endswith(", , (all, notify, count), return)")


@pytest.mark.parametrize("form", ["layer", "stand-in"])
def test_the_library_is_clean_under_the_sanitizers(
    form, lwstune, driver, loader, compile_program, monkeypatch
):
    monkeypatch.setenv("CFLAGS", f"{SANITIZE} -O0 -Wall -Wextra -Werror -Wno-deprecated-declarations")
    # Drivers leak, so a leak only fails the test if the library itself made the allocation.
    monkeypatch.setenv("ASAN_OPTIONS", "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:symbolize=0")
    monkeypatch.setenv("LSAN_OPTIONS", "exitcode=0:malloc_context_size=2:symbolize=0")
    flags = ["--stand-in", loader] if form == "stand-in" else []
    library = build_stand_in() / STAND_IN_NAME if flags else build_layer()
    assert "__asan_report" in subprocess.check_output(["nm", "-D", library], text=True)
    for name, launches in (("every_argument", 8), ("threaded", 400)):
        program = compile_program(name, "-lOpenCL", "-pthread", *SANITIZE.split())
        captured = lwstune("capture", "-o", "cap", *flags, "--", program)
        write_table(rewrite=as_a_rewrite, driver_version=driver.driver_version, **TIMES)
        applied = lwstune("run", "--table", "app.json", *flags, "--", program)
        assert launches_found(applied) == launches
        assert applied.stdout == captured.stdout
        assert "of the hits ran a rewritten kernel" in applied.stderr
        for report in (captured.stderr, applied.stderr):
            assert not re.search(
                r"ERROR: AddressSanitizer|runtime error|#1 .*lws-tuner/libraries/", report
            ), report
        shutil.rmtree("cap")


def test_the_library_has_no_data_race(lwstune, driver, loader, compile_program, monkeypatch):
    monkeypatch.setenv("CFLAGS", f"-fsanitize=thread -g -O0 {PROGRAMS / 'live_table.c'}")
    # Drivers are not instrumented, so their own ways of locking look like races.
    monkeypatch.setenv("TSAN_OPTIONS", "ignore_noninstrumented_modules=1:exitcode=0:symbolize=0")
    assert "__tsan_write" in output_of("nm", "-D", build_layer())
    # The sanitizer cannot start under the widest randomisation of addresses.
    command = ("setarch", "-R", compile_program("threaded", "-lOpenCL", "-pthread", "-fsanitize=thread"))
    captured = lwstune("capture", "-o", "cap", "--", *command)
    write_table(rewrite=as_a_rewrite, driver_version=driver.driver_version, **TIMES)
    applied = lwstune("run", "--table", "app.json", "--", *command)
    assert launches_found(applied) == 400
    assert "of the hits ran a rewritten kernel" in applied.stderr
    for report in (captured.stderr, applied.stderr):
        assert not re.search(rf"#0 .*{LAYER_NAME}", report), report


def test_clang_builds_the_stand_in_as_the_ndk_must(need, own_cache):
    clang = Toolchain((need(shutil.which("clang"), "clang"),), ("-O0", "-Wall", "-Werror"))
    symbols = subprocess.check_output(["nm", "-D", build_stand_in(clang) / STAND_IN_NAME], text=True)
    assert " T clEnqueueNDRangeKernel" in symbols
