"""What crosses the link to the runner, and how often the host waits for it."""

import subprocess
import sys

import numpy as np
import pytest

from tests.fake_device import fake_transport
from tests.measure.helpers import EIGHT, objects_left, sent_to, setup_of, timing
from tests.own_kernels import CRASH, HANG, SCALE, failing, launch_of
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.arguments import Buffer
from tuner.model.config import Config

MIB = 2**20
SIZES = [Config((side,)) for side in (1, 2, 4, 8, 16)]


def growth(link, counter, action):
    before = getattr(link, counter)
    action()
    return getattr(link, counter) - before


def test_a_sample_and_a_batch_of_them_take_one_round_trip_and_a_check_two(fake):
    with timing(fake, launch_of(SCALE)) as evaluator:
        link = fake.link
        assert growth(link, "round_trips", lambda: evaluator.time([EIGHT])) == 1
        assert growth(link, "round_trips", lambda: evaluator.time(SIZES * 40)) == 1
        before = evaluator.spent.check_launches
        assert growth(link, "round_trips", lambda: evaluator.check(EIGHT)) == 2
        assert evaluator.spent.check_launches - before == 40


def test_preparing_a_launch_takes_a_few_round_trips_and_seeded_data_is_not_sent(fake):
    link, launch = fake.supervisor.live_context().link, launch_of(SCALE, size=(MIB,))
    assert growth(link, "round_trips", lambda: setup_of(fake, launch)) <= 6
    assert growth(link, "bytes_sent", lambda: setup_of(fake, launch)) < 4096


@pytest.mark.parametrize("in_a_file", [False, True])
def test_given_data_is_sent_once_until_it_changes(fake, tmp_path, in_a_file):
    def sent_for(seed, options=""):
        data, file = np.random.default_rng([seed, in_a_file]).bytes(MIB), tmp_path / "data"
        if not file.exists() or file.read_bytes() != data:
            file.write_bytes(data)
        buffers = Buffer("uint8", MIB, file if in_a_file else data), Buffer("float32", 256)
        launch = launch_of(SCALE, *buffers, options=options)
        return (
            growth(fake.supervisor.live_context().link, "bytes_sent", lambda: setup_of(fake, launch)) // MIB
        )

    assert [sent_for(1), sent_for(1), sent_for(1, "-DOTHER"), sent_for(2)] == [1, 0, 0, 1]


def test_the_device_holds_no_more_after_many_launches_than_after_a_few(monkeypatch):
    with Worker(transport=fake_transport(), kept_bytes=3000) as worker:
        sent, held = sent_to(worker, monkeypatch), []
        for seed in range(12):
            data = Buffer("uint8", 1024, np.random.default_rng(seed).bytes(1024))
            setup_of(worker, launch_of(SCALE, data, Buffer("float32", 256)))
            held.append(objects_left(sent))
    assert held[0] + 1 == held[1] == held[-1]


@pytest.mark.parametrize(("how", "kind"), [(HANG, "timeout"), (CRASH, "crash")])
def test_a_loss_in_the_middle_of_a_batch_is_blamed_on_its_size_alone(cpu, worker, how, kind):
    launch, losses = launch_of(failing(how, "get_local_size(0) == 4"), size=(16,), baseline=(1,)), []
    with worker.evaluator(MeasureTask(launch, timeout_s=1), lambda *loss: losses.append(loss)) as evaluator:
        results = evaluator.time(SIZES * 2)
    assert [getattr(result, "kind", None) for result in results] == [None, None, kind, None, None] * 2
    assert losses == [(SIZES[2], results[2])]


def test_measuring_loads_neither_pyopencl_nor_optuna():
    code = "import sys, tuner.measure.worker; print({'pyopencl', 'optuna'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
