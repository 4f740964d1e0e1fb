"""A rewrite is built once for a context, and only if its launches will repay that."""

import pytest
from msgspec.structs import replace

from tests.layer.helpers import write_table
from tuner.table.rewrite import Rewrite

MS = 1_000_000
MARKED = Rewrite(
    (), (64,), None, 2 * MS, ("memory",), ("kernel void k(global int *x) { *x = 1; }",), build_ns=120 * MS
)
"""Each launch saves 1 ms. So four repay the load of a binary, and 120 a build."""


@pytest.fixture
def frames(lwstune, driver, spy, loader, compile_program, monkeypatch, tmp_path):
    program = compile_program("frames", loader, "-ldl")
    monkeypatch.setenv("LWSTUNE_BINARIES", str(tmp_path))
    lwstune("capture", "-o", "cap", "--", program, 1, 1, 64)

    def run(occurrences, contexts=1, count=6, size=64, rewrite=MARKED, time_ns=MS):
        evidence = {"time_ns": time_ns, "occurrences": occurrences}
        write_table(rewrite=rewrite, driver_version=driver.driver_version, **evidence)
        result = lwstune("run", "--table", "app.json", "--why", "--", program, contexts, count, size)
        return result.stdout.splitlines(), "would repay the build" in result.stderr

    return run


def test_programs_share_a_build_that_tuning_showed_to_pay_and_it_goes_with_their_context(frames):
    assert frames(occurrences=4, contexts=2) == (["111111 1 ended"] * 2, False)


def test_otherwise_it_is_built_once_the_launches_would_have_paid_for_it(frames):
    assert frames(occurrences=3) == (["000111 1 ended"], True)


@pytest.mark.parametrize(("load_ns", "later"), [(1000, "111111 1 ended"), (10**11, "000000 0 ended")])
def test_a_cached_binary_that_saves_little_is_loaded_only_if_that_costs_next_to_nothing(
    frames, load_ns, later
):
    """Each launch saves a nanosecond. The load's cost is stated, and so needs no clock."""
    slight = {"rewrite": replace(MARKED, load_ns=load_ns), "time_ns": 2 * MS - 1}
    assert frames(occurrences=6, **slight)[0] == ["000000 0 ended"]
    assert frames(occurrences=1000)[0] == ["111111 1 ended"]
    assert frames(occurrences=6, contexts=2, **slight)[0] == [later, "000000 0 ended"]


def test_a_run_at_another_size_builds_nothing(frames):
    assert frames(occurrences=1000, size=32) == (["000000 0 ended"], False)


def test_a_context_that_did_not_repay_its_build_speaks_for_the_next(frames):
    assert frames(occurrences=1000, contexts=3, count=1)[0] == ["1 1 ended", "0 0 ended", "0 0 ended"]


def test_without_a_cache_one_run_must_repay_the_whole_build(frames, monkeypatch):
    monkeypatch.setenv("LWSTUNE_BINARIES", "")
    assert [frames(occurrences)[0] for occurrences in (119, 120)] == [["000000 0 ended"], ["111111 1 ended"]]
