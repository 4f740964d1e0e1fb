"""`suggest --table` and `check --offline`, and what tuning makes of a suggestion."""

import json
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from msgspec.structs import replace as changed

import tuner
from tests.cli.test_suggest import write_launches
from tests.ops.test_run_time import convolve
from tuner import DeviceId, Table
from tuner.model.identity import target_id
from tuner.table.store import editing
from tuner.table.trials import read_trials

NO_DEVICE = {"LWSTUNE_DEVICE": "no such device", "OCL_ICD_VENDORS": "/nonexistent"}
KERNELS = """
#define I get_global_id(0)
kernel void plain(global float *out, int n) { if (I < n) out[I] = 1; }
kernel void scaled(global float *out, int n) { out[I] = 0.3f * out[I] + n; }
kernel void summed(global float *out, int n) {
    float sum = 0;
    for (int i = 1; i < n; i++) sum += out[I] / i;
    out[I] = sum;
}
kernel void grouped(global float *out, int n) { out[I] = get_local_id(0); }
kernel void tiled(global float *out, int n) { out[I] = get_local_id(0); }
kernel void racy(global float *out, int n) { out[(I + 1) % n] = out[I] + 2; }
kernel void strided(global int *out, global const int *in, int step, int add) { out[I * step] = in[I] + add; }
kernel void hidden(global float *out, int n) {
#ifdef cl_arm_printf
    out[I] = get_local_id(0);
#endif
}
"""
VALHALL = DeviceId("any Valhall")


@pytest.fixture
def launch_file(tmp_path):
    (tmp_path / "k.cl").write_text(KERNELS)
    return lambda *kernels, n=1920, more="", has_ids=True: write_launches(
        tmp_path, kernels, [n], "float32", more, has_ids
    )


@pytest.fixture
def suggest(fake_lwstune):
    def run(source, target="valhall"):
        said = fake_lwstune("suggest", source, "--target", target, "--table", "t.json").stderr
        return {entry.config_id: entry for _, entry in Table.load("t.json")}, said

    return run


@pytest.fixture
def check(fake_lwstune):
    def run(source="k.toml", *more, code=0):
        found = fake_lwstune("check", source, "--table", "t.json", "--offline", "--json", *more, code=code)
        return {(each["device"], each["config_id"]): each["reason"] for each in json.loads(found.stdout)}

    return run


@pytest.mark.parametrize(
    ("target", "more", "stored"),
    [
        ("valhall", "", {"plain", "scaled"}),
        ("cpu", "", {"plain"}),
        ("g76", "rtol = 1e-5", {"plain", "scaled", "summed"}),
        ("valhall", 'options = "-cl-fast-relaxed-math"', {"plain"}),
        ("valhall", "any_size = true", {"plain", "scaled", "summed", "grouped", "hidden"}),
    ],
)
def test_only_kernels_that_need_no_check_are_stored(launch_file, suggest, target, more, stored):
    kernels = ["plain", "scaled", "summed", "grouped", "hidden"]
    entries, said = suggest(launch_file(*kernels, more=more), target)
    assert entries.keys() == stored and {entry.origin for entry in entries.values()} == {"suggested"}
    assert {kernel for kernel in kernels if f"{kernel} was not stored" not in said} == stored


def test_a_kernel_that_may_race_is_stored_only_if_vouched_for(launch_file, suggest, fake_lwstune):
    entries, said = suggest(launch_file("plain", "racy"))
    assert entries.keys() == {"plain"} and "a part of out that another" in said and "any_size = true" in said
    again = "suggest", "k.toml", "--target", "valhall", "--table", "t.json"
    lines = fake_lwstune(*again).stdout.splitlines()
    assert [line.split(":")[0] for line in lines if line.endswith("(not stored)")] == ["racy"]
    assert [each["stored"] for each in json.loads(fake_lwstune(*again, "--json").stdout)] == [True, False]
    assert suggest(launch_file("racy", more="any_size = true"))[0]["racy"].safety == "vouched"


def test_what_tuning_found_on_any_device_outweighs_the_owners_word(launch_file, suggest, check):
    entry = suggest(launch_file("racy", more="any_size = true"))[0]["racy"]
    with editing(Path("t.json")) as table:
        table.put(DeviceId("Other"), changed(entry, origin="measured", lws=None, kept="unverifiable"))
    assert "on Other found the kernel unverifiable" in check(code=1)["any Valhall", "racy"]
    assert "racy was not stored: tuning racy on Other" in suggest("k.toml")[1]
    assert not Table.load("t.json").entries(VALHALL)


def test_tuning_removes_the_suggestions_of_a_kernel_that_it_finds_wrong(launch_file, suggest, fake_lwstune):
    Path("k.cl").write_text(
        KERNELS + "// fake: time_ns = 20000 if local_x == 1 else 900\n// fake: wrong = local_x > 1\n"
    )
    assert suggest(launch_file("racy", more="any_size = true\nlocal = [1]"))[0]
    fake_lwstune("tune", "k.toml", "--table", "t.json", "--mode", "rapid")
    assert [(entry.origin, entry.kept) for _, entry in Table.load("t.json")] == [("measured", "wrong")]


def test_wrap_uses_a_suggestion_only_where_its_proof_holds(launch_file, lwstune, queue, tmp_path):
    (tmp_path / "k.toml").write_text(
        '[[launch]]\nsource = "k.cl"\nkernel = "strided"\nglobal = [1920]\nargs = ['
        + '{ dtype = "int32", shape = [4096] }, ' * 2
        + '{ dtype = "int32", value = 2 }, ' * 2
        + "]"
    )
    lwstune("suggest", "k.toml", "--table", "t.json")
    kernel = tuner.wrap(cl.Program(queue.context, KERNELS).build().strided, tmp_path / "t.json")
    out, other = (cl_array.zeros(queue, 8192, np.int32).data for _ in range(2))

    def is_hit(source=other, step=2, add=2, **keywords):
        before = kernel.hits
        kernel(queue, (1920,), None, out, source, np.int32(step), np.int32(add), **keywords).wait()
        return kernel.hits > before

    # The second round takes the way for calls that were seen before.
    for _ in range(2):
        assert is_hit() and is_hit(add=7) and is_hit(global_offset=(0,))
        assert not is_hit(step=0) and not is_hit(global_offset=(4,))
        assert not is_hit(source=out) and not is_hit(source=out.get_sub_region(4096, 8192))
    reasons = " ".join(each.reason for each in kernel.decisions)
    assert all(word in reasons for word in ("other scalar arguments", "global offset", "share no memory"))


def test_a_device_at_hand_does_not_settle_another_drivers_macros(launch_file, lwstune, found, tmp_path):
    lwstune("suggest", launch_file("plain", "hidden"), "--table", "t.json")
    ((device, entry),) = Table.load(tmp_path / "t.json")
    assert (device, entry.config_id) == (target_id(found.device.target), "plain")


def test_a_suggestion_never_pads(launch_file, suggest, check):
    entries, said = suggest(launch_file("plain", n=1000, more="pad = true"))
    assert not entries["plain"].pad and 1000 % entries["plain"].lws[0] == 0 and "padding" in said
    assert check() == {("any Valhall", "plain"): ""}
    entries, said = suggest(launch_file("plain", n=1021, more="pad = true"))
    assert not entries and "lanes idle" in said


def test_a_kernel_that_is_built_for_its_size_gets_a_tied_entry(launch_file, suggest, check):
    entries, _ = suggest(launch_file("tiled", more='local = [8]\nlocal_macros = ["LX"]\nany_size = true'))
    entry = entries["tiled"]
    assert (entry.tied, entry.macros, entry.safety) == (True, {"LX": entry.lws[0]}, "vouched")
    assert check() == {("any Valhall", "tiled"): ""}


def test_only_suggestions_are_replaced(launch_file, suggest, fake_lwstune):
    fake_lwstune("tune", launch_file("plain"), "--table", "t.json", "--mode", "rapid")
    ((device, tuned),) = Table.load("t.json")
    with editing(Path("t.json")) as table:
        table.put(VALHALL, tuned)
    assert "its measured entry for any Valhall stays" in suggest("k.toml")[1]
    fake_lwstune("suggest", "k.toml", "--table", "t.json")
    table = Table.load("t.json")
    assert table.get(device, "plain") == table.get(VALHALL, "plain") == tuned and len(table) == 3


def test_an_edit_that_undoes_the_proof_is_found_and_then_removes_the_suggestion(launch_file, suggest, check):
    suggest(launch_file("plain", "scaled"))
    Path("k.cl").write_text(KERNELS.replace("out[I] = 1", "out[I] = get_local_id(0)"))
    assert all("the source has changed" in reason for reason in check(code=1).values())
    assert suggest("k.toml")[0].keys() == {"scaled"}
    assert check() == {("any Valhall", "scaled"): ""}


def test_offline_every_device_is_checked_and_none_is_opened(
    launch_file, suggest, fake_lwstune, lwstune, check
):
    fake_lwstune("tune", launch_file("plain", "grouped"), "--table", "t.json", "--mode", "rapid")
    suggest("k.toml")
    lwstune("check", "k.toml", "--table", "t.json", "--offline", env=NO_DEVICE)
    launch_file("plain", "grouped", more="local = [4]")
    assert check("k.toml", "--only", "plain", code=1) == {
        (device, "plain"): "it was tuned against the baseline default"
        for device in ("Fake device", "any Valhall")
    }


def test_offline_an_entry_whose_id_went_with_its_options_is_stale(launch_file, suggest, check):
    (earlier,) = suggest(launch_file("plain", has_ids=False))[0]
    launch_file("plain", more='options = "-DX"', has_ids=False)
    assert "no launch has this id" in check(code=1)["any Valhall", earlier]
    (later,) = suggest("k.toml")[0].keys() - {earlier}
    reasons = check(code=1)
    assert "no launch has this id" in reasons["any Valhall", earlier] and not reasons["any Valhall", later]


def test_offline_a_renamed_launchs_entry_is_listed_and_fails_once_it_is_outdated(launch_file, suggest, check):
    suggest(launch_file("plain"))
    suggest(launch_file("plain", more='config_id = "renamed"', has_ids=False))
    assert "no launch has this id" in check()["any Valhall", "plain"]
    Path("k.cl").write_text(KERNELS.replace("out[I] = 1", "out[I] = 2"))
    suggest("k.toml")
    assert "the source has changed" in check(code=1)["any Valhall", "plain"]


def test_offline_a_table_for_something_else_does_not_pass(launch_file, suggest, fake_lwstune):
    suggest(launch_file("plain"))
    offline = "check", launch_file("scaled"), "--offline"
    assert "no entry for any launch" in fake_lwstune(*offline, "--table", "t.json", code=1).stderr
    assert "needs --table" in fake_lwstune(*offline, code=1).stderr


def test_a_workload_is_suggested_and_checked_for_each_target(suggest, check):
    for target in ("t860", "g76", "valhall", "generic", "cpu"):
        entries, _ = suggest("mobilenet-v1", target)
    assert list(check("mobilenet-v1").values()) == [""] * 5 * len(entries)


def test_the_operators_use_what_was_suggested_for_a_workload(lwstune, queue, tmp_path):
    (tmp_path / "w.toml").write_text(
        'layout = "nchw"\n[[layer]]\nop = "depthwise_conv2d"\n'
        "input = [3, 10, 18]\npadding = 1\nbias = false\n"
    )
    lwstune("suggest", "w.toml", "--target", "valhall", "--table", "t.json")
    ((_, entry),) = Table.load(tmp_path / "t.json")
    launch = convolve(queue, table=tmp_path / "t.json", target="g610")
    assert (launch.source, launch.lws, launch.macros) == ("suggested", entry.lws, entry.macros)


def test_tuning_starts_from_the_suggestion_and_takes_its_place(launch_file, suggest, fake_lwstune):
    Path("k.cl").write_text(KERNELS + "// fake: time_ns = 1000 if local_x == 35 else 20000\n")
    entries, _ = suggest(launch_file("plain", n=20160), "cpu")
    with editing(Path("t.json")) as table:
        table.put(DeviceId("any CPU"), changed(entries["plain"], lws=(35,)))
    assert "suggested for any CPU" in fake_lwstune("check", "k.toml", "--table", "t.json").stdout
    for name, is_first in (("t.json", True), ("empty.json", False)):
        fake_lwstune("tune", "k.toml", "--table", name, "--mode", "rapid")
        (log,) = read_trials(Path(name)).values()
        assert ((35,) in [trial.config.lws for trial in log.trials[:2]]) == is_first
    assert [entry.origin for _, entry in Table.load("t.json")] == ["measured", "suggested"]


def test_wrap_tunes_a_call_that_has_only_a_suggestion(launch_file, lwstune, found, queue, tmp_path):
    lwstune("suggest", launch_file("plain"), "--table", "t.json")
    program, out = cl.Program(queue.context, KERNELS).build(), cl_array.zeros(queue, 1920, np.float32)
    origins = []
    for tune in (False, True, False):
        kernel = tuner.wrap(cl.Kernel(program, "plain"), tmp_path / "t.json", tune=tune)
        kernel(queue, (1920,), None, out.data, np.int32(1920))
        origins.append(kernel.decisions[0].origin)
    assert origins == ["suggested", "table", "table"] and out.get().all()


def test_suggestions_survive_a_trip_through_each_format(launch_file, suggest, fake_lwstune):
    entries, _ = suggest(launch_file("plain"))
    acl = fake_lwstune("export", "t.json", "--format", "acl").stdout
    assert acl == f"plain;{entries['plain'].lws[0]};1;1\n"
    fake_lwstune("export", "t.json", "--format", "csv", "-o", "t.csv")
    assert ",suggested," in Path("t.csv").read_text()
    assert "1 unchanged" in fake_lwstune("import", "t.csv", "--table", "t.json").stdout
