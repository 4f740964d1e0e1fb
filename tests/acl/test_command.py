"""`lwstune acl` on a real driver, with a program that treats its file as ACL does."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.acl.conftest import FILE, LARGE
from tests.boards import wait_until
from tuner.acl.id_mapping import IdMapper, placed_ids
from tuner.acl.layers import Layers
from tuner.acl.rows import Rows
from tuner.acl.trial_file import TrialFile
from tuner.acl.tuner_file import LocalTunerFile
from tuner.layer.local import LocalMachine
from tuner.measure.worker import Worker
from tuner.optimizing.paused_run import PausedRun
from tuner.optimizing.runs import UserProgram

# Groups of one item are far slower than any others, on both CPU drivers.
SLOW = "1;1;1"


def tune(lwstune, command, *flags):
    answer = json.loads(lwstune("acl", FILE, "--json", "--runs", "1", *flags, *command).stdout)
    return answer, {each["id"]: each for each in answer["ids"]}


def output_of(command):
    return subprocess.run(command[1:], capture_output=True, check=True).stdout


def beside_the_file():
    return [path.name for path in Path().glob(f"*{FILE}*")]


def test_sizes_reach_the_program_through_its_own_file_and_only_where_they_are_safe(lwstune, network):
    rows = f"\ufefflws\r\nfast;{SLOW}\r\n\r\ngroup;2;1;1\r\nmixed;{SLOW}\r\nabsent;4;2;1\r\ntiny;0;0;0\r\n"
    # Repeated, so that what it saves outweighs a stall. A `LARGE` shape would bound its size less.
    repeats = 40
    layers = ["fast:stir:256:96:0"] * repeats
    layers += ["group:by_group:256:64:0", "tiny:stir:1:1:0", "-:stir:16:16:0"]
    layers += ["mixed:stir:128:96:0", "mixed:by_group:64:64:0"]
    before = output_of(network(f"lws\ngroup;2;1;1\nmixed;{SLOW}\n", *layers))
    answer, ids = tune(lwstune, command := network(rows, *layers))
    x, y, z = ids["fast"]["after"] or (0, 0, 0)
    assert (x, y) != (1, 1) and x <= 256 and y <= 96 and ids["fast"]["speedup"] > 1, ids["fast"]["reason"]
    assert FILE.read_text() == (
        f"lws\nfast;{x};{y};{z}\ngroup;2;1;1\nmixed;{SLOW}\nabsent;4;2;1\ntiny;0;0;0\n"
    )
    assert (answer["placed"], answer["unplaced"], answer["changed"]) == (3, ["absent", "tiny"], 3 * repeats)
    assert "--any-size" in ids["group"]["reason"] and "--any-size" in ids["mixed"]["reason"]
    assert "single work item" in ids["tiny"]["reason"]
    assert ids["fast"]["launches"] == [{"kernel": "stir", "global_size": [256, 96, 1]}]
    assert answer["same_output"] and output_of(command) == before
    assert beside_the_file() == [FILE.name]


def test_layers_that_differ_only_in_a_scalar_are_each_met_with_their_own(network, found):
    count, capture = 13, Path("with-data")
    rows = "".join(f"id{n};0;0;0\n" for n in range(count))
    command = network(rows, *(f"id{n}:stir:64:2:{n}" for n in range(count)))
    mapper, program, first = place(command[1:])
    layers = Layers(placed_ids(mapper.groups), mapper.folder, found.device.id, ())
    assert all(launch.running_id for launch in layers.launches)

    def rounds(launch):
        return int.from_bytes(launch.inputs.args[1].data, "little")

    def note(launch):
        met[launch.place] = [rounds(each) for each in paused.visits(launch)]

    with Worker(preferred=[found.device.id]) as worker:
        met, paused = {}, PausedRun(worker, first, layers.launches, layers.occurrences)
        paused.run(SimpleNamespace(program=program, deadline=time.monotonic() + 300), note)
    assert met == {f"id{n}": [n, n] for n in range(count)}

    program.capture(capture, every_shape=True)
    assert {each.place: rounds(each) for each in layers.load(capture)} == {f"id{n}": n for n in range(count)}


def test_four_runs_suffice_and_none_stores_a_buffer(lwstune, network):
    _, *command = network(f"a;{SLOW}\nb;{SLOW}\n", f"a:stir:{LARGE}:0", f"b:stir:{LARGE}:1")
    script = '"$@" && echo "${LWSTUNE_CAPTURE:+$LWSTUNE_CAPTURE_DATA}" >> stored'
    lwstune("acl", FILE, "--", "sh", "-c", script, "sh", *command)
    assert SLOW not in FILE.read_text()
    assert Path("stored").read_text().splitlines() == ["none", "none", "", ""]


def test_only_the_first_run_builds_the_kernels_unless_wall_times_are_asked_for(lwstune, network):
    # A build from source would save its binary again, under a new inode.
    script = '"$@" && echo "$LWSTUNE_REUSE_BUILDS" $(stat -c %n,%i,%z "$LWSTUNE_BINARIES"/*) >> builds'

    def tune_and_log(*flags):
        _, *command = network(f"a;{SLOW}\n", f"a:stir:{LARGE}:0")
        answer = lwstune("acl", FILE, "--json", *flags, "--", "sh", "-c", script, "sh", *command).stdout
        lines = Path("builds").read_text().splitlines()
        Path("builds").unlink()
        return json.loads(answer), lines

    answer, lines = tune_and_log()
    [(_, binary, *_)] = map(str.split, set(lines))
    assert len(lines) >= 4 and "," in binary and not Path(binary).parent.exists()
    assert answer["same_output"] and answer["kernel_speedup"] and answer["wall_speedup"] is None
    answer, lines = tune_and_log("--runs", "1")
    assert answer["wall_speedup"] and [line[0] for line in lines[-2:]] == [" ", " "]


def test_others_see_no_trial_value_and_an_id_that_they_add_meanwhile_stays(lwstune, network, monkeypatch):
    monkeypatch.setenv("SAVE", "1")
    _, *command = network(rows := f"lws\na;{SLOW}\n", f"a:stir:{LARGE}:0")
    other = f"cat {FILE} >> seen; grep -q new {FILE} || echo 'new;4;1;1' >> {FILE}"
    lwstune("acl", FILE, "--", "sh", "-c", '"$@" && LD_PRELOAD= sh -c "$0"', other, *command)
    assert set(Path("seen").read_text().split()) == {*rows.split(), "new;4;1;1"}
    _, tuned, added = FILE.read_text().split()
    assert (SLOW in tuned, added) == (False, "new;4;1;1")


def place(command):
    program, rows = UserProgram(command, LocalMachine(), []), Rows.parse(FILE, FILE.read_bytes())
    mapper = IdMapper(
        program, file := TrialFile(program, LocalTunerFile(FILE), Path()), rows, Path("capture")
    )
    first = program.latest_run(mapper.begin())
    mapper.probe(time.monotonic() + 300)
    file.contents = rows.for_trial({})
    return mapper, program, first


def test_while_ids_are_placed_the_driver_gets_only_the_sizes_of_the_users_file(network, spy):
    layers = ["a:by_group:64:8:0", "b:by_group:64:8:0", "c:stir:7:3:0"]
    command = network("a;2;1;1\nb;4;2;1\nc;0;0;0\n", *layers)
    output_of(command)
    alone = spy.log.read_text()
    spy.take()
    mapper, *_ = place(command[1:])
    assert placed_ids(mapper.groups).keys() == set("abc") and mapper.runs > 1
    assert spy.log.read_text() == alone * mapper.runs


def test_a_launch_that_the_first_run_did_not_make_never_reaches_the_driver(network, spy):
    _, program, _ = network("a;2;1;1\n")
    script = f'test -e ran && width=32; touch ran; exec "$0" {FILE} a:by_group:${{width:-64}}:8:0'
    mapper, *_ = place(["sh", "-c", script, program])
    assert not placed_ids(mapper.groups) and spy.take() == {("by_group", (2, 1, 1)): 3}


def test_twins_get_their_own_rows_and_a_shared_id_a_size_that_suits_both_shapes(lwstune, network):
    layers = [f"a:stir:{LARGE}:0", f"b:stir:{LARGE}:1", "both:stir:1024:512:0", "both:stir:512:256:0"]
    command = network(f"lws\na;{SLOW}\nb;{SLOW}\nboth;{SLOW}\n", *layers)
    before = output_of(command)
    result = lwstune("acl", FILE, "--runs", "2", *command)
    assert "Placed 3 of 3 ids" in result.stderr and "Wrote 3 new values" in result.stdout
    assert SLOW not in FILE.read_text() and output_of(command) == before


def test_long_ids_that_differ_only_in_their_middle_are_printed_whole(lwstune, network):
    ids = [f"gemm_reshape_lhs_matrix_3d_f32_{rows}_1_5_4_2_false_false_midgard_MP2" for rows in (96, 64)]
    layers = [f"{ids[0]}:stir:{LARGE}:0", f"{ids[1]}:stir:1024:512:0"]
    command = network("".join(f"{each};{SLOW}\n" for each in ids), *layers)
    printed = lwstune("acl", FILE, "--runs", "1", *command).stdout
    assert [line.split()[-1] for line in printed.splitlines() if line.startswith(" 1x1x1")] == ids
    assert "cannot tell the whole gain from noise" in " ".join(printed.split())


def test_vouching_frees_a_size_unless_the_outputs_say_otherwise(lwstune, network):
    command = network(f"lws\nw;{SLOW}\ng;{SLOW}\n", f"w:waits:{LARGE}:0", "g:by_group:256:96:0")
    before = output_of(command)
    _, ids = tune(lwstune, command, "--any-size", "waits", "--any-size", "g")
    assert ids["w"]["changed"] and output_of(command) == before, ids["w"]["reason"]
    assert ids["g"]["after"][0] == 1


def test_an_id_that_breaks_the_program_costs_only_itself(lwstune, network, monkeypatch):
    monkeypatch.setenv("BREAKS", "b")
    _, ids = tune(lwstune, network(f"a;{SLOW}\nb;0;0;0\n", "a:stir:256:96:0", "b:stir:64:8:0"))
    assert (ids["a"]["placed"], ids["b"]["placed"], ids["b"]["after"]) == (True, False, None)
    assert "the program failed" in ids["b"]["reason"]


@pytest.mark.parametrize(
    ("loads", "layer", "flags", "words"),
    [
        ("other.csv", "a:stir:8:8:0", [], "no id of tuner.csv could be placed"),
        (FILE, "new:stir:8:8:0", [], "the program tuned 1 id that tuner.csv lacks"),
        (FILE, "a:no_such_kernel:8:8:0", [], "the program ended with status 9"),
        (FILE, "a:stir:8:8:0", ["--any-size", "mox"], "matches no kernel or id"),
    ],
)
def test_a_mistake_is_explained_and_loses_nothing(lwstune, network, monkeypatch, loads, layer, flags, words):
    monkeypatch.setenv("SAVE", "1")
    command = network(rows := "lws\r\na;2;1;1\r\n", layer)
    command[2] = loads
    assert words in lwstune("acl", FILE, *flags, *command, code=1).stderr
    assert (FILE.read_bytes(), beside_the_file()) == (rows.encode(), [FILE.name])


def test_a_missing_file_is_refused_before_anything_runs(lwstune, tmp_path):
    assert "cannot read tuner.csv" in lwstune("acl", FILE, "--", "touch", "ran", code=1).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.kill, signal.SIGTERM)],
    ids=["killed", "killed with the program", "terminated"],
)
def test_the_original_survives_a_signal_and_a_program_that_saves_afterwards(network, send, number):
    command = network(rows := "lws\r\na;2;1;1\r\n", "a:stir:8:8:0")
    tuning = subprocess.Popen(
        [sys.executable, "-m", "tuner", "acl", FILE, *command],
        env=os.environ | {"HOLD": "1", "SAVE": "1"},
        start_new_session=True,
    )
    try:
        wait_until(Path("held").exists)
        assert (FILE.read_bytes(), beside_the_file()) == (rows.encode(), [FILE.name])
        started = psutil.Process(tuning.pid).children(recursive=True)
        send(tuning.pid, number)
        assert tuning.wait()
    finally:
        tuning.kill()
        Path("go").touch()
    wait_until(lambda: all(map(has_ended, started)))
    assert (FILE.read_bytes(), beside_the_file()) == (rows.encode(), [FILE.name])


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
