"""Mali's batch modifier from end to end, through a mock layer over the real driver. No Mali has run this."""

import json
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.layer.helpers import as_a_rewrite, last_line, output_of, write_table
from tests.ops.test_run_time import entry_for
from tests.table.modifier_cases import ALL_BUT_THE_MODIFIER, DOUBLINGS, GROUPS, modifier_fields
from tests.table.samples import table_of
from tuner import Entry, Table
from tuner.model.options import source_hash
from tuner.table.rewrite import Rewrite
from tuner.table.trials import read_trials

FREE = "kernel void work(global int *x) { x[get_global_id(0)] += 1; }"
BOUND = "kernel void work(global int *x) { x[get_global_id(0)] += get_local_id(0); }"
TWO = modifier_fields(2, "doublings")


@pytest.fixture
def launches(driver, compile_program, tmp_path, monkeypatch):
    """Puts the mock in place. Gives the first side and the modifier of each launch since the last call."""
    log = tmp_path / "batches.log"
    monkeypatch.setenv("OPENCL_LAYERS", str(compile_program("batches", "-shared", "-fPIC", "-Wl,-Bsymbolic")))
    for name, value in {"LOG": log, "CONTROLS": DOUBLINGS, "BEST": 2}.items():
        monkeypatch.setenv(f"BATCHES_{name}", str(value))

    def take(kernel="work"):
        rows = [line.split() for line in log.read_text().splitlines()]
        log.unlink()
        return [(int(side), int(value)) for name, side, value in rows if name == kernel]

    return take


@pytest.fixture
def tune(launches, lwstune):
    def run(source, *flags, size=16):
        Path("work.cl").write_text(source)
        Path("work.toml").write_text(
            f'[[launch]]\nsource = "work.cl"\nkernel = "work"\nglobal = [{size}]\nlocal = [4]\n'
            f'args = [{{ dtype = "int32", shape = [{size}] }}]\n'
        )
        result = lwstune("tune", "work.toml", "--table", "t.json", "--mode", "rapid", *flags)
        ((_, entry),) = Table.load("t.json")
        return entry, result

    return run


def check(lwstune, code):
    (finding,) = json.loads(lwstune("check", "work.toml", "--table", "t.json", "--json", code=code).stdout)
    return finding


def test_tuning_finds_the_size_and_the_value_and_check_times_both(tune, lwstune, monkeypatch):
    entry, result = tune(FREE)
    assert (entry.lws, entry.batch_modifier, entry.batch_unit) == ((8,), 2, "doublings")
    assert "batch modifier 2" in result.stdout
    (log,) = read_trials(Path("t.json")).values()
    assert {trial.config.batch_modifier for trial in log.trials} == set(range(-3, 4))
    lwstune("report", "t.json", "--pictures", "0")
    assert "8 wbsm 2<br>" in Path("report.html").read_text()
    assert check(lwstune, 0)["speedup"] == pytest.approx(4000 / 1400, rel=0.01)
    monkeypatch.setenv("BATCHES_CONTROLS", str(GROUPS))
    assert "another meaning" in check(lwstune, 1)["reason"]


def test_a_size_that_must_stay_gets_a_value_once_the_device_has_them(tune, launches, monkeypatch):
    monkeypatch.setenv("BATCHES_CONTROLS", str(ALL_BUT_THE_MODIFIER))
    entry, _ = tune(BOUND)
    assert (entry.wbsm, entry.extensions, entry.kept) == (None, {}, "unproved")
    monkeypatch.setenv("BATCHES_CONTROLS", str(GROUPS))
    monkeypatch.setenv("BATCHES_BEST", "16")
    entry, _ = tune(BOUND)
    assert (entry.lws, entry.batch_modifier, entry.kept, entry.speedup) == ((4,), 16, "unproved", 2)
    assert "only the batch modifier was tuned" in entry.notes[-1]
    assert {side for side, _ in launches()} == {4}
    assert "already in the table" in tune(BOUND)[1].stderr


def test_a_driver_that_claims_the_modifier_and_refuses_it_has_its_sizes_tuned(tune, monkeypatch):
    monkeypatch.setenv("BATCHES_REFUSED", "1")
    entry, _ = tune(FREE)
    assert (entry.lws, entry.batch_modifier) == ((8,), 0)


def test_a_rewrite_gets_its_own_value(tune, lwstune, monkeypatch):
    monkeypatch.setenv("BATCHES_WHOLE", "4096")
    entry, _ = tune(FREE, "--rewrite", size=4096)
    assert (entry.batch_modifier, entry.rewrite.wbsm) == (2, 2)
    assert check(lwstune, 0)["speedup"] == pytest.approx(entry.speedup, rel=0.01)


@pytest.fixture
def program(launches, compile_program, loader, lwstune):
    """Captured as it sets the modifier before every launch, as ACL does."""
    program = compile_program("own_modifier", str(loader), "-pthread")
    lwstune("capture", "-o", "cap", "--", program, "as-acl")
    assert launches() == [(4, -1)] * 3
    return program


def test_a_program_that_sets_its_own_value_is_tuned_and_hits(program, launches, lwstune, hits):
    lwstune("tune", "cap", "--table", "app.json", "--mode", "rapid")
    launches()
    assert hits(program, "as-acl").endswith("3 hits, 0 misses")
    assert launches() == [(8, 2)] * 3


def test_a_launch_that_misses_has_the_programs_own_value(program, launches, hits, monkeypatch):
    write_table(lambda _: (8,), **TWO)
    hits(program, "mixed")
    assert launches() == [(8, 2), (2, 0), (8, 2), (2, -1), (8, 2), (2, -1)]
    hits(program, "threads")
    assert Counter(launches()) == {(8, 2): 500, (2, 0): 500}
    monkeypatch.setenv("BATCHES_CONTROLS", str(GROUPS))
    hits(program, "mixed")
    assert launches() == [(8, 0), (2, 0), (8, -1), (2, -1), (8, -1), (2, -1)]


def test_another_shape_borrows_the_size_without_the_value(program, launches, hits):
    write_table(lambda _: (8,), safety="proved", shapes=((32,), (64,)), **TWO)
    hits(program, "mixed")
    assert launches()[:2] == [(8, 2), (8, 0)]


def test_the_layer_gives_a_rewrite_its_own_value(program, launches, lwstune, driver):
    def rewrite(launch):
        return replace(as_a_rewrite(launch), lws=(16,), wbsm=3)

    write_table(lambda _: (8,), rewrite=rewrite, driver_version=driver.driver_version, **TWO)
    assert last_line(lwstune("run", "--table", "app.json", "--", program, "as-acl")).endswith("0 misses")
    assert launches() == [(16, 3)] * 3


def test_wrap_lends_the_value_for_a_hit_only(launches, script, driver):
    fields = {"kernel": "work", "source_hash": source_hash(FREE, ""), "driver_version": driver.driver_version}
    fields["safety"] = "proved"
    rewrite = Rewrite((), (16,), (16,), 1, ("memory",), (FREE,), wbsm=3)
    entries = (
        Entry("plain", (8,), global_size=(64,), **fields | TWO),
        Entry("rewritten", (8,), global_size=(16,), rewrite=rewrite, **fields | TWO),
    )
    Path("t.json").write_bytes(table_of(driver.id, *entries).to_json())
    body = f"""
        import tuner
        program, x = cl.Program(context, {FREE!r}).build(), numbers()
        kernel = tuner.wrap(bare := cl.Kernel(program, "work"), "t.json")
        for own in (0, -1):
            kernel.set_batch_modifier(own)
            kernel(queue, (64,), None, x)
            kernel(queue, (32,), (2,), x)
            kernel(queue, (16,), None, x)
            kernel.set_args(x)
            tuner.enqueue_nd_range_kernel(queue, kernel, (64,), None)
            bare(queue, (64,), (4,), x)
        queue.finish()
        try:
            kernel.set_batch_modifier(32)
        except tuner.TunerError as error:
            print(error)
    """
    assert "does not take the batch modifier 32" in output_of(*script(body))
    assert launches() == [each for own in (0, -1) for each in [(8, 2), (2, own), (16, 3), (8, 2), (4, own)]]


def test_an_operator_has_its_entrys_value(launches, script, found):
    entry = entry_for(found, **TWO)
    Path("t.json").write_bytes(table_of(found.device.id, entry).to_json())
    body = """
        from tests.ops.test_run_time import convolve
        print([convolve(queue, table=table).batch_modifier for table in ("t.json", None)])
        queue.finish()
    """
    root = f"sys.path.insert(0, {str(Path(__file__).parents[2])!r})"
    assert output_of(*script(f"        {root}{body}")) == "[2, 0]\n"
    assert [value for _, value in launches(entry.kernel)] == [2, 0]
