"""Whether a launch is shown to be free of data races, and on which scalars that rests."""

import random
import struct
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pyopencl as cl
import pytest

from tuner.clsource import read_races
from tuner.model.arguments import Buffer, Image, Inputs, MemoryArg, ScalarArg
from tuner.model.config import NO_MACROS
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.launch import Launch

INTS = Buffer("int32", 2**16)
IDS = "int x = get_global_id(0), y = get_global_id(1), i = y * get_global_size(0) + x;"


def integers(*values):
    return ScalarArg(struct.pack(f"{len(values)}i", *values))


def verdict_on(parameters, body, *args, size=(16, 8), offset=None):
    """Anything before a `$` in the body goes before the kernel."""
    before, _, body = body.rpartition("$")
    code = f"{before}\nkernel void k({parameters}) {{ {IDS} {body} }}"
    return read_races(Launch("k", code, "", "k", size, Inputs.of(*args, global_offset=offset)), NO_MACROS)


def verdict(body, n=16, m=8, **more):
    parameters = "global int *a, global const int *in, int n, int m"
    return verdict_on(parameters, body, INTS, INTS, integers(n), integers(m), **more)


@pytest.mark.parametrize(
    ("body", "scalars"),
    [
        ("a[i] += n * m", ""),
        ("if (x < n && y < m) a[i] = in[in[i]]", ""),
        ("if (in[i] > m) a[y * n + x] = 1", "n"),
        ("a[mad24(x, m, y)] = in[clamp(i - 1, 0, n)] + in[i + 1]", "m"),
        ("a[i / n + i % n * m] = 1", "nm"),
        ("vstore4(vload4(i, a) + vload4(0, in), i, a)", ""),
        ("vstore3(1, 0, a + 3 * i)", ""),
        ("((global int4 *)a)[i].yx = 1", ""),
        ("((global uchar *)a)[i] = 1", ""),
        ("a[i] = 0; for (int k = 0; k < n; k++) a[i] += in[y * n + k] * in[k * n + x]", ""),
        ("global const int *p = in; int s = 0; while (*p) s += *p++; a[i] = s", ""),
        ("for (int k = 0; k < m; k++) a[i * m + k] = k", "m"),
        ("int k = i; for (; k < 1000; k += 128) a[k]++", ""),
        ("for (global int *p = a + 4 * i; p < a + 4 * i + 4;) *p++ = 0", ""),
        ('_Pragma("unroll") for (int k = 0; k < 4; k++) { if (in[k]) break; a[4 * i + k] = 1; }', ""),
        ("int at; if (x & 1) at = i - 1; else at = i + 1; a[at] = 1", ""),
        ("if (i == 0) a[0] = 1", ""),
        ("bool is_own = true; if (!is_own || false) i = 0; a[i] = 1", ""),
        ("a[i * (int)(sizeof(float4) / sizeof(int))] = 1", ""),
        ("if (i < 64) a[i] += a[i + 64]", ""),
        ("switch (x) { case 0: a[y] = 1; break; case 1: return; default: a[8 + i] = 2; }", ""),
        ("switch (x) { case 0: switch (y) { case 0: a[0] = 1; } break; default: a[i] = 2; }", ""),
        ("int2 at = (int2)(x, y) * 2; at.x += 1; a[at.y * 32 + at.s0] = 1", ""),
        ("int t[2] = {1, 2}; float c; float s = sincos((float)x, &c); a[i] = t[x & 1] + s * c", ""),
        ("a[(get_group_id(0) * get_local_size(0) + get_local_id(0)) * 8 + y] = 1", ""),
        ("int at(int x, int y) { if (y) return 16 * y + x; return x; } $ a[at(x, y)] = 1", ""),
        ("constant int w[2] = {1, 2}; enum { STEP = 2 }; $ a[STEP * i] = w[x & 1]", ""),
        ("typedef struct { int u, v[2]; } S; $ global S *s = (global S *)a; s[i].v[1] = s[i + 1].u", ""),
        ("atomic_inc(a + i)", ""),
        ("a[(get_global_id(1) - get_global_offset(1)) * get_global_size(0) + x] = get_work_dim()", ""),
    ],
)
def test_an_ordinary_kernel_has_no_race_and_assumes_only_the_scalars_that_it_must(body, scalars):
    found = verdict(body + ";")
    assert (found.obstacle, found.scalars) == (None, {2 + "nm".index(name) for name in scalars})


@pytest.mark.parametrize(
    "body",
    [
        "a[i + 1] = a[i] + 2",
        "a[0] = i",
        "a[x + y] = x",
        "a[x] = y",
        "a[y * m + x] = 1",
        "a[in[i]] = 1",
        "a[i] = a[in[i]]",
        "a[1 + atomic_inc(a)] = i",
        "int old; do old = *a; while (atomic_cmpxchg(a, old, as_int(as_float(old) + x)) != old)",
        "vstore4(1, 0, a + 3 * i)",
        "a[i] = ((global uchar *)a)[i]",
        "a[(uchar)(i * 4)] = 1",
        "uchar at = i; at *= 4; a[at] = 1",
        "a[i << 26 >> 26] = 1",
        "a[(int)(i * 0.5f)] = 1",
        "a[(get_global_id(0) + 16 * y) * 0x10000000 / 0x10000000] = 1",
        "a[in[i] ? i : 0] = 1",
        "if (in[i]) i = 0; a[i] = 1",
        "in[i] && (i = 0); a[i] = 1",
        "int *p = &i; *p = 0; a[i] = 1",
        "int *p = &m; for (int k = 0; k < 2; k++) { a[i] = 1; *p = 0; p = &i; *p = 0; }",
        "for (int k = 0; k < 100; k++) if (k == 99) a[0] = i",
        "int at = i, next = i; for (int k = 0; k < 3; k++) { a[at] = 1; at = next; next = 0; }",
        "int k = 0; for (i = 0; k < 1;) a[i] = k++",
        "for (int k = 0; k < in[i]; k++) a[2 * i + k] = 1",
        "do { if (x) continue; return; } while (0); a[0] = i",
        "switch (x) { case 0: a[i] = 1; case 16: a[0] = y; }",
        "a[i * (sizeof(size_t) - 4)] = 1",
        "a[i * (sizeof(global int *) - 4)] = 1",
        "switch (n) { case 1 ... 99: a[0] = i; }",
        "switch (n) { case 0: do { a[i] = 1; case 16: a[0] = i; } while (0); }",
        "bool is_set = n; int2 mask = (int2)is_set; a[i * (mask.x + 1)] = 1",
        "bool is_set = n; int2 step = 1; step += is_set; a[i * step.x] = 1",
        "long wide = get_global_id(0) << 31; a[(wide >> 31) + 16 * y] = 1",
        "a[x == 0 || get_global_id(0) << 31 ? i : 0] = 1",
        "int2 at = (int2)(x, y); at = at.xx; a[at.y * 16 + at.x] = 1",
        "int2 at = (int2)(x, y); at.yx = (int2)(0, x); a[at.y * 16] = 1",
        "int2 at = (int2)(i, 0), *p = &at; int2 b = (int2)(i, 0); a[0 * i + b.y] = p->x",
        "int2 at = (int2)(0, i); a[at.lo] = at.y",
        "union { int u, v; } both; both.u = i; both.v = 0; a[both.u] = 1",
        "global int *p = x ? a : a + 1; p[i] = 1",
        "global int *p[1] = {a}; p[0][0] = i",
        "*(global int *)(ulong)a = i",
        "((global int4 *)a)->x = i",
        "fract(1.5f * x, (global float *)a)",
        "again: a[i] = 1; if (i) { i = 0; goto again; }",
        "void put(global int a[], int i) { a[i / 2] = i; } $ put(a, i)",
        "\n#ifdef cl_arm_printf\ni = 0;\n#endif\na[i] = 1",
        "#define O __attribute__((overloadable))\nO int f(uint i) { return i; } O int f(int i) { return 0; }"
        "$ a[f(i)] = 1",
    ],
)
def test_a_race_is_never_passed(body):
    assert verdict(body + ";").obstacle


def test_the_reason_names_the_buffer():
    assert "a part of a that another" in verdict("a[x] = y;").obstacle
    assert "it writes a, and" in verdict("a[in[i]] = y;").obstacle


def test_the_verdict_is_for_the_launchs_size_offset_and_guards():
    guarded = "if (x >= m) return; a[y * n + x] = 1;"
    assert verdict(guarded, n=10, m=10).scalars == {2, 3} and verdict(guarded, n=10, m=11).obstacle
    assert not verdict("a[x] = 1;", size=(16, 1)).obstacle
    assert not verdict("a[min(x, 15)] = 1;", size=(16,)).obstacle
    assert verdict("a[min(x, 15)] = 1;", size=(16,), offset=(1,)).obstacle
    volume = "a[(get_global_id(2) * m + y) * n + x] = 1;"
    assert not verdict(volume, size=(16, 8, 4)).obstacle and verdict(volume, size=(16, 9, 4)).obstacle
    assert "too many" in verdict("a[i] = 1;", size=(2**16, 2**15)).obstacle


def test_a_structures_members_are_read():
    body = "typedef struct { float f; int2 size; } S; $ a[y * s.size.y + x] = s.f;"
    passed, racy = (verdict_on("global int *a, S s", body, INTS, integers(0, 0, 1, n)) for n in (16, 15))
    assert (passed.obstacle, passed.scalars) == (None, {1}) and racy.obstacle


@pytest.mark.parametrize(
    ("at", "is_free"), [("(int2)(x, y)", True), ("own", True), ("own / 2", False), ("own.xx", False)]
)
def test_an_image_may_be_written_at_the_work_items_own_coordinates(at, is_free):
    image = Image((10, 8), CHANNEL_ORDERS["rgba"][0], CHANNEL_TYPES["float32", False])
    body = f"""constant sampler_t s = CLK_ADDRESS_CLAMP; $ int2 own = (int2)(x, y);
        if (own.x < get_image_width(out)) write_imagef(out, {at}, read_imagef(in, s, own + 1).zyxw);"""
    found = verdict_on("read_only image2d_t in, write_only image2d_t out", body, image, image)
    assert (found.obstacle is None) == is_free


def test_one_buffer_given_twice_is_not_taken_for_two():
    code = f"kernel void k(global int *a, global int *b) {{ {IDS} a[i] = b[i + 1]; }}"
    launch = Launch("k", code, "", "k", (16,), Inputs.of(INTS, INTS))
    twice = replace(launch, inputs=Inputs((MemoryArg(0), MemoryArg(0)), (INTS,)))
    assert not read_races(launch, NO_MACROS).obstacle
    assert read_races(twice, NO_MACROS).obstacle == "a and b share their memory"


def random_index(rng, depth=2):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice(["x", "y", "i", "i", "t", "k", "n", "m", "v.x", "v.y", "1", "3", "-2"])
    a, b, c = (random_index(rng, depth - 1) for _ in range(3))
    return rng.choice(
        [
            *(f"({a} {operator} {b})" for operator in ("+", "+", "-", "*", "^", "&", "<", "==", "&&", "||")),
            *(f"({a} {operator} {rng.choice([2, 3, 5])})" for operator in ("/", "%", ">>", "<<")),
            f"({a} ? {b} : {c})",
            f"min({a}, {b})",
            f"(int)({rng.choice(['uchar', 'char', 'uint', 'bool'])}){a}",
            f"(int)((uint){a} % 7)",
            f"in[{a} & 15]",
        ]
    )


def random_statement(rng, depth=2, jumps=("return;",)):
    a, b = random_index(rng), random_index(rng)
    place = rng.choice([a, f"i * 4 + ({a} & 3)", "i * 4 + k", "t", "(y * n + x) * 4", "v.y * 24 + v.x * 4"])
    simple = [
        *[f"STORE({place});"] * 4,
        f"LOAD({place});",
        f"t {rng.choice(['=', '+=', '^=', '*='])} {a};",
        rng.choice(["t++;", f"v.x = {a};", "v = v.yx;", f"v += (int2)({a}, 1);", f"set(&t, {a});"]),
        f"if ({b}) {rng.choice(jumps)}",
    ]
    if depth == 0 or rng.random() < 0.4:
        return rng.choice(simple)

    def block(jumps=jumps):
        return (
            "{ " + " ".join(random_statement(rng, depth - 1, jumps) for _ in range(rng.randint(1, 2))) + " }"
        )

    in_loop = ("return;", "break;", "continue;")
    return rng.choice(
        [
            f"if ({a}) {block()} else {block()}",
            f"for (int k = 0; k < ({a} & 3); k++) {block(in_loop)}",
            f"{{ int k = 3; for (; k--;) {block(in_loop)} }}",
            f"{{ int k = 0; do {block(in_loop)} while (++k < 2); }}",
            f"switch ({a}) {{ case 0: {block()} case 1: {block()} break; default: {block()} }}",
        ]
    )


SIZE, MOST_ACCESSES = (6, 3), 256
HEAD = "void set(int *to, int value) { *to = value; }\n"
START = "int t = 4 * i, k = 0; int2 v = (int2)(x, y);"
REAL = "#define STORE(at) a[at] = 1\n#define LOAD(at) (void)(a[at] + 1)\n"
LOGGED = f"""
#define LOG(at, is_store) a[i * {MOST_ACCESSES} + ++a[i * {MOST_ACCESSES}]] = 2L * (at) + is_store
#define STORE(at) LOG(at, 1)
#define LOAD(at) LOG(at, 0)
"""


def races_when_run(queue, kernel, data, n, m, offset):
    """Each work-item lists the addresses that it would use."""
    log = np.zeros((SIZE[0] * SIZE[1] + 2, MOST_ACCESSES), np.int64)
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(queue.context, flags, hostbuf=each) for each in (log, data)]
    kernel(queue, SIZE, None, *buffers, np.int32(n), np.int32(m), global_offset=offset)
    cl.enqueue_copy(queue, log, buffers[0])
    users, written = defaultdict(set), set()
    for item, (count, *accesses) in enumerate(log.tolist()):
        for address, is_store in (divmod(each, 2) for each in accesses[:count]):
            users[address].add(item)
            written |= {address} if is_store else set()
    return any(len(users[address]) > 1 for address in written)


@pytest.mark.parametrize("seed", range(3))
def test_no_generated_kernel_that_races_when_run_is_passed(queue, seed):
    rng = random.Random(seed)
    bodies = [START + " ".join(random_statement(rng) for _ in range(rng.randint(1, 2))) for _ in range(40)]
    kernels = "\n".join(
        f"kernel void k{at}(global long *a, global const int *in, int n, int m) {{ {IDS} {body} }}"
        for at, body in enumerate(bodies)
    )
    program = cl.Program(queue.context, LOGGED + HEAD + kernels).build("-w -cl-opt-disable")
    outcomes = []
    for at, body in enumerate(bodies):
        kernel, offset = cl.Kernel(program, f"k{at}"), (rng.randint(0, 2), 0)
        found = verdict(f"{REAL}{HEAD}${body}", n=6, m=3, size=SIZE, offset=offset)
        # A scalar that the verdict does not rest on may have any value.
        ns, ms = ([own] if place in found.scalars else [own, 0, 1] for place, own in ((2, 6), (3, 3)))
        data = [np.array(rng.choices(range(-1, top), k=16), np.int32) for top in (1, 9)]
        races = any(races_when_run(queue, kernel, *each, offset) for each in product(data, ns, ms))
        assert found.obstacle or not races, body
        outcomes.append((races, found.obstacle is None))
    assert outcomes.count((True, False)) >= 5 and outcomes.count((False, True)) >= 5
