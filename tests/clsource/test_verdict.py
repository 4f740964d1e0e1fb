import pytest

from tests.clsource.helpers import kernel_of, read
from tests.own_kernels import SCALE, launch_of
from tuner.clsource import read_kernels, read_launch
from tuner.model.config import NO_MACROS, MacroValues
from tuner.model.launch import Unit

G, S, L = "get_group_id(0)", "get_local_size(0)", "get_local_id(0)"
G2, S2, L2 = (f"(int2)({part}, {part.replace('0', '1')})" for part in (G, S, L))
CL2 = "-cl-std=CL2.0"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("out[get_global_id(0)] = convert_int(native_sin(M_PI_F * n)) + as_int(FLT_MAX);", ""),
        ('printf("barrier get_local_id"); /* barrier(0); */', ""),
        ("struct { int barrier; } s = {1}; int get_local_id = s.barrier; *out = get_local_id;", ""),
        ("atomic_inc(out); vstore4(vload4(0, out), 1, out);", ""),
        ("*out = 1;", f"int unused(void) {{ barrier(CLK_LOCAL_MEM_FENCE); return {L}; }}"),
        ("*out = 1;", "void unused(void) { vendor_thing(); }"),
        (f"*out = {L};", "#define get_local_id(axis) 0"),
        ("*out = later(n);", "int later(int); int later(int n) { return n; };"),
        ("*out = min(n, 1);", "int min(int a, int b) { return a; }"),
    ],
)
def test_a_kernel_that_reaches_nothing_of_its_group_is_independent(body, before):
    kernel = read(kernel_of(body, before))
    assert (kernel.verdict, kernel.line, kernel.needs_whole_groups) == ("independent", None, False)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (f"*out = {L};", "get_local_id"),
        (f"*out = {G};", "get_group_id"),
        (f"*out = {S};", "get_local_size"),
        ("*out = get_enqueued_local_size(0);", "get_enqueued_local_size"),
        ("*out = get_num_groups(1);", "get_num_groups"),
        ("*out = get_local_linear_id();", "get_local_linear_id"),
        ("barrier(CLK_GLOBAL_MEM_FENCE);", "barrier"),
        ("mem_fence(CLK_GLOBAL_MEM_FENCE);", "mem_fence"),
        ("local int tile[4]; tile[0] = n;", "local memory tile"),
        ("typedef local int *shared; *(shared)0 = 1;", "local memory"),
        ("*out = work_group_reduce_add(n);", "work_group_reduce_add"),
        ("*out = sub_group_broadcast(n, 0);", "sub_group_broadcast"),
        ("*out = get_sub_group_local_id();", "get_sub_group_local_id"),
        ("*out = get_max_sub_group_size();", "get_max_sub_group_size"),
        ("*out = intel_sub_group_block_read((global uint *)out);", "intel_sub_group_block_read"),
        ("async_work_group_copy(out, 0, 1, 0);", "async_work_group_copy"),
        (
            "atomic_load_explicit((global atomic_int *)out, memory_order_relaxed, memory_scope_work_group);",
            "scope of a group",
        ),
        (f"struct {{ int a[2]; }} s = {{.a[1] = {L}}}; *out = s.a[1];", "get_local_id"),
        (f"*out = ((int2)(1, {L})).y;", "get_local_id"),
        (f"*out = _Generic(n, int: {L});", "get_local_id"),
        (f"*out = n ?: {L};", "get_local_id"),
        (f"*out = ({{ int a; a = {L}; }});", "get_local_id"),
        (f"*out = __builtin_choose_expr(1, {L}, 0);", "get_local_id"),
        (f"if (0) *out = {L};", "get_local_id"),
    ],
)
def test_a_dependent_kernel_names_the_construct_and_its_line(body, named):
    kernel = read(kernel_of(body, "\n\n"), CL2)
    assert (kernel.verdict, kernel.line) == ("dependent", 4)
    assert named in kernel.reason


@pytest.mark.parametrize(
    "code",
    [
        "kernel void k(local int *unused) {}",
        "typedef local float *tile; kernel void k(tile t) {}",
        "kernel __attribute__((reqd_work_group_size(8, 1, 1))) void k() {}",
        "kernel __attribute__((reqd_work_group_size(8, 1, 1))) void k(); kernel void k() {}",
        f"kernel void other(global int *p) {{ *p = {L}; }} kernel void k(global int *p) {{ other(p); }}",
        kernel_of("*out = get_global_id(0);", "#define get_global_id get_local_id"),
        kernel_of("*out = sin(n);", f"float sin(float x) {{ return {L}; }}"),
        kernel_of("*out = get_global_id(0);", f"size_t get_global_id(uint axis) {{ return {L}; }}"),
        kernel_of("*out = get_lo\\\ncal_id(0);"),
    ],
)
def test_a_group_is_seen_through_signatures_calls_and_shadows(code):
    assert read(code).verdict == "dependent"


@pytest.mark.parametrize(
    ("body", "before", "options", "named"),
    [
        ("*out = vendor_lane();", "", "", "vendor_lane"),
        ("*out = lane();", "int lane(void);", "", "no body"),
        ("int lane(void); *out = lane();", "", "", "declared inside"),
        ("*out = convert_mine(1);", "int convert_mine(int);", "", "no body"),
        ("*out = lane;", "extern constant int lane;", "", "defined elsewhere"),
        ('asm volatile("mov.u32 %0, %%laneid;" : "=r"(n));', "", "", "assembly"),
        ("*out = 1;", '__asm__("nop");', "", "assembly"),
        ("*out = f(0);", 'size_t f(uint) __asm__("_Z12get_local_idj");', "", "assembly"),
        ("*out = get_global_id(0);", f"size_t _Z13get_global_idj(uint a) {{ return {L}; }}", "", "_Z13"),
        (f"*out = {L};", "size_t get_local_id(uint axis) { return 0; }", "", "its own get_local_id"),
        ("*out = 1;", "#pragma redefine_extname a b", "", "pragma"),
        ("int (^f)(void) = ^{ return 1; }; *out = f();", "", CL2, "block"),
        ("*out = f();", f"int (^const f)(void) = ^{{ return (int){L}; }};", CL2, "block"),
        ("enqueue_kernel(get_default_queue(), 0, ndrange_1D(1), ^{});", "", CL2, "enqueue_kernel"),
        (
            "*out = ((int (*)(void))(size_t)n)();",
            "#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable",
            "",
            "pointer",
        ),
        ("*out = (size_t)__builtin_frame_address(0);", "", "", "__builtin_frame_address"),
        ("__opencl_atomic_store((global atomic_int *)out, 1, 0, 1);", "", CL2, "cannot be followed"),
        ("*out = 1 +;", "", "", "does not parse"),
        ("*out = 1;", '#include "absent.h"', "", "absent.h"),
        ("*out = 1;", "", "-cl-std=CLC++", "CLC++"),
        ("*out = 1;", "", "-include other.h", "may change the language"),
        ("*out = 1;", "", "-Wp,-DX", "may change the language"),
        ("*out = f(n);", f"int f(int n) {{ return n ? f(n - 1) : {G} * {S} + {L}; }}", "", "recursive"),
    ],
)
def test_what_cannot_be_followed_is_unknown(body, before, options, named):
    kernel = read(kernel_of(body, before), options)
    assert (kernel.verdict, kernel.reads_global_size) == ("unknown", True)
    assert named in kernel.reason


def test_a_header_that_was_not_put_in_is_not_trusted(tmp_path):
    (tmp_path / "a.h").write_text("#ifdef cl_vendor\n#define get_global_id get_local_id\n#endif")
    assert read(kernel_of("*out = get_global_id(0);", f'#include "{tmp_path}/a.h"')).verdict == "unknown"


@pytest.mark.parametrize(
    ("body", "before"),
    [
        (f"out[{G} * {S} + {L}] = 1;", ""),
        (f"out[{L} + ({S} * {G})] = 1;", ""),
        (f"out[n + {G} * get_enqueued_local_size(0) + 2 + {L}] = 1;", ""),
        (f"int l = {L}, start = {S} * {G}; for (long i = start + l; i < n; i += 64) out[i] = 1;", ""),
        (f"const uint g = {G}, s = {S}; uint l; l = {L}; out[(int)(g * s) + l] = 1;", ""),
        (f"int i = {G} * {S}; i += {L}; i *= 2; out[i++] = 1;", ""),
        (f"int g = {G}, s = {S}; out[n + g * s + {L}] = 1;", ""),
        (f"uint g = {G}, s = {S}; int i = n + g * s + {L}; out[i] = i;", ""),
        (f"out += {G} * {S}; out[{L}] = 1;", ""),
        (f"const global int *p = out + {G} * {S} - 1; *out = *(p + {L});", ""),
        (f"out[{G} * {S} - n + {L}] = 1;", ""),
        (f"int i = {G}; i *= {S}; i -= n; i += {L}; out[i] = 1;", ""),
        (f"int2 g = {G2}, p = g * {S2} + {L2}; out[p.x + p.y * n] = 1;", ""),
        (f"out[at({G}, {S}, {L})] = 1;", "int at(int g, int s, int l) { return g * s + l; }"),
        (f"out[{G} * {S} + lane()] = 1;", f"uint lane(void) {{ return {L}; }}"),
        (
            "out[at(0)] = at(1);",
            "int at(int a) { return get_group_id(a) * get_local_size(a) + get_local_id(a); }",
        ),
    ],
)
def test_the_idiom_is_independent_in_whole_groups(body, before):
    kernel = read(kernel_of(body, before), CL2)
    assert (kernel.verdict, kernel.needs_whole_groups) == ("independent", True)


@pytest.mark.parametrize(
    ("body", "before"),
    [
        (f"out[{G} * {S} + get_local_id(1)] = 1;", ""),
        (f"out[{G} * get_local_size(1) + {L}] = 1;", ""),
        (f"out[get_group_id(n) * {S} + {L}] = 1;", ""),
        (f"out[{G} * {S} - {L}] = 1;", ""),
        (f"out[{G} * 64 + {L}] = 1;", ""),
        (f"out[n - {G} * {S} + {L}] = 1;", ""),
        (f"uint g = {G}, s = {S}; out[g * s - 1 + {L}] = 1;", ""),
        (f"uint g = {G}, s = {S}; out += g * s - 1; out[{L}] = 1;", ""),
        (f"int g = {G}, s = {S}; *out = (n + g * s + {L}) >> 32;", ""),
        (f"out += {G} * {S}; out[{L}] = *out;", ""),
        (f"out += {G} * {S}; ((global char *)out)[{L}] = 1;", ""),
        (f"if (n) out += {G} * {S}; out[{L}] = 1;", ""),
        (f"global int *p = out + {G} * {S}; out[(p - (out + 1)) + {L}] = 1;", ""),
        (f"int a[9][9]; *out = a[{G} * {S}][{L}];", ""),
        (f"int i = {G}; i += n; i *= {S}; out[i + {L}] = 1;", ""),
        (f"int i = {G}; i *= 2; out[i * {S} + {L}] = 1;", ""),
        (f"int2 p = {G2} * {S2} + (int2)(get_local_id(1), {L}); *out = p.x;", ""),
        (f"int2 p = {G2} * {S2} + SWAP({L2}); *out = p.x;", "#define SWAP(v) (v).yx"),
        (f"int2 l = {L2}, p = {G2} * {S2} + l.xx; *out = p.y;", ""),
        (f"int2 l = {L2}; l.x = 0; *out = ({G2} * {S2} + l).x;", ""),
        (f"int2 p = {G2} * (int2)({S}, 4) + {L2}; *out = p.y;", ""),
        (f"int2 p = (int2)({G}, 1) * (int2)({S}, 1) + (int){L}; *out = p.y;", ""),
        (f"out[{G} * {S} * 2 + {L}] = 1;", ""),
        (f"out[({G} + 1) * {S} + {L}] = 1;", ""),
        (f"out[{G} * {S} + {L} + {L}] = 1;", ""),
        (f"out[{G} * {G} + {L}] = 1;", ""),
        (f"int l = {L}; out[{G} * {S} + l] = l;", ""),
        (f"int l = {L}; l++; out[{G} * {S} + l] = 1;", ""),
        (f"int l = {L}; if (n) l = 0; out[{G} * {S} + l] = 1;", ""),
        (f"int l = 0; if (n) l = {L}; out[{G} * {S} + l] = 1;", ""),
        (f"int l = {L}; l = 0; out[{G} * {S} + l] = 1;", ""),
        (f"int l = {L}; clear(&l); out[{G} * {S} + l] = 1;", "void clear(int *p) { *p = 0; }"),
        (f"int l, *p = &l; l = {L}; *p = 0; out[{G} * {S} + l] = 1;", ""),
        (f"int i = {G} * {S}; for (int j = 0; j < n; j++) i += {L}; out[i] = 1;", ""),
        (f"int i = {G} * {S}; if (n) goto end; i += {L}; end: out[i] = 1;", ""),
        (f"int i = {G} * {S}; again: i += {L}; if (n--) goto again; out[i] = 1;", ""),
        (f"switch (n) {{ int i; case 0:; i = {G} * {S}; case 1:; i += {L}; out[i] = 1; }}", ""),
        (f"static global int l; l = {L}; out[{G} * {S} + l] = 1;", ""),
        (f"int i = {G} * {S}; i += 0.5f; out[i + (int){L}] = 1;", ""),
        (f"uchar l = {L}; out[{G} * {S} + l] = 1;", ""),
        (f"out[(ushort){G} * {S} + {L}] = 1;", ""),
        (f"out[(int)((float){G} * {S} + {L})] = 1;", ""),
        (f"*out = ((uint)({G} * {S}) + (uint)n + {L}) >> 32;", ""),
        (f"out[mad24((int){G}, (int){S}, (int){L})] = 1;", ""),
        (f"out[{G} * {S} + (n ? {L} : 0)] = 1;", ""),
        (f"out[{G} * {S} + lane()] = 1;", f"uchar lane(void) {{ return {L}; }}"),
        (f"out[{G} * {S} + lane(n)] = 1;", f"int lane(int n) {{ if (n) return 0; return {L}; }}"),
        (f"out[{G} * {S} + lane(0)] = 1;", "int lane(int a) { a++; return get_local_id(a); }"),
        (f"out[{G} * {S} + keep({L}, out)] = 1;", "int keep(int l, global int *p) { *p = l; return l; }"),
    ],
)
def test_what_only_looks_like_the_idiom_is_dependent(body, before):
    assert read(kernel_of(body, before), CL2).verdict == "dependent"


@pytest.mark.parametrize(
    ("value", "reads"),
    [("get_global_id(0) + get_global_offset(0)", False)]
    + [(call, True) for call in ("get_global_size(0)", "get_global_linear_id()", "get_num_groups(0)")],
)
def test_reading_the_global_size_is_noticed_in_a_function(value, reads):
    assert (
        read(kernel_of("*out = f();", f"int f(void) {{ return {value}; }}"), CL2).reads_global_size == reads
    )


@pytest.mark.parametrize(
    ("library", "verdict"),
    [
        ("int f(void) { return get_global_id(0); }", "independent"),
        (f"static int g(void) {{ return {L}; }} int f(void) {{ return g(); }}", "dependent"),
        ("static int f(void) { return 1; }", "unknown"),
    ],
)
def test_calls_are_followed_across_the_units_of_a_linked_program(library, verdict):
    main = kernel_of("*out = f() + g();", "int f(void); static int g(void) { return 1; }")
    units = (Unit(main, ""), Unit(library, ""))
    assert read_kernels(units, None)["k"].verdict == verdict
    assert read_launch(launch_of(b"binary", units=units), NO_MACROS, None).verdict == verdict


def test_a_binary_and_a_missing_kernel_are_unknown():
    for code in (b"binary", SCALE.replace(" k(", " other(")):
        kernel = read_launch(launch_of(code), NO_MACROS, None)
        assert (kernel.verdict, kernel.parameters, kernel.reads_global_size) == ("unknown", None, True)


def test_each_variant_has_its_own_verdict():
    code = kernel_of(f"\n#if TILED\n*out = {L};\n#endif\n")
    launch = launch_of(code, variants={MacroValues({"TILED": 0}): (8,), MacroValues({"TILED": 1}): (8,)})
    assert [read_launch(launch, each, None).verdict for each in launch.variants] == [
        "independent",
        "dependent",
    ]


def test_the_idiom_is_not_trusted_where_an_int_cannot_hold_it():
    code = kernel_of(f"int start = {G} * {S}; out[start + {L}] = 1;")
    verdicts = [
        read_launch(launch_of(code, size=(size,)), NO_MACROS, None).verdict for size in (2**31, 2**32)
    ]
    assert verdicts == ["independent", "unknown"]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("int *generic_pointer = out; *generic_pointer = bit_reverse(n);", "independent"),
        ("char holds[__OPENCL_C_VERSION__ == 310 ? 1 : -1]; *out = 1;", "independent"),
        ("*out = sub_group_shuffle(n, 0);", "dependent"),
    ],
)
def test_opencl_c_3_1_is_read(body, verdict):
    assert read(kernel_of(body), "-cl-std=CL3.1").verdict == verdict


@pytest.mark.parametrize(
    ("option", "verdict"),
    [
        ("-fregister-allocation=64", "independent"),
        ("-fno-unroll-loops", "independent"),
        ("-funsigned-char", "unknown"),
    ],
)
def test_an_option_that_steers_only_the_optimiser_leaves_the_verdict(option, verdict):
    assert read(kernel_of("*out = 1;"), option).verdict == verdict
