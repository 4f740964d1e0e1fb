import json
import random

import pytest

from tests.fake_device import fake_transport, faking
from tests.measure.helpers import EIGHT, timing
from tests.own_kernels import SCALE, launch_of, write_launch
from tuner.measure.clock import Clock, Reading
from tuner.measure.worker import Worker
from tuner.model.arguments import ArgumentUse, Buffer


def spinner(event_ns):
    """A device on which a step takes 2 ns, and whose events claim `event_ns(true duration)`."""
    jitter = random.Random(0)

    def spin(steps):
        true_ns = 5000 + 2 * steps + jitter.randrange(100)
        return Reading(10**9, 10**9 + event_ns(true_ns), true_ns + 20_000)

    return spin


def calibrated(spin, claimed_tick_ns):
    return Clock.calibrated(lambda steps, count: [spin(steps) for _ in range(count)], claimed_tick_ns)


def test_sound_event_times_are_trusted_and_not_batched():
    spin = spinner(lambda true_ns: true_ns // 32 * 32)
    clock = calibrated(spin, claimed_tick_ns=1000)
    assert (clock.note, clock.tick_ns, clock.batch_for(spin(1))) == (None, 32, 1)
    assert clock.time_ns([spin(1000)]) == pytest.approx(7000, abs=150)


@pytest.mark.parametrize(
    ("fault", "event_ns"),
    [
        ("zero", lambda _: 0),
        ("constant", lambda _: 1),
        ("constant", lambda _: 4000),
        ("reversed", lambda true_ns: -true_ns),
        ("implausible", lambda true_ns: 1000 * true_ns),
    ],
)
def test_broken_event_times_are_noticed_and_the_host_clock_is_used(fault, event_ns):
    spin = spinner(event_ns)
    clock = calibrated(spin, claimed_tick_ns=1)
    assert clock.note == f"the driver's event times are {fault}, so the host clock was used"
    assert clock.time_ns([spin(10**6)]) == pytest.approx(2_025_000, abs=150)


@pytest.mark.parametrize(("wait_ns", "batch"), [(1000, 250), (100_000, 50), (5_000_000, 2)])
def test_without_event_times_a_sample_outlasts_the_wait_but_not_by_seconds(wait_ns, batch):
    def spin(steps):
        return Reading(0, 0, wait_ns + steps)

    clock = calibrated(spin, claimed_tick_ns=1)
    assert (clock.fault, clock.batch_for(spin(1000))) == ("missing", batch)


def test_without_event_times_launches_share_a_wait_unless_each_needs_its_input_restored():
    in_place = "kernel void k(global float *x) { x[get_global_id(0)] *= 2; }"
    with Worker(transport=fake_transport(profiling_timer_resolution=0)) as worker:

        def time_ns(code, *args, **fields):
            with timing(worker, launch_of(faking(code, time_ns=5000), *args), **fields) as evaluator:
                return evaluator.time([EIGHT])[0]

        only_written = {1: ArgumentUse(frozenset(), False, steers=False, decides=False, may_be_negative=True)}
        # The fake's wait takes 20 us.
        assert time_ns(SCALE, uses=only_written) == pytest.approx(5500, rel=0.05)
        assert time_ns(in_place, Buffer("float32", 256)) == pytest.approx(25_000, rel=0.05)


def test_one_wrapped_counter_is_retried_but_a_lasting_fault_changes_the_clock():
    clock = Clock()
    assert clock.time_ns([Reading(2**32 - 5, 95, 900)]) is None
    assert (clock.time_ns([Reading(0, 100, 900)]), clock.note) == (100, None)
    assert [clock.time_ns([Reading(7, 7, 900)]) for _ in range(3)] == [None, None, 900]
    assert "zero" in clock.note


def test_a_kernel_shorter_than_the_resolution_is_batched():
    tick_ns, phase = 10_000, random.Random(1)

    def spin(steps):
        start_ns, true_ns = phase.randrange(10**9), 3000 + steps
        return Reading(*(ns // tick_ns * tick_ns for ns in (start_ns, start_ns + true_ns)), true_ns + 20_000)

    clock = calibrated(spin, tick_ns)
    batch = clock.batch_for(Reading(0, 0, 23_000))
    assert clock.note is None
    assert batch > 100
    assert clock.time_ns([spin(0) for _ in range(batch)]) == pytest.approx(3000, rel=0.25)


def test_a_real_driver_with_constant_event_times_is_timed_by_the_host(lwstune, tmp_path, need):
    rusticl = {"RUSTICL_ENABLE": "llvmpipe"}
    need("llvmpipe" in lwstune("devices", env=rusticl).stdout, "Mesa's rusticl")
    launch = write_launch(tmp_path, SCALE, size=64)
    args = ["tune", launch, "--device", "llvmpipe", "--mode", "rapid", "--json"]
    (entry,) = json.loads(lwstune(*args, env=rusticl).stdout)
    # Later releases of Mesa have a working evaluator; either way, no launch takes 1 ns.
    assert entry["time_ns"] > 100
    if entry["driver_version"].startswith("22."):
        assert any("constant, so the host clock" in note for note in entry["notes"])
