"""`lwstune optimize`, profiles, and the messiness of real programs, on a real driver."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.layer.helpers import last_line, launches_in, write_table
from tests.own_kernels import FOLDS_AWAY
from tuner import Table
from tuner.model.launch import LaunchProfile
from tuner.model.sizes import size_at_shape
from tuner.search import Effort
from tuner.tuning.run import Settings, TuningRun, tune_here

# Large enough that six launches repay the rewrite's build, even on a busy machine.
FOLDING = f"""
    import time
    k, x, y = build({FOLDS_AWAY!r}), numbers(32768), numbers(32768)
    for _ in range(6):
        k(queue, (32768,), (16,), x, y, np.int32(0))
    values = np.empty(32768, np.int32)
    cl.enqueue_copy(queue, values, y)
    values.tofile("out.bin")
    print(values.sum())
"""
# Proved to be independent, and far slower in the groups of one that the programs below ask for.
CHEAP = "kernel void k(global int *x) { x[get_global_id(0)] += 1; }"


def optimize(lwstune, command, *flags, **keywords):
    return lwstune("optimize", "--table", "app.json", "--runs", "2", *flags, "--", *command, **keywords)


def test_one_command_ends_in_a_measured_answer_that_run_and_the_report_share(lwstune, script):
    command = script(FOLDING)
    result = optimize(lwstune, command, "--output", "out.bin")
    assert result.stderr.startswith("This runs the program several times")
    # Where the start of `run` is much of the gain, the commands to deploy follow.
    before, applying = re.match(r"(.*?)\n  (lwstune run [^\n]*)", result.stdout, re.DOTALL).groups()
    lines = before.splitlines()
    assert max(map(len, lines)) <= 80 and "independent" in lines[1]
    assert "the same in standard output and out.bin and the data read back" in " ".join(result.stdout.split())
    assert re.search(r"\b[1-6] launch(es)? changed", lwstune(*applying.split()[1:]).stderr)
    lwstune("report", "app.json", "--pictures", "0")
    page = Path("report.html").read_text()
    assert 0 < page.index("The whole program") < page.index("got faster")


def test_a_program_that_prints_the_time_is_compared_by_what_it_reads_back(lwstune, script):
    answer = json.loads(optimize(lwstune, script(FOLDING + "    print(time.time())"), "--json").stdout)
    assert answer["outputs"] == {"standard output": "varies", "exit status": "same", "data read back": "same"}
    assert (answer["same_output"], answer["compared"], answer["changed"] > 0) == (None, True, True)


@pytest.mark.parametrize("ending", ["show(x)", "queue.finish()"], ids=["read back", "left on the device"])
def test_a_vouched_size_that_changes_the_output_only_later_is_dropped(lwstune, script, ending):
    body = """
        k = build('''kernel void k(global int *x) {
            const int i = get_global_id(0);
            int step = 1;
            // The data steers a loop, so no generated data takes its place.
            for (int n = 3; n < x[i] - i; n++) step = get_local_size(0);
            x[i] += step;
        }''')
        x = numbers(1 << 16)
        for _ in range(16):
            k(queue, (1 << 16,), (1,), x)
        ENDING
    """
    command = script(body.replace("ENDING", ending))
    answer = json.loads(optimize(lwstune, command, "--any-size", "k", "--no-rewrite", "--json").stdout)
    assert (answer["same_output"], answer["changed"]) == (True, 0)
    assert "output changed" in answer["not_improved"][0]["reason"]
    ((_, entry),) = Table.load("app.json")
    assert (entry.lws, entry.kept) == ((1,), "in-program")


@pytest.mark.parametrize(
    ("body", "flags", "words"),
    [
        ("sys.exit('it broke')", [], "status 1.* it broke"),
        ("pass", [], "no kernel launch was seen"),
        (FOLDING, ["--output", "absent.bin"], "did not write absent.bin"),
        ("pass", ["--window", "5"], "--window takes"),
        (FOLDING, ["--window", "100:"], "no launch fell inside --window.* 6 launches"),
        ("import os; os.kill(os.getpid(), 9)", [], "ended by signal 9 (Killed)"),
    ],
    ids=["fails", "no launch", "no output", "no window", "empty window", "killed"],
)
def test_what_cannot_be_measured_is_a_clear_error_and_leaves_no_table(lwstune, script, body, flags, words):
    said = optimize(lwstune, script(body), *flags, code=1).stderr.replace("\n", " ")
    assert all(part in said for part in words.split(".*")) and not Path("app.json").exists()


@pytest.mark.parametrize(
    ("status", "words"), [("'out.bin exists'", "ended with status 1"), ("0", "launched no kernel")]
)
def test_a_program_that_does_its_work_only_once_gets_no_answer(lwstune, script, status, words):
    command = script(f"\n    import os\n    if os.path.exists('out.bin'): sys.exit({status})" + FOLDING)
    said = optimize(lwstune, command, "--budget", "0", "--no-rewrite", code=1).stderr
    assert f"{words} when it was run again" in said and not Path("app.program.json").exists()
    assert ("out.bin exists" in said) == (status != "0")


def test_a_budget_that_left_no_time_for_a_search_is_no_verdict_on_the_program(lwstune, script):
    answer = json.loads(optimize(lwstune, script(FOLDING), "--budget", "0", "--json").stdout)
    assert answer["answer"].startswith("No gain yet: the budget ran out")


def test_input_from_a_pipe_is_not_dropped_in_silence(script):
    command = [sys.executable, "-m", "tuner", "optimize", "--table", "app.json", "--", *script("input()")]
    said = subprocess.run(command, input="5\n", capture_output=True, text=True).stderr
    assert "a pipe cannot be read again" in said and "EOFError" in said


def test_sigterm_ends_the_program_and_leaves_no_capture_behind(lwstune, script, tmp_path):
    command = script("""
        import os, time
        open("pid", "w").write(str(os.getpid()))
        os.kill(os.getppid(), 15)
        time.sleep(20)
    """)
    (scratch := tmp_path / "scratch").mkdir()
    optimize(lwstune, command, code=128 + 15, env={"TMPDIR": str(scratch)})
    assert not list(scratch.glob("lwstune-*"))
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("pid").read_text()), 0)


def test_show_lists_kernels_by_their_share_with_start_up_apart_and_a_window_leaves_it_out(lwstune, script):
    command = script(f"""
        x, y = numbers(4096), numbers(4096)
        add, k = build(), build({FOLDS_AWAY!r})
        build("kernel void setup(global int *x) {{ x[get_local_id(0)] = 1; }}")(queue, (64,), (8,), x)
        for _ in range(6):
            add(queue, (64,), None, x, np.int32(1))
            k(queue, (4096,), None, x, y, np.int32(0))
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    rows = json.loads(lwstune("show", "cap", "--json").stdout)
    assert [(row["kernel"], row["phase"], row["count"], row["verdict"]) for row in rows] == [
        ("k", "steady", 6, "independent"),
        ("add", "steady", 6, "independent"),
        ("setup", "start-up", 1, "dependent"),
    ]
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    assert "only at start-up" in lwstune("show", "cap").stdout
    assert (
        "no launch fell"
        in lwstune("capture", "-o", "none", "--window", "999:", "--", *command, code=1).stderr
    )
    lwstune("capture", "-o", "part", "--window", "1:5", "--", *command)
    assert {(each.kernel, each.occurrences) for each in launches_in("part")} == {("add", 2), ("k", 2)}


def test_of_thousands_of_shapes_a_sample_is_stored_and_all_are_counted(lwstune, script):
    command = script(f"""
        k, x = build({CHEAP!r}), numbers(4096)
        for n in [*range(1, 3001), *[2999] * 20]:
            k(queue, (n,), (1,), x)
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    launches = launches_in()
    assert len(launches) < 40 and sum(each.occurrences for each in launches) == 3020
    assert {(1,), (2048,), (2999,)} <= {each.global_size for each in launches}
    assert "The budget ran out" in lwstune("tune", "cap", "--table", "t.json", "--budget", "0").stderr


def test_a_size_is_lent_to_shapes_never_seen_and_run_says_why_the_others_missed(lwstune, script, spy):
    command = script(f"""
        k, x = build({CHEAP!r}), numbers(1 << 20)
        for n in map(int, sys.argv[1:]):
            k(queue, (n,), (1,), x)
        build()(queue, (8,), None, x, np.int32(1)) if len(sys.argv) > 2 else 0
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command, 1 << 17)
    lwstune("tune", "cap", "--table", "tuned.json", "--mode", "rapid")
    ((_, entry),) = Table.load("tuned.json")
    # The driver's own size may win, and says nothing of other shapes.
    assert entry.lws != (1,) and entry.shapes == (entry.lws and ((1 << 15,), (1 << 18,)))

    write_table(lambda _: (64,), shapes=((100,), (1000,)))
    spy.take()
    sizes = [128, 120, 960, 997, 64, 2048]
    result = lwstune("run", "--table", "app.json", "--why", "--", *command, *sizes)
    lent = [size_at_shape((64,), (n,)) for n in sizes[:4]]
    assert lent == [(64,), (60,), (64,), None]
    assert spy.take() == {("k", (64,)): 2, ("k", (60,)): 1, ("k", (1,)): 3, ("add", None): 1}
    assert "k at 997, 64, 2048: no entry serves this global size" in result.stderr
    assert "add at 8: the table has no entry for this kernel" in result.stderr
    assert result.stderr.splitlines()[-2:] == ["3 launches changed", "3 hits, 4 misses"]


def test_scalars_that_want_other_sizes_get_their_own_entries(lwstune, script, spy):
    command = script("""
        k = build('''kernel void k(global int *x, int best) {
            volatile int waste = 0;
            const int spins = get_local_size(0) == best ? 1 : get_local_size(0) == 1 ? 2000000 : 4000000;
            for (int n = 0; n < spins; n++) waste += n;
            x[get_global_id(0)] += 1;
        }''')
        x = numbers(4)
        for best in map(int, sys.argv[1:]):
            k(queue, (4,), (1,), x, np.int32(best))
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command, 2, *[4] * 20)
    assert launches_in()[0].inputs.args[1].data[0] == 4
    for flags in ([], ["--retune"]):
        lwstune("tune", "cap", "--table", "app.json", "--any-size", "k", *flags)
    found = {(entry.scalars[1], entry.occurrences): entry.lws for _, entry in Table.load("app.json")}
    # The driver's own choice may be that same size.
    four, two = found.pop(("04000000", 20)), found.pop(("02000000", 1))
    assert four in ((4,), None) and two in ((2,), None) and four != two and not found
    spy.take()
    assert last_line(lwstune("run", "--table", "app.json", "--", *command, 2, 4, 3)) == "2 hits, 1 misses"
    assert spy.take() == {("k", two): 1, ("k", four): 1, ("k", (1,)): 1}


def test_a_late_set_of_scalars_is_stored_once_it_is_frequent_and_a_counter_is_never_constant(lwstune, script):
    command = script("""
        k, x = build("kernel void k(global int *x, int a, int b, int c) { x[0] = a + b + c; }"), numbers()
        for a, b in [*((0, n) for n in range(5)), *[(0, 7)] * 20, (1, 0)]:
            k(queue, (1,), None, x, np.int32(a), np.int32(b), np.int32(9))
        queue.finish()
    """)
    lwstune("capture", "-o", "cap", "--", *command)
    (launch,) = launches_in()
    assert sorted(inputs.args[2].data[0] for inputs in (launch.inputs, *launch.more_inputs)) == [0, 1, 2, 7]
    assert [launch.is_constant(place) for place in (1, 2, 3)] == [False, False, True]


def test_a_kernel_too_slow_for_the_budget_is_neither_run_nor_stored(lwstune, script, worker):
    lwstune(
        "capture", "-o", "cap", "--", *script("build()(queue, (64,), None, numbers(), np.int32(1)).wait()")
    )
    slow = replace(launches_in()[0], profile=LaunchProfile(time_ns=1_100_000_000))
    settings = Settings(Effort(), deadline=time.monotonic() + 5, costliest_first=True)
    tune_here(run := TuningRun(Path("t.json"), worker.device, [slow], settings), worker)
    assert (run.starved, run.entries, Path("t.json").exists()) == ([slow], [], False)


def test_a_reopened_loader_works_and_a_child_is_seen_behind_another_layer(
    lwstune, compile_program, loader, spy
):
    program = compile_program("reopens", "-ldl")
    assert (
        "Launches seen: 1"
        in lwstune("capture", "-o", "cap", "--", program, compile_program("one_launch", loader)).stderr
    )


def test_messages_name_the_cause(lwstune, script):
    Path("model.onnx").write_bytes(b"\x08\xff\xfe")
    assert "is a model" in lwstune("tune", "model.onnx", code=1).stderr
    command = script("""
        build()(queue, (64,), None, numbers(), np.int32(1))
        build("kernel void huge(global int *x) { x[0] = 1; }")(queue, (1,), None, numbers(1 << 20)).wait()
    """)
    lwstune("capture", "-o", "cap", "--max-mib", "1", "--", *command)
    assert "left out: not captured" in lwstune("tune", "cap", "--only", "huge", code=1).stderr
