import json
from pathlib import Path

from tests.own_kernels import write_launch

SOURCE = """kernel void plain(global int *out) { *out = get_global_id(0); }
kernel void chosen(global int *out) {
#if TILED && defined(__OPENCL_VERSION__)
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}
kernel void vague(global int *out) { *out = vendor_lane(); }
"""


def verdicts(result):
    return [(row["kernel"], row["verdict"], row["line"]) for row in json.loads(result.stdout)]


def test_a_source_is_read_with_its_options_as_the_device_sees_it(found, lwstune, tmp_path):
    (tmp_path / "k.cl").write_text(SOURCE)
    result = lwstune("explain", "k.cl", "--options=-DTILED=1", "--json")
    assert verdicts(result) == [
        ("plain", "independent", None),
        ("chosen", "dependent", 4),
        ("vague", "unknown", 7),
    ]
    assert json.loads(result.stdout)[1] == {
        "kernel": "chosen",
        "verdict": "dependent",
        "reason": "it calls barrier at line 4",
        "line": 4,
        "regroupable": False,
    }
    assert "no device matches" in lwstune("explain", "k.cl", "--device", "abacus", code=1).stderr


def test_it_answers_with_no_device(lwstune, tmp_path):
    (tmp_path / "k.cl").write_text(SOURCE)
    result = lwstune(
        "explain",
        "k.cl",
        "--options=-DTILED=1",
        env={"OCL_ICD_VENDORS": "/nonexistent", "OCL_ICD_FILENAMES": ""},
    )
    assert [line.split()[1] for line in result.stdout.splitlines()[2:] if line[0] != " "] == [
        "independent",
        "unknown",
        "unknown",
    ]
    assert "no driver to ask" in result.stderr


def test_each_variant_of_a_launch_is_read_and_a_bad_launch_fails_the_command(found, lwstune, tmp_path):
    code = SOURCE.replace("chosen", "k")
    write_launch(tmp_path, code, "macros.TILED = [0, 2, 4]")
    file = write_launch(tmp_path, code, "colour = 1", name="bad")
    result = lwstune("explain", file, "--json", code=1)
    assert verdicts(result) == [("k", "independent", None), ("k", "dependent", 4)]
    assert "launch 2: unknown key" in result.stderr
    assert "its own options" in lwstune("explain", file, "--options=-DX", code=1).stderr


def test_a_capture_is_read_whether_or_not_its_launches_gave_a_size(found, lwstune):
    capture = Path(__file__).parents[1] / "released" / "capture-v1"
    assert {row[0] for row in verdicts(lwstune("explain", capture, "--json"))} == {"mix_all"}


def test_a_file_with_no_kernel_is_an_error_that_names_the_cause(found, lwstune, tmp_path):
    (tmp_path / "k.cl").write_text('#include "absent.h"\nMAKE_KERNEL(k)')
    assert "'absent.h' file not found at line 1" in lwstune("explain", "k.cl", code=1).stderr


def test_a_header_with_a_namesake_that_a_driver_may_take_gives_no_verdict(found, lwstune, tmp_path):
    for folder in ("src", "inc"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src/k.cl").write_text('#include "cfg.h"\nkernel void k(global int *out) { *out = EXTRA; }')
    (tmp_path / "inc/cfg.h").write_text("#define EXTRA 0")
    for value, verdict in (("0", "independent"), ("get_local_id(0)", "unknown")):
        (tmp_path / "cfg.h").write_text(f"#define EXTRA {value}")
        (row,) = json.loads(lwstune("explain", "src/k.cl", "--options=-I inc", "--json").stdout)
        assert row["verdict"] == verdict
    assert "cfg.h" in row["reason"]


def test_a_kernel_that_only_asks_about_its_group_is_dependent_and_regroupable(found, lwstune, tmp_path):
    (tmp_path / "k.cl").write_text(SOURCE + "\nkernel void asks(global int *x) { x[get_group_id(0)] = 1; }")
    rows = json.loads(lwstune("explain", "k.cl", "--json").stdout)
    assert [row["regroupable"] for row in rows] == [False, False, False, True]
    assert rows[-1]["verdict"] == "dependent" and "regroup" in lwstune("explain", "k.cl").stdout


def test_the_line_that_decides_is_printed_also_from_a_header_or_an_endless_line(found, lwstune, tmp_path):
    (tmp_path / "tile.h").write_text("// a header\nvoid wait(void) {\n\tbarrier(0);  // all meet here\n}")
    long = "x[0] += 1; " * 500
    source = f"""#include "tile.h"
    kernel void a(global int *x) {{ wait(); }}
    kernel void b(global int *x) {{ {long} mem_fence(0); {long} }}"""
    (tmp_path / "k.cl").write_text(source)
    first, second = (line.strip() for line in lwstune("explain", "k.cl").stdout.splitlines() if "> " in line)
    assert first == "> barrier(0); // all meet here" and "mem_fence(0)" in second and len(second) < 150
