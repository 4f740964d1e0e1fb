"""Generated kernels: a hidden use of the group is always found, and a proof always holds on the driver."""

from collections import Counter

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.clsource import expand, read_kernels
from tuner.model.launch import Unit

GROUP_USES = [
    "get_local_id(0)", "get_local_id(1)", "get_group_id(0)", "get_local_size(1)", "get_num_groups(0)",
    "(barrier(CLK_GLOBAL_MEM_FENCE), 1)", "JOIN(get_local, _id)(0)", "get_sub_group_id()",
    "work_group_reduce_add(1)", "(get_group_id(0) * get_local_size(0) + get_local_id(1))",
]  # fmt: skip
BLIND_USES = [
    "get_global_id(0)", "get_global_size(1)", "JOIN(get_global, _id)(1)", "popcount(n)",
    "(get_group_id(1) * get_local_size(1) + get_local_id(1))",
]  # fmt: skip
QUESTIONS = [
    "get_local_id(0)", "get_group_id(1)", "get_local_size(n)", "get_num_groups(0)", "get_local_linear_id()",
    "JOIN(get_enqueued, _local_size)(0)",
]  # fmt: skip
SHARING = [
    "(barrier(CLK_GLOBAL_MEM_FENCE), 1)", "(JOIN(work_group, _barrier)(0), 1)", "(mem_fence(0), 1)",
    "get_sub_group_local_id()", "get_max_sub_group_size()", "sub_group_broadcast(n, 0)", "work_group_any(n)",
    "intel_sub_group_shuffle(n, 0)", "*(local int *)0", "*to_local(&n)", "atomic_inc((global int *)0)",
    "*(volatile global int *)0", "never_declared(n)",
    "(atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_release, memory_scope_device), 1)",
    "_Generic(n, int: work_group_all(n))",
    "(atomic_store_explicit((global atomic_int *)0, 1, memory_order_relaxed, memory_scope_work_group), 1)",
]  # fmt: skip
PASTING = "#define JOIN(a, b) a##b\n"

# Each wraps the expression `$` and gives (text before the kernel, new expression). `@` is a fresh name.
HIDING_PLACES = [
    ("#define @ ($)", "@"),
    ("#define @(x) (x)", "@($)"),
    ("#define @_inner ($)\n#define @_join(a, b) a##b", "@_join(@, _inner)"),
    ("int @(int n) { return $; }", "@(n)"),
    ("static inline void @(int n, int *to) { if (n == 77777) *to = $; }", "({ int r = 0; @(n, &r); r; })"),
    ("int @(int n) { switch (n) { case 123456: return $; } return 0; }", "@(n)"),
    ("int @(int n) { int sum = 0; while (n-- > 99999) sum += $; return sum; }", "@(n)"),
    ("int @(int n) { struct { int a, b[2]; } s = {.b = {0, $}}; return s.b[1]; }", "@(n)"),
    ("int @(int); int @_outer(int n) { return @(n); } int @(int n) { return $; }", "@_outer(n)"),
    ("#if RARE > 2\n#define @ ($)\n#else\n#define @ 0\n#endif", "@"),
    ("#if defined(__OPENCL_VERSION__)\n#define @ ($)\n#else\n#define @ 0\n#endif", "@"),
    ("", "(n == -31337 ? $ : 0)"),
    ("", "((int4)(0, 1, (int)($), 3)).z"),
]


@st.composite
def hidden(draw, uses, first=""):
    """A source in which one of `uses` is wrapped several times, some of them in headers."""
    value, before, headers = draw(st.sampled_from(uses)), PASTING, {}
    for number, place in enumerate(draw(st.lists(st.sampled_from(HIDING_PLACES), min_size=1, max_size=4))):
        text, value = (part.replace("@", f"hide{number}").replace("$", value) for part in place)
        if draw(st.booleans()):
            headers[f"{number}.h"], text = text, f'#include "{number}.h"'
        before += text + "\n"
    text = f"{before}kernel void k(global int *out, int n) {{ {first}out[get_global_id(0)] = {value}; }}"
    return Unit(expand(text, in_memory=headers).code, "-cl-std=CL2.0 -DRARE=3")


@settings(max_examples=120)
@given(unit=hidden(GROUP_USES))
def test_a_hidden_use_of_the_group_is_always_found(unit):
    assert read_kernels([unit], None)["k"].verdict != "independent"


@settings(max_examples=30)
@given(st.data())
def test_with_a_driver_the_same_hiding_places_leave_no_doubt(driver, data):
    for uses, verdict in ((GROUP_USES, "dependent"), (BLIND_USES, "independent")):
        assert read_kernels([data.draw(hidden(uses))], driver)["k"].verdict == verdict


@settings(max_examples=120)
@given(st.data())
def test_a_kernel_with_hidden_sharing_is_never_regroupable(driver, data):
    unit = data.draw(hidden(SHARING, "out += get_group_id(0);"))
    assert not read_kernels([unit], data.draw(st.sampled_from([None, driver])))["k"].is_regroupable


@settings(max_examples=30)
@given(unit=hidden(QUESTIONS))
def test_a_kernel_with_hidden_questions_alone_is_regroupable(driver, unit):
    kernel = read_kernels([unit], driver)["k"]
    assert (kernel.verdict, kernel.is_regroupable) == ("dependent", True)


@pytest.mark.parametrize(
    ("more", "body", "is_regroupable"),
    [
        (", local int *tile", "", True),
        (", local int *tile", "*out = *tile;", False),
        (", local int *tile", "*out = _Generic(1, int: *tile);", False),
        ("", "local int tile[4]; *out = tile[0];", False),
        ("", "typedef local int shared; shared tile; *out = tile;", False),
        ("", "atomic_inc(out);", True),
        (", volatile global int *sum", "atomic_add(sum, 2);", True),
        (", volatile global int *sum", "atomic_add(&sum[1], 2);", True),
        (", volatile global int *scratch", "*out = scratch[1];", False),
        (", volatile global int *scratch", "atomic_add(out, scratch[1]);", False),
        ("", "\n#ifdef cl_some_extension\nbarrier(0);\n#endif\n", False),
        ("", '__asm__("bar.sync 0;");', False),
    ],
)
def test_only_what_is_in_use_counts_as_sharing(more, body, is_regroupable):
    code = f"kernel void k(global int *out{more}) {{ out[get_local_id(0)] = 1; {body} }}"
    assert read_kernels([Unit(code, "")], None)["k"].is_regroupable == is_regroupable


def near_the_idiom(generator, name):
    """A kernel that computes its position from the idiom's parts, now and then with a slip."""

    def usually(right, *slips):
        return right if generator.random() < 0.92 else slips[generator.integers(len(slips))]

    def one_of(*choices):
        return choices[generator.integers(len(choices))]

    axis, lines = one_of(0, 1), []

    def passed_on(value):
        kind, variable = usually(one_of("int", "uint", "size_t", "long"), "uchar", "char"), f"v{len(lines)}"
        how = one_of("", "cast", "variable", "assigned", "function")
        if how not in ("variable", "assigned"):
            return {
                "": value,
                "cast": f"({kind})({value})",
                "function": f"{usually('same', 'clipped')}({value})",
            }[how]
        lines.append(f"{kind} {variable}{f'; {variable}' * (how == 'assigned')} = {value};")
        lines.append(usually("", f"{variable} /= 2;", f"if (n) {variable} = 1;", f"extra += {variable};"))
        return variable

    group, size, item = (
        passed_on(f"get_{part}({usually(axis, 1 - axis)})") for part in ("group_id", "local_size", "local_id")
    )
    start = passed_on(
        usually(one_of(f"{group} * {size}", f"{size} * {group}"), f"{group} * 4", f"({group} + {size})")
    )
    whole = one_of(
        f"{start} + {item}",
        f"{item} + ({start} + n)",
        f"sum({start}, {item})",
        f"{start} - n + {item}",
        f"(int)(out + {start} + {item} - out)",
    )
    value = usually(whole, f"{start} - {item}", f"({start} | {item})", f"{whole} + {item}")
    return f"""kernel void {name}(global long *out, int n) {{
        long extra = 0; {" ".join(lines)}
        out[get_global_id(1) * get_global_size(0) + get_global_id(0)] = (long)({value}) + extra;
    }}\n"""


def test_kernels_called_independent_give_one_result_at_every_size(queue, driver):
    generator = np.random.default_rng(0)
    source = """int same(int x) { return x; } int clipped(int x) { return min(x, 2); }
    long sum(long a, long b) { return a + b; }
    """ + "".join(near_the_idiom(generator, f"k{number}") for number in range(100))
    program = cl.Program(queue.context, source).build()
    result = np.empty((6, 600), np.int64)
    out = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, result.nbytes)

    def run(kernel, lws):
        kernel(queue, result.shape[::-1], lws, out, np.int32(3))
        cl.enqueue_copy(queue, result, out)
        return result.tobytes()

    outcomes = Counter()
    for name, verdict in read_kernels([Unit(source, "")], driver).items():
        kernel = cl.Kernel(program, name)
        results = {run(kernel, lws) for lws in ((1, 1), (8, 3), (75, 2))}
        outcomes[verdict.verdict, "same" if len(results) == 1 else "differs"] += 1
    print(dict(outcomes))
    assert outcomes["independent", "differs"] == 0
    # The sizes do show slips, and the proofs are not all withheld.
    assert min(outcomes["independent", "same"], outcomes["dependent", "differs"]) >= 10
