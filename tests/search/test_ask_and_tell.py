"""The search as its caller sees it: requests that the caller answers, when and where it likes."""

from itertools import zip_longest

from tests.search.fakes import FakeTimer, bowl, space
from tuner.model.config import Config, MacroValues
from tuner.search import Effort, search
from tuner.search.evaluator import Check, Time, evaluate
from tuner.search.strategy import Search


def answered(work, timer):
    while request := work.ask():
        work.tell(evaluate(request, timer))
        yield request


def test_a_request_stands_until_it_is_answered():
    work = Search(space(), Effort())
    assert work.ask() == work.ask() == Time([Config(None)] * 2)
    work.tell([20_000, 20_000])
    assert work.ask() != Time([Config(None)] * 2)


def test_searches_that_take_turns_find_what_each_finds_alone():
    def timers():
        return [FakeTimer(bowl(best), noise=0.01) for best in ((16, 8), (2, 64))]

    searches = [Search(space(), Effort()) for _ in timers()]
    assert len(list(zip_longest(*map(answered, searches, timers())))) > 20
    assert [each.result for each in searches] == [search(space(), timer, Effort()) for timer in timers()]


def test_a_winner_is_checked_before_its_confirming_pairs():
    work = Search(space(), Effort())
    *_, check, pairs = answered(work, FakeTimer(bowl((16, 8)), noise=0.002))
    assert (check, set(pairs.configs)) == (Check(Config((16, 8))), {Config((16, 8)), Config(None)})


def test_configs_are_equal_as_a_compiler_sees_their_macros():
    macros = [{"A": 1, "B": 2}, {"B": 2, "A": 1}, {"A": "1", "B": 2}, {"A": 1.0, "B": 2}]
    assert len({Config((8,), MacroValues(each)) for each in macros}) == 2
