"""A wrapped kernel launches the table's rewrite, where what that assumes holds."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from msgspec.structs import replace

import tuner
from tests.own_kernels import FOLDS_AWAY
from tests.table import rewrite_cases as cases
from tuner.model.options import source_hash


@pytest.fixture
def wrapped(queue, found):
    def wrap(*rewrites, driver_version=found.device.driver_version, **keywords):
        table = tuner.Table()
        entry = tuner.Entry(
            "",
            (4,),
            "k",
            (8,),
            local_bytes=(4,),
            source_hash=source_hash(cases.ORIGINAL, ""),
            safety="vouched",
        )
        for number, rewrite in enumerate(rewrites):
            own = replace(entry, config_id=f"k{number}", driver_version=driver_version, rewrite=rewrite)
            table.put(found.device.id, own)
        return tuner.wrap(cl.Program(queue.context, cases.ORIGINAL).build().k, table, **keywords)

    return wrap


@pytest.fixture
def calls(queue, capsys):
    def run(launch, *, every=False):
        names = {"np": np, "cl": cl, "queue": queue, "context": queue.context, "launch": launch}
        exec(cases.CALLS, names | {"EVERY_CALL": every})
        return capsys.readouterr().out

    return run


def test_only_calls_that_meet_its_assumptions_get_the_rewrite(wrapped, calls):
    kernel = wrapped(cases.MARKED)
    cases.assert_each_call_ran_the_right_kernel(printed := calls(kernel, every=True))
    assert (kernel.rewritten, kernel.misses) == (printed.count("rewritten"), 1)
    assert "made for other scalar arguments" in repr(kernel)


def test_a_rewrite_that_assumes_less_serves_the_other_calls(wrapped, calls):
    cases.assert_the_fallback_ran_where_the_first_could_not(calls(wrapped(cases.WITH_FALLBACK), every=True))


def test_calls_whose_arguments_were_set_before_get_the_rewrite_too(wrapped, calls):
    kernel = wrapped(cases.MARKED, rewrite=True)

    def launch(queue, size, lws, *args, global_offset):
        kernel.set_args(*args)
        return tuner.enqueue_nd_range_kernel(queue, kernel, size, lws, global_offset)

    cases.assert_each_call_ran_the_right_kernel(calls(launch, every=True))
    kernel = wrapped(cases.MARKED)
    assert "rewritten" not in calls(launch)


def test_each_entry_of_a_shape_has_its_own_rewrite(wrapped, calls):
    assert "original" not in calls(wrapped(replace(cases.UNBUILDABLE, scalars={2: "06000000"}), cases.MARKED))


@pytest.mark.parametrize("keywords", [{"rewrite": False}, {"driver_version": "another"}])
def test_the_plain_size_serves_on_request_and_with_another_driver(wrapped, calls, keywords):
    kernel = wrapped(cases.MARKED, **keywords)
    assert "rewritten" not in calls(kernel)
    assert (kernel.hits, kernel.decisions[0].lws) == (2, (4,))


@pytest.mark.parametrize(
    ("rewrite", "why"), [(cases.UNBUILDABLE, "not build"), (cases.UNLAUNCHABLE, "refused")]
)
def test_a_rewrite_that_fails_is_given_up_with_one_warning(wrapped, calls, rewrite, why):
    with pytest.warns(UserWarning) as caught:
        assert "rewritten" not in calls(wrapped(rewrite))
    assert sum(why in str(each.message) for each in caught) == 1


def test_plain_numbers_are_converted_and_the_original_keeps_the_arguments(wrapped, queue):
    kernel, found = wrapped(cases.MARKED), np.empty(1, np.int32)
    kernel.set_scalar_arg_dtypes([None, None, np.int32, None, np.float32, None])
    a, b = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64) for _ in range(2))
    kernel(queue, (8,), None, a, b, 5, np.zeros(4, np.int32), 30, cl.LocalMemory(4))
    cl.enqueue_copy(queue, found, b)
    assert found[0] == 2035
    cl.enqueue_nd_range_kernel(queue, kernel.kernel, (8,), None)
    cl.enqueue_copy(queue, found, b)
    assert found[0] == 1035


def test_tuning_on_a_miss_looks_for_rewrites_once_even_after_a_plain_tuning(queue, tmp_path):
    program = cl.Program(queue.context, "kernel void k(global int *x, int n) { x[get_global_id(0)] += n; }")
    bare, table, values = program.build().k, tmp_path / "t.json", np.zeros(8, np.int32)
    buffer, seen = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values), []
    for rewrite in (None, True, True):
        tuner.wrap(bare, table, tune=True, rewrite=rewrite)(queue, (8,), None, buffer, np.int32(2))
        seen += [entry for _, entry in tuner.Table.load(table)]
    assert [entry.rewrites_tried for entry in seen] == [False, True, True]
    assert seen[1] == seen[2]
    cl.enqueue_copy(queue, values, buffer)
    assert (values == 6).all()


@pytest.mark.parametrize("f", [np.array(0, np.int32), np.int32(0), bytes(4), np.zeros(1, np.float32)])
def test_a_value_that_the_original_may_take_by_its_bits_goes_to_the_original(wrapped, queue, f):
    kernel = wrapped(cases.MARKED)
    a, b = (cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 64) for _ in range(2))
    kernel(queue, (8,), None, a, b, np.int32(5), np.zeros(4, np.int32), f, cl.LocalMemory(4)).wait()
    assert (kernel.hits, kernel.rewritten) == (1, 0)


def test_a_constant_that_turns_out_to_be_a_counter_is_given_up_once(queue):
    code = FOLDS_AWAY.replace("int n", "int n, int step").replace("* 3", "* step")
    kernel = tuner.wrap(cl.Program(queue.context, code).build().k, tune=True, rewrite=True)
    a, b = (cl.array.to_device(queue, np.arange(61, dtype=np.float32)) for _ in range(2))
    for step in range(2, 7):
        kernel(queue, (61,), None, a.data, b.data, np.int32(0), np.int32(step))
    assert (kernel.rewritten, list(kernel.decisions[-1].rewrite.scalars), b.get()[1]) == (5, [2], 6)


@pytest.mark.parametrize("name", cases.RANGE_CASES)
def test_a_rewrite_with_a_formula_serves_its_range(queue, found, capsys, name):
    (fields, calls), table = cases.RANGE_CASES[name], tuner.Table()
    entry = tuner.Entry(
        "k", (8, 4), "k", cases.TUNED_SHAPE, baseline_lws=cases.GIVEN, program_keys=("0" * 16,),
        source_hash=source_hash(cases.SHAPELY, ""), driver_version=found.device.driver_version,
    )  # fmt: skip
    table.put(found.device.id, replace(entry, **fields))
    launch = tuner.wrap(cl.Program(queue.context, cases.SHAPELY).build().k, table)
    names = {"np": np, "cl": cl, "queue": queue, "context": queue.context, "launch": launch}
    exec(cases.RANGE_CALLS, names | {"CALLS": calls * 2})
    cases.assert_each_shape_ran_as_it_should(capsys.readouterr().out, calls * 2)
