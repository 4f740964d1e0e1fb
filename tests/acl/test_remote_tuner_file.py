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


def test_an_error_restores_it(url, file):
    with (
        pytest.raises(KeyboardInterrupt),
        Board(url) as remote,
        RemoteTunerFile(remote, file, pytest.fail) as tuner_file,
    ):
        tuner_file.replace(TRIAL)
        assert file.read_bytes() == TRIAL
        raise KeyboardInterrupt
    assert is_as_it_was(file)


def test_a_killed_host_restores_it(board, driver, file):
    command = ["acl", file, "--remote", SSH, "--", "sleep", "603"]
    host = subprocess.Popen([sys.executable, "-m", "tuner", *command])
    wait_until(lambda: "sleep 603" in board.processes())
    assert TRIAL_MARK in file.read_text()
    host.kill()
    host.wait()
    wait_until(lambda: is_as_it_was(file))


def test_after_a_pulled_cable_the_board_restores_it_and_the_trial_goes_on(board, file):
    with (
        Board(f"{SSH}?patience=3", lambda _: None) as remote,
        RemoteTunerFile(remote, file, pytest.fail) as tuner_file,
    ):
        tuner_file.replace(TRIAL)
        board.pull_cable()
        try:
            wait_until(lambda: is_as_it_was(file))
        finally:
            board.plug_in()
        tuner_file.renew()
        assert (file.read_bytes(), tuner_file.original) == (TRIAL, ORIGINAL)
    assert is_as_it_was(file)


def test_the_next_run_restores_what_a_power_cut_left(board, file):
    warnings = []
    with Board(SSH) as remote, RemoteTunerFile(remote, file, warnings.append) as tuner_file:
        tuner_file.replace(TRIAL)
        connection = remote.connection
        board.cut_power()
        board.boot()
        wait_until(lambda: connection.is_lost)
    assert file.read_bytes() == TRIAL and "The original is" in warnings[0]
    with Board(SSH) as remote, RemoteTunerFile(remote, file, warnings.append):
        assert warnings[1].startswith("restored")
    assert is_as_it_was(file)


def test_a_second_run_and_a_missing_file_are_refused(board, file):
    with Board(SSH) as first, Board(SSH) as second, RemoteTunerFile(first, file, pytest.fail) as tuner_file:
        tuner_file.replace(TRIAL)
        with pytest.raises(TunerError, match="another"), RemoteTunerFile(second, file, pytest.fail, 0):
            pass
        with pytest.raises(TunerError, match="has no ordinary file"):
            RemoteTunerFile(second, file.parent, pytest.fail)
    assert is_as_it_was(file)


def test_what_is_kept_survives_a_connection_that_is_lost_just_after_the_write(board, file, monkeypatch):
    remove = BoardFiles.remove

    def after_a_loss(files, paths):
        monkeypatch.setattr(BoardFiles, "remove", remove)
        board.pull_cable()
        wait_until(lambda: is_as_it_was(file))
        board.plug_in()
        remove(files, paths)

    with (
        Board(f"{SSH}?patience=3", lambda _: None) as remote,
        RemoteTunerFile(remote, file, pytest.fail) as tuner_file,
    ):
        monkeypatch.setattr(BoardFiles, "remove", after_a_loss)
        tuner_file.keep(b"lws\na;8;1;1\n")
    assert (file.read_bytes(), list(file.parent.iterdir())) == (b"lws\na;8;1;1\n", [file])
