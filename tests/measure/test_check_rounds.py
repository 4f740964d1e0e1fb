"""What a proof does not cover keeps the full check."""

import pytest

from tests.own_kernels import SCALE, launch_of
from tuner.measure.check_rounds import check_rounds
from tuner.measure.setup import Request, Setup
from tuner.model.launch import Variant
from tuner.model.sizes import Limits
from tuner.model.trial import Candidate
from tuner.search.problem import Grid

BASELINE, EIGHT = Candidate((4,)), Candidate((8,))


@pytest.mark.parametrize(
    ("fields", "edges", "batch_unit", "risky", "rounds_of_eight"),
    [
        ({"pad": True}, "pad", None, Candidate((7,)), 26),
        ({}, "non-uniform", None, Candidate(None), 26),
        ({"variants": (Variant((256,)), Variant((256,), {"N": 2}))}, "divide", None, Candidate((8,), 1), 26),
        ({}, "divide", "groups", Candidate((8,), 0, 1), 26),
        ({"rewrite": True}, "divide", None, EIGHT, 40),
        ({"rewritten_code": lambda _: SCALE}, "divide", None, EIGHT, 40),
    ],
    ids=["padding", "ragged", "macros", "modifier", "before rewrites", "rewrites"],
)
def test_a_riskier_change_and_its_baseline_get_every_round(fields, edges, batch_unit, risky, rounds_of_eight):
    request = Request(launch_of(SCALE, **fields), is_proved=True)
    setup = Setup(Grid((256,), Limits(256, (256,), edges=edges)), BASELINE, None, batch_unit=batch_unit)
    rounds = [check_rounds(request, setup, candidate) for candidate in (risky, BASELINE, EIGHT)]
    assert rounds == [40, 40, rounds_of_eight]
