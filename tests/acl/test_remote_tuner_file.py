"""A tuner file on a board, behind a real sshd and a real adbd."""

import json
import os
import subprocess
import sys

import pytest

from tests.acl.conftest import FILE, LARGE
from tests.boards import URLS, wait_until
from tuner.acl.rows import TRIAL_MARK
from tuner.acl.tuner_file import RemoteTunerFile
from tuner.devices.remote.agent import BoardFiles
from tuner.devices.remote.board import Board
from tuner.support.errors import TunerError

SSH = URLS["ssh"]
ORIGINAL, TRIAL = b"lws\r\na;2;1;1\r\n", f"lws\na;1;1;1\n{TRIAL_MARK};0;0;0\n".encode()


@pytest.fixture
def file(board, tmp_path):
    path = tmp_path / "app" / "my $file.csv"
    path.parent.mkdir()
    path.write_bytes(ORIGINAL)
    path.chmod(0o640)
    os.chown(path, 1234, 1234)
    return path


def is_as_it_was(file):
    status = file.stat()
    found = file.read_bytes(), status.st_mode & 0o777, status.st_uid, list(file.parent.iterdir())
    return found == (ORIGINAL, 0o640, 1234, [file])


def test_the_boards_file_gets_our_sizes(lwstune, board, network):
    _, program, _, *layers = network("lws\na;1;1;1\nb;1;1;1\n", f"a:stir:{LARGE}:0", f"b:stir:{LARGE}:1")
    flags = ["--json", "--runs", "1", "--remote", URLS["adb"]]
    answer = json.loads(
        lwstune("acl", FILE.absolute(), *flags, "--", program, FILE.absolute(), *layers).stdout
    )
    assert (answer["placed"], answer["same_output"]) == (2, True)
    assert "1;1;1" not in FILE.read_text() and not list(FILE.parent.glob("*.lwstune*"))


def test_a_killed_host_leaves_no_trial_value_in_it(board, driver, file):
    seen = file.parents[1] / "seen"
    script = 'cat "$0" > "$1" && echo saved > "$0" && exec sleep "$((600 + 3))"'
    command = ["acl", file, "--remote", SSH, "--", "sh", "-c", script, file, seen]
    host = subprocess.Popen([sys.executable, "-m", "tuner", *command])
    try:
        wait_until(lambda: "sleep 603" in board.processes())
        assert TRIAL_MARK in seen.read_text() and is_as_it_was(file)
    finally:
        host.kill()
        host.wait()
    wait_until(lambda: "sleep 603" not in board.processes())
    assert is_as_it_was(file)


def test_a_write_keeps_its_mode_and_its_owner(url, file):
    with Board(url) as remote:
        RemoteTunerFile(remote, file).write(TRIAL)
        assert file.read_bytes() == TRIAL
        RemoteTunerFile(remote, file).write(ORIGINAL)
    assert is_as_it_was(file)


def test_what_a_power_cut_left_of_an_earlier_release_is_restored(board, file):
    file.with_name(f"{file.name}.lwstune-original").write_bytes(ORIGINAL)
    file.write_bytes(TRIAL)
    warnings = []
    with Board(SSH) as remote:
        assert RemoteTunerFile(remote, file).read_original(warnings.append) == ORIGINAL
    assert is_as_it_was(file) and warnings[0].startswith("restored")


def test_a_missing_file_is_refused(board, file):
    with Board(SSH) as remote, pytest.raises(TunerError, match="has no ordinary file"):
        RemoteTunerFile(remote, file.parent)


def test_the_new_values_survive_a_connection_that_is_lost_as_they_are_written(board, file, monkeypatch):
    replace = BoardFiles.replace

    def after_a_loss(files, *arguments):
        monkeypatch.setattr(BoardFiles, "replace", replace)
        board.pull_cable()
        try:
            wait_until(lambda: connection.is_lost)
        finally:
            board.plug_in()
        replace(files, *arguments)

    with Board(f"{SSH}?patience=3", lambda _: None) as remote:
        tuner_file, connection = RemoteTunerFile(remote, file), remote.connection
        monkeypatch.setattr(BoardFiles, "replace", after_a_loss)
        tuner_file.write(b"lws\na;8;1;1\n")
    assert (file.read_bytes(), list(file.parent.iterdir())) == (b"lws\na;8;1;1\n", [file])
