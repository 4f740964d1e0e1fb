"""Entries that arrive while the program runs."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.layer.helpers import PROGRAMS, launches_in
from tests.table.samples import table_of
from tuner.layer.table_file import encode_for_library, rewrite_digest
from tuner.table import Entry
from tuner.table.rewrite import Rewrite

REWRITE = Rewrite((), (64,), (8,), 2, ("memory",), ("kernel void k(global int *x) { *x = -1; }",))
PROGRAM = """
    from ctypes import CDLL, c_size_t, c_uint64, c_void_p
    kernel, seen = build("kernel void k(global int *x) { *x = get_local_size(0); }"), numbers(1)
    layer, device = CDLL(os.environ["OPENCL_LAYERS"]), c_void_p(queue.device.int_ptr)
    for step in ["", *sys.argv[1:]]:
        if step.isdigit():
            built = cl.Program(context, "kernel void k(global int *x) { *x = -2; }").build()
            (binary,) = built.binaries
            layer.keep_binary(device, c_uint64(int(step)), binary, c_size_t(len(binary)))
            continue
        if step:
            text = open(step, "rb").read()
            layer.add(device, text, c_size_t(len(text)))
        kernel(queue, (64,), (2,), seen)
        show(seen)
"""


@pytest.fixture
def sizes_after(script, lwstune, driver, monkeypatch, tmp_path):
    """What the kernel wrote at first, and after each step: fields of an entry, or the digest of a binary."""
    monkeypatch.setenv("CFLAGS", str(PROGRAMS / "live_table.c"))
    monkeypatch.setenv("LWSTUNE_BINARIES", str(tmp_path))
    command = script(PROGRAM)
    lwstune("capture", "-o", "cap", "--", *command)
    entry = Entry(
        "k", (4,), "k", (64,), baseline_lws=(2,), program_keys=launches_in()[0].program_keys,
        safety="vouched", driver_version=driver.driver_version,
    )  # fmt: skip

    def argument(number, step):
        if isinstance(step, int):
            return step
        Path(f"{number}.txt").write_bytes(encode_for_library(table_of(driver.id, replace(entry, **step))))
        return f"{number}.txt"

    def run(*steps, starts_with_entry=False):
        Path("app.json").write_bytes(table_of(driver.id, *[entry] * starts_with_entry).to_json())
        arguments = (argument(*each) for each in enumerate(steps))
        printed = lwstune("run", "--table", "app.json", "--", *command, *arguments).stdout
        return [int(each.strip("[]")) for each in printed.split()]

    return run


def test_a_kernel_that_exists_gets_each_new_entry_in_place_of_the_last(sizes_after):
    assert sizes_after({}, {"rewrite": REWRITE}, {"lws": (16,)}, {"lws": (2,)}) == [2, 4, -1, 16, 2]


def test_a_new_entry_takes_its_rank_among_those_of_the_file(sizes_after):
    kept, changed = ({"config_id": "other", "lws": (side,)} for side in (2, 16))
    assert sizes_after(kept, {"lws": (8,)}, changed, {"rewrite": REWRITE}, starts_with_entry=True) == [
        4, 2, 2, 16, -1
    ]  # fmt: skip


def test_a_binary_from_another_process_is_loaded_in_place_of_a_build(sizes_after):
    assert sizes_after(rewrite_digest(REWRITE), {"rewrite": REWRITE}) == [2, -2]
