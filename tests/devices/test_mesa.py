"""Against Mesa's Mali driver, which compiles kernels and checks launches here, but executes nothing."""

from collections import defaultdict
from contextlib import closing
from functools import cache
from itertools import product
from math import prod
from pathlib import Path

import pytest

from benchmarks import mali_tiles, mesa
from tests.clsource.rewriting.cases import HAND_WRITTEN, SCALARS, every_rewrite, parts_of
from tests.ops import variant_cases
from tuner.clsource.rewriting import KernelSource, KnownValues
from tuner.clsource.rewriting.transforms import Regroup, Remap, combine, find, transformed
from tuner.devices import protocol as wire
from tuner.heuristics import typical_limits
from tuner.inputs.launchfile.reader import read_launches
from tuner.inputs.workloads import bundled_names, open_workload
from tuner.inputs.workloads.layers import Depthwise
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.launch import Compilation
from tuner.model.options import with_macros
from tuner.model.sizes import is_legal, round_up
from tuner.model.target import Target, parse_target
from tuner.ops.plan import Tensor
from tuner.support.files import read_toml
from tuner.tuning.safety import SizeSafety
from tuner.tuning.suggesting import suggest

FAMILIES = {"t860": "midgard", "g72": "bifrost", "g52": "bifrost", "g57": "valhall", "g610": "valhall"}
DTYPES = ("f32", "f16", "qasymm8")
EXAMPLES = Path(__file__).parents[2] / "examples"
BUFFER = 3


@pytest.fixture(scope="module", autouse=True)
def unpacked(need):
    need(mesa.ROOT.exists(), "Mesa's Mali driver, which .ci/unpack-boards fetches")


@pytest.fixture
def driver(model):
    with closing(mesa.Driver(model)) as opened:
        yield opened


@cache
def workload_steps(dtype):
    # Winograd, which is all of vgg16, takes no 8-bit data.
    names = [name for name in bundled_names() if name != "vgg16" or dtype != "qasymm8"]
    workloads = (open_workload(name, dtype=dtype, layout=each) for name in names for each in ("nchw", "nhwc"))
    return [use.step for workload in workloads for use in workload.uses]


def compilation_of(step, macros):
    return Compilation(step.code, with_macros(step.options, macros))


def status_of_launch(driver, built, step, global_size, lws):
    """Nothing runs, so one small buffer can stand for every tensor."""
    driver.link.send(wire.MakeBuffer(BUFFER, 64))
    arguments = (
        wire.SetValue(built.handle, place, arg)
        if isinstance(arg, bytes)
        else wire.SetObject(built.handle, place, BUFFER if isinstance(arg, Tensor) else wire.NULL)
        for place, arg in enumerate(step.packed_args)
    )
    launch = wire.Time(wire.Enqueue(built.handle, round_up(global_size, lws), lws), None, 60_000)
    return driver.link.send(wire.RunBatch((*arguments, launch))).reply.status


@pytest.mark.parametrize("model", mesa.GPU_IDS)
def test_the_probe_finds_the_model_and_a_users_kernel_takes_the_suggested_size(model):
    with Worker(transport=mesa.transport(model)) as worker:
        device, target = worker.device, Target(FAMILIES.get(model, "fifthgen"), model)
        assert (device.kind, device.target, device.non_uniform_options) == ("gpu", target, ())
        for name, asked in product(("blur", "transpose", "update"), (target, Target(target.family))):
            path = EXAMPLES / f"{name}.toml"
            (launch,) = read_launches(path, read_toml(path), pytest.fail)
            limits, assumed = worker.built_grid(launch).limits, typical_limits(asked)
            assert assumed.max_items <= min(limits.max_items, device.max_work_group_size)
            assert all(ours <= theirs for ours, theirs in zip(assumed.max_axes, limits.max_axes, strict=True))
            assert assumed.preferred_multiple % limits.preferred_multiple == 0 or not asked.model
            for known in (None, worker):
                suggestion = suggest(SizeSafety(launch, None), asked, known)
                assert is_legal(suggestion.lws, suggestion.global_size, limits), suggestion


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("model", FAMILIES)
def test_every_pick_builds_and_takes_its_suggested_size(driver, model, dtype):
    target, uses = parse_target(model), defaultdict(list)
    # The workloads leave some kernels out.
    steps = {step.kernel: step for step in variant_cases.steps(dtype)}
    for step, asked in product([*workload_steps(dtype), *steps.values()], (target, Target(target.family))):
        suggestion = suggest(SizeSafety(step.to_launch(asked), None), asked, None)
        uses[step.kernel, compilation_of(step, suggestion.macros)].append((step, suggestion))
    assert {kernel for kernel, _ in uses} >= variant_cases.kernel_names() - {"winograd_filter_transform"}

    for (kernel, compilation), launches in uses.items():
        built = driver.build(compilation, kernel)
        assert typical_limits(target).max_items <= built.info.max_items
        for step, suggestion in launches:
            assert prod(suggestion.lws) <= driver.device.max_work_group_size
            assert not status_of_launch(driver, built, step, suggestion.global_size, suggestion.lws), (
                suggestion
            )
        if built.statistics.spills:
            assert FAMILIES[model] == "midgard", compilation.options
            assert not mali_tiles.compile_tile(driver, step, (1, 1, 1)).fits, compilation.options


@pytest.mark.parametrize("model", ["t860", "g52", "g610"])
def test_the_tiles_that_are_only_timed_build_too(driver, model):
    target = parse_target(model)
    builds = {
        (compilation_of(step, variant.macros), step.kernel)
        for _, step in mali_tiles.cases(mali_tiles.USUAL[:4])
        if step.dtype == "f32"
        for variant in step.variants(target)[1:]
    }
    assert builds
    for compilation, kernel in builds:
        assert typical_limits(target).max_items <= driver.build(compilation, kernel).info.max_items


@pytest.mark.parametrize("model", FAMILIES)
def test_rewrites_build(driver, model):
    """Each model takes another fifth of them."""
    # Midgard's compiler mostly crashes on an original that asks about an axis which is not a constant.
    cases = [each for each in HAND_WRITTEN.values() if model != "t860" or "int axis" not in each.code]
    pairs = [(case, each) for case in cases for each in every_rewrite(2, lays_out=not case.shares)]
    for case, transforms in pairs[list(FAMILIES).index(model) :: len(FAMILIES)]:
        own = case.lws[:2] if case.lws else (4, 4)
        if case.lws and find(transforms, Remap):
            transforms = combine(Regroup(own), *transforms)
        scalars = {place: value.tobytes() for place, value in SCALARS.items()}
        original = KernelSource(parts_of(case), KnownValues((64, 48), scalars, frozenset({0, 1})))
        rewritten = transformed(original, Config(own, transforms=transforms))
        assert driver.build(Compilation(rewritten.code, case.options), "k").statistics.instructions


@pytest.mark.parametrize("model", ["t860"])
def test_a_size_over_the_limit_and_a_build_that_only_claims_success_are_noticed(driver, model):
    (step,) = Depthwise(input=(32, 56, 56), padding=1).plan(1, "qasymm8", "nhwc").steps
    variant = step.variants(parse_target(model))[0]
    built = driver.build(compilation_of(step, variant.macros), step.kernel)
    status = status_of_launch(driver, built, step, variant.global_size, (16, 4, 4))
    assert status == wire.StatusCode.INVALID_WORK_GROUP_SIZE

    two_channels = compilation_of(step, step.variant((2, 1, 1)).macros)
    assert driver.link.send(wire.Build.of(BUFFER, *two_channels)).reply.status == wire.StatusCode.SUCCESS
    with pytest.raises(mesa.CompilerError, match="Unhandled ALU op"):
        driver.build(two_channels, step.kernel)
