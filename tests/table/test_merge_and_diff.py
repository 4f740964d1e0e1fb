import pytest
from msgspec.structs import replace

from tests.table.samples import MALI, NEWER_MALI, NO_DEFAULTS, imported, log_for, measured, saved, table_of
from tuner import Entry, Table, TunerError
from tuner.table.diff import diff
from tuner.table.entry import EVIDENCE_FIELDS
from tuner.table.merge import merge
from tuner.table.trials import append_trials, read_trials, trials_path


@pytest.fixture
def paths(tmp_path):
    return [tmp_path / name for name in ("a.json", "b.json", "out.json")]


def test_devices_and_ids_are_joined_without_conflict(paths):
    a, b, out = paths
    saved(a, measured("both"), measured("only a"))
    saved(b, measured("both"), NEWER_MALI, measured("both", (1, 1)))
    assert merge([a, b], out).conflicts == []
    expected = table_of(measured("both"), measured("only a"), NEWER_MALI, measured("both", (1, 1)))
    assert list(Table.load(out)) == list(expected)


@pytest.mark.parametrize(
    ("better", "worse", "reason"),
    [
        (measured(speedup=1.0), imported(), "measured"),
        (measured(speedup=3.0, time_ns=1200.0), measured(lws=(2, 2)), "greater speed-up"),
    ],
)
def test_the_better_entry_wins_in_either_order(paths, better, worse, reason):
    a, b, out = paths
    for order in ([saved(a, better), saved(b, worse)], [b, a]):
        out.unlink(missing_ok=True)
        (conflict,) = merge(order, out).conflicts
        assert (conflict.kept.source, conflict.dropped.entry, conflict.reason) == (a, worse, reason)
        assert Table.load(out).get(MALI, "blur") == better


@pytest.mark.parametrize(
    "change", [{"source_hash": "new"}, {"driver_version": "2"}, {"baseline_lws": (1, 1)}]
)
def test_where_speedups_cannot_be_compared_the_later_table_wins(paths, change):
    a, b, out = paths
    later = measured(lws=(2, 2), speedup=1.1, **change)
    (conflict,) = merge([saved(a, measured(speedup=9.0)), saved(b, later)], out).conflicts
    assert conflict.reason == "named later"
    assert Table.load(out).get(MALI, "blur") == later


def test_the_same_choice_timed_twice_is_no_conflict(paths):
    a, b, out = paths
    assert merge([saved(a, measured(speedup=2.0)), saved(b, measured(speedup=2.1))], out).conflicts == []


def test_the_output_may_be_an_input(paths):
    a, b, _ = paths
    saved(a, measured("x", speedup=3.0), measured("y"))
    saved(b, measured("x", (1, 1)), measured("z"))
    assert len(merge([a, b], a).conflicts) == 1
    assert list(Table.load(a)) == list(table_of(measured("x", speedup=3.0), measured("y"), measured("z")))


def test_an_existing_output_is_updated_and_loses_no_other_entry(paths):
    a, _, out = paths
    saved(out, measured("own"), measured("retuned", speedup=5.0), measured("measured"))
    merged = merge([saved(a, measured("retuned", (1, 1)), imported("measured"))], out)
    assert (merged.untouched, len(merged.conflicts)) == (1, 2)
    expected = table_of(measured("own"), measured("retuned", (1, 1)), measured("measured"))
    assert list(Table.load(out)) == list(expected)


@pytest.mark.parametrize(("contents", "reason"), [(Table().to_json(), "no entries"), (b"{", "damaged")])
def test_empty_or_damaged_inputs_leave_the_output_alone(paths, contents, reason):
    a, _, out = paths
    a.write_bytes(contents)
    before = saved(out, measured()).read_bytes()
    with pytest.raises(TunerError, match=reason):
        merge([a], out)
    assert out.read_bytes() == before


def test_the_trials_follow_the_entries_that_won_and_are_copied_once(paths):
    a, b, out = paths
    winner, loser, other = measured(speedup=3.0), measured(lws=(2, 2)), measured("other")
    unfinished = log_for(measured("crashed"), winner=None)
    append_trials(saved(a, winner), [log_for(winner), unfinished])
    append_trials(saved(b, loser, other), [log_for(loser), log_for(other)])
    merge([a, b], out)
    assert list(read_trials(out).values()) == [log_for(winner), unfinished, log_for(other)]
    once = trials_path(out).read_bytes()
    merge([a, b, out], out)
    assert trials_path(out).read_bytes() == once


def test_diff_names_each_kind_of_change():
    same, old = measured("same"), measured("changed")
    before = table_of(same, old, measured("removed"), measured("retimed"))
    after = table_of(
        *(same, replace(old, lws=(2, 2), macros={"N": 1}), measured("retimed", speedup=2.5)),
        *(NEWER_MALI, measured("added")),
    )
    assert [(d.device, d.config_id, d.change, d.fields) for d in diff(before, after)] == [
        (MALI, "changed", "changed", ("lws", "macros")),
        (MALI, "removed", "removed", ()),
        (MALI, "retimed", "retimed", ()),
        (NEWER_MALI, "added", "added", ()),
    ]
    assert diff(after, after) == []


def test_tables_of_one_device_each_are_compared_by_id():
    (difference,) = diff(table_of(MALI, measured()), table_of(NEWER_MALI, measured(lws=(1, 1))))
    assert (difference.change, difference.fields) == ("changed", ("lws",))


KEPT = {"lws": (4, 4), "baseline_lws": (4, 4), "speedup": 1.0}
RESIZED = measured(lws=(64, 1), baseline_lws=(4, 4), speedup=5.0)


@pytest.mark.parametrize(
    "unchanged",
    [
        measured(**KEPT, saw_wrong=True),
        measured(**KEPT, saw_wrong=True, driver_version="2"),
        measured(lws=(8, 4), baseline_lws=(4, 4), speedup=1.1, saw_wrong=True),
    ],
    ids=["wrong", "wrong on another driver", "wrong when padded"],
)
def test_evidence_of_wrongness_beats_any_speedup_in_any_order(paths, unchanged):
    a, b, out = paths
    for sources in ([saved(a, unchanged), saved(b, RESIZED)], [b, a], [b]):
        if len(sources) > 1:
            out.unlink(missing_ok=True)
        assert [conflict.reason for conflict in merge(sources, out).conflicts] == ["found another size wrong"]
        assert Table.load(out).get(MALI, "blur") == unchanged


def test_evidence_of_a_race_beats_a_batch_modifier(paths):
    a, b, out = paths
    unchanged = measured(**KEPT, saw_wrong=True)
    merge([saved(a, unchanged), saved(b, replace(RESIZED, lws=RESIZED.baseline_lws, wbsm=2))], out)
    assert Table.load(out).get(MALI, "blur") == unchanged


def test_wrongness_that_version_1_put_in_a_note_counts_too(paths):
    a, b, out = paths
    note = "the baseline stays: the result depends on the local size (64x1: the output in argument 3 differs)"
    a.write_bytes(
        table_of(measured(**KEPT, safety="neither", notes=(note,)))
        .to_json()
        .replace(b'"version": 3', b'"version": 1')
    )
    merge([a, saved(b, RESIZED)], out)
    assert Table.load(out).get(MALI, "blur").lws == (4, 4)


def test_wrongness_of_other_source_and_a_want_of_vouching_are_no_evidence(paths):
    a, b, out = paths
    vouched = replace(RESIZED, verdict="dependent", safety="vouched")
    for old in (measured(**KEPT, saw_wrong=True, source_hash="old"), measured(**KEPT, verdict="dependent")):
        merge([saved(a, old), saved(b, vouched)], out)
        assert Table.load(out).get(MALI, "blur") == vouched


@pytest.mark.parametrize("name", [name for name in Entry.__struct_fields__ if name != "config_id"])
def test_diff_calls_only_a_change_of_evidence_retimed(name):
    plain = Entry(NO_DEFAULTS.config_id, (1, 1), global_size=(1, 1))
    (difference,) = diff(table_of(plain), table_of(replace(plain, **{name: getattr(NO_DEFAULTS, name)})))
    assert (difference.change, difference.fields) == (
        ("retimed", ()) if name in EVIDENCE_FIELDS else ("changed", (name,))
    )


def test_an_entry_that_was_checked_by_todays_rules_beats_a_faster_one_that_was_not(paths):
    a, b, out = paths
    unchanged = measured(**KEPT, safety="neither", verdict="dependent")
    merge([saved(a, unchanged), saved(b, replace(RESIZED, outdated=True))], out)
    assert Table.load(out).get(MALI, "blur") == unchanged
