"""Variants whose size may not change."""

import pytest

from tests.search.fakes import DEFAULT, FakeSafety, FakeTimer, at, bowl, flat, grid, number, space
from tuner.model.config import Config
from tuner.search import Effort, search

EFFORTS = [Effort(), Effort("rapid"), Effort("exhaustive"), Effort(sampler="tpe"), Effort(sampler="random")]
TEMPTATIONS = {
    "proposals": tuple(at((16, 8), variant) for variant in range(3)),
    "similar": tuple(at((16, 4), variant) for variant in range(3)),
}
every_effort = pytest.mark.parametrize("effort", EFFORTS, ids=lambda e: f"{e.mode}-{e.sampler}")
every_pin = pytest.mark.parametrize("pin", [(2, 2), None], ids=["size", "default"])


def listing(pin):
    return grid(sizes=(pin,) if pin else ())


@every_effort
@every_pin
def test_a_pinned_size_is_the_only_one_launched(effort, pin):
    timer = FakeTimer(bowl((16, 8)))
    outcome = search(
        space(listing(pin), baseline=Config(pin), safety=FakeSafety(), **TEMPTATIONS), timer, effort
    )
    assert set(timer.log) == {Config(pin)}
    assert (outcome.winner, outcome.kept) == (Config(pin), "unproved")


@every_effort
@every_pin
def test_every_pinned_variant_competes_at_the_pin(effort, pin):
    timer = FakeTimer(lambda config: 5_000 if number(config) == 27 else 10_000)
    outcome = search(space(*[listing(pin)] * 30, baseline=Config(pin), **TEMPTATIONS), timer, effort)
    assert set(timer.log) == {at(pin, variant) for variant in range(30)}
    assert (outcome.winner, outcome.kept) == (at(pin, 27), None)


@every_effort
@every_pin
@pytest.mark.parametrize("free", [0, 1])
def test_a_free_variant_is_searched_beside_pinned_ones(effort, pin, free):
    grids = [grid((16, 8)) if variant == free else grid().pinned_to(pin) for variant in range(3)]
    timer = FakeTimer(bowl((16, 8)))
    outcome = search(space(*grids, baseline=Config(pin), **TEMPTATIONS), timer, effort)
    assert {c for c in timer.log if number(c) != free} == {at(pin, v) for v in range(3) if v != free}
    assert number(outcome.winner) == free
    assert timer.time_ns(outcome.winner) <= 11_500


@every_effort
@pytest.mark.parametrize("limits", [{"required": (8, 8)}, {"max_items": 2}], ids=["required", "too large"])
@every_pin
def test_a_variant_that_cannot_take_the_pin_is_left_out(effort, limits, pin):
    timer = FakeTimer(flat)
    search(space(listing(pin), grid(**limits).pinned_to(pin), baseline=Config(pin)), timer, effort)
    can_take_it = pin is None and "max_items" in limits
    assert set(timer.log) == ({DEFAULT, at(None, 1)} if can_take_it else {Config(pin)})
