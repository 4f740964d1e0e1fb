"""A capture keeps the source of programs that include headers or are linked."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from tests.layer.helpers import launches_in, write_files, write_table
from tuner.clsource import read_launch
from tuner.inputs.capture import captured_devices, load_capture
from tuner.model.config import NO_MACROS
from tuner.table import Table

KERNEL = "\nkernel void NAME(global int *x) { x[get_global_id(0)] += STEP; }"
QUOTE = "#define TEXT(x) #x\n#define QUOTE(x) TEXT(x)\n"
STEP = "#define STEP 1\n"


@pytest.fixture(autouse=True)
def no_binary_cache(driver, monkeypatch):
    monkeypatch.setenv("PYOPENCL_NO_CACHE", "1")


def launching(programs):
    """A script that launches each `name: (directives, options)`."""
    calls = [(start + KERNEL.replace("NAME", name), options) for name, (start, options) in programs.items()]
    return f"for call in {calls!r}: build(*call)(queue, (64,), None, numbers()).wait()"


def verdicts(launches):
    return {launch.kernel: read_launch(launch, NO_MACROS, None).verdict for launch in launches}


def test_headers_are_kept_however_they_are_named_and_an_edit_misses(lwstune, script, hits, found):
    inc = Path("inc").absolute()
    write_files(
        {
            "inc/outer.h": '#pragma once\n#include "sub/middle.h"\n',
            "inc/sub/middle.h": '\ufeff#include "../outer.h"\r\n#include "leaf.h"\r\n',
            "inc/sub/leaf.h": STEP,
            "inc/leaf.h": "#define STEP get_local_id(0)\n",
            "inc/named.h": STEP,
            "inc/step_int.h": STEP,
            "inc/deep/given.h": STEP,
            "inc/commented.h": STEP,
            "inc/names.h": '#define LATER "later.h"\n#include LATER\n',
            "inc/later.h": STEP,
            "inc/first.h": STEP,
            "second/first.h": "#define STEP get_local_id(0)\n",
        }
    )
    programs = {
        "nested": ('#include "outer.h"', f"-I {inc}"),
        "by_macro": ('#define FILE "named.h"\n#include FILE', f"-I {inc}"),
        "pasted": (
            QUOTE + "#define OF(t) step_##t\n#define FOR(t) OF(t)\n#include QUOTE(FOR(T).h)",
            f"-I{inc} -DT=int",
        ),
        "by_option": (QUOTE + "#include QUOTE(WHERE/given.h)", f"-I {inc} -D WHERE=deep"),
        "commented": ('/* why */ # /* how */ include "commented.h"', "-I inc"),
        "chained": (f'#include "{inc}/names.h"', ""),
        "shadowed": ("#include <first.h>", f"-I {inc} -I {inc.with_name('second')}"),
    }
    command = script(launching(programs))
    assert "warning" not in lwstune("capture", "-o", "cap", "--", *command).stderr
    write_table()
    assert hits(*command) == "7 hits, 0 misses"
    for header in Path("inc").rglob("*.h"):
        if header.read_text() == STEP:
            header.write_text("#define STEP 2\n")
    assert hits(*command) == "0 hits, 7 misses"

    shutil.rmtree("inc")
    launches = launches_in()
    assert verdicts(launches) == dict.fromkeys(programs, "independent")
    [by_macro] = [launch for launch in launches if launch.kernel == "by_macro"]
    assert by_macro.unexpanded.startswith(programs["by_macro"][0]) and by_macro.headers.keys() == {"named.h"}
    assert launches_in() == launches
    lwstune("tune", "cap", "--table", "tuned.json", "--mode", "rapid", "--only", "pasted")
    assert len(Table.load("tuned.json").entries(found.device.id)) == 1


def test_a_header_that_drivers_would_choose_differently_leaves_only_the_binary(lwstune, script):
    write_files({"step.h": STEP, "inc/step.h": "#define STEP get_local_id(0)\n"})
    command = script(launching({"k": ('#include "step.h"', f"-I {Path('inc').absolute()}")}))
    assert "not certain which file" in lwstune("capture", "-o", "cap", "--", *command).stderr
    [launch] = launches_in()
    assert isinstance(launch.code, bytes) and len(launch.program_keys) == 1


def test_linked_programs_keep_their_parts_and_embedded_headers(lwstune, script, hits):
    command = script("""
        def compiled(text, **headers):
            given = [(name + ".h", cl.Program(context, header)) for name, header in headers.items()]
            return cl.Program(context, text).compile(headers=given)

        main = '#include "f.h"\\nkernel void two(global int *x) { x[get_global_id(0)] = f(2); }'
        parts = [compiled(main, f="int f(int);"), compiled("int f(int n) { return %s; }" % sys.argv[1])]
        cl.link_program(context, parts).two(queue, (64,), None, numbers()).wait()
        main = '#include "step.h"\\nkernel void one(global int *x) { x[get_global_id(0)] = STEP; }'
        part = compiled(main, step="#define STEP " + sys.argv[2])
        cl.link_program(context, [part]).one(queue, (64,), None, numbers()).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command, "get_local_id(0)", "1")
    launches = launches_in()
    assert verdicts(launches) == {"two": "dependent", "one": "independent"}
    assert all(isinstance(launch.code, bytes) for launch in launches)
    elsewhere = replace(captured_devices(Path("cap"))[0], name="Mali-G610")
    [moved] = load_capture(Path("cap"), warn=print, device=elsewhere)
    assert moved.kernel == "one" and "#define STEP 1" in moved.code
    write_table()
    assert hits(*command, "get_local_id(0)", "1") == "2 hits, 0 misses"
    assert hits(*command, "n * 9", "2") == "0 hits, 2 misses"


def test_programs_with_headers_have_the_keys_that_the_first_release_gave_them(lwstune, script):
    write_files({"inc/a.h": '#include "b.h"\n', "inc/b.h": STEP})
    command = script(f"""
        source = '#include "a.h"' + {KERNEL!r}
        build(source, "-I inc -DNAME=built")(queue, (64,), None, numbers()).wait()
        header = cl.Program(context, {STEP!r})
        part = cl.Program(context, source).compile("-DNAME=linked", headers=[("a.h", header)])
        cl.link_program(context, [part]).linked(queue, (64,), None, numbers()).wait()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    assert {launch.config_id for launch in launches_in()} == {"built_64_ae4fd906", "linked_64_edf35e5a"}
