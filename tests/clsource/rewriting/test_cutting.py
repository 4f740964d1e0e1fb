"""What is kept of a program, what is refused, and where `restrict` may go. No device is needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.clsource.rewriting.cases import HAND_WRITTEN, SIGNATURE, Case, kernel, parts_of
from tuner.clsource import expand, read_kernels
from tuner.clsource.rewriting import KernelSource, KnownValues, Layout, Unrewritable
from tuner.clsource.rewriting.transforms import (
    FoldIntegers,
    Remap,
    Unroll,
    combine,
    transformed,
)
from tuner.model.config import Config
from tuner.model.launch import Unit


def source_of(case, transforms, **known):
    return transformed(
        KernelSource(parts_of(case), KnownValues((8,), **known)), Config((4,), transforms=transforms)
    ).code


def test_only_what_the_kernel_needs_is_kept():
    before = """/* a remark */
    #define UNUSED 1
    #define GLUE(a, b) a##b
    #define TWICE_2(x) (2 * (x))
    #if 0
    never built
    #endif
    __attribute__((reqd_work_group_size(1, 1, 1))) kernel void other(global int *x) {
    #pragma unroll
        for (;;) x[0] = vendors_own();
    #define INNER 3
    }"""
    source = source_of(
        Case(kernel("out[0] = GLUE(TWICE_, 2)(INNER); // why", before)), combine(FoldIntegers())
    )
    assert all(word in source for word in ("TWICE_2", "define INNER", "// why"))
    assert not any(word in source for word in ("remark", "UNUSED", "never", "other", "pragma", "reqd"))


def test_data_and_types_that_the_kernel_does_not_need_are_left_out():
    before = """constant int secret[] = {4711, 4712};
    typedef struct { int hidden; } Other;
    constant int n = 4713;
    enum { TIMES = 2 };
    constant int inner[] = {5, 6};
    constant struct Holder { constant int *to; } outer = {inner};
    #define TABLES constant int used[] = {7}; constant int unused[] = {4714};
    TABLES"""
    body = "#pragma unroll TIMES\nfor (int i = 0; i < n; i++) out[i] = outer.to[i] + used[0];"
    source = source_of(Case(kernel(body, before)), combine(FoldIntegers()))
    assert "{5, 6}" in source
    assert "471" not in source and "hidden" not in source


def test_the_licence_stays_at_the_top():
    notice = "// Copyright 2020 A. Author\n// and friends\n\n/* Redistribution is allowed. */\n"
    source = source_of(Case(f"{notice}\n// A remark.\n{kernel('out[PLACE] = 1;')}"), combine(Remap(Layout())))
    assert source.startswith(notice) and "remark" not in source


def test_no_path_of_the_users_is_kept(tmp_path):
    (header := tmp_path / "three.h").write_text("#define THREE 3")
    options = f"-I {tmp_path} -DHOME={tmp_path} -DHALF=1/2 -cl-mad-enable"
    code = expand(kernel("out[0] = THREE * HALF;", f'#include "{header}"'), options).code
    assert str(tmp_path) in code
    assert str(tmp_path) not in source_of(Case(code, options), combine(FoldIntegers()))
    assert parts_of(Case(code, options)).options == "-DHALF=1/2 -cl-mad-enable"


@pytest.mark.parametrize(
    ("code", "options", "reason"),
    [
        (
            kernel("out[0] = count++;", "global int count;"),
            "-cl-std=CL2.0",
            "its own copy of the variable count",
        ),
        (
            kernel("static global int seen; out[0] = seen++;"),
            "-cl-std=CL2.0",
            "its own copy of the variable seen",
        ),
        (
            kernel("out[0] = (*to)++;", "global int count; global int *const to = &count;"),
            "-cl-std=CL2.0",
            "its own copy of the variable count",
        ),
        (kernel('printf("%d", n);'), "", "it prints"),
        (kernel("int lwstune_x = 1; out[0] = lwstune_x;"), "", "names that start with lwstune_"),
        (kernel("out[PLACE] = 1;", "#define get_global_id(a) (get_global_id(a) + 1)"), "", "a macro named"),
        (kernel("#if __has_builtin(f)\nout[0] = 1;\n#endif"), "", "only the device's compiler"),
        (kernel("out[0] = (get_global_id)(0);"), "", "does not parse"),
        (kernel("out[0] = LETTER;"), "-DLETTER='n'", "how they read the quotes"),
        (kernel("out[0] = n;"), "-Ds0=s1", "too entangled"),
        (
            kernel(
                "out[0] = 1;", f"kernel __attribute__((reqd_work_group_size(2, 1, 1))) void k({SIGNATURE});"
            ),
            "",
            "its prototype has an attribute",
        ),
        (
            kernel(
                "out[0] = (*s.to)++;", "global int count; constant struct { global int *to; } s = {&count};"
            ),
            "-cl-std=CL2.0",
            "its own copy of the variable count",
        ),
    ],
)
def test_a_kernel_that_a_second_program_could_not_stand_in_for_is_refused(code, options, reason):
    found = parts_of(Case(code, options))
    assert isinstance(found, Unrewritable) and reason in found.reason


def test_a_table_of_constant_numbers_may_be_copied():
    case = Case(kernel("out[0] = primes[n & 1][0];", "const int primes[2][1] = {{2}, {3}};"), "-cl-std=CL2.0")
    assert "primes[2][1]" in source_of(case, combine(FoldIntegers()))


def test_a_call_that_gets_past_the_macros_forbids_a_new_layout():
    assert parts_of(Case(kernel("out[get_global_id(0)] = 1;", "#undef get_global_id"))).for_any_item is None


@pytest.mark.parametrize(
    ("body", "places"),
    [
        ("out[PLACE] = in[PLACE] + get_local_id(0);", {0, 1}),
        ("out[PLACE] = in[PLACE]; barrier(CLK_GLOBAL_MEM_FENCE);", {0}),
        ("out[PLACE] = in[PLACE]; mem_fence(CLK_GLOBAL_MEM_FENCE);", {0}),
        ("((global uint *)in)[PLACE] = 1; barrier(CLK_GLOBAL_MEM_FENCE);", set()),
        ("atomic_add(out, in[PLACE]);", {0}),
        ("typedef volatile uint shared; while (!*(global shared *)out);", {0}),
    ],
)
def test_restrict_stays_off_memory_that_work_items_may_share(body, places):
    assert parts_of(Case(kernel(body))).restrictable == places


def test_only_innermost_loops_without_a_hint_are_unrolled():
    source = source_of(HAND_WRITTEN["an update in place, in loops"], combine(Unroll(8)))
    assert [text.split(";")[0] for text in source.split('_Pragma("unroll 8") ')[1:]] == [
        "for (int j = 0",
        "while (n++ < 0) out[PLACE] += m--",
    ]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_the_extremes_of_each_integer_type_become_constants(dtype):
    name = {"8": "char", "32": "int", "64": "long"}[dtype.lstrip("uint")]
    name, info = "u" * dtype.startswith("u") + name, np.iinfo(dtype)
    case = Case(f"kernel void k(global {name}2 *out, {name} a, {name}2 b) {{ *out = a + b; }}")
    scalars = {1: np.array(info.min, dtype).tobytes(), 2: np.array([info.max, info.min], dtype).tobytes()}
    source = source_of(case, combine(FoldIntegers()), scalars=scalars)
    assert str(info.max) in source
    assert read_kernels([Unit(source, "")], None)["k"].verdict == "independent"


@given(
    st.lists(st.integers(1, 5000), min_size=1, max_size=3), st.integers(1, 16), st.booleans(), st.booleans()
)
def test_a_layout_has_room_for_every_item_and_little_more(extents, items, is_flat, is_adjacent):
    layout = Layout(is_flat=is_flat, items=items, axis=len(extents) - 1, is_adjacent=is_adjacent)
    grid = layout.formula(tuple(extents)).grid(tuple(extents))
    assert len(grid) == len(extents)
    assert 0 <= np.prod(grid) * items - np.prod(extents) < 32 * items * np.prod(extents[:-1])
