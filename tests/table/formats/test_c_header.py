import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.table.samples import ADRENO_630, ADRENO_640, AWKWARD_IDS, MALI, imported, measured, table_of
from tuner import DeviceId, Table, TunerError
from tuner.devices.pyopencl_setup import CPU_RUNTIME, HAS_CPU_RUNTIME
from tuner.model.sizes import format_size
from tuner.table.formats.c_header import write_c_header

EXAMPLE = Path(__file__).parents[3] / "examples" / "c"
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-O2"]
LANGUAGES = {"c99": ["cc", "-std=c99", "-x", "c"], "c++17": ["c++", "-std=c++17", "-x", "c++"]}

ODD_DEVICE = DeviceId('Intel(R) "Iris" [0x9a49] */ ??/', "Intel", 96)
IDS = [*AWKWARD_IDS, "two\nlines", "\x7f1", "\U0001f600", "\uffee", "x" * 4095]
TABLE = table_of(
    *(ODD_DEVICE, *(measured(config_id, (index + 1,)) for index, config_id in enumerate(IDS))),
    *(ADRENO_630, measured("k", (30,)), ADRENO_640, measured("k", (40,))),
    *(DeviceId("Twin", "V", 2), measured("k", (2,)), DeviceId("Twin", "V", 4), measured("k", (4,))),
    *(DeviceId("Named only"), imported("k", (5, 1, 1), wbsm=-2)),
    MALI,
    measured("default", None),
    measured("first", local_bytes=(1,)),
    measured("full", global_size=(100, 9), pad=True, macros={"ROWS": 4, "T": '"a"'}, local_bytes=(64, 128)),
    measured("ragged", global_size=(100, 9)),
)

PROBE = r"""
#include <stdio.h>
#include <stdlib.h>
#include "lws_table.h"
#include "lws_table.h"

int main(int argc, char **argv)
{
    const lwstune_entry *entry = argc == 3 ? lwstune_lookup(argv[1], argv[2]) : lwstune_find_entry(
        lwstune_find_device(argv[1], argv[3], (unsigned)atoi(argv[4]), argv[5]), argv[2]);
    const size_t *lws = lwstune_local_size(entry);
    size_t global[3] = {100, 9, 1}, i;
    lwstune_pad(entry, global);
    if (lwstune_lookup(NULL, "k") || lwstune_lookup(argv[1], NULL)) return 1;
    if (!entry) return printf("miss") < 0;
    printf("%d|%u|%dx%d|%s|%d|%d|", lws ? (int)lws[0] : 0, entry->work_dim, (int)global[0], (int)global[1],
           entry->build_options, entry->wbsm, entry->measured);
    for (i = 0; i < entry->local_count; i++) printf("%d ", (int)entry->local_bytes[i]);
    return 0;
}
"""


def build(folder, compiler, table, source, *libraries):
    (folder / "lws_table.h").write_text(write_c_header(table), encoding="ascii")
    (folder / "main.c").write_text(source)
    command = [*compiler, *STRICT, "main.c", "-o", "main", *libraries]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return folder / "main"


@pytest.fixture(scope="module", params=LANGUAGES)
def compiler(request, need):
    need(shutil.which(LANGUAGES[request.param][0]), f"a {request.param} compiler")
    return LANGUAGES[request.param]


@pytest.fixture(scope="module")
def look_up(compiler, tmp_path_factory):
    program = build(tmp_path_factory.mktemp("header"), compiler, TABLE, PROBE)
    return lambda *args: subprocess.check_output([program, *(arg.encode() for arg in args)], text=True).split(
        "|"
    )


def test_awkward_names_and_ids_look_up(look_up):
    found = [look_up(ODD_DEVICE.name, config_id)[0] for config_id in IDS]
    assert found == [str(index + 1) for index in range(len(IDS))]


def test_a_miss_is_null(look_up):
    for name, config_id in [(MALI.name, "ful"), (MALI.name, ""), (MALI.name, "zz"), ("Mali-G710", "full")]:
        assert look_up(name, config_id) == ["miss"]


def test_padding_macros_and_local_memory_come_along(look_up):
    assert look_up(MALI.name, "full") == ["16", "2", "112x12", '-DROWS=4 -DT="a"', "0", "1", "64 128 "]
    assert look_up(MALI.name, "ragged")[:3] == ["16", "2", "100x9"]
    assert look_up(MALI.name, "default")[:3] == ["0", "0", "100x9"]


def test_devices_with_one_name_are_told_apart(look_up):
    adreno = (ADRENO_630.name, "k", "QUALCOMM", "2")
    assert look_up(*adreno, "OpenCL 2.0 Adreno(TM) 630")[0] == "30"
    assert look_up(*adreno, "OpenCL 2.0 Adreno(TM) 640 build 7")[0] == "40"
    assert look_up(*adreno, "OpenCL 2.0 Adreno(TM) 6400") == ["miss"]
    assert look_up(ADRENO_630.name, "k") == ["miss"]
    assert look_up("  Twin ", "k", "V ", "4", "OpenCL 3.0")[0] == "4"
    assert look_up("Twin", "k", "V", "3", "OpenCL 3.0") == ["miss"]
    assert look_up("Twin", "k", "W", "4", "OpenCL 3.0") == ["miss"]


def test_a_device_imported_by_name_matches_on_its_name(look_up):
    assert look_up("Named only", "k", "ARM", "4", "OpenCL 3.0") == ["5", "3", "100x9", "", "-2", "0", ""]


def test_an_empty_header_compiles_and_misses(compiler, tmp_path):
    assert subprocess.check_output([build(tmp_path, compiler, table_of(), PROBE), "any", "k"]) == b"miss"


def test_unused_functions_and_entries_raise_no_warning(compiler, tmp_path):
    program = build(tmp_path, compiler, TABLE, '#include "lws_table.h"\nint main(void) { return 0; }\n')
    assert subprocess.call(program) == 0


@pytest.mark.parametrize("config_id", ["nul\0inside", "nul" + "x" * 4093])
def test_an_id_that_c_cannot_hold_is_refused_by_name(config_id):
    with pytest.raises(TunerError, match="cannot hold 'nul"):
        write_c_header(table_of(measured(config_id)))


@pytest.fixture
def run_example(found, need, tmp_path):
    need(shutil.which("cc"), "a C compiler")
    probe = "#include <CL/cl.h>\nint main(void) { return 0; }"
    linked = subprocess.run(
        ["cc", "-x", "c", "-", "-o", tmp_path / "probe", "-lOpenCL"],
        input=probe.encode(),
        capture_output=True,
    )
    need(linked.returncode == 0, "the OpenCL headers and loader")
    env = dict(os.environ)
    if HAS_CPU_RUNTIME and "Intel(R) OpenCL" in found.device.platform:
        # The system's loader does not know of the runtime in the virtual environment.
        (tmp_path / "intel.icd").write_text(CPU_RUNTIME)
        env["OCL_ICD_VENDORS"] = str(tmp_path)

    def run(table, kernel):
        program = build(tmp_path, LANGUAGES["c99"], table, (EXAMPLE / "invert.c").read_text(), "-lOpenCL")
        return subprocess.run([program, kernel], env=env, capture_output=True, text=True).stdout

    return run


def test_the_example_runs_with_what_tuning_found(lwstune, run_example, tmp_path):
    lwstune("tune", EXAMPLE / "invert.toml", "--table", "t.json", "--mode", "rapid")
    table = Table.load(tmp_path / "t.json")
    ((_, entry),) = table
    sizes = f"global {format_size(entry.enqueued_size)}, local {format_size(entry.lws)}"
    assert run_example(table, EXAMPLE / "invert.cl") == f"hit: {sizes}, 0 wrong pixels\n"


def test_the_example_enqueues_the_stored_size_with_its_padding_and_macros(found, run_example, tmp_path):
    # This kernel gives the right image only if the size and the macro really arrive.
    seen = "get_local_size(0) == 16 && get_local_size(1) == 3 && get_global_size(0) == 1008 && FLAG == 7"
    (tmp_path / "strict.cl").write_text(
        (EXAMPLE / "invert.cl").read_text().replace("= 255", f"= 255 * ({seen})")
    )
    entry = measured("invert_1000x700", (16, 3), global_size=(1000, 700), pad=True, macros={"FLAG": 7})
    output = run_example(table_of(found.device.id, entry), tmp_path / "strict.cl")
    assert output == "hit: global 1008x702, local 16x3, 0 wrong pixels\n"
