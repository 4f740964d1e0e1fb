"""`lwstune suggest` for launch files and captures, and the search's start from the same proposal."""

import json
from math import prod
from pathlib import Path

import pytest

from tuner.measure.landscape import read_landscapes

NO_DEVICE = {"LWSTUNE_DEVICE": "no such device"}
KERNELS = """
#define PLACE(across, down) if (get_global_id(0) >= n || get_global_id(1) >= n) return; \\
    out[get_global_id(across) + n * get_global_id(down)]
kernel void rows(global int *out, int n) { PLACE(0, 1) = n; }
kernel void columns(global int *out, int n) { PLACE(1, 0) = n; }
kernel void grouped(global int *out, int n) { PLACE(0, 1) = get_local_id(0); }
kernel void measuring(global int *out, int n) { PLACE(0, 1) = get_global_size(0); }
__attribute__((reqd_work_group_size(4, 2, 1))) kernel void fixed(global int *out, int n) { PLACE(0, 1) = n; }
kernel void endless(global int *out, int n) { for (;;) { PLACE(0, 1) += n; } }
"""


def write_launches(folder, kernels, size, dtype, more, has_ids=False):
    """Each kernel of k.cl gets a buffer with an element for each work-item, and the first side."""
    args = f'[{{ dtype = "{dtype}", shape = [{prod(size)}] }}, {{ dtype = "int32", value = {size[0]} }}]'
    tables = (
        f'[[launch]]\nsource = "k.cl"\nkernel = "{kernel}"\nglobal = {size}\nargs = {args}\n{more}\n'
        + f'config_id = "{kernel}"\n' * has_ids
        for kernel in kernels
    )
    (folder / "k.toml").write_text("\n".join(tables))
    return "k.toml"


@pytest.fixture
def launch_file(tmp_path):
    (tmp_path / "k.cl").write_text(KERNELS)
    return lambda *kernels, n=1024, more="": write_launches(tmp_path, kernels, [n, n], "int32", more)


@pytest.fixture
def suggested(lwstune):
    return lambda *args, **more: json.loads(lwstune("suggest", *args, "--json", **more).stdout)


def test_two_kernels_of_one_shape_get_the_sizes_that_their_addresses_call_for(launch_file, suggested):
    rows, columns = suggested(launch_file("rows", "columns"), "--target", "g610", env=NO_DEVICE)
    assert (rows["lws"], columns["lws"]) == ([64, 1], [1, 64])
    assert (columns["rule"], columns["origin"]) == ("mali-by-pattern", "reasoned")
    assert columns["reason"] == "y walks out in order"


def test_only_pad_allows_a_size_that_does_not_divide(launch_file, suggested, lwstune):
    name = launch_file("rows", "measuring", n=1021)
    assert [row["lws"] for row in suggested(name, "--target", "generic")] == [[1, 1]] * 2
    rows, measuring = suggested(name, "--target", "generic", "--pad")
    assert (prod(rows["lws"]), rows["global_size"], rows["padded_global_size"][0]) == (256, [1021] * 2, 1024)
    assert measuring["padded_global_size"] == [1021, 1021] and "get_global_size" in measuring["reason"]
    assert "global size padded to 1024x" in lwstune("suggest", name, "--target", "generic", "--pad").stdout


def test_a_kernel_that_looks_at_its_group_keeps_its_size_unless_vouched_for(launch_file, suggested):
    (kept,) = suggested(launch_file("grouped", more="local = [2, 2]"), "--target", "g76")
    assert (kept["lws"], kept["rule"]) == ([2, 2], "kept") and "get_local_id" in kept["reason"]
    (freed,) = suggested(launch_file("grouped", more="local = [2, 2]\nany_size = true"), "--target", "g76")
    assert prod(freed["lws"]) == 64
    assert suggested("k.toml", "--target", "cpu")[0]["lws"] == [2, 2]


@pytest.mark.parametrize("target", [[], ["--target", "g76"]])
def test_a_required_size_is_the_answer(launch_file, suggested, found, target):
    assert suggested(launch_file("fixed", more="any_size = true"), *target)[0]["lws"] == [4, 2]


def test_the_owners_restrictions_hold(launch_file, suggested):
    name = launch_file("rows", more='local = [8, 8]\nrestrictions = ["local_x <= 16", "local_y >= 4"]')
    x, y = suggested(name, "--target", "generic")[0]["lws"]
    assert x == 16 and y >= 4


@pytest.mark.parametrize("target", ["g610", "t860"])
def test_within_restrictions_a_group_still_fills_whole_warps(launch_file, suggested, target):
    name = launch_file("rows", n=1000, more='local = [4, 4]\nrestrictions = ["local_x <= 4"]')
    (row,) = suggested(name, "--target", target)
    assert row["lws"][0] == 4 and prod(row["lws"]) % {"g610": 16, "t860": 4}[target] == 0
    assert row["origin"] != "published"


def test_a_size_that_must_stay_is_flagged_where_the_target_would_refuse_it(launch_file, suggested):
    assert "may be refused" in suggested(launch_file("fixed", n=1021), "--target", "g76")[0]["reason"]


def test_with_a_device_the_kernel_is_built_and_never_run(launch_file, suggested, cpu):
    (row,) = suggested(launch_file("endless"))
    assert row["rule"] == "cpu-rows" and 1024 % row["lws"][0] == 0


def test_a_launch_that_is_wrong_is_named_and_the_others_are_answered(launch_file, lwstune, found):
    result = lwstune("suggest", launch_file("absent", "rows"), "--json", code=1)
    assert "k.toml, launch 1" in result.stderr
    assert [row["kernel"] for row in json.loads(result.stdout)] == ["rows"]


def test_a_capture_is_read_with_the_scalars_that_its_program_gave(suggested):
    rows = suggested(Path(__file__).parents[1] / "released" / "capture-v2", "--target", "generic")
    assert any(row["rule"] == "gpu-by-pattern" and "x walks" in row["reason"] for row in rows)


def test_score_rates_the_same_proposal_and_records_the_pattern(launch_file, lwstune, found, tmp_path):
    name = launch_file("columns", n=64, more="local = [8, 8]\nlocal_sizes = [[8, 8], [1, 64], [64, 1]]")
    (score,) = json.loads(lwstune("score", name, "--target", "g610", "-o", "r.jsonl", "--json").stdout)
    assert (score["rule"], score["lws"]) == ("mali-by-pattern", [1, 64])
    assert read_landscapes(tmp_path / "r.jsonl")[0].pattern.streams[0].steps == (256, 4)


def test_an_acl_file_is_called_by_its_name(lwstune, tmp_path):
    (tmp_path / "acl_tuner.csv").write_text("lws\ngemm_g71_MP8;8;16;1\n")
    assert "lwstune import" in lwstune("suggest", "acl_tuner.csv", "--target", "g610", code=1).stderr
    (tmp_path / "bad.toml").write_text("[[launch]\nglobal = 1;2;3\n")
    assert "not valid TOML" in lwstune("suggest", "bad.toml", "--target", "g610", code=1).stderr
