"""What the evaluator makes of times and faults, on the fake device."""

import pytest

from tests.fake_device import GPU, fake_transport, faking
from tests.measure.helpers import EIGHT, sent_to, setup_of, timing
from tests.own_kernels import SCALE, launch_of
from tuner.devices.protocol import RunBatch, Time
from tuner.measure.task import MeasureTask
from tuner.measure.worker import Worker
from tuner.model.config import Config
from tuner.model.trial import Failure
from tuner.support.errors import TunerError

FOUR, SIXTEEN = Config((4,)), Config((16,))


def scaling(**formulas):
    return launch_of(faking(SCALE, **formulas), baseline=(4,))


def test_a_sample_is_the_time_of_its_own_launch(fake):
    with timing(fake, scaling(time_ns="1000 * local_x")) as evaluator:
        assert evaluator.time([SIXTEEN, FOUR, EIGHT]) == pytest.approx([16_000, 4000, 8000], rel=0.01)


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("refuse", Failure("refused", "the driver answered INVALID_WORK_GROUP_SIZE")),
        ("lose_context", Failure("crash", "the context was lost (OUT_OF_RESOURCES)")),
        ("crash", Failure("crash", "it crashed the worker (Killed)")),
        ("hang", Failure("timeout", "it hung, or ran past its deadline (see --timeout)")),
    ],
)
def test_a_fault_costs_one_config_and_only_a_refusal_spares_the_runner(fake, fault, failure):
    losses, is_fatal = [], fault != "refuse"
    task = MeasureTask(scaling(**{fault: "local_x == 16"}))
    with fake.evaluator(task, lambda *loss: losses.append(loss)) as evaluator:
        link = fake.link
        before, failed, after, again = evaluator.time([EIGHT, SIXTEEN] * 2)
        assert (failed, again, min(before, after) > 0) == (failure, failure, True)
        assert (losses, fake.link is not link) == ([(SIXTEEN, failure)] * is_fatal, is_fatal)
        assert (evaluator.check(SIXTEEN), evaluator.check(EIGHT)) == (failure, None)


def test_launches_are_counted_across_runners(fake):
    with timing(fake, scaling(crash="local_x == 16")) as evaluator:
        assert evaluator.spent.launches == 1
        evaluator.time([EIGHT, SIXTEEN, EIGHT])
        # Three samples, and the baseline once in each runner.
        assert evaluator.spent.launches == 5


@pytest.mark.parametrize(("timeout_s", "is_late"), [(None, True), (60, False)])
def test_the_deadline_follows_the_baseline_unless_one_is_given(fake, timeout_s, is_late):
    with timing(fake, scaling(time_ns="1e10 if local_x == 8 else 1e6"), timeout_s=timeout_s) as evaluator:
        assert isinstance(evaluator.time([EIGHT])[0], Failure) == is_late


@pytest.mark.parametrize(
    ("time_ns", "check_s", "rounds"), [(1e6, 2, 40), (1e8, 2, 20), (1e6, 0, 5), (3e8, 2, 2)]
)
def test_a_slow_kernels_check_has_fewer_rounds(fake, monkeypatch, time_ns, check_s, rounds):
    monkeypatch.setattr("tuner.measure.checks.CHECK_SECONDS", check_s)
    with timing(fake, scaling(time_ns=f"{time_ns} * (1.02 if local_x == 8 else 1)")) as evaluator:
        before = evaluator.spent.check_launches
        assert evaluator.check(EIGHT) is None
        assert evaluator.spent.check_launches - before == rounds


@pytest.mark.parametrize(("names", "name"), [({}, "argument 2"), ({0: "x", 1: "y"}, "y")])
def test_an_argument_is_called_by_its_parameters_name_where_that_is_known(fake, names, name):
    launch = scaling(wrong="local_x == 8", overrun="local_x == 16")
    with timing(fake, launch, parameter_names=names) as evaluator:
        assert evaluator.check(EIGHT) == Failure("wrong", f"the output in {name} differs")
        assert evaluator.check(SIXTEEN) == Failure("wrong", f"it writes past the end of {name}")


@pytest.mark.parametrize(("factor", "is_kept"), [(0.3, True), (0.95, False), (0, False)])
def test_a_lead_in_is_kept_only_where_it_shortens_an_empty_launch(monkeypatch, factor, is_kept):
    with Worker(transport=fake_transport(factor, type=GPU)) as gpu, timing(gpu, scaling()) as evaluator:
        sent = sent_to(gpu, monkeypatch)
        evaluator.time([EIGHT])
    (timed,) = (
        each
        for batch in sent
        if isinstance(batch, RunBatch)
        for each in batch.commands
        if isinstance(each, Time)
    )
    assert (timed.ahead is not None) == is_kept


@pytest.mark.parametrize("typed_by_hand", [False, True])
def test_a_baseline_beyond_the_drivers_own_limit_is_tried(fake, typed_by_hand):
    launch = launch_of(faking(SCALE, max_items=4), baseline=(64,), check_signature=typed_by_hand)
    with timing(fake, launch) as evaluator:
        assert evaluator.time([evaluator.setup.baseline])[0] > 0


@pytest.mark.parametrize(("fault", "words"), [("crash", "large enough"), ("hang", "it hung")])
def test_a_baseline_that_costs_the_runner_is_an_error(fake, fault, words):
    with pytest.raises(TunerError, match=f"the baseline itself failed: .*{words}"):
        setup_of(fake, scaling(**{fault: True}))
