"""Awkward paths, kills and limits: the program runs on, and nothing is left behind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.layer.helpers import last_line, launches_in, write_files, write_table
from tuner.inputs.capture.folder import open_for_adding
from tuner.support.cache import cache_folder

LWSTUNE = (sys.executable, "-m", "tuner")


@pytest.fixture
def dlopened(compile_program, driver, loader):
    return compile_program("dlopened", "-ldl")


def limited(blocks, *command):
    """Runs under a limit on the size of files, in blocks of 512 bytes."""
    line = f'ulimit -c 0; ulimit -f {blocks}; exec "$@"'
    return subprocess.run(["sh", "-c", line, "sh", *command], env=os.environ, capture_output=True, text=True)


def test_the_cache_may_have_any_path(lwstune, dlopened, loader, monkeypatch):
    odd = Path("at 12:30; $LIB, 'x'").absolute()
    (odd / "lws-tuner").mkdir(parents=True)
    (odd / "lws-tuner" / "libraries").symlink_to(cache_folder("libraries"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(odd))
    # PoCL cannot load its own kernels from such a path.
    monkeypatch.setenv("POCL_CACHE_DIR", str(Path("pocl").absolute()))
    lwstune("capture", "-o", "cap", "--", dlopened)
    write_table(lambda launch: (7,))
    assert lwstune("run", "--table", "app.json", "--stand-in", loader, "--", dlopened).stdout == "7\n"


def test_a_deployment_at_a_path_that_loaders_split_says_so(lwstune, dlopened, loader):
    default = lwstune("capture", "-o", "cap", "--", dlopened).stdout
    write_table(lambda launch: (7,))
    lwstune("deploy", "--table", "app.json", "-o", "board")
    board = Path("board")
    for name, vendor, culprit in [
        ("at 12:30", "", ":"),
        ("$LIB", "", "$"),
        ("a;b", loader, ";"),
        ("a;b $5", "", None),
    ]:
        board = board.rename(name)
        environment = os.environ | {"LWSTUNE_VENDOR": str(vendor)}
        result = subprocess.run([board / "run.sh", dlopened], env=environment, capture_output=True, text=True)
        assert result.stdout == (default if culprit else "7\n")
        assert f"because of the '{culprit}'" in result.stderr if culprit else not result.stderr


@pytest.mark.parametrize("lacking", ["cache", "compiler"])
def test_run_starts_the_program_without_its_library(lacking, fake_lwstune, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    Path("file").touch()
    place = tmp_path / ("file" if lacking == "cache" else "folder") / "cache"
    monkeypatch.setattr("tuner.support.cache._places", lambda: [place])
    result = fake_lwstune("run", "--table", "none.json", "--", "sh", "-c", "exit 7", code=7)
    assert lacking in last_line(result) and last_line(result).endswith("No launch is changed.")


@pytest.mark.parametrize("command", [("run", "--table", "none.json"), ("capture", "-o", "cap")])
def test_being_killed_leaves_no_temporary_file(command, own_cache, tmp_path):
    (tmp_path / "tmp").mkdir()
    result = subprocess.run(
        [*LWSTUNE, *command, "--", "sh", "-c", "kill -9 $PPID"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    assert result.returncode == -9
    assert not list((tmp_path / "tmp").iterdir())


def test_what_a_killed_capture_left_is_cleared_but_not_under_a_running_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    leftovers = ["cap/old.tmp/x.bin", "cap/data/a.12.tmp", "cap/launches/b/launch.json.12.tmp"]
    with open_for_adding(Path("cap")) as scratch:
        write_files(dict.fromkeys(leftovers, ""))
        with open_for_adding(Path("cap")):
            assert scratch.exists() and all(map(os.path.exists, leftovers))
    with open_for_adding(Path("cap")):
        pass
    assert not list(Path("cap").rglob("*.tmp"))


def test_a_file_size_limit_stops_the_capture_but_not_the_program(lwstune, driver, loader, compile_program):
    program = compile_program("own_cache", "-lOpenCL")
    lwstune("capture", "-o", "small", "--", program)
    result = limited(8000, *LWSTUNE, "capture", "-o", "cap", "--", program, "16")
    assert (result.returncode, result.stdout) == (1, "done\n")
    assert "not captured: 'twice at 61'" in result.stderr and result.stderr.endswith("`ulimit -f`.\n")
    assert not list(Path("cap").rglob("*.tmp"))
    lwstune("capture", "-o", "cap", "--max-mib", "17", "--", program, "16")
    assert len(launches_in()) == 1

    result = limited(0, *LWSTUNE, "run", "--table", "none.json", "--", "echo", "done")
    assert (result.returncode, result.stdout) == (0, "done\n") and "ulimit -f" in result.stderr


def test_a_full_disk_is_named_even_if_no_launch_could_be_recorded(lwstune, dlopened):
    lwstune("capture", "-o", "cap", "--", dlopened)
    [place] = Path("cap/launches").iterdir()
    shutil.rmtree(place)
    place.mkdir()
    fill = f'ln -s /dev/full {place}/launch.json.$$.tmp; exec "$0"'
    result = lwstune("capture", "-o", "cap", "--", "sh", "-c", fill, dlopened, code=1)
    assert result.stdout and result.stderr.endswith("is incomplete: No space left on device.\n")
