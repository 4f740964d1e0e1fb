"""Programs that cache their binaries: a capture gets the source, and a later run still hits."""

import ctypes
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.boards import URLS
from tests.layer.helpers import (
    OPENCV,
    PROGRAMS,
    forget_programs,
    last_line,
    launches_in,
    output_of,
    write_files,
    write_table,
)
from tuner.inputs.capture import load_capture
from tuner.layer import aliases
from tuner.layer.cache_files import find_cache_files
from tuner.layer.file_log import FileLog, LoadedBinary, ReadFile
from tuner.support.cache import cache_folder, is_due

RUNS_AGAIN = "runs once more"
CACHE_ON_EVERY_DRIVER = """
import pyopencl.characterize
cl.characterize.has_src_build_cache = lambda device: False
"""


def contents_of(folder):
    files = {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
    assert files
    return files


def deployed_report(*command):
    """With the library's memory in the deployed folder alone."""
    return output_of("sh", "-c", 'LWSTUNE_REPORT=1 board/run.sh "$@" 2>&1', "sh", *command).splitlines()[-1]


def test_pyopencl_shows_its_source_and_hits_whoever_filled_its_cache(lwstune, script, hits):
    launch = "build(ADD, '-DA=1')(queue, (64,), None, numbers(), np.int32(1)).wait()"
    command = script(CACHE_ON_EVERY_DRIVER + launch)
    output_of(*command)
    warm = contents_of("pyopencl-cache")
    assert RUNS_AGAIN not in lwstune("capture", "-o", "cap", "--", *command).stderr
    assert contents_of("pyopencl-cache") == warm
    [launch] = launches_in()
    assert launch.code.endswith("+= n; }") and launch.options.startswith("-DA=1")
    write_table()
    lwstune("deploy", "--table", "app.json", "-o", "board")

    shutil.rmtree("pyopencl-cache")
    lwstune("capture", "-o", "cap", "--", *command)
    assert [(each.config_id, each.occurrences) for each in launches_in()] == [(launch.config_id, 2)]

    shutil.rmtree("pyopencl-cache")
    output_of(*command)
    assert hits(*command) == deployed_report(*command) == "1 hits, 0 misses"


def test_a_stale_binary_in_pyopencls_cache_is_not_given_the_new_header(lwstune, script):
    write_files({"inc/plain.h": "#define STEP 1\n", "inc/named.h": "#define STEP get_local_id(0)\n"})
    command = script(f"""{CACHE_ON_EVERY_DRIVER}
for name, start in [("plain", '#include "plain.h"'), ("named", '#define FILE "named.h"\\n#include FILE')]:
    source = start + "\\nkernel void %s(global int *x) {{ x[get_global_id(0)] += STEP; }}" % name
    build(source, ["-I", os.path.abspath("inc")])(queue, (64,), None, numbers()).wait()
""")
    output_of(*command)
    lwstune("capture", "-o", "before", "--", *command)
    assert [type(launch.code) for launch in launches_in("before")] == [str, str]
    forget_programs()
    # PyOpenCL does not notice this, and goes on loading the binary that uses its local id.
    write_files({"inc/named.h": "#define STEP 1\n"})
    lwstune("capture", "-o", "cap", "--", *command)
    assert {launch.kernel: type(launch.code) for launch in launches_in()} == {"plain": str, "named": bytes}


def test_opencv_shows_its_source_and_hits_whoever_filled_its_cache(lwstune, loader, driver, hits):
    output_of(*OPENCV)
    warm = contents_of("opencv-cache")
    lwstune("capture", "-o", "cap", "--", *OPENCV)
    assert contents_of("opencv-cache") == warm
    launches = launches_in()
    assert all(isinstance(launch.code, str) for launch in launches)
    assert len({launch.program_keys for launch in launches if launch.kernel == "KF"}) == 2
    assert not list(Path("cap").glob("*.tmp"))
    write_table()
    lwstune("deploy", "--table", "app.json", "-o", "board")
    everything = f"{sum(launch.occurrences for launch in launches)} hits, 0 misses"
    forget_programs()
    assert hits(*OPENCV) == everything

    # Intel's binaries depend on what was built before them, so these are not the ones captured.
    shutil.rmtree("opencv-cache")
    output_of(*OPENCV, "after-other-work")
    assert deployed_report(*OPENCV) == everything


@pytest.fixture
def cached(driver):
    """Fills a kind of cache, and gives the command that uses it."""

    def fill(*words):
        write_files({"step.h": "#define STEP 1\n", "input.txt": "10".ljust(5000)})
        command = sys.executable, PROGRAMS / "cached.py", *words
        # In this order, Intel's runtime gives other bytes than it will in the second run.
        output_of(*command, "backwards")
        return command

    return fill


@pytest.mark.parametrize("kind", ["files", "database", "index", "gzip", "base64", "scrambled"])
def test_a_warm_cache_gives_up_its_source_and_stays_as_it_was(kind, lwstune, cached, hits):
    command, warm = cached(kind), contents_of("store")
    captured = lwstune("capture", "-o", "cap", "--", *command)
    assert RUNS_AGAIN in captured.stderr and "warning" not in captured.stderr
    assert contents_of("store") == warm
    assert (captured.stdout, Path("results.txt").read_text()) == ("11\n12\n", "11\n12\n" * 2)
    assert all("#define STEP 1" in launch.code for launch in launches_in())
    write_table()
    assert hits(*command) == "2 hits, 0 misses"


def test_the_source_is_sought_once_and_the_ids_are_those_of_a_cold_cache(lwstune, cached):
    command = cached("files")
    lwstune("capture", "-o", "cap", "--", *command)
    assert RUNS_AGAIN not in lwstune("capture", "-o", "cap", "--", *command).stderr
    shutil.rmtree("store")
    forget_programs()
    lwstune("capture", "-o", "cap", "--", *command)
    assert [(type(launch.code), launch.occurrences) for launch in launches_in()] == [(str, 3)] * 2


@pytest.mark.parametrize("how", ["built", "linked", "under-run"])
def test_a_stale_binary_is_not_tied_to_the_edited_source(how, lwstune, cached, hits):
    command = cached("files", how)
    if how == "under-run":
        # `run` notes the source's key, and not its text.
        shutil.rmtree("store")
        hits(*command)
    write_files({"step.h": "#define STEP 2\n"})
    captured = lwstune("capture", "-o", "stale", "--", *command)
    assert captured.stdout == "11\n12\n"
    assert "no source for 'first', 'second': the program's source now compiles to other" in captured.stderr
    assert {type(launch.code) for launch in launches_in("stale")} == {bytes}

    Path("store").rename("stale-store")
    lwstune("capture", "-o", "cap", "--", *command)
    write_table()
    shutil.rmtree("store")
    Path("stale-store").rename("store")
    assert hits(*command) == "0 hits, 2 misses"


def test_a_program_with_no_source_runs_as_usual_and_the_cause_is_named(lwstune, cached):
    captured = lwstune("capture", "-o", "cap", "--", *cached("files"), "shipped")
    assert captured.stdout == "11\n12\n"
    assert "ended with status 1 and the words 'the kernels are missing'" in captured.stderr


def test_a_binary_from_a_pipe_causes_no_second_run(lwstune, driver, loader, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    Path("twice.bin").rename("elsewhere")
    Path("twice.bin").symlink_to("/dev/stdin")
    script = f"LD_PRELOAD= cat elsewhere | {program}"
    said = lwstune("capture", "-o", "cap", "--", "sh", "-c", script).stderr
    assert "no source for 'twice': the binary is in no file" in said and RUNS_AGAIN not in said


def test_the_second_run_finds_its_work_undone_and_leaves_no_trace(lwstune, driver, loader, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    write_files({"log": "old\n", "counter": "1", "jobs/1": "", "jobs/2": ""})
    script = f"""set -e
        [ "$(cat log)" = old ]
        mkdir out
        echo new >> log
        count=$(cat counter); echo $((count + 1)) > counter
        mv jobs/$count out/job
        {program} > out/answer
    """
    lwstune("capture", "-o", "cap", "--", "sh", "-c", script)
    assert [type(launch.code) for launch in launches_in()] == [str]
    assert output_of("cat", "log", "counter", "out/answer", "jobs/2") == "old\nnew\n2\ndone\n"


def test_the_kernel_stops_a_write_that_passes_the_overlay(lwstune, need, driver, loader, compile_program):
    need(ctypes.CDLL(None).syscall(444, None, 0, 1) >= 2, "Landlock")
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    lwstune("capture", "-o", "cap", "--", "sh", "-c", f"LD_PRELOAD= sh -c 'echo ran >> log'; {program}")
    assert [type(launch.code) for launch in launches_in()] == [str]
    assert Path("log").read_text() == "ran\n"


def test_the_second_run_ends_once_it_has_the_source(lwstune, driver, loader, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    # This write goes past the copies, as a message to another machine would.
    sent = Path(f"/dev/shm/lwstune-test-{os.getpid()}")
    try:
        lwstune("capture", "-o", "cap", "--", "sh", "-c", f"{program}; echo sent >> /proc/self/root{sent}")
        assert sent.read_text() == "sent\n"
    finally:
        sent.unlink()
    assert [type(launch.code) for launch in launches_in()] == [str]


@pytest.mark.parametrize("needs_it", [False, True])
def test_the_second_run_of_a_capture_sends_nothing_again(lwstune, driver, loader, compile_program, needs_it):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'order', {server.getsockname()})"
        script = f'{sys.executable} -c "import socket; {send}" {"&&" if needs_it else ";"} {program}'
        said = lwstune("capture", "-o", "cap", "--", "sh", "-c", script).stderr
        assert server.recv(100) == b"order"
        with pytest.raises(BlockingIOError):
            server.recv(100)
    assert RUNS_AGAIN in said and ("If it needs the network, empty the cache" in said) == needs_it
    assert [type(launch.code) for launch in launches_in()] == [bytes if needs_it else str]


def test_the_second_run_is_stopped_at_the_budget(lwstune, driver, loader, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    script = f"[ -e twice.bin ] || sleep 600; {program}"
    said = lwstune("optimize", "--table", "t.json", "--budget", "1", "--", "sh", "-c", script).stderr
    assert int(re.search(r"was stopped after (\d+) s", said)[1]) < 60


def test_a_warm_cache_on_a_board_gives_up_its_source(lwstune, board, driver, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    warm = Path("twice.bin").read_bytes()
    command = "--remote", URLS["ssh"], "--", "sh", "-c", f"cd {Path.cwd()} && {program}"
    assert lwstune("capture", "-o", "cap", *command).stdout == "done\n"
    assert [type(launch.code) for launch in launches_in()] == [str]
    assert Path("twice.bin").read_bytes() == warm
    write_table(lambda launch: (1,))
    assert last_line(lwstune("run", "--table", "app.json", *command)) == "1 hits, 0 misses"


def test_a_program_that_may_run_only_once_is_captured_as_a_binary(
    lwstune, loader, driver, compile_program, monkeypatch
):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    monkeypatch.setenv("LWSTUNE_RUN_ONCE", "1")
    message = lwstune("capture", "-o", "cap", "--", program).stderr
    assert "known only as a binary: 'twice at 61'" in message and "--any-size" in message
    assert RUNS_AGAIN not in message
    for patterns, expected in ([], 1), (["twice"], 0):
        warnings = []
        load_capture(Path("cap"), warn=warnings.append, any_size=patterns)
        assert len(warnings) == expected


@pytest.mark.parametrize("form", ["layer", "stand-in"])
def test_a_binary_keeps_what_its_source_was_built_with(form, lwstune, loader, spy, driver, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    flags = ["--stand-in", loader] if form == "stand-in" else []
    assert "warning" not in lwstune("capture", "-o", "cap", *flags, "--", program).stderr
    [launch] = launches_in()
    assert launch.code.startswith("kernel void twice") and launch.options == "-cl-std=CL3.0"

    # The binary is loaded with no options, but still takes what its source was built to take.
    write_table(lambda launch: (7,))
    spy.take()
    assert last_line(lwstune("run", "--table", "app.json", "--", program)) == "1 hits, 0 misses"
    assert spy.take() == {("twice", (7,) if driver.non_uniform_options else None): 1}


def test_the_oldest_sources_are_forgotten_first(own_cache):
    folder = cache_folder(aliases.SOURCES)
    for age, name in enumerate(["new", "middle", "old"]):
        with (folder / name).open("wb") as file:
            file.truncate(100 * 2**20)
        os.utime(folder / name, (0, 1000 - age))
    aliases.evict_oldest()
    assert {file.name for file in folder.iterdir()} == {"new", "middle"}


def test_run_looks_through_the_cache_only_once_an_hour(lwstune, own_cache):
    oversized, stamp = cache_folder(aliases.SOURCES) / "oversized", cache_folder("chores") / "evicted"
    with oversized.open("wb") as file:
        file.truncate(2**30)
    stamp.touch()
    lwstune("run", "--table", "none.json", "--", "true")
    assert oversized.exists()
    os.utime(stamp, (0, stamp.stat().st_mtime - 3601))
    lwstune("run", "--table", "none.json", "--", "true")
    assert not oversized.exists() and not is_due("evicted", 3600)


@given(
    data=st.binary(max_size=400),
    start=st.sampled_from([b"\x1f\x8b", b"\xfd7zXZ", b"BZh9", b"PK\3\4", b"x\x9c"]),
)
def test_a_damaged_archive_is_not_taken_for_the_cache(data, start):
    binary = bytes(range(200))
    files = {Path("/a/archive"): start + data, Path("/b/cache"): binary}
    loaded = [LoadedBinary("1", "1", "1", len(binary), (binary[:24], binary[100:124]), 2)]
    log = FileLog([ReadFile(path, len(held), 0) for path, held in files.items()], loaded=loaded)
    assert find_cache_files(log, loaded, files.__getitem__) == [Path("/b/cache")]


@pytest.mark.parametrize(
    ("name", "later_s", "is_hidden"),
    [
        ("cache/version", 0, True),
        ("cache/kernel.md5", 9, True),
        ("cache/kernel.cl", 0, False),
        ("cache/kernel.json", -9, False),
        ("cache/weights", 9, False),
        ("data/version", 0, False),
    ],
)
def test_only_the_files_that_go_with_a_binary_are_hidden_with_it(name, later_s, is_hidden):
    binary, holder, other = bytes(range(200)), Path("/app/cache/kernel.bin"), Path("/app", name)
    loaded = [LoadedBinary("1", "1", "1", len(binary), (binary[:24],), 2)]
    log = FileLog([ReadFile(other, 3, later_s * 10**9), ReadFile(holder, len(binary), 0)], loaded=loaded)
    hidden = find_cache_files(log, loaded, {holder: binary, other: b"1.0"}.__getitem__)
    assert hidden == [holder] + [other] * is_hidden
