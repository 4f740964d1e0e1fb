"""Entries wait beside the user's table until they are confirmed."""

import stat
from dataclasses import replace

import pytest

from tests.own_kernels import FOLDS_AWAY, int_arg, launch_of
from tests.table.samples import MALI, measured
from tuner import Table
from tuner.model.arguments import Buffer
from tuner.model.config import Config
from tuner.optimizing.pending import pending_beside
from tuner.search import Effort
from tuner.table.store import editing
from tuner.table.trials import TrialLog, append_trials, read_trials, trials_path
from tuner.tuning.run import Settings, TuningRun, tune_here


def store(path, *entries):
    with editing(path) as table:
        for entry in entries:
            table.put(MALI, entry)
    append_trials(path, [TrialLog(MALI, each.config_id, "", "", Config(None), ()) for each in entries])


def ids_in(path):
    return [entry.config_id for _, entry in Table.load(path)], [key for _, key in read_trials(path)]


def test_only_what_is_confirmed_moves_with_its_trials_and_the_rest_waits_in_private(tmp_path):
    table, good, unsure = tmp_path / "t.json", measured("good"), measured("unsure")
    with pending_beside(table) as pending:
        store(pending.path, good, unsure)
        pending.confirm(MALI, [good])
    assert (ids_in(table), ids_in(pending.path)) == ((["good"],) * 2, (["unsure"],) * 2)
    private = (pending.path.parent, pending.path, trials_path(pending.path))
    assert [stat.S_IMODE(each.stat().st_mode) for each in private] == [0o700, 0o600, 0o600]
    with pending_beside(table) as pending:
        assert [list(pending.proposed(MALI, each)) for each in ([], [unsure])] == [
            ["good"],
            ["good", "unsure"],
        ]
        pending.confirm(MALI, [unsure])
    assert not pending.path.parent.exists()


def test_a_new_entry_outdates_those_for_other_scalars_only_once_it_is_confirmed(tmp_path):
    old = [measured(name, program_keys=("aa",), scalars={1: "01"}) for name in ("k", "k_2")]
    store(table := tmp_path / "t.json", *old)
    with pending_beside(table) as pending:
        store(pending.path, new := measured("k"))
        assert (list(pending.held(MALI).values()), list(pending.proposed(MALI, [new]).values())) == (
            old,
            [new],
        )
        pending.confirm(MALI, [new])
        assert list(pending.held(MALI).values()) == [new]


def test_an_entry_under_suspicion_leaves_the_table_and_waits(tmp_path):
    store(table := tmp_path / "t.json", suspect := measured("k"))
    with pending_beside(table) as pending:
        pending.reject(MALI, baseline := measured("k", None), suspect)
        assert (pending.held(MALI), Table.load(pending.path).entries(MALI)) == (
            {"k": baseline},
            {"k": suspect},
        )


def test_trials_are_no_more_open_than_a_table_that_was_closed_later(tmp_path):
    store(table := tmp_path / "t.json", measured("a"))
    trials_path(table).chmod(0o644)
    table.chmod(0o600)
    store(table, measured("b"))
    assert stat.S_IMODE(trials_path(table).stat().st_mode) == 0o600


@pytest.mark.parametrize("rewrite", [True, False])
def test_a_waiting_rewrite_is_taken_up_only_by_a_run_that_allows_rewrites(worker, tmp_path, rewrite):
    launch = launch_of(FOLDS_AWAY, *[Buffer("float32", 61)] * 2, int_arg(0), size=(61,), rewrite=True)
    settings = Settings(Effort("rapid"))
    with pending_beside(table := tmp_path / "t.json") as pending:
        tune_here(first := TuningRun(pending.path, worker.device, [launch], settings, base=table), worker)
        later = TuningRun(
            pending.path, worker.device, [replace(launch, rewrite=rewrite)], settings, base=table
        )
    assert first.entries[0].rewrite and later.entries == first.entries * rewrite
