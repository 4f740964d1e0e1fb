"""Runs a kernel under many rewrites against the original. Also a script, to run a sample under Oclgrind."""

from dataclasses import dataclass, field
from functools import cache
from itertools import permutations
from math import prod

import numpy as np
import pyopencl as cl

from tuner.clsource.rewriting import KernelSource, KnownValues, Layout
from tuner.clsource.rewriting.cutting import cut
from tuner.clsource.rewriting.transforms import (
    FixShape,
    FixSize,
    FoldIntegers,
    Regroup,
    Remap,
    Restrict,
    Unroll,
    combine,
    find,
    transformed,
)
from tuner.model.config import Config
from tuner.model.grid_formula import extents_argument
from tuner.model.launch import Unit
from tuner.model.sizes import round_up

SIGNATURE = "global const uint *in, global uint *out, int n, ushort m"
SCALARS = {2: np.int32(-7), 3: np.uint16(40000)}
PLACE = """
#define ID(axis) (get_global_id(axis) - get_global_offset(axis))
#define PLACE (ID(0) + get_global_size(0) * (ID(1) + get_global_size(1) * ID(2)))
"""


def kernel(body, before=""):
    return f"{PLACE}{before}\nkernel void k({SIGNATURE})\n{{\n{body}\n}}\n"


@dataclass(frozen=True)
class Case:
    code: str
    options: str = ""
    lws: tuple | None = None
    """For a kernel that looks at its group. The global size is then a multiple of it."""
    image: bool = field(default=False, kw_only=True)
    shares: bool = field(default=False, kw_only=True)
    """Its work items must stay in their groups."""


HAND_WRITTEN = {
    "early returns": Case(
        kernel(
            "if (in[PLACE] % 3 == 0) return;\nout[PLACE] += n;\nif (ID(1) & 1) { return; }\nout[PLACE] ^= m;"
        )
    ),
    "functions that read the ids": Case(
        kernel(
            "out[place()] = VIA_MACRO(in) + later(2) + unaware(n);",
            """size_t place(void) { return PLACE; }
            uint later(int);
            uint unaware(int x) { return 3 * x; }
            inline uint read_it(global const uint *from) { return from[place()] + get_global_id(1); }
            #define VIA_MACRO(p) read_it(p)
            kernel void other(global int *x) { x[get_global_id(0)] = place(); }""",
        )
        + "uint later(int axis) { return get_global_id(axis); }"
    ),
    "every question about the grid": Case(
        kernel("""uint sum = get_work_dim();
            for (int axis = 0; axis < (int)get_work_dim(); axis++)
                sum = sum * 31 + get_global_id(axis) + 7 * get_global_size(axis) + get_global_offset(axis);
            out[PLACE] = sum;""")
    ),
    "a pragma that must come first, and a prototype": Case(
        kernel(
            "#pragma OPENCL FP_CONTRACT OFF\nfor (int i = n; i < 0; i++) out[PLACE] += in[PLACE] * m;",
            f"kernel void k({SIGNATURE});",
        )
    ),
    "the idiom": Case(
        kernel("""size_t start = get_group_id(0) * get_local_size(0);
            out[PLACE] += start + get_local_id(0);""")
    ),
    "an update in place, in loops": Case(
        kernel("""for (int i = 0; i < -n; i++) for (int j = 0; j < 3; j++) out[PLACE] += in[PLACE] * i + j;
            #pragma unroll 2
            for (int i = 0; i < 4; i++) out[PLACE] ^= i;
            while (n++ < 0) out[PLACE] += m--;""")
    ),
    "a kernel that a macro writes": Case(
        PLACE
        + f"""#define HELPER(T) T get_##T(global const T *p) {{ return p[PLACE]; }}
        #define KERNEL(name, op) kernel void name({SIGNATURE}) {{ out[PLACE] = get_uint(in) op n; }}
        HELPER(uint) HELPER(int)
        KERNEL(j, -) KERNEL(k, *)"""
    ),
    "branches, options and names like ours": Case(
        PLACE
        + """typedef uint value; // a comment with a } in it
        #if launched_id == 3
        __attribute__((vec_type_hint(uint)))
        #else
        #error not this
        #endif
        KERNEL void k(global const value *restrict in, global value out[], const int n, SHORT m) /* { */
        {
        #define item 5
            out[PLACE] = in[PLACE] * launched_id + item + m + sizeof("a string with \\t and // in it");
        }
        #undef item""",
        "-Dlaunched_id=3 -DKERNEL=__kernel -DSHORT=ushort",
    ),
    "an image": Case(
        PLACE
        + f"""constant sampler_t nearest = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
        kernel void k({SIGNATURE}, read_only image2d_t picture)
        {{ out[PLACE] = read_imageui(picture, nearest, (int2)(get_global_id(0) + n, ID(1))).y; }}""",
        image=True,
    ),
    "a tile in local memory": Case(
        kernel("""local uint tile[4];
            tile[get_local_id(0)] = in[PLACE];
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int i = 0; i < get_local_size(0); i++) out[PLACE] += tile[i] * n + get_num_groups(0);"""),
        lws=(4, 1, 1),
        shares=True,
    ),
    "global memory shared across a barrier": Case(
        kernel("""out[PLACE] = in[PLACE];
            barrier(CLK_GLOBAL_MEM_FENCE);
            uint other = out[PLACE ^ 1];
            barrier(CLK_GLOBAL_MEM_FENCE);
            out[PLACE] += other * m;"""),
        lws=(2, 1, 1),
        shares=True,
    ),
    "every question about the group": Case(
        kernel(
            """uint sum = 0;
            for (int axis = 0; axis < (int)get_work_dim(); axis++)
                sum = sum * 31 + get_group_id(axis) + 5 * asked(axis) + 7 * get_num_groups(axis);
            out[PLACE] += sum + get_global_id(0);""",
            "uint asked(int axis) { return get_local_id(axis) + 100 * get_local_size(axis); }",
        ),
        lws=(3, 2, 2),
    ),
    "as a generator writes it": Case(
        f"""kernel __attribute__((reqd_work_group_size(4, 1, 1))) void k({SIGNATURE})
        {{
            int group = get_group_id(0), item = get_local_id(0), groups = get_num_groups(0);
            int row = get_group_id(1) + get_num_groups(1) * get_group_id(2);
            out[(row * 4 + item) * groups + group] += in[group] * item + n;
        }}""",
        lws=(4, 1, 1),
    ),
}


def every_rewrite(axes, *, lays_out):
    """Each kind of step at least once, and each with and without the others."""
    full = combine(FixShape(), FoldIntegers(), Restrict(), Unroll(4), FixSize())
    rewrites = [full, combine(FoldIntegers())]
    if lays_out:
        orders = [(*order, *range(axes, 3)) for order in permutations(range(axes))]
        layouts = [Layout(), Layout(orders[-1]), Layout(is_flat=True)]
        layouts += [Layout(items=2 + axis, axis=axis, is_adjacent=axis != 0) for axis in range(axes)]
        layouts.append(Layout(orders[len(orders) // 2], is_flat=True, items=4))
        rewrites += [combine(Remap(layout), *full * (place % 2)) for place, layout in enumerate(layouts)]
    return rewrites


def parts_of(case):
    return cut([Unit(case.code, case.options)], None, "k")


def outputs(queue, case, source, extents, grid, lws, offset, *further):
    flags, rng = cl.mem_flags.COPY_HOST_PTR, np.random.default_rng(0)
    arrays = rng.integers(0, 2**32, (2, prod(extents)), np.uint32)
    args = [cl.Buffer(queue.context, flags, hostbuf=array) for array in arrays] + list(SCALARS.values())
    if case.image:
        args.append(cl.image_from_array(queue.context, rng.integers(0, 255, (5, 6, 4), np.uint8), 4))
    program = cl.Program(queue.context, source.encode(errors="surrogateescape"))
    program.build(case.options, cache_dir=False)
    cl.Kernel(program, "k")(queue, grid, lws, *args, *further, global_offset=offset)
    for array, buffer in zip(arrays, args, strict=False):
        cl.enqueue_copy(queue, array, buffer)
    return arrays


def differing(queue, case, parts, rewrites, extents, lws, offset=None, run_at=None, ragged=False):
    """`lws` is for new layouts, and need not divide anything. One with a formula runs at `run_at` instead."""
    own = case.lws[: len(extents)] if case.lws else (1,) * len(extents)
    extents = extents if ragged else round_up(extents, own)
    scalars = {place: value.tobytes() for place, value in SCALARS.items()}
    original = KernelSource(parts, KnownValues(extents, scalars, frozenset({0, 1}), has_offset=bool(offset)))
    expected = cache(lambda shape: outputs(queue, case, case.code, shape, shape, own, offset))

    def differs(transforms):
        size = lws if find(transforms, Remap) else own
        if case.lws and find(transforms, Remap):
            transforms = combine(Regroup(own), *transforms)
        rewritten = transformed(original, Config(size, transforms=transforms))
        shape, grid, further = extents, rewritten.grid, []
        if rewritten.formula:
            shape = round_up(run_at, own) if run_at else extents
            grid, further = rewritten.formula.grid(shape), [extents_argument(shape)]
        found = outputs(queue, case, rewritten.code, shape, round_up(grid, size), size, offset, *further)
        return not np.array_equal(found, expected(shape))

    return list(filter(differs, rewrites))


if __name__ == "__main__":
    simulated = cl.CommandQueue(cl.create_some_context(interactive=False))
    print(simulated.device.name)
    for each in HAND_WRITTEN.values():
        sample = every_rewrite(2, lays_out=not each.shares)[::2]
        print(differing(simulated, each, parts_of(each), sample, (7, 5), (4, 3), run_at=(11, 3)))
