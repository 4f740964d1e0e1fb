"""What the reader tells of a kernel's arithmetic, and of the data that steers it."""

import pytest

from tuner.clsource import read_kernels
from tuner.clsource.dataflow.summary import UNTRACED, trace_kernel
from tuner.clsource.program import UnitReader
from tuner.model.hazards import Operation
from tuner.model.launch import Unit

HELPERS = """
typedef struct { float3 at; char kind; } Point;
void add_to(float *sum, float term) { *sum += term; }
int twice(int n) { return 2 * n; }
int first_set(global const int *flags) { if (flags[0]) return 0; return 1; }
"""
PARAMETERS = "global const float *a, global const int *b, global float *y, int n, float f"


def units(body, parameters=PARAMETERS, options=""):
    return [
        Unit(f"{HELPERS} kernel void k({parameters}) {{ const int i = get_global_id(0); {body} }}", options)
    ]


def trace(*arguments, **keywords):
    flow = trace_kernel(units(*arguments, **keywords), None, "k")
    assert flow != UNTRACED
    return flow


LOOP = "for (int k = 0; k < n; k++)"


@pytest.mark.parametrize(
    ("body", "operations"),
    [
        ("y[i] = a[i] + a[i + 1];", ""),
        ("y[i] = fma(a[i], f, fabs(a[1]));", ""),
        (f"int s = 0; {LOOP} s += b[k]; y[i] = s;", ""),
        (f"{LOOP} {{ float t = a[k]; t += 1; y[i * n + k] = t; }}", ""),
        (f"{LOOP} y[i * n + k] += 1;", ""),
        ("y[i] = (uchar)clamp(a[i], 0.0f, 255.0f) + convert_uchar_sat(a[1]) + (int)a[2];", "SPECIAL_VALUES"),
        ("y[i] = step(f, a[i]);", "SPECIAL_VALUES"),
        ("int whole = a[i]; y[i] = a[i] - whole;", "ROUND_TRIP"),
        ("vstore2(convert_float2(convert_int2(vload2(i, a))), i, y);", "ROUND_TRIP"),
        (f"float s = 0; {LOOP} s += a[k]; y[i] = s;", "SUM"),
        (f"float s = 0; {LOOP} s = fmax(s, a[k]); y[i] = s;", "SUM SPECIAL_VALUES"),
        (f"float4 s = 0; {LOOP} s.y = s.y + a[k]; y[i] = s.y;", "SUM"),
        (f"float s[2] = {{0}}; {LOOP} s[0] += a[k]; y[i] = s[0];", "SUM"),
        (f"float s = 0; {LOOP} add_to(&s, a[k]); y[i] = s;", "SUM"),
        (f"Point p = {{0}}; {LOOP} p.at += a[k]; y[i] = p.at.x;", "SUM"),
        ("float s = 0; int k = 0; do s -= a[k]; while (++k < n); y[i] = s;", "SUM"),
        (f"{LOOP} {{ float t = y[i]; t += a[k]; y[i] = t; }}", "SUM"),
        (f"{LOOP} vstore2(vload2(i, y) + a[k], i, y);", "SUM"),
        (f"{LOOP} y[i] += b[k];", "SUM"),
        (f"{LOOP} y[i] += y[i + 1 + k];", "SUM"),
        (f"{LOOP} y[i] += a[k];", "SUM_IN_MEMORY"),
        ("y[i] = native_sin(a[i]);", "APPROXIMATION"),
        ("y[i] = a[i] > 1 ? rsqrt(a[i]) : 0;", "FUNCTION"),
        ("y[i] /= f;", "DIVISION"),
        ("y[i] = a[i] * f + a[0];", "MULTIPLY_ADD"),
        ("float t = a[i] * f; y[i] = t + a[0];", "MULTIPLY_ADD"),
        ("y[i] = a[i] * f; y[i] += a[0];", "CONTRACTION"),
        ("float t = a[i] * f; if (n) t += a[0]; y[i] = t;", "CONTRACTION"),
        ("y[i] += a[0]; y[i] *= f;", ""),
        ("y[i] = (uchar)a[i] / 3;", "NARROWING"),
        ("((global ushort *)y)[i] = a[i];", "NARROWING_STORE"),
    ],
)
def test_arithmetic_that_a_compiler_may_round_in_two_ways_is_found(body, operations):
    assert {hazard.operation.name for hazard in trace(body).hazards} == set(operations.split())


def test_restrict_frees_a_sum_from_its_memory():
    flow = trace(f"{LOOP} y[i] += a[k];", PARAMETERS.replace("*y", "*restrict y"))
    assert [hazard.operation.name for hazard in flow.hazards] == ["SUM"]


@pytest.mark.parametrize(("body", "is_exposed"), [("y[i] = a[i] + f;", True), ("y[i] = a[b[i]];", False)])
def test_relaxed_options_expose_any_arithmetic_on_floats(body, is_exposed):
    assert bool(trace(body, options="-cl-fast-relaxed-math").hazards) == is_exposed


def test_a_branch_that_only_the_driver_can_settle_counts():
    flow = trace("\n#ifdef cl_vendor_fast\ny[i] = native_exp(a[i]);\n#else\ny[i] = a[i];\n#endif\n")
    assert [hazard.operation.name for hazard in flow.hazards] == ["APPROXIMATION"]


def test_the_worst_is_assumed_of_floats_that_cannot_be_followed():
    assert trace_kernel(units("again: y[i] += 1; if (n--) goto again;"), None, "k") == UNTRACED


@pytest.mark.parametrize(
    ("body", "steering", "deciding"),
    [
        ("y[i] = a[twice(i)] * twice(b[i]);", [], []),
        ("if (b[i]) { int j = i + 1; y[j] = a[j] > f ? 1 : 2; }", [], [0, 1, 4]),
        ("if (!b[i]) return; y[i] = 1;", [], [1]),
        ("y[i] = a[b[i]];", [1], []),
        ("y[i] = *(a + twice(b[i]));", [1], []),
        ("y[i] = vload2(b[i], a).x;", [1], []),
        ("y[(int)(a[i] * f)] = b[i];", [0, 4], []),
        ("int at[1]; int *p = at; *p = b[i]; y[at[0]] = 1;", [1], []),
        ("int j = 0; if (b[i]) j = 9; y[j] = 1;", [1], [1]),
        ("y[first_set(b)] = 1;", [1], [1]),
        ("if (a[i] > 0) y[b[i]] = 1;", [0, 1], [0]),
        ("for (int k = 0; k < b[i]; k++) y[i] = 1;", [1], []),
        ("for (int k = 0; ; k++) if (a[k] < 0) break;", [0], [0]),
        (f"int m = 0; {LOOP} {{ if (!b[k]) continue; y[m++] = 1; }}", [1], [1]),
        (f"{LOOP} switch (b[k]) {{ case 1: y[k] = 1; break; default: y[k] = 2; }}", [], [1]),
    ],
)
def test_data_that_steers_an_address_or_a_loop_is_told_from_data_that_only_decides(body, steering, deciding):
    uses = trace(body).uses
    assert [place for place, use in uses.items() if use.steers] == steering
    assert [place for place, use in uses.items() if use.decides] == deciding


def test_bytes_are_known_by_the_type_that_they_are_read_as():
    uses = trace(
        "*(global short *)(y + 2 * i) = *(global const float *)&a[4 * i];", "global uchar *a, global uchar *y"
    ).uses
    assert [(set(use.dtypes), use.is_read) for use in uses.values()] == [
        ({"float32"}, True),
        ({"int16"}, False),
    ]


@pytest.mark.parametrize(
    ("parameter", "body", "padding"),
    [
        ("float3", "y[i] = 1;", [0] * 12 + [1] * 4),
        ("Point", "y[i].kind = 1;", [0] * 12 + [1] * 4 + [0] + [1] * 15),
        ("float4", "y[i] = 1;", []),
        ("float3", "y[i] = 1; ((global float *)y)[4 * i + 3] = 2;", []),
    ],
)
def test_padding_is_what_the_kernel_has_no_name_for(parameter, body, padding):
    assert list(trace(body, f"global {parameter} *y").uses[0].padding) == padding


def test_data_that_an_integer_is_divided_by_stays_as_it_is():
    assert [trace(body).uses[1].steers for body in ("y[i] = 9 % (b[i] - b[0]);", "y[i] = b[i] / 9;")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("body", "made_floats"),
    [
        ("y[i] = a[i] * n;", {3}),
        ("y[i] = i + n + b[n];", set()),
        (f"{LOOP} y[i * n + k] = k;", {None}),
        ("float w = n == 3 ? 0.3f : 0.7f; y[i] = w * 1.7f + a[i];", {3}),
        ("float w = 1.0f / 3; if (i < 9) { if (n) w = a[i]; } y[i] = w * 1.7f + a[i];", {3}),
        ("const float w[] = {0.3f, 0.7f}; y[i] = w[n] * 1.7f + a[i];", {3}),
        (f"{LOOP} y[i * n + k] = (k ? a[k] : 0.3f) * 1.7f + a[i];", {None}),
        ("if (i < n) y[i] = (n ? a[i] : f) * 1.7f + (i < n ? a[i] : 0);", set()),
    ],
)
def test_integers_that_become_floats_by_themselves_are_found(body, made_floats):
    assert trace(body).made_floats == made_floats


@pytest.mark.parametrize(
    ("body", "is_ordered"),
    [
        ("atomic_inc(c);", False),
        ("if (c[i]) (void)atomic_add(c, 2); else atomic_max(c + 1, i), atomic_xchg(c + 2, 1);", False),
        ("for (int k = 0; k < 4; k++) atomic_or(c, i);", False),
        ("c[1 + atomic_inc(c)] = i;", True),
        ("if (atomic_dec(c) == 1) c[1] = i;", True),
        ("int at = ({ atomic_inc(c); }); c[1 + at] = i;", True),
        ("while (atomic_cmpxchg(c, 0, 1));", True),
        ("atomic_xchg(c, i);", True),
        ("\n#ifdef cl_vendor_lists\nc[1 + atomic_inc(c)] = i;\n#endif\n", True),
    ],
)
def test_an_atomic_that_shows_the_order_of_work_items_is_no_proof(body, is_ordered):
    kernel = read_kernels(units(body, "global int *c"), None)["k"]
    assert (kernel.verdict != "independent") == is_ordered, kernel.reason


VECTORS = "global uint4 *y, global uint *other"


@pytest.mark.parametrize(
    "body", ["y[i].x += 1;", "(y + i)->x += 1;", "global uint4 *p = y + i; p->lo.y++;", "y->s01[i] += 1;"]
)
def test_lanes_are_read_and_written_through_a_pointer(body):
    flow = trace(body, VECTORS)
    assert flow.is_confined and flow.uses[0].is_written and flow.uses[0].is_read
    assert not flow.uses[1].is_written


def test_a_lane_that_is_read_through_a_pointer_may_steer():
    assert trace("other[(y + i)->x] = 1;", VECTORS).uses[0].steers


@pytest.mark.parametrize(
    "body",
    [
        "__extension__ other[i] += 1;",
        "_Generic(i, default: other[i]) += 1;",
        "__builtin_choose_expr(1, other[i], n) += 1;",
        "__atomic_fetch_add(other, 1, 0);",
        "global uint *p = i ? other : *(global uint *global *)y; p[i]++;",
        "global uint *p = i ? other : (global uint *)(size_t)y[0].x; p[i]++;",
        "other[i] = **(global uint *global *)y;",
        "static global int step; other[i] = step;",
        "other[i] = table[i];",
    ],
)
def test_memory_that_cannot_be_followed_keeps_a_kernel_out_of_the_program(body):
    assert not confined(body)


@pytest.mark.parametrize(
    "body",
    ["other[i] = primes[i & 1];", "*(global uint *)((size_t)other + 4 * i) = 1;", "first(other)[i]++;"],
)
def test_constants_and_pointers_made_from_arguments_are_confined(body):
    assert confined(body)


def confined(body):
    code = f"""global const uint *global table; const int primes[] = {{2, 3}};
        global uint *first(global uint array[]) {{ return array; }}
        kernel void k({VECTORS}, uint n) {{ const int i = get_global_id(0); {body} }}"""
    unit = Unit(code, "-cl-std=CL2.0")
    assert not UnitReader(unit, None).parsed.error_count
    return trace_kernel([unit], None, "k").is_confined


@pytest.mark.parametrize(
    ("made", "has_floats_of_ids", "is_hazard"),
    [("i", True, False), ("i % n", True, False), ("i % 4", True, True),
     ("(uchar)i", True, True), ("n % 4", False, False)],
)  # fmt: skip
def test_a_float_of_some_bits_of_an_id_could_be_worked_out_at_one_size(made, has_floats_of_ids, is_hazard):
    code = f"kernel void k(global float *y, int n) {{ int i = get_global_id(0); y[i] += 0.3f * ({made}); }}"
    flow = trace_kernel([Unit(code, "")], None, "k")
    operations = {hazard.operation for hazard in flow.hazards}
    assert (flow.has_floats_of_ids, Operation.FLOAT_OF_ID in operations) == (has_floats_of_ids, is_hazard)
