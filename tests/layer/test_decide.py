"""The layer, put to the cases that every consumer of a table must agree on."""

import json
import subprocess
from pathlib import Path

from tests.layer.helpers import launches_in
from tests.table.decision_cases import ALL_CASES, DEVICE_CASES, SOURCE, stored_forms
from tests.table.formats.test_c_header import EXAMPLE, LANGUAGES, build
from tests.table.samples import table_of
from tuner import Entry, Table
from tuner.layer.local import program_environment
from tuner.layer.table_file import encode_for_library

# A program cannot vouch, and the layer knows only captured programs.
OURS = {
    name: case for name, case in ALL_CASES.items() if not case.any_size and "program_keys" not in case.changes
}
SCRIPT = """
    import json
    program = cl.Program(context, open("k.cl").read()).build()
    seen, values = numbers(2), np.empty(2, np.int32)
    for name, size, lws, offset, count, tile_bytes in json.loads(sys.argv[1]):
        args = seen, np.int32(count), cl.LocalMemory(tile_bytes)
        cl.Kernel(program, name)(queue, size, lws, *args, global_offset=offset)
        cl.enqueue_copy(queue, values, seen)
        print(values[0])
"""


def test_the_layer(lwstune, script, spy, driver):
    Path("k.cl").write_text(SOURCE)
    calls = [
        (name, case.global_size, case.lws, case.offset, case.count, case.tile_bytes)
        for name, case in OURS.items()
    ]
    command = script(SCRIPT)
    lwstune("capture", "-o", "cap", "--", *command, json.dumps(calls[:1]))
    keys = launches_in()[0].program_keys
    entries = (case.entry(name, program_keys=keys) for name, case in OURS.items())
    Path("app.json").write_bytes(table_of(driver.id, *entries).to_json())
    spy.take()
    sizes = lwstune("run", "--table", "app.json", "--", *command, json.dumps(calls)).stdout.split()
    local_sizes = dict(spy.take().keys())
    enqueued = {name: ((int(size),), local_sizes[name]) for name, size in zip(OURS, sizes, strict=True)}
    assert enqueued == {name: case.enqueued for name, case in OURS.items()}


def test_the_layer_knows_devices_as_python_does(lwstune, compile_program, loader, driver, spy):
    command = [compile_program("one_launch", loader)]
    lwstune("capture", "-o", "cap", "--", *command)
    (launch,) = launches_in()
    entry = Entry("k", (4,), kernel="k", global_size=(64,), program_keys=launch.program_keys, safety="proved")
    environment = program_environment(None) | {"LWSTUNE_LAYER_TABLE": "table.txt", "LWSTUNE_REPORT": "1"}
    for number, (then, now, is_same) in enumerate(DEVICE_CASES):
        forms = stored_forms(then, driver.id.vendor, driver.id.compute_units)
        for stored, fits in forms if number == 0 else forms[:1]:
            Path("table.txt").write_bytes(encode_for_library(table_of(stored, entry)))
            said = subprocess.run(
                command, env=environment | {"SPY_DEVICE_NAME": now}, capture_output=True, text=True
            ).stderr
            assert ("1 hits" in said) == (is_same and fits), (stored, now, said)
            assert ("stale" in said) == (is_same and fits and then.lower() != now.strip().lower())


def test_a_driver_with_a_malis_name_gets_suggestions_from_a_header_but_never_from_the_layer(
    lwstune, spy, monkeypatch
):
    lwstune("suggest", EXAMPLE / "invert.toml", "--target", "valhall", "--table", "t.json")
    ((_, entry),) = table = Table.load("t.json")
    program = build(Path.cwd(), LANGUAGES["c99"], table, (EXAMPLE / "invert.c").read_text(), "-lOpenCL")
    for name, lws in (("Mali-G610 MC4 r0p0", entry.lws), ("Mali-G76", None)):
        monkeypatch.setenv("SPY_DEVICE_NAME", name)
        subprocess.run([program, EXAMPLE / "invert.cl"], check=True)
        assert list(spy.take()) == [("invert", lws)]
    assert encode_for_library(table) == encode_for_library(Table())
