"""Variants whose size may not change."""

import pytest

from tests.search.fakes import DEFAULT, FakeTimer, bowl, flat, grid, problem
from tuner.model.trial import Candidate
from tuner.search import search
from tuner.search.problem import Effort, Neighbour

EFFORTS = [Effort(), Effort("rapid"), Effort("exhaustive"), Effort(sampler="tpe"), Effort(sampler="random")]
TEMPTATIONS = {
    "proposals": tuple(Candidate((16, 8), variant) for variant in range(3)),
    "neighbours": tuple(Neighbour((64, 64), Candidate((16, 4), variant)) for variant in range(3)),
}
every_effort = pytest.mark.parametrize("effort", EFFORTS, ids=lambda e: f"{e.mode}-{e.sampler}")
every_pin = pytest.mark.parametrize("pin", [(2, 2), None], ids=["size", "default"])


def listing(pin):
    return grid(sizes=(pin,) if pin else ())


@every_effort
@every_pin
def test_a_pinned_size_is_the_only_one_launched(effort, pin):
    timer = FakeTimer(bowl((16, 8)))
    outcome = search(problem(listing(pin), baseline=Candidate(pin), **TEMPTATIONS), timer, effort)
    assert set(timer.log) == {Candidate(pin)}
    assert (outcome.winner, outcome.kept) == (Candidate(pin), "unproved")


@every_effort
@every_pin
def test_every_pinned_variant_competes_at_the_pin(effort, pin):
    timer = FakeTimer(lambda candidate: 5_000 if candidate.variant == 27 else 10_000)
    outcome = search(problem(*[listing(pin)] * 30, baseline=Candidate(pin), **TEMPTATIONS), timer, effort)
    assert set(timer.log) == {Candidate(pin, variant) for variant in range(30)}
    assert (outcome.winner, outcome.kept) == (Candidate(pin, 27), None)


@every_effort
@every_pin
@pytest.mark.parametrize("free", [0, 1])
def test_a_free_variant_is_searched_beside_pinned_ones(effort, pin, free):
    grids = [grid((16, 8)) if variant == free else grid().pinned_to(pin) for variant in range(3)]
    timer = FakeTimer(bowl((16, 8)))
    outcome = search(problem(*grids, baseline=Candidate(pin), **TEMPTATIONS), timer, effort)
    assert {c for c in timer.log if c.variant != free} == {Candidate(pin, v) for v in range(3) if v != free}
    assert outcome.winner.variant == free
    assert timer.time_ns(outcome.winner) <= 11_500


@every_effort
@pytest.mark.parametrize("limits", [{"required": (8, 8)}, {"max_items": 2}], ids=["required", "too large"])
@every_pin
def test_a_variant_that_cannot_take_the_pin_is_left_out(effort, limits, pin):
    timer = FakeTimer(flat)
    search(problem(listing(pin), grid(**limits).pinned_to(pin), baseline=Candidate(pin)), timer, effort)
    can_take_it = pin is None and "max_items" in limits
    assert set(timer.log) == ({DEFAULT, Candidate(None, 1)} if can_take_it else {Candidate(pin)})
