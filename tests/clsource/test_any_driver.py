"""Proofs that must outlast the driver, or are made with none."""

import pytest

from tests.clsource.helpers import kernel_of, read
from tuner.clsource import read_kernels
from tuner.model.launch import Unit

L = "get_local_id(0)"
IDIOM = f"out[get_group_id(0) * get_local_size(0) + {L}]"
FP64 = "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n"
PICK = "#ifdef cl_khr_fp16\ntypedef half T;\n#else\ntypedef float T;\n#endif\n"
MANY = "".join(f"#ifdef FLAG_{number}\n#define V{number} 1\n#endif\n" for number in range(20))
DEFAULTS = "".join(f"#ifndef P{number}\n#define P{number} 0\n#endif\n" for number in range(9))
JOIN = "#define JOIN(a, b) a##b\n"


def new(then, otherwise="", name="cl_new_extension"):
    return f"\n#ifdef {name}\n{then}\n#else\n{otherwise}\n#endif\n"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("*out = 1;", ""),
        (f"{IDIOM} = 1;", FP64),
        (f"{IDIOM} = (T)1;", FP64 + PICK),
        ("*out = (T)sin(1.f);", PICK + MANY),
        ("*out = 1;", MANY + new(f"kernel void other(local int *p) {{ *p = {L}; }}")),
        ("*out = JOIN(get_global, _id)(0);", MANY + JOIN + f"#define UNUSED {L}"),
        (f"\n#if TILED\n*out = {L};\n#endif\n", MANY + "#define TILED 0"),
        ("*out = P0 + P8;", DEFAULTS),
        (f"{IDIOM} = P1;\n#if P0\nbarrier(0);\n#endif\n", DEFAULTS),
    ],
)
def test_an_ordinary_kernel_is_independent_on_any_driver(driver, body, before):
    for ask in (driver, None):
        kernel = read(kernel_of(body, before), "", ask)
        assert (kernel.verdict, kernel.holds_for_any_driver) == ("independent", True)


@pytest.mark.parametrize("clutter", ["", MANY], ids=["alone", "among many branches"])
@pytest.mark.parametrize(
    ("body", "before"),
    [
        (new(f"*out = {L};"), ""),
        (new(f"*out = {L};", name="PLAIN"), ""),
        (new("*out = vendor_lane();"), ""),
        (new("*out = LANE();"), "#define LANE vendor_lane"),
        (new('asm("nop");'), ""),
        (new('#include "absent.h"'), ""),
        (new("*out = lane();"), f"int lane(void) {{ return {L}; }}"),
        (new("*out = JOIN(la, ne)();"), JOIN + f"int lane(void) {{ return {L}; }}"),
        (new("*out = JOIN(get_loc, al_id)(0);"), JOIN),
        (new("*out = JOIN(sub_gr, oup_all)(0);"), JOIN),
        ("*out = X;", new(f"#define X {L}", "#define X 0")),
        ("*out = get_global_id(0);", new("#define get_global_id get_local_id")),
        ("*out = f();", new(f"int f() {{ return {L}; }}", "int f() { return 0; }")),
        ("*out = f();", "int f()" + new(f"{{ return {L}; }}", "{ return 0; }")),
        (f"\n#if T\n*out = {L};\n#endif\n", "#define T 0" + new("#undef T\n#define T 1")),
        (new(f"#if 1\n*out = {L};\n#endif"), ""),
        (f"*out = {L};", new("", "#define get_local_id(axis) 0")),
        (
            f"T l = {L}; out[get_group_id(0) * get_local_size(0) + l] = 1;",
            new("#define T char", "#define T int"),
        ),
        ("", new("__attribute__((reqd_work_group_size(8, 1, 1)))")),
        ("*out = P;", new(f"#define Q {L}", "#define Q 0", name="P") + "#ifndef P\n#define P Q\n#endif"),
        (f"\n#if cl_new\n*out = {L};\n#endif\n", "#ifndef cl_new\n#define cl_new 0\n#endif"),
    ],
)
def test_a_group_use_in_a_branch_that_another_driver_may_take_is_noticed(driver, clutter, body, before):
    code = clutter + kernel_of(body, before)
    kernel = read(code, "", driver)
    assert (kernel.verdict, kernel.holds_for_any_driver) == ("independent", False)
    assert read(code).verdict == "unknown"


def test_another_drivers_branch_may_lead_into_another_unit(driver):
    main = kernel_of(new("*out = f();"), "int f(void);")
    units = [Unit(main, ""), Unit(f"int f(void) {{ return {L}; }}", "")]
    assert not read_kernels(units, driver)["k"].holds_for_any_driver


def test_padding_is_not_proved_for_a_driver_that_would_read_the_global_size(driver):
    code = kernel_of(new("*out = get_global_size(0);"))
    here, anywhere = read(code, "", driver), read(code)
    assert (here.reads_global_size, here.holds_for_any_driver) == (False, False)
    assert (anywhere.reads_global_size, anywhere.holds_for_any_driver) == (True, True)


def test_the_guard_of_a_drivers_header_is_not_taken_for_the_sources_own():
    body = f"\n#ifndef SAFE\n*out = {L};\n#endif\n"
    for guard, verdict in (("_OPENCL_H_", "unknown"), ("_TILE_H_", "independent")):
        before = f"#ifndef {guard}\n#define {guard}\n#define SAFE\n#endif"
        assert read(kernel_of(body, before)).verdict == verdict


def test_the_reason_blames_no_error_that_only_a_made_up_value_causes():
    kernel = read(kernel_of(f"{IDIOM} = __N;", "#ifndef __N\n#define __N 4\n#endif"))
    assert (kernel.verdict, kernel.reason) == ("unknown", "only the device's compiler can settle '__N'")


def test_a_kernel_that_uses_its_group_outside_all_open_branches_is_dependent_however_many_they_are():
    assert read(kernel_of("local int tile[4];", MANY)).verdict == "dependent"
    assert read(kernel_of(new("", "local int tile[4];"), MANY)).verdict == "unknown"
