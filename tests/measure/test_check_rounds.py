"""What a proof does not cover keeps the full check."""

import pytest

from tests.own_kernels import SCALE, launch_of
from tuner.measure.checks import check_rounds
from tuner.measure.task import MeasureTask, Setup
from tuner.model.config import Config, MacroValues
from tuner.model.sizes import Limits
from tuner.search.grid import Grid

BASELINE, EIGHT = Config((4,)), Config((8,))


@pytest.mark.parametrize(
    ("fields", "edges", "batch_unit", "risky", "rounds_of_eight"),
    [
        ({"pad": True}, "pad", None, Config((7,)), 26),
        ({}, "non-uniform", None, Config(None), 26),
        (
            {"variants": {MacroValues(): (256,), MacroValues({"N": 2}): (256,)}},
            "divide",
            None,
            Config((8,), MacroValues({"N": 2})),
            26,
        ),
        ({}, "divide", "groups", Config((8,), batch_modifier=1), 26),
    ],
    ids=["padding", "ragged", "macros", "modifier"],
)
def test_a_riskier_change_and_its_baseline_get_every_round(fields, edges, batch_unit, risky, rounds_of_eight):
    task = MeasureTask(launch_of(SCALE, **fields), is_proved=True)
    setup = Setup(Grid((256,), Limits(256, (256,), edges=edges)), BASELINE, None, batch_unit=batch_unit)
    rounds = [check_rounds(task, setup, config) for config in (risky, BASELINE, EIGHT)]
    assert rounds == [40, 40, rounds_of_eight]
