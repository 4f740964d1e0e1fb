"""The rules that go by how a kernel walks memory."""

from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import heuristic_fit
from tuner.heuristics import Subject, cost, propose, typical_limits
from tuner.measure.landscape import read_landscapes
from tuner.model.pattern import Pattern, Stream
from tuner.model.sizes import Limits, is_legal
from tuner.model.target import parse_target

WARPS = {"t860": 4, "g71": 4, "g76": 8, "g610": 16, "g925": 16}
GPUS = ["generic", *WARPS]
RESULTS = Path(__file__).parents[2] / "results"


def stream(name, steps, count=1, is_store=False):
    return Stream(name, 2**26, is_store, steps, count, 4, 4, count, tuple(step == 0 for step in steps))


def copying(loaded, stored, count=1):
    return Pattern((stream("a", loaded, count), stream("b", stored, count, True)), 10 * count, count)


def first(target, pattern, global_size=(2048, 2048), **changes):
    target = parse_target(target)
    limits = replace(typical_limits(target), **changes)
    return propose(target, Subject("mine", global_size, pattern=pattern), limits)[0]


@pytest.mark.parametrize("target", GPUS)
def test_a_group_lies_along_the_axis_that_walks_memory(target):
    rows, columns = (first(target, copying(steps, steps)) for steps in ((4, 8192), (8192, 4)))
    assert rows.lws[0] >= 32 and rows.lws[1] <= 4
    assert columns.lws[1] >= 32 and columns.lws[0] <= 2
    assert columns.reason == "y walks a, b in order"
    assert columns.origin == ("measured" if target == "generic" else "reasoned")


@pytest.mark.parametrize("target", GPUS)
def test_a_transposition_gets_a_block(target):
    assert min(first(target, copying((4, 8192), (8192, 4))).lws) >= 4


def test_arms_midgard_size_stays_first_for_a_kernel_that_it_suits():
    light = {"max_items": 256, "max_axes": (256,) * 3}
    assert first("t860", copying((4, 8192), (4, 8192)), **light).rule == "acl-midgard-default"
    assert first("t860", copying((8192, 4), (8192, 4)), **light).rule == "mali-by-pattern"


def test_a_few_long_rows_are_spread_thinly_over_a_large_gpu():
    best = first("generic", copying((16384,), (4,), 4096), (1024,), compute_units=132)
    assert best.lws[0] <= 8
    assert best.reason.endswith(
        "in a; a loop has 4,096 rounds; 1,024 work items are few for 132 compute units"
    )


@pytest.mark.parametrize(("extent", "side"), [(1021 * 1021, 1021), (1024 * 1024, 256)])
def test_a_group_outgrows_those_measured_only_for_want_of_a_divisor(extent, side):
    wide = {"max_items": 1024, "max_axes": (1024,) * 3, "edges": "divide"}
    assert first("generic", copying((4,), (4,)), (extent,), **wide).lws == (side,)


@pytest.mark.parametrize("global_size", [(2, 1000), (100, 17), (17, 17)])
@pytest.mark.parametrize("target", ["g71", "g610"])
def test_an_awkward_shape_keeps_to_arms_advice(target, global_size):
    assert prod(first(target, copying((4, 400), (4, 400)), global_size, edges="divide").lws) <= 64


def test_the_reason_names_what_padding_would_allow():
    rows = copying((4, 8192), (4, 8192))
    assert first("generic", rows, (1021, 1024), edges="divide").reason.endswith("padding would allow 256x1")
    assert "padding" not in first("generic", rows, (1024, 1024), edges="divide").reason


@pytest.mark.parametrize("target", ["generic", "g76", "g610"])
def test_a_filter_over_an_image_gets_a_block(target):
    taps = replace(stream("a", (1, 2048), 11), width=1, run=1, shared=(0, 0.9), is_image=True)
    out = replace(stream("b", (1, 2048), is_store=True), width=1, run=1, is_image=True)
    assert min(first(target, Pattern((taps, out), 50)).lws) >= 4


@st.composite
def problems(draw):
    global_size = tuple(draw(st.lists(st.integers(1, 40) | st.integers(1, 10**6), min_size=1, max_size=3)))
    steps = st.tuples(*[st.sampled_from([None, 0, 0.5, 1, 4, 12, 100, 8192])] * len(global_size))
    pattern = draw(st.none() | st.builds(copying, steps, steps, st.sampled_from([0.5, 1, 10**9])))
    limits = Limits(
        max_items=draw(st.sampled_from([1, 7, 64, 256, 384])),
        max_axes=draw(st.tuples(*[st.sampled_from([1, 3, 256])] * 3)),
        compute_units=draw(st.integers(1, 200)),
        edges=draw(st.sampled_from(["divide", "pad", "non-uniform"])),
    )
    return Subject("mine", global_size, pattern=pattern), limits


@pytest.mark.parametrize("target", GPUS)
@settings(max_examples=40)
@given(problems())
def test_every_proposal_is_legal_and_a_reasoned_mali_one_fills_whole_warps_if_it_can(target, problem):
    subject, limits = problem
    proposals = propose(parse_target(target), subject, limits)
    assert all(is_legal(each.lws, subject.global_size, limits) for each in proposals)
    if warp := WARPS.get(target):
        small = product(*(range(1, min(extent, warp) + 1) for extent in subject.global_size))
        if any(prod(lws) % warp == 0 and is_legal(lws, subject.global_size, limits) for lws in small):
            assert [each for each in proposals if each.origin == "reasoned" and prod(each.lws) % warp] == []


@pytest.fixture(scope="module")
def recordings():
    files = (RESULTS / f"nvidia-h200-{name}.jsonl.gz" for name in ("third-party", "unseen"))
    return [each for path in files for each in read_landscapes(path)]


def test_the_prices_are_those_that_the_recordings_give(recordings):
    fitted = heuristic_fit.fit([heuristic_fit.Example.of(each) for each in recordings if each.pattern])
    assert list(fitted) == pytest.approx(list(cost.PRICES_NS), rel=0.05)


def test_a_library_left_out_of_the_fit_scores_well_and_above_the_driver(recordings):
    scores = heuristic_fit.held_out(recordings, heuristic_fit.library_of)
    for library in ("pb", "py", "other"):
        places = [at for at, each in enumerate(recordings) if heuristic_fit.library_of(each) == library]
        ours, drivers = prod(scores[at] for at in places), prod(recordings[at].score(None) for at in places)
        assert ours > max(drivers, 0.92 ** len(places))
