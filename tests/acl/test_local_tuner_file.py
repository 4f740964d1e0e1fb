"""The original survives. test_command.py kills the real command."""

import os

import psutil
import pytest

from tuner.acl.rows import TRIAL_MARK
from tuner.acl.tuner_file import LocalTunerFile
from tuner.support.errors import TunerError

ORIGINAL, TRIAL = b"\xef\xbb\xbflws\r\na;2;1;1\r\n", f"lws\na;1;1;1\n{TRIAL_MARK};0;0;0\n".encode()


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "-my $file.csv"
    path.write_bytes(ORIGINAL)
    path.chmod(0o640)
    return path


def copy_of(file):
    return file.with_name(f"{file.name}.lwstune-original")


def test_an_error_restores_the_bytes_the_mode_and_the_date(file):
    os.utime(file, (1000, 1000))
    with pytest.raises(KeyboardInterrupt), LocalTunerFile(file, pytest.fail) as tuner_file:
        tuner_file.replace(TRIAL)
        assert (file.read_bytes(), copy_of(file).read_bytes()) == (TRIAL, ORIGINAL)
        raise KeyboardInterrupt
    assert (file.read_bytes(), file.stat().st_mode & 0o777, file.stat().st_mtime) == (ORIGINAL, 0o640, 1000)
    assert list(file.parent.iterdir()) == [file]


def test_what_is_kept_goes_through_a_link_and_leaves_nothing_else(file):
    (link := file.with_name("link")).symlink_to(file)
    with LocalTunerFile(link, pytest.fail) as tuner_file:
        tuner_file.replace(TRIAL)
        tuner_file.keep(b"new")
    assert link.is_symlink() and file.read_bytes() == b"new"
    assert set(file.parent.iterdir()) == {file, link}


def test_it_is_restored_without_the_watchdog_too(file):
    with LocalTunerFile(file, pytest.fail) as tuner_file:
        tuner_file.replace(TRIAL)
        running = (each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE)
        [watchdog] = (each for each in running if str(file) in each.cmdline())
        watchdog.kill()
    assert (file.read_bytes(), list(file.parent.iterdir())) == (ORIGINAL, [file])


@pytest.mark.parametrize("left", [TRIAL, b"", None])
def test_the_next_run_restores_it_after_a_power_cut(file, left):
    file.rename(copy_of(file))
    if left is not None:
        file.write_bytes(left)
    warnings = []
    with LocalTunerFile(file, warnings.append) as tuner_file:
        assert tuner_file.original == ORIGINAL
    assert (file.read_bytes(), list(file.parent.iterdir())) == (ORIGINAL, [file])
    assert "restored" in warnings[0]


def test_a_copy_that_was_cut_short_is_not_taken_for_the_original(file):
    copy_of(file).write_bytes(ORIGINAL[:9])
    with LocalTunerFile(file, pytest.fail) as tuner_file:
        assert tuner_file.original == ORIGINAL


def test_a_file_that_was_made_anew_since_the_power_cut_is_not_lost(file):
    file.rename(copy_of(file))
    file.write_bytes(b"lws\nb;4;1;1\n")
    with pytest.raises(TunerError, match="has changed since"), LocalTunerFile(file, pytest.fail):
        pass
    assert (file.read_bytes(), copy_of(file).read_bytes()) == (b"lws\nb;4;1;1\n", ORIGINAL)


def test_trial_values_are_never_taken_for_an_original(file):
    file.write_bytes(TRIAL)
    with pytest.raises(TunerError, match="trial values"), LocalTunerFile(file, pytest.fail):
        pass
    assert list(file.parent.iterdir()) == [file]


def test_a_second_run_on_the_same_file_is_refused(file):
    with LocalTunerFile(file, pytest.fail) as tuner_file:
        tuner_file.replace(TRIAL)
        second = LocalTunerFile(file, pytest.fail, lock_timeout_s=0.1)
        with pytest.raises(TunerError, match="another `lwstune acl`"), second:
            pass
        assert (file.read_bytes(), copy_of(file).read_bytes()) == (TRIAL, ORIGINAL)
    assert file.read_bytes() == ORIGINAL


def test_a_trial_of_the_users_own_values_is_told_from_a_copy_that_was_cut_short(file):
    warnings = []
    copy_of(file).write_bytes(ORIGINAL)
    file.write_bytes(ORIGINAL + f"{TRIAL_MARK};0;0;0\n".encode())
    with LocalTunerFile(file, warnings.append) as tuner_file:
        assert tuner_file.original == ORIGINAL
    assert file.read_bytes() == ORIGINAL and warnings[0].startswith("restored")
