"""How a kernel walks memory, as the reader finds it."""

import struct
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.clsource import read_pattern, reading
from tuner.model.arguments import Buffer, Image, Inputs, ScalarArg
from tuner.model.config import NO_MACROS
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.launch import Launch

FLOATS = Buffer("float32", 2**20)
IDS = "int x = get_global_id(0), y = get_global_id(1);"


def integers(*values):
    return ScalarArg(struct.pack(f"{len(values)}i", *values))


def launch_of(code, *args, global_size=(512, 256), **more):
    return Launch("k", code, "", "k", global_size, Inputs.of(*args), **more)


def plain(body, before="", n=512, **more):
    code = f"{before}\nkernel void k(global float *a, global float *out, int n) {{ {IDS} {body} }}"
    return launch_of(code, FLOATS, FLOATS, integers(n), **more)


def streams(launch, memory="a"):
    return [stream for stream in read_pattern(launch, NO_MACROS, None).streams if stream.memory == memory]


def loads(body, before="", **more):
    (stream,) = streams(plain(f"float v = 0; {body}; out[y * n + x] = v;", before, **more))
    return stream


@pytest.mark.parametrize(
    ("load", "steps"),
    [
        ("v = a[y * n + x]", (4, 2048)),
        ("v = a[x * n + y]", (2048, 4)),
        ("v = a[y]", (0, 4)),
        ("v = *(a + mad24(y, n, n - 1 - x))", (4, 2048)),
        ("v = (y * n + x)[a]", (4, 2048)),
        ("v = a[(y << 9 | x >> 1)]", (2, 2048)),
        ("v = a[clamp(y - 1, 0, n) * n + min(x + 1, n - 1)]", (4, 2048)),
        ("v = a[(int)(y * 2.0f) * n + convert_int(x * 3.0f)]", (12, 4096)),
        ("v = a[x % 100 * n + x / 100]", (2048, 0)),
        ("v = ((global float4 *)a)[y * n + x].y", (16, 8192)),
        ("v = vload4(x, a + y * n).w", (16, 2048)),
        ("v = *(global float *)((global uchar *)a + y * n + x * 8)", (8, 512)),
        ("int2 at = (int2)(y, x) + 1; v = a[at.y * n + at.s0]", (2048, 4)),
        ("int4 at = 0; at.z = x; int2 half_of = at.hi; v = a[half_of.x]", (4, 0)),
        ("int at[2] = {y, x}; v = a[at[0] + at[1] * n]", (2048, 4)),
        ("global float *p = a; p += y; p = &p[x * n]; v = *p++", (2048, 4)),
        ("v = n > 9 ? a[x] : a[y]", (4, 0)),
        ("if (n < 9) v = a[x]; else v = a[y]", (0, 4)),
        ("if (a) v = a[x]; if (a == 0) v = a[y]", (4, 0)),
        (
            "switch (n) { case 1: v = a[x]; break; case 2: case 512: v = a[y]; break; default: v = a[0]; }",
            (0, 4),
        ),
        ("v = a[get_group_id(0) * get_local_size(0) + get_local_id(0)]", (4, 0)),
        ("v = a[x * get_global_size(1) + y]", (1024, 4)),
        ("v = a[(int)out[y * n + x]]", (None, None)),
        ("v = a[(int)out[y] * n + x]", (4, None)),
        ("int i = x * n + y; if (out[y] < 0) i = 0; v = a[i]", (2048, 4)),
        ("int8 at = (int8)(x); at.s7 = y; v = a[at.s6 * n + at.s7]", (2048, 4)),
        ("v = a[y / 16 * n + x / 4]", (1, 0)),
        ("v = a[(int)out[0] + y * n + x]", (4, 2048)),
    ],
)
def test_the_step_along_each_axis_is_found_however_the_address_is_written(load, steps):
    assert loads(load).steps == steps


@settings(max_examples=20)
@given(st.lists(st.integers(-300, 300), min_size=3, max_size=3), st.integers(1, 5000), st.integers(1, 7))
def test_any_linear_address_gives_its_factors_and_any_counted_loop_its_rounds(factors, end, stride):
    address = " + ".join(f"{factor} * (int)get_global_id({axis})" for axis, factor in enumerate(factors))
    loop = f"for (int i = 0; i < n; i += {stride}) v += a[{address} + i]"
    stream = loads(loop, n=end, global_size=(64, 3, 20))
    assert stream.steps == tuple(4 * abs(factor) for factor in factors)
    assert stream.count == len(range(0, end, stride))


@pytest.mark.parametrize(
    ("loop", "count"),
    [
        ("for (int i = n; i >= 0; --i) v += a[i]", 513),
        ("int i = 0; for (; i < n;) v += a[i++]", 512),
        ("int i = 0; while (i != n && y < n) v += a[i++]", 512),
        ("int i = n; while (i--) v += a[i]", 512),
        ("int i = 0; do v += a[i]; while (++i < n)", 512),
        ("for (global float *p = a; p < a + n; p++) v += *p", 512),
        ("for (int i = 0; i < n; i++) for (int j = 0; j < 20; j++) v += a[i * n + j]", 512 * 20),
        ("int i = 0; for (; i + 5 <= n; i += 5) v += a[i]; for (; i < n; i++) v += a[i]", 102 + 2),
        ("for (int i = 0;; i++) { if (i == 3) break; v += a[i]; }", 3),
        ("for (int i = 0; i < 6; i++) { if (i % 2) continue; v += a[i]; }", 3),
        ("for (int i = 0; i < out[x]; i++) v += a[i]", 8),
        ("for (int i = 1; i < n * n; i <<= 1) v += a[i]", 18),
        ("for (int i = n * n; i > 0; i /= 2) v += a[i]", 19),
        ("int i = 0; while (1) { if (i > n) break; v += a[i++]; }", 512),
        ("for (;;) v += a[0]", 8),
    ],
)
def test_a_loop_counts_for_all_its_rounds(loop, count):
    assert loads(loop).count == count


def test_a_stencil_shares_its_window_with_both_neighbours():
    stream = loads("for (int j = -1; j < 2; j++) for (int i = -1; i < 2; i++) v += a[(y + j) * n + x + i]")
    assert (stream.run, stream.runs, stream.shared) == (12, 3, (0.67, 0.67))
    assert loads("v = a[y * n + x]").shared == (0, 0)


def test_structures_and_functions_carry_an_address():
    helpers = """
        typedef struct { global uchar *start; int row, item; } View;
        View view(global float *data, int row) { View made = { .start = (global uchar *)data, .item = 8 };
            made.row = row; made.start += get_global_id(0) * made.item; return made; }
        global uchar *at(const View *of, int y) { return of->start + y * of->row; }"""
    assert loads("View in = view(a, n); v = *(global float *)at(&in, y)", helpers).steps == (8, 512)


def test_vectors_and_structures_passed_by_value_are_read():
    code = f"""typedef struct {{ int unused; int strides[2]; }} Shape;
        kernel void k(global float *a, int2 scale, Shape shape) {{
            {IDS} a[x * shape.strides[1] + y * scale.y] = 1; }}"""
    (stream,) = streams(launch_of(code, FLOATS, integers(1, 3), integers(9, 5, 7)))
    assert (stream.is_store, stream.steps) == (True, (28, 12))


@pytest.mark.parametrize("at", ["(int2)(y, x)", "(float2)(y + 0.5f, x + 0.5f) / 512.0f"])
def test_an_image_lies_row_after_row(at):
    image = Image((512, 512), CHANNEL_ORDERS["rgba"][0], CHANNEL_TYPES["uint8", True])
    code = f"""kernel void k(read_only image2d_t a, write_only image2d_t out) {{
        {IDS} const sampler_t how = CLK_FILTER_NEAREST;
        write_imagef(out, (int2)(x, y), read_imagef(a, how, {at})); }}"""
    launch = launch_of(code, image, image)
    assert [streams(launch, name)[0].steps for name in ("a", "out")] == [(2048, 4), (4, 2048)]


@pytest.mark.parametrize("guard", ["x >= y", "x > 0 || y > 0", "x >= n / 4", "(x + y) % 2 != 1"])
def test_a_work_item_that_passes_the_guard_is_followed(guard):
    assert loads(f"if ({guard}) return; v = a[x]").steps == (4, 0)


def test_scalars_that_idle_the_grid_are_noticed():
    body = "if (x < n) out[x] = 1;"
    assert [read_pattern(plain(body, n=n), NO_MACROS, None).is_mostly_idle for n in (1, 512)] == [True, False]


def test_local_and_private_memory_are_not_counted():
    body = "local float t[16]; float mine[4]; t[get_local_id(0)] = mine[x & 3] = a[x]; out[x] = t[0];"
    pattern = read_pattern(plain(body, baseline=(16, 1)), NO_MACROS, None)
    assert [stream.memory for stream in pattern.streams] == ["a", "out"]


@pytest.mark.parametrize(
    "launch",
    [
        plain(""),
        plain("out[x] = undeclared;"),
        plain("out[x] = f(n);", "int f(int n) { return f(n) + 1; }"),
        replace(plain("out[x] = 1;"), code=b"a binary"),
        replace(plain("out[x] = 1;"), inputs=Inputs.of(FLOATS)),
        replace(plain("out[x] = 1;"), kernel="another"),
    ],
)
def test_what_cannot_be_followed_has_no_pattern(launch):
    assert read_pattern(launch, NO_MACROS, None) is None


def test_arithmetic_that_goes_wrong_leaves_the_rest_of_the_pattern():
    body = "uint h = x; for (int i = 0; i < 9; i++) h = h * 2654435761u + (h << 31); out[x] = a[h / (n - n)];"
    assert streams(plain(body), "out")[0].steps == (4, 0)


def test_a_pattern_is_recalled_only_for_the_same_scalars(empty_cache, monkeypatch):
    first = loads("v = a[x * n]", n=3)
    assert loads("v = a[x * n]", n=5).steps == (20, 0)
    monkeypatch.setattr(reading, "read_in_subprocess", None)
    assert loads("v = a[x * n]", n=3) == first
