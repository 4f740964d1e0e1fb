"""A program is recognised in a later run, and no other program is taken for it."""

import shutil
from pathlib import Path

import pytest

from tests.layer.helpers import last_line, launches_in, write_table


@pytest.fixture
def hits(lwstune):
    return lambda *command: last_line(lwstune("run", "--table", "app.json", "--", *command))


def test_source_and_options_count_but_include_paths_and_spacing_do_not(lwstune, script, hits):
    lwstune(
        "capture",
        "-o",
        "cap",
        "--",
        *script('build(ADD, "-DA=1")(queue, (64,), None, numbers(), np.int32(1))'),
    )
    write_table()
    later = script("""
        other = ADD.replace("+=", "-=")
        for source, options in [(ADD, "-I /elsewhere  -DA=1"), (ADD, "-DA=2"), (other, "-DA=1")]:
            build(source, options)(queue, (64,), None, numbers(), np.int32(1)).wait()
    """)
    assert hits(*later) == "1 hits, 2 misses"


def test_binaries_that_differ_at_every_build_still_hit(lwstune, script, hits, cache_home):
    command = script("""
        import pyopencl.characterize
        # PyOpenCL then caches binaries on every driver, each built with a random line added to the source.
        cl.characterize.has_src_build_cache = lambda device: False
        build()(queue, (64,), None, numbers(), np.int32(1)).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    assert "defeat_cache" not in launches_in()[0].code
    write_table()
    shutil.rmtree(cache_home / "lws-tuner" / "aliases")
    assert hits(*command) == "1 hits, 0 misses"
    shutil.rmtree("pyopencl-cache")
    assert [hits(*command), hits(*command)] == ["1 hits, 0 misses"] * 2
    lwstune("capture", "-o", "cap", "--", *command)
    assert [(launch.occurrences, type(launch.code)) for launch in launches_in()] == [(2, str)]


@pytest.mark.parametrize("directive", ['#include "outer.h"', '#define NAME "outer.h"\n#include NAME'])
def test_an_edited_header_makes_another_program(lwstune, script, hits, monkeypatch, directive):
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")
    Path("headers").mkdir()
    Path("headers/outer.h").write_text('#pragma once\n#include "inner.h"\n')
    Path("headers/inner.h").write_text('#include "outer.h"\n#define STEP 1\n')
    source = directive + "\nkernel void k(global int *x) { x[get_global_id(0)] += STEP; }"
    command = script(
        f"build({source!r}, ['-I', os.path.abspath('headers')])(queue, (64,), None, numbers()).wait()"
    )
    lwstune("capture", "-o", "cap", "--", *command)
    assert isinstance(launches_in()[0].code, bytes)
    write_table()
    assert hits(*command) == "1 hits, 0 misses"
    Path("headers/inner.h").write_text("#define STEP 2\n")
    assert hits(*command) == "0 hits, 1 misses"


def test_linked_programs_differ_by_their_parts(lwstune, script, hits):
    command = script("""
        main = "int f(int); kernel void k(global int *x) { x[get_global_id(0)] = f(2); }"
        helper = "int f(int n) { return %s; }" % sys.argv[1]
        parts = [cl.Program(context, text).compile() for text in (main, helper)]
        cl.link_program(context, parts).k(queue, (64,), None, numbers()).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command, "n + 1")
    write_table()
    assert [hits(*command, "n + 1"), hits(*command, "n * 9")] == ["1 hits, 0 misses", "0 hits, 1 misses"]


def test_a_rebuilt_program_is_known_by_its_new_options(lwstune, script):
    command = script("""
        program = cl._cl._Program(context, "kernel void k(global int *x) { x[get_global_id(0)] = N; }")
        for options in (b"-DN=1", b"-DN=2"):
            program.build(options, None)
            cl.Kernel(program, "k")(queue, (64,), None, numbers()).wait()
            queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    first, second = launches_in()
    assert {first.options, second.options} == {"-DN=1", "-DN=2"}
    assert not set(first.program_keys) & set(second.program_keys)
