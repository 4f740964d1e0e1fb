"""What is on the device: seeded data, images, guards, and the room for it all."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.measure.helpers import EIGHT, check, check_launch, setup_of, timing, writing
from tests.own_kernels import SCALE, launch_of
from tuner.measure.helper_kernels import helper_source
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer, Constant, Image, Random
from tuner.model.config import Config
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

MIB = 2**20
FLOAT = CHANNEL_TYPES["float32", False]


def made(worker, *buffers, seed=0):
    """The contents that the device gives these buffers, as the owner's function sees them."""
    parameters = ", ".join(f"global int *x{place}" for place in range(len(buffers)))
    launch, seen = launch_of(f"kernel void k({parameters}) {{}}", *buffers, size=(1,), has_check=True), {}
    with timing(worker, launch, seed=seed, check=lambda outputs: not seen.update(outputs)):
        return [np.frombuffer(seen[place], buffer.dtype) for place, buffer in enumerate(buffers)]


@st.composite
def integer_ranges(draw):
    dtype = draw(st.sampled_from([f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]))
    low = draw(st.integers(np.iinfo(dtype).min, np.iinfo(dtype).max))
    return dtype, low, draw(st.integers(low + 1, np.iinfo(dtype).max + 1))


@given(integer_ranges())
@example(("uint32", 0, 2**32))
@example(("int64", -(2**63), 2**63))
@example(("int64", -3, 2**33))
def test_random_integers_fill_their_range(worker, case):
    dtype, low, high = case
    (values,) = made(worker, Buffer(dtype, 1001, Random(low, high)))
    least, most, margin = int(values.min()), int(values.max()), (high - low) // 20
    assert low <= least <= low + margin
    assert high - 1 - margin <= most < high


@given(st.sampled_from(["float16", "float32", "float64"]), st.floats(-50, 50), st.floats(2, 50))
def test_random_floats_fill_their_range(worker, dtype, low, span):
    (values,) = made(worker, Buffer(dtype, 1001, Random(low, low + span)))
    assert low <= float(values.min()) < low + span / 10
    assert low + 0.9 * span < float(values.max()) < low + span


def test_random_data_follows_the_seed_and_differs_between_arguments(worker):
    buffers = [Buffer("float32", 4096)] * 2
    (x, y), (again, _), (other, _) = (made(worker, *buffers, seed=seed) for seed in (1, 1, 2))
    assert (x == again).all()
    assert len(np.unique([x, y, other])) > 0.99 * 3 * 4096
    assert max(abs(np.corrcoef(x[1:], each)[0, 1]) for each in (y[1:], other[1:], x[:-1])) < 0.1


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float64", "int64", "complex128"])
def test_a_constant_fills_a_buffer_of_any_length(worker, dtype):
    assert made(worker, Buffer(dtype, 7, Constant(3)))[0].tolist() == [3] * 7


def test_given_data_arrives_whole(worker, tmp_path):
    data = np.random.default_rng(0).bytes(9 * MIB + 3)
    (tmp_path / "data").write_bytes(data)
    buffers = (
        Buffer("uint8", len(data), tmp_path / "data"),
        Buffer("uint8", 3, b"abc"),
        Buffer("uint8", 0, b""),
    )
    assert [each.tobytes() for each in made(worker, *buffers[:2])] == [data, b"abc"]
    assert check(worker, writing("y[i] = 1"), buffers[2], Buffer("float32", 256)) is None
    with pytest.raises(TunerError, match="argument 1 holds 3 bytes, not 4"):
        made(worker, Buffer("int32", 1, b"abc"))
    with pytest.raises(TunerError, match=r"cannot read .*absent"):
        made(worker, Buffer("int32", 1, tmp_path / "absent"))


@pytest.mark.parametrize(
    ("byte", "what"), [(252, "differs"), (253, "past the end"), (65_000, "past the end")]
)
def test_the_guard_begins_at_the_first_byte_after_the_data(worker, byte, what):
    code = writing(f"if (i == 0) y[0] = 200; if (other && i == 1) y[{byte}] = 201", "uchar")
    assert what in check(worker, code, *[Buffer("uint8", 253, Constant(1))] * 2).reason


def test_a_guard_copied_from_memory_with_the_same_contents_shows(worker):
    same = Buffer("float32", 252, bytes(4 * 252))
    code = writing("y[i] = i < 252 ? 1 : x[i]")
    assert "past the end" in check(worker, code, same, same, size=(252,), pad=True).reason


def test_a_write_past_the_end_of_a_small_input_is_caught(worker):
    code = writing("y[i] = 1; if (other) ((global float *)x)[256 + i] = 5")
    assert check(worker, code) == Failure("wrong", "it writes past the end of argument 1")


def test_constant_arguments_stay_within_the_devices_limit(need, monkeypatch, tmp_path):
    """Oclgrind enforces the limit, on the sum of them."""
    library = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
    need(library.exists(), "Oclgrind")
    (tmp_path / "only.icd").write_text(str(library))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_FILENAMES", "")
    code = "kernel void k(global float *y, constant float *a, constant float *b) { *y = a[8] + b[9999]; }"
    launch = launch_of(code, Buffer("float32", 1), Buffer("float32", 9), Buffer("float32", 10_000), size=(1,))
    with Worker() as worker:
        assert setup_of(worker, launch).unverifiable is None


IMAGES = {
    "image1d_t": ({"extent": (64,)}, "i"),
    "image1d_buffer_t": ({"extent": (64,), "is_buffer": True}, "i"),
    "image1d_array_t": ({"extent": (16, 4), "is_array": True}, "(int2)(i % 16, i / 16)"),
    "image2d_t": ({"extent": (16, 4)}, "(int2)(i % 16, i / 16)"),
    "image2d_depth_t": ({"extent": (16, 4)}, "(int2)(i % 16, i / 16)"),
    "image2d_array_t": ({"extent": (8, 4, 2), "is_array": True}, "(int4)(i % 8, i / 8 % 4, i / 32, 0)"),
    "image2d_array_depth_t": ({"extent": (8, 4, 2), "is_array": True}, "(int4)(i % 8, i / 8 % 4, i / 32, 0)"),
    "image3d_t": ({"extent": (8, 4, 2)}, "(int4)(i % 8, i / 8 % 4, i / 32, 0)"),
}


@pytest.mark.parametrize("type_name", IMAGES)
def test_every_type_of_image_is_filled_and_checked(found, worker, type_name):
    is_depth, (fields, where) = "depth" in type_name, IMAGES[type_name]
    if not found.device.images or (is_depth and "cl_khr_depth_images" not in found.handle.extensions):
        pytest.skip("the device has no such images")
    code = f"""#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
    kernel void k(read_only {type_name} x, write_only {type_name} y) {{
        const int i = get_global_id(0);
        write_imagef(y, {where}, read_imagef(x, {where}) + (i == 63 && get_local_size(0) == 16 ? 2 : 1));
    }}"""
    order, channels = CHANNEL_ORDERS["depth" if is_depth else "rgba"]
    pixels = np.arange(64 * channels, dtype=np.float32)
    image = Image(channel_order=order, channel_type=FLOAT, **fields)
    images = replace(image, contents=pixels.tobytes()), image
    launch = launch_of(code, *images, size=(64,), baseline=(4,), options="-cl-std=CL2.0" * is_depth)
    with timing(worker, launch) as evaluator:
        assert evaluator.check(EIGHT) is None
        assert evaluator.check(Config((16,))) == Failure("wrong", "the output in argument 2 differs")
    assert check_launch(worker, replace(launch, answer={1: (pixels + 1).tobytes()})) is None


def test_an_image_in_a_format_that_can_only_be_read_is_replayed(found, worker):
    def formats(access):
        listed = cl.get_supported_image_formats(context, access, cl.mem_object_type.IMAGE2D)
        return {(each.channel_order, each.channel_data_type) for each in listed}

    context, srgba = cl.Context([found.handle]), (CHANNEL_ORDERS["srgba"][0], CHANNEL_TYPES["uint8", True])
    if srgba not in formats(cl.mem_flags.READ_ONLY):
        pytest.skip("the device has no sRGB images")
    code = """kernel void k(read_only image2d_t x, global float4 *y) {
        y[get_global_id(0)] = read_imagef(x, (int2)(get_global_id(0), 0));
    }"""
    assert check(worker, code, Image((256, 1), *srgba), Buffer("float32", 1024)) is None


def test_an_argument_too_large_is_refused_before_it_is_made(fake):
    with pytest.raises(TunerError, match="argument 2 is too large"):
        setup_of(fake, launch_of(SCALE, Buffer("float32", 1), Buffer("float32", 2**44)))


@pytest.mark.parametrize(
    ("parameter", "statement", "copies"),
    [
        ("global float *x", "", 2),
        ("global float *x", "*x = 2;", 3),
        ("read_only image2d_t x", "", 3),
        ("write_only image2d_t x", "write_imagef(x, (int2)(0), (float4)(2));", 4),
    ],
)
def test_the_refusal_of_too_much_data_counts_the_copies_needed(
    worker, monkeypatch, parameter, statement, copies
):
    image = Image((256, 256), CHANNEL_ORDERS["rgba"][0], FLOAT)
    memory = image if "image" in parameter else Buffer("float32", MIB // 4)
    launch = launch_of(f"kernel void k({parameter}) {{ {statement} }}", memory, size=(8,))
    context = worker.supervisor.live_context()
    monkeypatch.setattr(
        context, "device", replace(context.device, global_memory_bytes=copies * MIB + MIB // 2)
    )
    assert check_launch(worker, launch) is None
    monkeypatch.setattr(
        context, "device", replace(context.device, global_memory_bytes=copies * MIB - MIB // 2)
    )
    with pytest.raises(TunerError, match="the data is too large"):
        setup_of(worker, launch)


def test_the_tuners_own_kernels_build_as_opencl_1_1_with_no_long_or_double(worker):
    forbidden = "".join(f"#define {name} forbidden\n" for name in ("long", "ulong", "double", "double2"))
    ask = "kernel void ask(global uchar *out) { *out = 1; }"
    source = f"#undef cl_khr_fp64\n{forbidden}{helper_source()}{ask}"
    assert worker.query(source, "-cl-std=CL1.1", 1) == b"\1"
