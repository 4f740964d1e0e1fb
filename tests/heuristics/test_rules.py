import subprocess
import sys
from dataclasses import replace
from itertools import product
from math import prod

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import mali_tiles
from tuner.heuristics import Subject, choose_tiles, known_tiles, propose, typical_limits
from tuner.inputs.workloads import bundled_names, open_workload
from tuner.inputs.workloads.layers import Col2im, Depthwise, Winograd
from tuner.model.sizes import Limits, is_legal
from tuner.model.target import parse_target

TARGETS = ["t860", "bifrost", "g71", "g76", "g610", "g720", "generic", "cpu"]
LIGHT_KERNEL = {"max_items": 256, "max_axes": (256,) * 3}
CALLS = [
    use.step
    for name in bundled_names()
    for layout in ("nchw", "nhwc")
    for use in open_workload(name, layout=layout).uses
]


def proposals(target, call, variant=0):
    target = parse_target(target)
    shape = Subject(call.kernel, call.variants(target)[variant].global_size, call.all_traits)
    return propose(target, shape, typical_limits(target))


def best(target, layer, dtype="f32", layout="nchw", stage=0, variant=0):
    first = proposals(target, layer.plan(1, dtype, layout).steps[stage], variant)[0]
    return first.lws, first.origin


@pytest.mark.parametrize("target", ["bifrost", "g31", "g71", "g76"])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("width", "lws"), [(112, (8, 5, 2)), (56, (8, 5, 2)), (55, (1, 5, 2)), (14, (1, 5, 2)), (13, (1, 1, 2))]
)
def test_bifrost_depthwise_goes_by_input_width(target, stride, width, lws):
    assert best(target, Depthwise(input=(32, 30, width), stride=stride, padding=1)) == (lws, "published")


def test_arms_sizes_are_not_claimed_for_another_split_of_the_work():
    layer = Depthwise(input=(32, 56, 56), padding=1)
    assert best("g71", layer, variant=1)[1] == best("g71", layer, dtype="f16")[1] == "compiled"
    assert best("g71", Col2im(output=(64, 14, 14)), variant=1)[1] == "reasoned"
    assert best("g610", layer)[1] == "compiled"


def test_bifrost_generic_path():
    layer = Depthwise(input=(32, 28, 28), filter=5, method="im2col")
    assert best("g72", layer, stage=0) == ((1, 2, 1), "published")
    assert best("g72", layer, stage=2) == ((1, 1, 1), "published")


@pytest.mark.parametrize(("width", "rows"), [(6, 8), (7, 7), (8, 8), (13, 8), (14, 7), (15, 8), (28, 8)])
def test_bifrost_col2im_goes_by_convolved_width(width, rows):
    assert best("g71", Col2im(output=(64, 9, width))) == ((1, rows, 1), "published")


@pytest.mark.parametrize("target", ["t860", "g71", "g610", "g720"])
@pytest.mark.parametrize(("channels", "lws"), [(4, (4, 4, 4)), (32, (8, 4, 2))])
def test_every_mali_tries_arms_defaults_by_kernel_type(target, channels, lws):
    (step,) = Depthwise(input=(channels, 28, 28)).plan(1, "f32", "nhwc").steps
    assert (lws, "published") in [(one.lws, one.origin) for one in proposals(target, step)]
    assert best(target, Winograd(in_channels=64, out_channels=64)) == ((4, 2, 1), "published")


def test_the_depthwise_default_is_cut_where_it_exceeds_the_device():
    (step,) = Depthwise(input=(16, 28, 28)).plan(1, "f32", "nhwc").steps
    assert proposals("g610", step)[1].lws == (16, 4, 4)
    assert proposals("g71", step)[1].rule == "acl-depthwise-default, cut to fit"


@pytest.mark.parametrize(
    ("target", "layout", "lws"),
    [
        ("g610", "nchw", (8, 8, 1)),
        ("g610", "nhwc", (16, 2, 2)),
        ("t860", "nchw", (8, 4, 1)),
        ("t860", "nhwc", (16, 2, 1)),
    ],
)
def test_a_depthwise_group_is_a_block_and_smaller_on_midgard(target, layout, lws):
    assert best(target, Depthwise(input=(64, 128, 128), padding=1), layout=layout) == (lws, "compiled")


@pytest.mark.parametrize(("family", "model"), [("bifrost", "g52"), ("valhall", "g57"), ("valhall", "g610")])
def test_a_familys_limits_hold_for_its_models(family, model):
    assert typical_limits(parse_target(family)).max_items <= typical_limits(parse_target(model)).max_items


@pytest.mark.parametrize(("width", "applies"), [(127, False), (128, True)])
def test_midgards_default_applies_only_where_it_fits(width, applies):
    target = parse_target("midgard")
    first = propose(target, Subject("mine", (width, 9)), replace(typical_limits(target), **LIGHT_KERNEL))[0]
    assert (first.lws == (128, 1)) == (first.origin == "published") == applies


@pytest.mark.parametrize(("target", "warp"), [("g71", 4), ("g52", 8), ("g76", 8), ("g77", 16), ("g925", 16)])
def test_reasoned_mali_sizes_follow_the_warp_and_arms_advice(target, warp):
    target = parse_target(target)
    found = propose(target, Subject("mine", (512, 512)), typical_limits(target))
    assert [one.lws for one in found] == [(8, 8), (64, 1), (warp, 1), None]


@pytest.mark.parametrize(("extent", "items"), [(4 * 64, 64), (4 * 64 - 1, 32), (20, 16)])
def test_a_small_launch_is_spread_over_the_compute_units(extent, items):
    target = parse_target("g610")
    assert propose(target, Subject("mine", (extent,)), typical_limits(target))[0].lws == (items,)


@pytest.mark.parametrize(
    ("target", "dtype", "stride", "tile"),
    [
        ("g71", "f32", 1, (2, 1, 1)),
        ("g71", "f32", 2, (2, 1, 1)),
        ("g71", "f32", 3, (2, 1, 1)),
        ("g71", "f32", 4, (1, 1, 1)),
        ("g71", "f16", 1, (4, 4, 1)),
        ("g71", "f16", 2, (4, 2, 1)),
        ("g71", "qasymm8_signed", 1, (4, 7, 1)),
        ("g610", "f32", 1, (4, 2, 1)),
        ("g610", "f32", 2, (4, 1, 1)),
        ("g610", "f16", 1, (4, 2, 1)),
        ("t860", "qasymm8", 1, (1, 1, 1)),
        ("g610", "qasymm8", 2, (8, 1, 1)),
    ],
)
def test_the_target_picks_the_outputs_per_work_item(target, dtype, stride, tile):
    traits = {"dtype": dtype, "stride_x": stride, "stride_y": stride}
    assert choose_tiles(parse_target(target), "depthwise_conv2d_3x3_nchw", traits)[0] == tile


def test_a_tile_that_a_stored_table_may_hold_is_still_known():
    cases = [*mali_tiles.cases([*mali_tiles.USUAL, *mali_tiles.RARE]), *mali_tiles.concatenations()]
    for (_, step), name in product(cases, ("t860", "g52", "g610")):
        known = known_tiles(step.kernel, step.all_traits)
        assert mali_tiles.released_tile(parse_target(name), step) in known


def test_a_users_kernel_never_gets_the_rule_of_a_bundled_one_of_the_same_name():
    for name in ("g71", "generic"):
        target = parse_target(name)
        same, other = (
            propose(target, Subject(kernel, (64, 196, 4)), typical_limits(target))
            for kernel in ("col2im", "x")
        )
        assert same == other


@pytest.mark.parametrize("target", TARGETS)
def test_every_bundled_kernel_has_a_rule_and_none_claims_a_mali_measurement(target):
    for call in CALLS:
        found = proposals(target, call)
        assert found[0].lws is not None
        assert target == "generic" or all(one.origin != "measured" for one in found)
        assert target != "generic" or found[0].rule == "gpu-by-kernel"


def test_gpu_groups_are_narrow_for_a_transposition_and_whole_rows_for_a_stencil():
    assert best("generic", Col2im(output=(256, 64, 64)))[0] == (1, 192, 1)
    assert best("generic", Depthwise(input=(512, 64, 64), padding=1))[0] == (32, 8, 1)


@st.composite
def problems(draw):
    global_size = tuple(draw(st.lists(st.integers(1, 40) | st.integers(1, 10**6), min_size=1, max_size=3)))
    call = draw(st.sampled_from([None, *CALLS])) if len(global_size) == 3 else None
    shape = Subject(call.kernel, global_size, call.all_traits) if call else Subject("mine", global_size)
    limits = Limits(
        max_items=draw(st.sampled_from([1, 2, 7, 64, 256, 288, 384, 8192])),
        max_axes=draw(st.tuples(*[st.sampled_from([1, 3, 64, 256, 1024])] * 3)),
        preferred_multiple=draw(st.sampled_from([1, 4, 32, 64, 128])),
        compute_units=draw(st.integers(1, 200)),
        edges=draw(st.sampled_from(["divide", "pad", "non-uniform"])),
        required=draw(st.sampled_from([None] * 9 + [(1,) * len(global_size)])),
    )
    return shape, limits


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=150)
@given(problems())
def test_proposals_are_always_legal_and_distinct(target, problem):
    shape, limits = problem
    sizes = [one.lws for one in propose(parse_target(target), shape, limits)]
    assert len(set(sizes)) == len(sizes) > 0
    assert all(is_legal(lws, shape.global_size, limits) for lws in sizes)
    assert all(prod(lws) <= prod(shape.global_size) for lws in sizes if lws)


def test_the_heuristics_need_neither_numpy_nor_pyopencl():
    check = "import sys, tuner.heuristics; assert not {'numpy', 'pyopencl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
