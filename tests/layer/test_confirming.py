"""`lwstune optimize` applies only what it has confirmed in the program, and leaves nothing private behind."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.boards import wait_until
from tests.layer.test_optimize import optimize
from tuner import Table
from tuner.table.entry import changes_launch

# Groups of one item are many times slower than any others.
# The user vouches for it wrongly: from the fifth launch on, which no replay sees, it shows its size.
LATE_FAULT = """
    import time
    k = build('''kernel void k(global int *x) {
        const int i = get_global_id(0);
        x[i] += x[i] - i == 4 && get_local_size(0) > 1 && i == 77777 ? 2 : 1;
    }''')
    x, values = numbers(1 << 20), np.empty(1 << 20, np.int32)
    for _ in range(6):
        k(queue, (1 << 20,), (1,), x)
    cl.enqueue_copy(queue, values, x)
"""
SLOW_SIZE = LATE_FAULT.replace("get_local_size(0) > 1", "0")
UNREAD = LATE_FAULT.replace("cl.enqueue_copy(queue, values, x)", "print('took', queue.finish(), time.time())")
VOUCHED = ("--any-size", "k", "--no-rewrite", "--json")


@pytest.fixture
def wasteful(driver, compile_program):
    return str(compile_program("wasteful", "-lOpenCL"))


def applied():
    entries = Table.load("app.json") if Path("app.json").exists() else ()
    return [entry for _, entry in entries if changes_launch(entry)]


def pending():
    return [entry for path in Path().glob(".app.json.pending-*/table.json") for _, entry in Table.load(path)]


def test_an_unconfirmed_entry_is_not_applied_and_the_next_run_goes_on_from_it(lwstune, script):
    command = script(SLOW_SIZE)

    def end_run_number(number, ending, code):
        Path("ran").unlink(missing_ok=True)
        stopping = [
            "sh",
            "-c",
            f'echo >> ran; [ $(wc -l < ran) = {number} ] && {ending}; exec "$@"',
            "sh",
            *command,
        ]
        optimize(lwstune, stopping, "--no-rewrite", code=code)

    end_run_number(3, "kill -KILL $PPID", -9)
    [waiting] = pending()
    assert changes_launch(waiting) and not applied()
    end_run_number(3, "exit 3", 1)
    assert (pending(), applied()) == ([waiting], [])
    optimize(lwstune, command, "--no-rewrite")
    assert applied() == [waiting] and not list(Path().glob(".app.json.pending-*"))
    assert waiting.config_id in Path("app.trials.jsonl").read_text()
    end_run_number(2, "kill -KILL $PPID", -9)
    assert applied() == [waiting]


def test_a_result_that_shares_its_line_with_a_time_is_still_compared(lwstune, script):
    command = script(LATE_FAULT + "    print(values.sum(), time.time())")
    answer = json.loads(optimize(lwstune, command, *VOUCHED).stdout)
    assert "output changed" in answer["not_improved"][0]["reason"] and not applied()


def test_other_bytes_in_the_padding_of_a_vector_cost_no_entry(lwstune, script):
    # The host stands in for a driver whose stores leave anything there.
    command = script("""
        k = build("kernel void k(global int3 *x) { x[get_global_id(0)].x += 1; }")
        values = np.zeros((1 << 18, 4), np.int32)
        values[:, 3] = os.getpid()
        x = cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=values)
        for _ in range(6):
            k(queue, (1 << 18,), (1,), x)
        cl.enqueue_copy(queue, values, x)
    """)
    answer = json.loads(optimize(lwstune, command, "--no-rewrite", "--json").stdout)
    assert (answer["outputs"]["data read back"], answer["pending"]) == ("same", 0)


def test_a_late_fault_is_found_in_the_buffers_of_a_program_that_reads_nothing_back(lwstune, script):
    answer = json.loads(optimize(lwstune, script(UNREAD), *VOUCHED).stdout)
    assert "output changed" in answer["not_improved"][0]["reason"] and not applied()


def test_where_nothing_can_be_compared_nothing_is_applied_and_the_answer_says_so(lwstune, script):
    noise = "cl.enqueue_copy(queue, x, np.random.default_rng().integers(1 << 21, 1 << 30, 1 << 20, np.int32))"
    command = script(UNREAD.replace("for _ in", f"{noise}\n    for _ in"))
    answer = json.loads(optimize(lwstune, command, *VOUCHED).stdout)
    assert (answer["compared"], answer["pending"], answer["changed"], applied()) == (False, 1, 0, [])
    assert "could not be confirmed" in answer["answer"] and "none could be compared" in str(answer)


def test_the_command_line_is_stored_nowhere_and_the_result_is_as_private_as_its_table(lwstune, wasteful):
    Path("app.json").write_bytes(Table().to_json())
    Path("app.json").chmod(0o600)
    optimize(lwstune, ["env", "PASSWORD=hunter2", wasteful], "--budget", "0")
    result = Path("app.program.json")
    assert "hunter2" not in result.read_text() and stat.S_IMODE(result.stat().st_mode) == 0o600
    # As the first release wrote it.
    fields = {"command": ["app", "hunter2"], **json.loads(result.read_text())}
    result.write_text(json.dumps({key: fields[key] for key in fields.keys() - {"pending", "not_compared"}}))
    lwstune("report", "app.json", "--pictures", "0")
    page = Path("report.html").read_text()
    assert "The whole program" in page and "hunter2" not in page


def test_a_killed_run_takes_its_program_along_and_the_next_clears_its_capture(lwstune, wasteful, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    script = '"$0"; (setsid sleep 60 & echo $! > pids); env -i sleep 60 & echo $! $$ >> pids; touch up; wait'
    command = [
        sys.executable,
        "-m",
        "tuner",
        "optimize",
        "--table",
        "app.json",
        "--",
        "sh",
        "-c",
        script,
        wasteful,
    ]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as tuner:
        try:
            wait_until(Path("up").exists)
            family = [psutil.Process(int(pid)) for pid in Path("pids").read_text().split()]
            optimize(lwstune, ["false"], code=1, env={"TMPDIR": str(scratch)})
        finally:
            tuner.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_ended, family)), 20)
    [left] = scratch.glob("lwstune-*")
    assert stat.S_IMODE(left.stat().st_mode) == 0o700
    optimize(lwstune, ["false"], code=1, env={"TMPDIR": str(scratch)})
    assert not left.exists()
