"""Which layers are tuned, and in what order. Nothing is launched."""

import pytest

from tuner.acl.replays import RunByExpectedSaving
from tuner.model.config import Config
from tuner.model.launch import Inputs, Launch, LaunchProfile
from tuner.search import Effort
from tuner.table import Entry
from tuner.table.trials import TrialLog
from tuner.tuning.pipeline import Tuned
from tuner.tuning.run import Settings


def layers(kernel, count, time_ns):
    """ACL builds the kernel with other options for each layer."""
    shape, occasions = (64,), LaunchProfile(time_ns)
    return [
        Launch(f"{kernel}{n}", "", f"-DLAYER={n}", kernel, shape, Inputs((), ()), profile=occasions)
        for n in range(count)
    ]


def kernels_in_turn(device, folder, launches, speedups):
    settings = Settings(Effort(), costliest_first=True, least_share=0.002)
    run = RunByExpectedSaving(folder / "table.json", device, launches, settings)
    run.order_by(pytest.fail)
    while job := run.next_job():
        name, kernel = job.launch.config_id, job.launch.kernel
        entry = Entry(name, None, kernel, time_ns=1.0, baseline_time_ns=speedups.get(kernel, 1.0))
        log = TrialLog(device.id, name, "", "", Config(None), ())
        run.save(Tuned(entry, log, 0, 0))
        yield kernel


@pytest.mark.parametrize(("gemm_speedup", "gemms_first"), [(1.0, 3), (1.2, 8)])
def test_a_costly_kernel_keeps_its_turn_only_while_it_gains(found, tmp_path, gemm_speedup, gemms_first):
    launches = [*layers("depthwise", 4, 3000), *layers("gemm", 8, 10_000)]
    order = list(kernels_in_turn(found.device, tmp_path, launches, {"gemm": gemm_speedup, "depthwise": 1.5}))
    assert order == ["gemm"] * gemms_first + ["depthwise"] * 4 + ["gemm"] * (8 - gemms_first)


def test_small_layers_are_passed_over_only_if_they_are_negligible_together(found, tmp_path):
    launches = [*layers("gemm", 1, 1_000_000), *layers("reshape", 30, 1000), *layers("softmax", 1, 10)]
    assert list(kernels_in_turn(found.device, tmp_path, launches, {})) == ["gemm"] + ["reshape"] * 28
