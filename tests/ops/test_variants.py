"""Every variant, at any legal local size, gives what the default does, and stays inside its buffers."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.ops import variant_cases
from tests.ops.variant_cases import assert_same
from tuner.inputs.workloads.layers import Depthwise
from tuner.model.sizes import is_legal, make_legal
from tuner.ops.dispatch import dispatcher_for

# Signed bytes lie at the same addresses as unsigned ones.
each_width = pytest.mark.parametrize("dtype", ["f32", "f16", "qasymm8"])


@each_width
def test_every_variant_that_the_device_tunes_agrees_with_its_first(found, queue, dtype):
    """Builds are slow here, so the variants of other targets run in F32 alone. Oclgrind compares the rest."""
    compared = 0
    for call in variant_cases.steps(dtype):
        first, *others = call.variants(found.device.target)
        if dtype == "f32":
            others = [variant for variant in variant_cases.variants(call) if variant != first]
        expected = variant_cases.run(queue, call, first, (4, 3, 2)) if others else None
        for variant in others:
            assert_same(variant_cases.run(queue, call, variant, (4, 3, 2)), expected, call)
            compared += 1
    assert compared


@pytest.mark.parametrize("kernel", sorted(variant_cases.kernel_names()))
@settings(max_examples=4, phases=[Phase.generate])
@given(data=st.data(), wanted=st.tuples(*[st.integers(1, 13)] * 3))
def test_any_legal_local_size_gives_the_same_result(found, queue, kernel, data, wanted):
    call = data.draw(st.sampled_from([call for call in variant_cases.steps("f32") if call.kernel == kernel]))
    variant = call.variants(found.device.target)[0]
    limits = dispatcher_for(queue).kernels.get(call, variant).limits
    lws = wanted if is_legal(wanted, variant.global_size, limits) else make_legal(wanted, wanted, limits)
    expected = variant_cases.run(queue, call, variant, (4, 3, 2))
    assert_same(variant_cases.run(queue, call, variant, lws), expected, call)


def under_oclgrind(need, tmp_path, *args):
    """The kernels that ran, and Oclgrind's reports. It exits with 0 whatever it finds."""
    log = tmp_path / "reports.txt"
    command = [need(shutil.which("oclgrind"), "Oclgrind"), "--data-races", "--uniform-writes", "--log", log]
    result = subprocess.run(
        [*command, sys.executable, "-m", "tests.ops.variant_cases", *args],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYOPENCL_NO_CACHE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    device, *kernels = result.stdout.splitlines()
    assert "Oclgrind" in device
    return set(kernels), log.read_text()


@each_width
def test_oclgrind_finds_nothing_in_any_kernel_with_a_padded_global_size(need, tmp_path, dtype):
    kernels, reports = under_oclgrind(need, tmp_path, dtype)
    assert reports == ""
    float_only = {"winograd_filter_transform"} if dtype == "qasymm8" else set()
    assert kernels == variant_cases.kernel_names() - float_only


def test_oclgrind_reports_an_output_that_is_one_element_short(need, tmp_path):
    _, reports = under_oclgrind(need, tmp_path, "f32", "1")
    assert "Invalid write" in reports


@pytest.mark.parametrize("weight", [np.inf, np.nan])
@pytest.mark.parametrize("sides", [(14, 14), (9, 7)])
def test_every_variant_multiplies_the_padding_by_a_weight_that_is_not_finite(queue, sides, weight):
    (step,) = Depthwise(input=(3, *sides), padding=1, bias=False).plan(1, "f32", "nchw").steps
    weights = np.ones((3, 3, 3), np.float32)
    weights[:, 0, 0] = weight
    x, filters, _, *rest = step.args
    step = replace(step, args=(x, replace(filters, contents=weights.tobytes()), None, *rest))
    variants = variant_cases.variants(step)
    assert any("PLANE_WIDTH" in variant.macros for variant in variants)
    for variant in variants:
        output = variant_cases.run(queue, step, variant, (4, 3, 2)).reshape(3, *sides)
        assert np.isnan(output[:, 0]).all() and np.isnan(output[:, :, 0]).all(), variant
