"""Python's values as arguments, answers and outputs. No device is needed."""

import numpy as np
import pyopencl as cl
import pyopencl.cltypes
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tuner import TunerError
from tuner.clsource import check_arguments, read_kernels
from tuner.model.arguments import LocalArg, MemoryArg
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.launch import Unit
from tuner.scripting.arguments import PythonArguments

PAIR = np.dtype([("count", "i4"), ("gain", "f4")])
FLOATS = np.zeros((2, 3), np.float32)


def passed(signature, *values):
    code = f"typedef struct {{ int count; float gain; }} Pair; kernel void k({signature}) {{}}"
    parameters = read_kernels([Unit(code, "")], None)["k"].parameters
    given = PythonArguments(values, parameters)
    check_arguments(parameters, given.inputs)
    return given


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("uchar", 200, np.uint8(200)),
        ("long", -(2**40), np.int64(-(2**40))),
        ("int", True, np.int32(1)),
        ("int", 4.0, np.int32(4)),
        ("float", 3, np.float32(3)),
        ("float", 0.1, np.float32(0.1)),
        ("float", np.float32(2), np.float32(2)),
        ("int", np.array(7, ">i4"), np.int32(7)),
        ("float2", 1 + 2j, np.float32([1, 2])),
        ("float2", np.complex64(1 + 2j), np.float32([1, 2])),
        ("int3", (1, 2, 3), np.int32([1, 2, 3, 0])),
        ("float4", cl.cltypes.make_float4(1, 2, 3, 4), np.float32([1, 2, 3, 4])),
        ("Pair", np.array([(3, 0.5)], PAIR), np.array((3, 0.5), PAIR)),
        ("Pair", np.array([(3, 0.5)], PAIR)[0], np.array((3, 0.5), PAIR)),
    ],
)
def test_a_value_is_passed_in_the_kernels_type(parameter, value, expected):
    assert passed(f"{parameter} x", value).inputs.args[0].data == expected.tobytes()


@pytest.mark.parametrize(
    ("parameter", "value", "message"),
    [
        ("uchar", 256, r"args\[0\] \(x\): 256 is not a value of uint8"),
        ("int", 1.5, "1.5 is not a value of int32"),
        ("int", float("nan"), "nan is not a value of int32"),
        ("float", 10**400, "is not a value of float32"),
        ("float", 1j, "1j is not a value of float"),
        ("float4", (1, 2), "is not a value of float4"),
        ("float2", ("a", "b"), "is not a value of float2"),
        ("float", np.float64(1), r"\(x\) has the wrong type: .* float, .* double"),
        ("Pair", 3, "takes scalar Pair, not a plain number"),
        ("global float *", 3, "takes buffer float, not a plain number"),
        ("global float *", np.zeros(4), r"\(x\) has the wrong type: .* float, .* double"),
        ("global float *", [1.0, 2.0], "not this list"),
        ("global float *", np.zeros(0, np.float32), "holds 0 values"),
        ("global float *", np.array(["a"]), "make no OpenCL buffer"),
        ("local float *", FLOATS, "takes local memory"),
        ("local float *", cl.LocalMemory(0), "at least one byte"),
        ("read_only image3d_t", FLOATS, r"an array with 3 axes.* not one of the shape \(2, 3\)"),
        ("read_only image1d_t", FLOATS, "1, 2 or 4 channels"),
        ("read_only image2d_t", FLOATS.astype(float), "no image of float64"),
        ("read_only image2d_t", {"data": FLOATS, "order": "r"}, "unknown key 'order'"),
        ("read_only image2d_t", None, "give a NumPy array"),
        ("sampler_t", 1, "give a pyopencl.Sampler"),
        ("sampler_t", {"sampler": "cubic"}, "cubic"),
        ("global char4 *", FLOATS, "the wrong type"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(parameter, value, message):
    with pytest.raises(TunerError, match=message):
        passed(f"{parameter} x", value)


def test_without_a_signature_only_typed_numbers_will_do():
    assert PythonArguments([np.int16(1)], None).inputs.args[0].data == b"\1\0"
    with pytest.raises(TunerError, match=r"args\[0\]: 1 needs a NumPy type"):
        PythonArguments([1], None)


def test_the_same_array_twice_is_one_buffer():
    signature = "global float *a, global float *b, global float *c, global int *none, local int *tile"
    inputs = passed(signature, FLOATS, FLOATS.copy(), FLOATS, None, cl.LocalMemory(8)).inputs
    assert inputs.args == (MemoryArg(0), MemoryArg(1), MemoryArg(0), None, LocalArg(8))


@given(
    arrays.arrays(
        st.sampled_from(["?", "u1", ">i2", "f2", ">f4", "c8", ">c16", PAIR, PAIR.newbyteorder()]),
        arrays.array_shapes(max_dims=3, max_side=4),
    ),
    st.sampled_from([np.asarray, np.asfortranarray, np.transpose, np.flip, lambda array: array[::2]]),
)
def test_an_array_of_any_layout_reaches_the_check_as_it_was_given(array, arranged):
    array, seen = arranged(array), {}
    given = PythonArguments([np.int32(1), array], None)
    assert given.adapt_check(lambda out: not seen.update(out))({1: given.contents[0]})
    native = array.astype(array.dtype.newbyteorder("="))
    assert (list(seen), seen[1].dtype, seen[1].shape) == ([1], native.dtype, array.shape)
    assert seen[1].tobytes() == native.tobytes() == given.read_answer({1: array})[1]


def test_the_check_sees_what_was_written_and_the_rest_as_it_was():
    seen, ones = {}, np.ones(6, np.float32)
    PythonArguments([FLOATS, ones, FLOATS], None).adapt_check(lambda out: not seen.update(out))(
        {2: (2 * ones).tobytes()}
    )
    assert {place: array.sum() for place, array in seen.items()} == {0: 12, 1: 6, 2: 12}


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        (lambda outputs: outputs[0].sum() == 0, True),
        (lambda _: False, False),
        (lambda outputs: outputs[0] == [0, 0, 1], False),
        (lambda outputs: np.testing.assert_allclose(outputs[0], 0), True),
        (lambda outputs: np.testing.assert_allclose(outputs[0], 1), False),
    ],
)
def test_a_check_may_return_or_assert(check, verdict):
    assert PythonArguments([FLOATS], None).adapt_check(check)({}) is verdict


def test_a_check_that_returns_an_error_figure_is_not_taken_for_a_pass():
    with pytest.raises(TunerError, match="check must return True or False, not float"):
        PythonArguments([FLOATS], None).adapt_check(lambda _: 0.7)({})


def test_an_answer_is_a_dict_or_a_list_and_takes_its_arguments_type():
    given = PythonArguments([np.int32(1), FLOATS, np.zeros(1, np.int16)], None)
    expected = {1: np.arange(6, dtype=np.float32).tobytes(), 2: np.int16(5).tobytes()}
    assert given.read_answer({1: np.arange(6.0), 2: 5}) == expected
    assert given.read_answer([None, [[0, 1, 2], [3, 4, 5]], [5]]) == expected


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (FLOATS, "answer must be a dict"),
        ([FLOATS], r"as long as args \(4\)"),
        ({0: FLOATS}, r"answer\[0\] belongs to no array; args has arrays at 1, 2, 3"),
        ({"c": FLOATS}, "belongs to no array"),
        ({1: FLOATS[0]}, r"answer\[1\] holds 3 values of float32, but its argument holds 6"),
        ({1: [[1], [2, 3]]}, r"answer\[1\] is not an array"),
        ({2: [0.5]}, "0.5, which is not a value of int16"),
        ({2: [2**20]}, "not a value of int16"),
        ({1: FLOATS, 3: FLOATS + 1}, "differs from an earlier answer"),
    ],
)
def test_an_answer_that_fits_no_argument_is_refused(answer, message):
    with pytest.raises(TunerError, match=message):
        PythonArguments([np.int32(1), FLOATS, np.zeros(1, np.int16), FLOATS], None).read_answer(answer)


@pytest.mark.filterwarnings("error")
def test_a_check_that_lacks_its_return_is_told_from_one_that_asserts():
    adapt, written = PythonArguments([FLOATS], None).adapt_check, {0: FLOATS.tobytes()}
    assert adapt(lambda outputs: np.testing.assert_equal(outputs[0], FLOATS))(written)
    with pytest.warns(UserWarning, match="lack a `return`"):
        adapt(lambda _: None)(written)


def test_a_check_in_the_form_of_kernel_tuners_verify_is_refused():
    with pytest.raises(TunerError, match="check must take one argument"):
        PythonArguments([FLOATS], None).adapt_check(lambda answer, result, atol: True)


@pytest.mark.parametrize("pointee", ["char", "uchar", "void"])
def test_a_pointer_to_bytes_takes_any_array_and_keeps_its_type(pointee):
    assert passed(f"global {pointee} *x", FLOATS).inputs.memories[0].dtype == "float32"


@pytest.mark.parametrize(
    ("parameter", "shape", "keys", "extent", "order"),
    [
        ("image1d_t", (5, 2), {}, (5,), "rg"),
        ("image1d_buffer_t", (5,), {}, (5,), "r"),
        ("image2d_t", (3, 4), {}, (4, 3), "r"),
        ("image2d_t", (3, 5, 1), {}, (5, 3), "r"),
        ("image2d_t", (3, 5, 4), {"image": "bgra", "normalized": True}, (5, 3), "bgra"),
        ("image2d_array_t", (2, 3, 5, 4), {}, (5, 3, 2), "rgba"),
        ("image3d_t", (2, 3, 4), {}, (4, 3, 2), "r"),
    ],
)
def test_an_array_becomes_the_image_that_the_kernel_takes(parameter, shape, keys, extent, order):
    pixels = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    (image,) = passed(f"read_only {parameter} x", keys | {"data": pixels} if keys else pixels).inputs.memories
    assert (image.extent, image.contents) == (extent, pixels.tobytes())
    assert image.channel_order == CHANNEL_ORDERS[order][0]
    assert image.channel_type == CHANNEL_TYPES["uint8", keys.get("normalized", False)]
