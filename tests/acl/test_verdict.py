"""When the timing of the whole program overrules the values that each won by themselves."""

import pytest

from tuner.optimizing.estimates import estimate
from tuner.optimizing.proving import is_clearly_slower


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
