"""When the timing of the whole program overrules the values that each won by themselves."""

from math import inf
from types import SimpleNamespace

import pytest

from tests.optimizing.fakes import program_run
from tuner.acl.workflow import is_faster
from tuner.layer.table_file import id_in_profiles
from tuner.model.device import DeviceId
from tuner.optimizing.comparison import ProgramComparison, is_clearly_slower
from tuner.optimizing.estimates import estimate
from tuner.table import Entry


@pytest.mark.parametrize(
    ("after_s", "is_overruled"),
    [
        pytest.param([0.92, 1.1, 1.03, 0.97, 1.05], False, id="a small gain drowns in noise"),
        pytest.param([1.05], False, id="one pair cannot show a small loss"),
        pytest.param([1.04, 1.05, 1.03, 1.05, 1.04], True, id="a steady loss"),
        pytest.param([1.5, 2.5], True, id="a large loss in few runs"),
    ],
)
def test_only_a_clear_loss_costs_the_new_values(after_s, is_overruled):
    assert is_clearly_slower(estimate([1.0] * len(after_s), after_s)) == is_overruled


@pytest.mark.parametrize(
    ("others_ns", "is_dropped"),
    [
        pytest.param((1000, 1000), True, id="it alone is slower"),
        pytest.param((1000, 2000), False, id="the device was busy"),
        pytest.param((10, 20), True, id="the others are too short to tell"),
    ],
)
def test_a_value_is_not_blamed_for_what_the_unchanged_layers_lost_too(others_ns, is_dropped):
    entry = Entry("depthwise", (8, 1, 1), "dwc", (64, 1, 1), time_ns=80.0, baseline_time_ns=100.0)

    def run(table, *, is_dry, digests, paired_launches):
        own_ns, rest_ns = (100, others_ns[0]) if is_dry else (160, others_ns[1])
        return program_run(device_ns={id_in_profiles(entry): own_ns, 0: rest_ns})

    program = SimpleNamespace(wall_s=1.0, run=run)
    comparison = ProgramComparison(program, [program_run()], DeviceId("device"), [entry], inf)
    comparison.measure(3)
    assert (comparison.entries["depthwise"].kept == "in-program") == is_dropped


@pytest.mark.parametrize(
    ("own_ns", "others_ns", "is_gain"),
    [
        pytest.param(60, 1000, True, id="they gained"),
        pytest.param(120, 2000, True, id="they gained on a device that became busy"),
        pytest.param(120, 1000, False, id="they lost"),
        pytest.param(0, 1060, False, id="their launches were not seen"),
    ],
)
def test_one_run_is_enough_only_if_the_changed_layers_gained(own_ns, others_ns, is_gain):
    before, after = program_run(device_ns={0: 1100}), program_run(device_ns={0: own_ns + others_ns})
    assert is_faster(before, 100, after, own_ns) == is_gain
