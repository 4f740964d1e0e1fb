"""Launches that no table may change: those that the driver would refuse, and those that are only recorded."""

import json

import pytest
from msgspec.structs import replace

from tests.layer.helpers import as_a_rewrite, launches_in, output_of, write_table

SOURCE = "kernel void k(global int *seen, global int *other) { *seen = get_local_size(0); }"
PROGRAM = f"""
import json, tuner
kernel = build({SOURCE!r})
if sys.argv[1] == "wrap":
    kernel = tuner.wrap(kernel, "app.json", borrow=True)
seen, other, found = numbers(1), numbers(1), np.empty(1, np.int32)
for size, lws, more in json.loads(sys.argv[2]):
    on = cl.CommandQueue(context, properties=1 << 30) if more.pop("recorded", False) else queue
    try:
        kernel(on, (size,), lws and (lws,), seen, other, **more).wait()
        cl.enqueue_copy(queue, found, seen)
        print(found[0])
    except cl.Error as error:
        print(error.code)
"""
SIZE, BASELINE, STORED, REWRITTEN = 2**16, 16, 4, 2
PROVED = {"verdict": "independent", "safety": "proved"}


@pytest.fixture
def quirks(driver, compile_program, monkeypatch):
    library = compile_program("vendor_quirks", "-shared", "-fPIC", "-Wl,-Bsymbolic")
    monkeypatch.setenv("OPENCL_LAYERS", str(library))


def launch(size=SIZE, lws=BASELINE, **more):
    return size, lws, more


class Program:
    """Each launch gives the local size that it ran at, or the driver's error."""

    def __init__(self, consumer, command, lwstune, driver):
        self._consumer, self._command, self._lwstune, self._driver = consumer, command, lwstune, driver

    def tune(self, captured, **fields):
        self._lwstune("capture", "-o", "cap", "--", *self._command, "plain", json.dumps([captured]))
        known = {"source_hash": lambda each: each.source_hash, "driver_version": self._driver.driver_version}
        write_table(lambda _: (STORED,), **PROVED | known | fields)

    def alone(self, *launches):
        return list(map(int, output_of(*self._command, "plain", json.dumps(launches)).split()))

    def tuned(self, *launches):
        command = *self._command, self._consumer, json.dumps(launches)
        if self._consumer == "wrap":
            return list(map(int, output_of(*command).split()))
        return list(map(int, self._lwstune("run", "--table", "app.json", "--", *command).stdout.split()))


@pytest.fixture(params=["layer", "wrap"])
def program(request, script, lwstune, driver):
    return Program(request.param, script(PROGRAM), lwstune, driver)


def rewritten(captured):
    return replace(as_a_rewrite(captured), global_size=(REWRITTEN,), lws=(REWRITTEN,), distinct=())


def test_a_size_that_the_driver_refuses_gives_the_same_error(program):
    program.tune(launch(), shapes=((16,), (SIZE,)))
    too_large, ragged, ragged_at_a_lent_shape = launch(lws=SIZE), launch(lws=48), launch(size=1000)
    refused = [too_large, too_large, ragged, ragged_at_a_lent_shape, launch(size=SIZE // 2, lws=SIZE // 2)]
    errors = program.alone(*refused)
    assert max(errors) < 0
    assert program.tuned(*refused, launch(lws=1024), launch(size=1024)) == [*errors, STORED, STORED]


def test_padding_rescues_no_size_but_the_baseline(program):
    program.tune(launch(size=30, lws=2), pad=True)
    [error] = program.alone(launch(size=30, lws=STORED))
    assert program.tuned(launch(size=30, lws=STORED), launch(size=30, lws=2)) == [error, STORED]


def test_a_size_beyond_the_reported_limit_is_replaced_once_it_has_run(quirks, program):
    program.tune(launch(lws=512))
    sizes = program.tuned(launch(lws=512), launch(lws=256), launch(lws=1024), launch(lws=1024))
    assert sizes == [STORED, STORED, 1024, STORED]


def test_a_baseline_beyond_the_reported_limit_is_tried_again_on_another_driver(quirks, program):
    program.tune(launch(lws=512), driver_version="another")
    assert program.tuned(launch(lws=512), launch(lws=512)) == [512, STORED]


def test_no_rewrite_runs_in_place_of_a_launch_that_would_fail(program):
    program.tune(launch(), rewrite=rewritten)
    doubtful = launch(lws=SIZE), launch(global_offset=[2**64 - 8])
    # Not every driver tests the offset.
    expected = [result if result < 0 else STORED for result in program.alone(*doubtful)]
    assert program.tuned(*doubtful, launch(global_offset=[8])) == [*expected, REWRITTEN]


def test_a_recorded_launch_gets_neither_size_nor_rewrite(quirks, program):
    program.tune(launch(), rewrite=rewritten)
    sizes = program.tuned(launch(), launch(recorded=True), launch(recorded=True), launch())
    assert sizes == [REWRITTEN, BASELINE, BASELINE, REWRITTEN]


def test_a_capture_lists_a_recorded_launch_and_reads_nothing_for_it(quirks, script, lwstune):
    launches = json.dumps([launch(), launch(size=64, recorded=True)])
    result = lwstune("capture", "-o", "cap", "--", *script(PROGRAM), "plain", launches)
    assert result.stdout.split() == [str(BASELINE)] * 2
    assert "not captured: 'k at 64': its queue only records it" in result.stderr
    assert [each.global_size for each in launches_in()] == [(SIZE,)]


@pytest.fixture
def rewritten_program(script, lwstune, driver):
    """Captures one launch of `kernel`. Gives what the rest of the script prints under a rewrite."""

    def run(rest):
        start = f"""
kernel, a, b = build({SOURCE!r}), numbers(1), numbers(1)
def launch(seen):
    cl.enqueue_nd_range_kernel(queue, kernel, (64,), ({BASELINE},))
    show(seen)
kernel.set_args(a, b)
launch(a)
"""
        lwstune("capture", "-o", "cap", "--", *script(start))
        write_table(lambda _: (STORED,), rewrite=as_a_rewrite, driver_version=driver.driver_version)
        return lwstune("run", "--table", "app.json", "--", *script(start + rest))

    return run


def test_memory_behind_a_vendors_descriptor_is_not_known_to_be_distinct(quirks, rewritten_program):
    result = rewritten_program("""
descriptors = np.zeros(1024, np.uint8)
descriptors = descriptors[-descriptors.ctypes.data % 128 :]
a, b = (cl.Buffer(context, flags.USE_HOST_PTR | 1 << 29, hostbuf=descriptors[at : at + 4]) for at in (0, 128))
kernel.set_args(a, b)
launch(a)
""")
    assert result.stdout.split() == [f"[{BASELINE}]", f"[{STORED}]"]


def test_after_a_refused_argument_the_driver_judges_the_original(rewritten_program):
    result = rewritten_program("""
for step in (lambda: kernel.set_arg(1, np.int8(0)), lambda: launch(a)):
    try:
        step()
    except cl.Error:
        pass
kernel.set_arg(1, b)
launch(a)
""")
    assert "2 of the hits ran a rewritten kernel" in result.stderr and "3 hits" in result.stderr


def test_a_size_other_than_the_required_one_is_still_refused(script, program):
    script(
        PROGRAM.replace("kernel void", f"__attribute__((reqd_work_group_size({STORED}, 1, 1))) kernel void")
    )
    program.tune(launch(lws=STORED))
    [error] = program.alone(launch(lws=2))
    assert program.tuned(launch(lws=2), launch(lws=STORED)) == [error, STORED]


def test_a_local_size_of_zeros_counts_as_none_only_where_the_driver_takes_it(
    lwstune, script, spy, monkeypatch
):
    command = script("""
        k, x = build(), numbers()
        for _ in range(3):
            try:
                k(queue, (64,), (0,), x, np.int32(1))
            except cl.Error as error:
                print(error.code)
        queue.finish()
    """)
    monkeypatch.setenv("SPY_ZERO_SIZE", "taken")
    assert "Launches seen: 3" in lwstune("capture", "-o", "cap", "--", *command).stderr
    assert [launch.baseline for launch in launches_in()] == [None]
    write_table(lambda _: (8,))
    spy.take()
    assert lwstune("run", "--table", "app.json", "--", *command).stderr.endswith("3 hits, 0 misses\n")
    assert spy.take() == {("add", None): 1, ("add", (8,)): 2}
    monkeypatch.setenv("SPY_ZERO_SIZE", "refused")
    assert lwstune("run", "--table", "app.json", "--", *command).stdout == "-54\n" * 3
