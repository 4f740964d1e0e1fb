"""The user's file never holds a trial value. test_command.py kills the real command."""

import os
import sys

import pytest

from tuner.acl.rows import TRIAL_MARK
from tuner.acl.trial_file import TrialFile
from tuner.acl.tuner_file import LocalTunerFile
from tuner.layer.local import LocalMachine
from tuner.optimizing.runs import UserProgram
from tuner.support.errors import TunerError

ORIGINAL, TRIAL = b"\xef\xbb\xbflws\r\na;2;1;1\r\n", f"lws\na;1;1;1\n{TRIAL_MARK};0;0;0\n".encode()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "app" / "-my $file.csv"
    path.parent.mkdir()
    path.write_bytes(ORIGINAL)
    path.chmod(0o640)
    return path


@pytest.fixture
def on_trial(own_cache, file, tmp_path, monkeypatch):
    """Runs a script twice, which gets the file as $0 and Python as $1."""
    monkeypatch.chdir(tmp_path)

    def run(script):
        program = UserProgram(["sh", "-c", script, str(file), sys.executable], LocalMachine(), [])
        TrialFile(program, LocalTunerFile(file), tmp_path).contents = TRIAL
        for _ in range(2):
            assert program.start(program.command, program.machine.environment) == 0, program.stderr_tail

    return run


def copy_of(file):
    return file.with_name(f"{file.name}.lwstune-original")


@pytest.mark.parametrize(
    "script",
    [
        'cat "$0" > seen',
        'cp "$0" seen',
        'ln -s "$0" "link$$" && cat "link$$" > seen',
        "cd app && cat ./../app/*.csv > ../seen",
        'cat "$0" > seen && echo saved > "$0"',
        'cat "$0" > seen && cp seen new && mv new "$0"',
        'cat "$0" > seen && rm "$0" && cat seen > "$0"',
        'cat "$0" > seen && mv "$0" old && cat seen > "$0"',
        'cp "$0" seen && cp seen new && "$1" -c "import os, sys; os.replace(*sys.argv[1:])" new "$0"',
    ],
)
def test_each_run_loads_the_trial_values_and_leaves_the_real_file_untouched(file, on_trial, tmp_path, script):
    os.utime(file, (1000, 1000))
    on_trial(script)
    assert (tmp_path / "seen").read_bytes() == TRIAL
    assert (file.read_bytes(), file.stat().st_mode & 0o777, file.stat().st_mtime) == (ORIGINAL, 0o640, 1000)
    assert list(file.parent.iterdir()) == [file]


def test_the_programs_other_files_are_real(file, on_trial, tmp_path):
    on_trial('echo one > new && mv new "$(basename "$0" | tr -d -)" && touch gone && rm gone')
    assert (tmp_path / "my $file.csv").read_text() == "one\n" and not (tmp_path / "gone").exists()


def test_a_write_goes_through_a_link_and_leaves_nothing_else(file):
    (link := file.with_name("link")).symlink_to(file)
    LocalTunerFile(link).write(b"new")
    assert link.is_symlink() and (file.read_bytes(), file.stat().st_mode & 0o777) == (b"new", 0o640)
    assert set(file.parent.iterdir()) == {file, link}


def test_a_folder_that_cannot_be_written_is_refused_before_the_tuning(file, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: path != file.parent)
    with pytest.raises(TunerError, match="its folder is read-only"):
        LocalTunerFile(file)


@pytest.mark.parametrize("left", [TRIAL, ORIGINAL + f"{TRIAL_MARK};0;0;0\n".encode(), b"", None])
def test_what_a_power_cut_left_of_an_earlier_release_is_restored(file, left):
    file.rename(copy_of(file))
    if left is not None:
        file.write_bytes(left)
    warnings = []
    assert LocalTunerFile(file).read_original(warnings.append) == ORIGINAL
    assert (file.read_bytes(), list(file.parent.iterdir())) == (ORIGINAL, [file])
    assert "restored" in warnings[0]


@pytest.mark.parametrize("copied", [ORIGINAL[:9], b"lws\nb;4;1;1\n"], ids=["cut short", "outdated"])
def test_such_a_copy_never_replaces_a_sound_file(file, copied):
    copy_of(file).write_bytes(copied)
    assert LocalTunerFile(file).read_original(pytest.fail) == ORIGINAL
    assert (file.read_bytes(), copy_of(file).read_bytes()) == (ORIGINAL, copied)


def test_trial_values_are_never_taken_for_an_original(file):
    file.write_bytes(TRIAL)
    with pytest.raises(TunerError, match="trial values"):
        LocalTunerFile(file).read_original(pytest.fail)
    assert list(file.parent.iterdir()) == [file]
