"""Generated kernels: a hidden use of the group is always found, and a proof always holds on the driver."""

from collections import Counter

import numpy as np
import pyopencl as cl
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
def hidden(draw, uses):
    """A source in which one of `uses` is wrapped several times, some of them in headers."""
    value, before, headers = draw(st.sampled_from(uses)), PASTING, {}
    for number, place in enumerate(draw(st.lists(st.sampled_from(HIDING_PLACES), min_size=1, max_size=4))):
        text, value = (part.replace("@", f"hide{number}").replace("$", value) for part in place)
        if draw(st.booleans()):
            headers[f"{number}.h"], text = text, f'#include "{number}.h"'
        before += text + "\n"
    text = f"{before}kernel void k(global int *out, int n) {{ out[get_global_id(0)] = {value}; }}"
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
