"""Programs that cache their binaries: a capture gets the source, and a later run still hits."""

import os
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.layer.helpers import (
    OPENCV,
    forget_programs,
    last_line,
    launches_in,
    output_of,
    write_files,
    write_table,
)
from tuner.inputs.capture import load_capture
from tuner.layer import aliases
from tuner.layer.aliases import recognise_cached_binaries
from tuner.support.cache import cache_folder, is_due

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
    lwstune("capture", "-o", "cap", "--", *command)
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


@pytest.mark.parametrize("state", ["cold", "warm"])
def test_opencv_shows_its_source_and_hits_on_its_own_cache(state, lwstune, loader, driver, hits):
    warm = state == "warm" and output_of(*OPENCV) and contents_of("opencv-cache")
    lwstune("capture", "-o", "cap", "--", *OPENCV)
    launches = launches_in()
    assert all(isinstance(launch.code, str) for launch in launches)
    assert len({launch.program_keys for launch in launches if launch.kernel == "KF"}) == 2
    assert not list(Path("cap").glob("*.tmp"))
    if warm:
        assert contents_of("opencv-cache") == warm
    else:
        # Intel's binaries depend on what was built before them, so these are not the ones captured.
        output_of(*OPENCV, "after-other-work")
    write_table()
    everything = f"{sum(launch.occurrences for launch in launches)} hits, 0 misses"
    if warm:
        forget_programs()
        assert hits(*OPENCV) == everything
    else:
        lwstune("deploy", "--table", "app.json", "-o", "board")
        shutil.rmtree(cache_folder(aliases.ALIASES))
        assert hits(*OPENCV) == deployed_report(*OPENCV) == everything


def test_a_cache_like_tinygrads_is_passed_by_and_then_recognised(lwstune, script, hits, monkeypatch):
    monkeypatch.setenv("CACHEDB", str(Path("cache.db").absolute()))
    command = script("""
        import pickle, sqlite3
        database = sqlite3.connect(os.environ["CACHEDB"], isolation_level=None)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE IF NOT EXISTS compile_cl_cpu_1 (key text, val blob)")
        caching = os.environ.get("CCACHE") != "0"
        row = caching and database.execute("SELECT val FROM compile_cl_cpu_1").fetchone()
        if row:
            binary = pickle.loads(row[0])
        else:
            # The constant makes the cached binary differ from the captured one on every driver.
            program = cl._cl._Program(context, ADD + ("constant int mark = 1;" if caching else ""))
            program.build(b"", None)
            [binary] = program.get_info(cl.program_info.BINARIES)
            if caching:
                database.execute("INSERT INTO compile_cl_cpu_1 VALUES (?, ?)", (ADD, pickle.dumps(binary)))
        database.close()
        loaded = cl.Program(context, context.devices, [binary]).build()
        loaded.add(queue, (64,), None, numbers(), np.int32(1)).wait()
    """)
    output_of(*command)
    warm = Path("cache.db").read_bytes()
    lwstune("capture", "-o", "cap", "--", *command)
    assert [file.read_bytes() for file in Path().glob("cache.db*")] == [warm]
    assert [type(launch.code) for launch in launches_in()] == [str]
    write_table()
    assert hits(*command) == "1 hits, 0 misses"


def test_a_programs_own_cache_gives_the_source_once_a_capture_has_seen_it(
    lwstune, loader, spy, driver, compile_program
):
    program = compile_program("own_cache", "-lOpenCL")
    output_of(program)
    message = lwstune("capture", "-o", "unseen", "--", program).stderr
    assert "known only as a binary: 'twice at 61'" in message and "--any-size" in message
    [launch] = launches_in("unseen")
    assert launch.program_keys == (aliases.key_of_binary(Path("twice.bin").read_bytes()),)
    for patterns, expected in ([], 1), (["twice"], 0):
        warnings = []
        load_capture(Path("unseen"), warn=warnings.append, any_size=patterns)
        assert len(warnings) == expected

    Path("twice.bin").unlink()
    lwstune("capture", "-o", "cold", "--", program)
    assert "warning" not in lwstune("capture", "-o", "cap", "--", program).stderr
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


@given(data=st.binary(max_size=400), start=st.sampled_from([b"", b"\0\0\0\0\1\0\0\0\x0c\0\0\0"]))
def test_damaged_caches_tie_nothing(tmp_path_factory, data, start):
    folder = tmp_path_factory.mktemp("damaged")
    (folder / "device").mkdir()
    (folder / "device" / "program.bin").write_bytes(start + data)
    with closing(sqlite3.connect(folder / "cache.db", isolation_level=None)) as database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE compile_cl_x (key text, val blob)")
        database.executemany(
            "INSERT INTO compile_cl_x VALUES ('k', ?)", [[pickle.dumps(data)], [None], [data]]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        aliases.store_alias(aliases.NAMES, "of-another-program", "0" * 16)
        for file in ("cache.db", "device/program.bin"):
            settings = {"OPENCV_OPENCL_CACHE_DIR": str(folder), "CACHEDB": str(folder / file)}
            assert recognise_cached_binaries(settings) == []
