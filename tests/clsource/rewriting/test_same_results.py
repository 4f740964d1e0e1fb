"""Every rewrite against the original, on a real driver."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.clsource.rewriting.cases import HAND_WRITTEN, Case, differing, every_rewrite, kernel, parts_of
from tuner.clsource.rewriting import Layout
from tuner.clsource.rewriting.transforms import (
    FixShape,
    FixSize,
    FoldIntegers,
    Regroup,
    Remap,
    Restrict,
    Unroll,
    combine,
)

SHAPES = [((13, 5), (4, 3), None), ((7, 1, 3), (2, 2, 2), (5, 0, 2)), ((1031,), (24,), None)]


@pytest.mark.parametrize(("number", "name"), list(enumerate(HAND_WRITTEN)))
def test_hand_written_kernels_give_the_same_bytes(queue, number, name):
    case, (extents, lws, offset) = HAND_WRITTEN[name], SHAPES[number % len(SHAPES)]
    parts = parts_of(case)
    assert (parts.for_any_item is None) == case.shares
    rewrites = every_rewrite(len(extents), lays_out=not case.shares)
    assert (
        differing(queue, case, parts, rewrites, extents, lws, offset, run_at=(5, 11, 2)[: len(extents)]) == []
    )


@pytest.mark.parametrize(
    ("layout", "extents", "lws"),
    [
        (Layout(), (1, 5), (8, 2)),
        (Layout(items=3, axis=2, is_adjacent=False), (7, 5, 3), (8, 2, 1)),
        (Layout((1, 0, 2), items=2, axis=1), (13, 1, 1), (1, 4, 1)),
    ],
)
def test_an_axis_of_one_work_item_is_guarded(queue, layout, extents, lws):
    """With a 32-bit test of that axis, Intel's CPU runtime hangs or crashes here."""
    case = Case(kernel("out[PLACE] += in[PLACE];"))
    assert (
        differing(
            queue,
            case,
            parts_of(case),
            [combine(Remap(layout)), combine(Remap(layout), FixShape())],
            extents,
            lws,
        )
        == []
    )


def test_the_comparison_sees_a_rewrite_that_skips_items(queue):
    case, transforms = HAND_WRITTEN["early returns"], combine(Remap(Layout(items=2)))
    parts = parts_of(case)
    text = replace(
        parts.for_any_item, body=parts.for_any_item.body.replace("{", "{ if (ID(0) == 6) return;", 1)
    )
    assert differing(queue, case, replace(parts, for_any_item=text), [transforms], (7, 3), (2, 2)) == [
        transforms
    ]


_AXIS = st.integers(0, 2)
_OF_THE_GRID = ["global_id", "global_size", "global_offset"]
_OF_THE_GROUP = ["group_id", "local_id", "local_size", "num_groups"]


def statements(queries, *others):
    values = st.recursive(
        st.sampled_from(["n", "m", "in[PLACE]", "out[PLACE]", "get_work_dim()", "f(in)", "g()", "G", *others])
        | st.builds("get_{}({})".format, st.sampled_from(queries), _AXIS),
        lambda inner: st.builds("((uint){} {} (uint){})".format, inner, st.sampled_from("+*^"), inner),
        max_leaves=4,
    )
    one = st.recursive(
        st.builds("out[PLACE] += {};".format, values) | st.sampled_from(["return;", "n++;"]),
        lambda inner: (
            st.builds("if ({} % 3 == 1) {{ {} }}".format, values, inner)
            | st.builds("for (int i = 0; i < 3; i++) {{ {} {} }}".format, inner, inner)
        ),
        max_leaves=3,
    )
    return st.lists(one, min_size=1, max_size=4)


_HELPERS = """#define G g()
uint g(void) { return get_global_id(0) * 3 + get_global_id(2); }
uint f(global const uint *p) { if (G & 1) return 0; return p[PLACE] + get_global_size(1); }"""


@st.composite
def launches(draw):
    axes = draw(st.integers(1, 3))

    def sides(*values):
        return draw(st.tuples(*[st.sampled_from(values)] * axes))

    order = (*draw(st.permutations(range(axes))), *range(axes, 3))
    items, axis = draw(st.sampled_from([1, 2, 3, 8])), draw(st.integers(0, axes - 1))
    layout = Layout(order, draw(st.booleans()), items, axis, draw(st.booleans()))
    others = draw(st.sets(st.sampled_from([FixShape(), FoldIntegers(), Restrict(), Unroll(2), FixSize()])))
    return (
        combine(Remap(layout), *others),
        sides(7, 1, 2, 13, 16),
        sides(2, 1, 3, 4),
        draw(st.booleans()) and sides(9, 0, 1),
        sides(11, 1, 3, 8, 17),
    )


@settings(max_examples=30)
@given(statements(_OF_THE_GRID), launches())
def test_generated_kernels_give_the_same_bytes(queue, statements, launch):
    transforms, extents, lws, offset, unseen = launch
    case = Case(kernel("\n".join(["out[PLACE] += f(in) + 1;", *statements]), _HELPERS))
    assert differing(queue, case, parts_of(case), [transforms], extents, lws, offset or None, unseen) == []


_ALL_IDS = """
for (int axis = 0; axis < (int)get_work_dim(); axis++)
    out[PLACE] = out[PLACE] * 31 + get_group_id(axis) + 17 * get_local_id(axis) + 289 * get_local_size(axis);
"""
_GROUPS = st.tuples(*[st.sampled_from([4, 1, 2, 3, 5])] * 3)


@settings(max_examples=30)
@given(statements(_OF_THE_GRID + _OF_THE_GROUP), launches(), _GROUPS, st.frozensets(_AXIS))
def test_regrouped_kernels_give_the_same_bytes(queue, statements, launch, group, groups_first):
    transforms, extents, lws, offset, unseen = launch
    case = Case(kernel("\n".join([_ALL_IDS, *statements]), _HELPERS), lws=group)
    regrouped = combine(Regroup(group[: len(extents)], groups_first), *transforms)
    assert differing(queue, case, parts_of(case), [regrouped], extents, lws, offset or None, unseen) == []


@settings(max_examples=15)
@given(
    statements([*_OF_THE_GROUP, "enqueued_local_size"], "get_local_linear_id()", "get_global_linear_id()"),
    launches(),
    _GROUPS,
)
def test_a_ragged_last_group_is_told_of_as_it_was(queue, statements, launch, group):
    if "Intel" not in queue.device.platform.vendor:
        pytest.skip("the driver has only uniform groups")
    transforms, extents, lws, offset, unseen = launch
    code = kernel("\n".join([_ALL_IDS, "out[PLACE] += get_local_linear_id();", *statements]), _HELPERS)
    case, offset = Case(code, "-cl-std=CL2.0", group), offset or None
    assert (
        differing(queue, case, parts_of(case), [transforms], extents, lws, offset, unseen, ragged=True) == []
    )


def test_oclgrind_finds_nothing_in_a_sample(need):
    command = need(shutil.which("oclgrind"), "Oclgrind"), "--data-races", sys.executable, "-W", "ignore"
    module = "tests.clsource.rewriting.cases"
    done = subprocess.run(
        [*command, "-m", module], cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    findings = [line for line in done.stderr.splitlines() if not line.endswith("warning generated.")]
    assert (done.stdout.splitlines(), findings) == (
        ["Oclgrind Simulator", *["[]"] * len(HAND_WRITTEN)],
        [],
    )
