"""A rewrite means what its source meant, or there is none."""

import pytest

from tests.clsource.rewriting.cases import PLACE, SIGNATURE, Case, differing, kernel, parts_of
from tuner.clsource.rewriting import KernelSource, KnownValues, Layout, Unrewritable
from tuner.clsource.rewriting.transforms import (
    FoldIntegers,
    Remap,
    Restrict,
    Unroll,
    combine,
    transformed,
)
from tuner.model.config import Config

REWRITES = [combine(FoldIntegers(), Restrict()), combine(Remap(Layout(items=2)), Unroll(2))]
GLUE = "#define GLUE_NOW(a, b) a##b\n#define GLUE(a, b) GLUE_NOW(a, b)\n"
UNCONTRACTED = '_Pragma("OPENCL FP_CONTRACT OFF")'
CANCELLING = "float x = in[PLACE] % 9973 / 7.0f; out[PLACE] = as_uint(x * x - x * x);"
"""Zero, unless one product is fused with the subtraction."""
PADDED = "struct S { char c; uint u; };"


def by_macro(body, before=""):
    return f"{PLACE}{before}\n#define KERNEL(name) kernel void name({SIGNATURE}) {{ {body} }}\nKERNEL(k)\n"


REWRITTEN = {
    "contraction off in a macro's kernel": Case(by_macro(f"{UNCONTRACTED} {CANCELLING}")),
    "contraction off in an inner block": Case(by_macro(f"if (n) {{ {UNCONTRACTED} {CANCELLING} }}")),
    "contraction off by a macro": Case(kernel(f"EXACT {CANCELLING}", f"#define EXACT {UNCONTRACTED}")),
    "contraction off before an unused function": Case(
        kernel(CANCELLING, f"#define FIRST {UNCONTRACTED} void unused(void) {{}}\nFIRST")
    ),
    "contraction off only in an unused function": Case(
        kernel(CANCELLING, "void unused(void) {\n#pragma OPENCL FP_CONTRACT OFF\n}")
    ),
    "packing set in an unused function": Case(
        kernel("out[PLACE] = sizeof(struct S);", f"void unused(void) {{\n#pragma pack(1)\n}}\n{PADDED}")
    ),
    "packing set by a macro in an unused function": Case(
        kernel(
            "out[PLACE] = sizeof(struct S);",
            f'#define PACK _Pragma("pack(1)")\nvoid unused(void) {{ PACK }}\n{PADDED}',
        )
    ),
    "a macro restored in an unused function": Case(
        kernel(
            "out[PLACE] = V;",
            '#define V 1\n#pragma push_macro("V")\n#undef V\n#define V 2\n'
            'void unused(void) {\n#pragma pop_macro("V")\n}',
        )
    ),
    "the driver's constants": Case(
        by_macro(
            "out[PLACE] = as_uint(NAN) ^ as_uint(M_PI_F) ^ FP_ILOGBNAN ^ CLK_FILTER_LINEAR ^ sizeof(size_t);"
        )
    ),
    "the driver's constant from an option": Case(by_macro("out[PLACE] = as_uint(EMPTY);"), "-DEMPTY=NAN"),
    "signs that meet": Case(by_macro("out[PLACE] = n-LESS;", "#define LESS -m")),
    "a type that is a macro": Case(kernel("out[PLACE] = (uint4)(n).x;", "#define uint4 ushort4")),
    "a parameter's type that is redefined": Case(
        f"{PLACE}#define T int\n"
        "kernel void k(global uint *in, global uint *out, T n, ushort m) { out[PLACE] = n; }\n"
        "#undef T\n#define T float\n"
    ),
    "a line number that only another kernel uses": Case(
        kernel("out[PLACE] = n;", "enum { HERE = __LINE__ };\nkernel void j(global int *x) { *x = HERE; }")
    ),
    "Latin-1": Case(
        kernel("out[PLACE] = text[PLACE % 5]; // \udce9", 'constant uchar text[] = "\udce9a\udcfc7\1";')
    ),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_rewrite_gives_the_same_bytes(queue, name):
    case = REWRITTEN[name]
    assert differing(queue, case, parts_of(case), REWRITES, (37,), (8,)) == []


def source_of(case, transforms):
    return transformed(
        KernelSource(parts_of(case), KnownValues((8,))), Config(None, transforms=transforms)
    ).code


def test_the_drivers_constants_keep_their_names():
    case = Case(
        "#define KERNEL kernel void k(global float (*out)[sizeof(size_t)]) { **out = NAN + CLK_R + M_E_F; }\n"
        "KERNEL"
    )
    source = source_of(case, combine(Remap(Layout())))
    assert all(name in source for name in ("[sizeof(size_t)]", "NAN", "CLK_R", "M_E_F"))


def test_a_rewrite_of_latin_1_is_utf_8():
    case = Case(f"// Copyright \udca9 Andr\udce9\n{REWRITTEN['Latin-1'].code}")
    assert source_of(case, combine(Remap(Layout()))).encode().startswith("// Copyright © André".encode())


@pytest.mark.parametrize(
    ("code", "options", "name"),
    [
        (kernel("out[0] = __LINE__;"), "", "__LINE__"),
        (kernel("out[0] = BAD;", "enum { BAD = -__LINE__ };"), "", "__LINE__"),
        (kernel("out[0] = sizeof(T);", "typedef char T[__LINE__];"), "", "__LINE__"),
        (kernel("out[0] = HERE;"), "-DHERE=__LINE__", "__LINE__"),
        (kernel("out[0] = GLUE(__LI, NE__);", GLUE), "", "__LINE__"),
        (by_macro("out[0] = __builtin_LINE();"), "", "__builtin_LINE"),
        (kernel("out[0] = next;", "constant int next = __COUNTER__;"), "", "__COUNTER__"),
        (kernel("out[0] = __func__[0];"), "", "__func__"),
        (by_macro("out[0] = sizeof(__PRETTY_FUNCTION__);"), "", "__PRETTY_FUNCTION__"),
        (kernel("out[0] = file[0];", "constant char file[] = __FILE__;"), "", "__FILE__"),
        (kernel("out[0] = __DATE__[0];"), "", "__DATE__"),
    ],
)
def test_a_kernel_that_asks_where_or_when_it_was_compiled_is_refused(code, options, name):
    found = parts_of(Case(code, options))
    assert isinstance(found, Unrewritable) and name in found.reason


def test_a_macro_that_may_quote_one_of_the_drivers_is_not_expanded():
    quoting = "#define QUOTE_NOW(x) #x\n#define QUOTE(x) QUOTE_NOW(x)"
    assert isinstance(parts_of(Case(by_macro("out[0] = sizeof(QUOTE(sin));", quoting))), Unrewritable)
