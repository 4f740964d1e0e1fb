import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.boards import UNPACKED
from tuner import TunerError
from tuner.devices.remote.compilers import build_runner, toolchain_for
from tuner.devices.remote.system import BoardSystem, read_system


@pytest.fixture
def no_ndk(monkeypatch, tmp_path):
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK", "ANDROID_HOME", "ANDROID_SDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.mark.parametrize("processor", ["aarch64", "arm"])
def test_the_processor_is_read_from_a_program(need, processor):
    program = UNPACKED / processor / "usr/bin/oclgrind"
    head = need(program.exists() and program, ".ci/unpack-boards").read_bytes()[:64]
    assert read_system("glibc 2.31\n", head) == BoardSystem(processor, "glibc", (2, 31))


@pytest.mark.parametrize(
    ("said", "library", "glibc"),
    [
        ("/system/bin/linker\n/system/bin/linker64\n", "Android", (2, 24)),
        ("GNU C Library (Buildroot) stable release version 2.26, by", "glibc", (2, 26)),
        ("/lib/ld-musl-aarch64.so.1\nglibc 2.36\n", "glibc", (2, 36)),
        ("/lib/ld-musl-aarch64.so.1\n", "musl", (2, 24)),
        ("", "glibc", (2, 24)),
    ],
)
def test_the_c_library_is_told_apart(said, library, glibc):
    assert read_system(said, b"", "arm") == BoardSystem("arm", library, glibc)


def test_another_processor_is_refused():
    with pytest.raises(TunerError, match="processor is none of"):
        read_system("", b"\x7fELF\2\1".ljust(18) + (243).to_bytes(2, "little"))


@pytest.mark.parametrize("processor", ["aarch64", "arm", "x86_64"])
def test_the_runner_asks_for_no_later_glibc_than_the_boards(need, processor):
    need(Path("/usr/include/CL/cl.h").exists(), "the OpenCL headers")
    runner = build_runner(toolchain_for(BoardSystem(processor, "glibc", (2, 24)))).read_bytes()
    assert read_system("", runner).processor == processor
    assert max(map(int, re.findall(rb"GLIBC_2\.(\d+)", runner))) <= 24


@pytest.mark.parametrize(
    ("system", "page_bytes"),
    [(BoardSystem("x86_64", "Android"), 2**14), (BoardSystem("arm", "glibc", (2, 99)), 2**16)],
)
def test_what_is_built_loads_where_pages_are_large(need, monkeypatch, system, page_bytes):
    need(shutil.which("arm-linux-gnueabihf-gcc"), "a cross compiler")
    if system.library == "Android":
        # Like the NDK's up to r27, this machine's linker aligns to 4 KiB by default.
        monkeypatch.setenv("LWSTUNE_REMOTE_CC", "cc")
    headers = subprocess.check_output(["readelf", "-lW", build_runner(toolchain_for(system))], text=True)
    assert {int(line.split()[-1], 16) for line in headers.splitlines() if " LOAD " in line} == {page_bytes}


def test_the_machines_own_cross_compiler_serves_a_board_that_is_new_enough(need):
    need(shutil.which("aarch64-linux-gnu-gcc"), "a cross compiler")
    assert toolchain_for(BoardSystem("aarch64", "glibc", (2, 99))).command == ("aarch64-linux-gnu-gcc",)


def test_with_no_compiler_the_extra_is_offered(monkeypatch):
    monkeypatch.setattr("tuner.devices.remote.compilers.find_spec", lambda _: None)
    with pytest.raises(TunerError, match=r"arm with glibc 2\.24.*\[cross\].*LWSTUNE_REMOTE_CC"):
        toolchain_for(BoardSystem("arm", "glibc"))


def test_android_without_an_ndk_is_a_clear_error(no_ndk, monkeypatch, tmp_path):
    with pytest.raises(TunerError, match=r"Android NDK, and none was found.*ANDROID_NDK_HOME"):
        toolchain_for(BoardSystem("aarch64", "Android"))
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))
    with pytest.raises(TunerError, match="holds no toolchains"):
        toolchain_for(BoardSystem("aarch64", "Android"))


def test_the_latest_ndk_of_the_sdk_is_found(no_ndk, tmp_path):
    for version in ("25.2.9519653", "27.0.12077973"):
        clang = tmp_path / f"Android/Sdk/ndk/{version}/toolchains/llvm/prebuilt/linux-x86_64/bin/clang"
        clang.parent.mkdir(parents=True)
        clang.touch()
    command = toolchain_for(BoardSystem("arm", "Android")).command
    assert command == (str(clang), "--target=armv7a-linux-androideabi24")
