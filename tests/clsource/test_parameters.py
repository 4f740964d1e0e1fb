import numpy as np
import pytest

from tests.clsource.helpers import read
from tuner.clsource import Field, Parameter, check_arguments, read_kernels
from tuner.clsource.kernel import pack_scalar
from tuner.model.arguments import Buffer, Image, Inputs, LocalArg, ScalarArg
from tuner.model.image_formats import CHANNEL_ORDERS
from tuner.model.launch import Unit
from tuner.support.errors import TunerError

RGBA, FLOAT = CHANNEL_ORDERS["rgba"][0], 0x10DE


def test_signatures_are_read_through_macros_attributes_and_aliases():
    source = """
    typedef float real; enum mode { FAST };
    #define PLANE(name) global TYPE *name##_data, unsigned short int name##_pitch
    // kernel void gone(int x) {}
    __kernel __attribute__((work_group_size_hint(8, 1, 1))) void k(
        __global const real *restrict in, /* , */ local uint3 tile[], PLANE(out), constant char table[4],
    #if 0
        int absent,
    #endif
        write_only image2d_array_t layers, sampler_t how, const enum mode mode, global void *any) {}
    """
    assert read(source, "-D TYPE=half8").parameters == (
        Parameter("in", "buffer", "float", 4, "global", True),
        Parameter("tile", "local memory", "uint3", 16, "local"),
        Parameter("out_data", "buffer", "half8", 16, "global"),
        Parameter("out_pitch", "scalar", "ushort", 2),
        Parameter("table", "buffer", "char", 1, "constant", True),
        Parameter("layers", "image", "image2d_array_t", 0, "global"),
        Parameter("how", "sampler", "sampler_t"),
        Parameter("mode", "scalar", "uint", 4, is_const=True),
        Parameter("any", "buffer", "void", 0, "global"),
    )


def test_only_defined_kernels_are_listed_and_a_broken_signature_is_none():
    source = "kernel void a(void); void b(void) {} kernel void c(void) {} kernel void d(TYPE x) {}"
    kernels = read_kernels([Unit(source, "")], None)
    assert {name: kernel.parameters for name, kernel in kernels.items()} == {"c": (), "d": None}
    assert "TYPE" in kernels.error


def test_a_structure_has_its_layout_and_tells_whether_it_holds_an_integer():
    source = """typedef struct { float x, y; } Point;
    typedef struct { char tag; Point at[2]; float3 v; } Shape;
    kernel void k(Shape shape, Point point, long2 pair, float gain, global int *p) {}"""
    parameters = read(source).parameters
    point = (Field("x", 0, "float", 4), Field("y", 4, "float", 4))
    assert (parameters[0].size, parameters[0].fields) == (
        48,
        (Field("tag", 0, "char", 1), Field("at", 4, "Point", 8, 2, point), Field("v", 32, "float3", 16)),
    )
    assert [parameter.is_integer for parameter in parameters] == [True, False, True, False, False]


@pytest.mark.parametrize(
    ("declaration", "right", "wrong", "message"),
    [
        ("uint a", pack_scalar([1], "int32"), pack_scalar([1], "float32"), "wrong type"),
        ("float3 a", pack_scalar([1, 2, 3], "float32"), pack_scalar([1, 2], "float32"), "wrong type"),
        (
            "Triple a",
            ScalarArg(bytes(12)),
            pack_scalar([1], "int32"),
            "Triple has 12 bytes, but the one given has 4",
        ),
        ("global float4 *a", Buffer("float32", 4), Buffer("int32", 4), "wrong type"),
        ("global int *a", None, LocalArg(4), "wrong type"),
        (
            "global Triple *a",
            Buffer("uint8", 36, record_bytes=12),
            Buffer("uint8", 36, record_bytes=9),
            "wrong size",
        ),
        (
            "image1d_array_t a",
            Image((4, 4), RGBA, FLOAT, is_array=True),
            Image((4, 4), RGBA, FLOAT),
            "image2d_t",
        ),
        (
            "image1d_buffer_t a",
            Image((4,), RGBA, FLOAT, is_buffer=True),
            Image((4,), RGBA, FLOAT),
            "image1d_t",
        ),
    ],
)
def test_an_argument_must_fit_its_parameter(declaration, right, wrong, message):
    parameters = read(
        f"typedef struct {{ int a, b, c; }} Triple; kernel void k({declaration}) {{}}"
    ).parameters
    check_arguments(parameters, Inputs.of(right))
    with pytest.raises(TunerError, match=rf"argument 1 \(a\).*{message}"):
        check_arguments(parameters, Inputs.of(wrong))
    with pytest.raises(TunerError, match="takes 1 argument, but 2 are given"):
        check_arguments(parameters, Inputs.of(right, right))


def test_layouts_are_the_drivers(worker):
    types = """
    typedef struct { char a; float3 b; short c[3]; } A;
    typedef struct __attribute__((packed)) { char a; long b; } B;
    typedef struct { uchar a; union { short2 b; char c[5]; } u; int z __attribute__((aligned(32))); } C;
    """
    sizes = (
        "kernel void ask(global uchar *out) { out[0] = sizeof(A); out[1] = sizeof(B); out[2] = sizeof(C); }"
    )
    parameters = read(types + "kernel void k(A a, B b, global C *c) {}").parameters
    assert [each.size for each in parameters] == list(np.frombuffer(worker.query(types + sizes, "", 3), "u1"))
