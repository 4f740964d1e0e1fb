"""Captures and caches are their owner's alone, and nothing is loaded that another user could have written."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.layer.helpers import as_a_rewrite, last_line, write_table
from tuner.support.access import make_folders
from tuner.support.cache import cache_folder, made_once

NOBODY = 65534


def open_to_others(folder, bits=0o077):
    paths = Path(folder), *Path(folder).rglob("*")
    return [path for path in paths if not path.is_symlink() and path.stat().st_mode & bits]


def chmod(mode, *paths):
    subprocess.run(["chmod", *mode.split(), *paths], check=True)


@pytest.fixture
def no_umask():
    earlier = os.umask(0)
    yield
    os.umask(earlier)


@pytest.fixture
def places(tmp_path, monkeypatch):
    """The user's cache, and the home and the temporary folder that come after it."""
    for name in ("XDG_CACHE_HOME", "HOME", "TMPDIR"):
        (tmp_path / name).mkdir(0o700)
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "XDG_CACHE_HOME", tmp_path / "HOME", tmp_path / "TMPDIR"


def library(text="built"):
    def make(folder):
        (folder / "library").write_text(text)

    return made_once(cache_folder("libraries") / "digest" / "library", make)


def test_the_cache_is_private_whatever_the_umask(places, no_umask, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(places[0] / "not" / "there"))
    assert library().is_relative_to(places[0])
    assert open_to_others(places[0]) == []


def test_a_cache_that_others_could_read_is_closed_and_kept(places):
    library("earlier")
    chmod("-R go+rX", places[0] / "lws-tuner")
    assert library().read_text() == "earlier"
    assert open_to_others(places[0]) == []


@pytest.mark.parametrize("part", ["", "libraries", "libraries/digest", "libraries/digest/library"])
@pytest.mark.parametrize("change", ["chmod o+w", f"chown {NOBODY}"])
def test_what_another_user_could_write_is_never_used(places, need, part, change):
    need("chown" not in change or os.geteuid() == 0, "root")
    library("planted")
    subprocess.run([*change.split(), places[0] / "lws-tuner" / part], check=True)
    assert library().read_text() == "built"
    assert open_to_others(library().parents[2]) == []


def test_a_cache_under_an_open_folder_gives_way_to_the_next_place(places):
    shared, home, temporary = places
    library("planted")
    chmod("+t,a+rwx", shared)
    assert library().read_text() == "planted"
    chmod("-t", shared)
    assert library().is_relative_to(home)
    chmod("a+rwx", home)
    assert library().is_relative_to(temporary)


def test_an_open_folder_that_the_cache_links_to_is_not_emptied(places, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (scratch / "thesis").touch()
    scratch.chmod(0o777)
    (places[0] / "lws-tuner").symlink_to(scratch)
    assert library().is_relative_to(places[1])
    assert [each.name for each in scratch.iterdir()] == ["thesis"]


@pytest.fixture
def own_cache_program(driver, loader, compile_program):
    return compile_program("own_cache", "-lOpenCL")


def test_a_capture_is_private_and_an_open_one_is_closed_when_it_grows(lwstune, own_cache_program, no_umask):
    # A new interpreter is sure to have this umask.
    lwstune("capture", "-o", "new/cap", "--", own_cache_program, env={})
    assert open_to_others("new") == open_to_others(cache_folder("sources").parent) == []
    chmod("-R a+rX", "new/cap")
    lwstune("capture", "-o", "new/cap", "--", own_cache_program)
    assert open_to_others("new") == []


def deployed_run(folder, program):
    environment = os.environ | {"LWSTUNE_REPORT": "1"}
    result = subprocess.run([f"{folder}/run.sh", program], env=environment, capture_output=True, text=True)
    assert result.stdout == "done\n"
    return result.stderr


@pytest.fixture
def deployed(lwstune, own_cache_program, driver, no_umask):
    """A table with a rewrite, for a program whose own cache is empty again."""
    lwstune("capture", "-o", "cap", "--", own_cache_program)
    write_table(rewrite=as_a_rewrite, driver_version=driver.driver_version)
    lwstune("deploy", "--table", "app.json", "-o", "opt/board", env={})
    Path("twice.bin").unlink()
    return Path("opt/board")


def test_a_run_stores_no_source_and_still_knows_a_programs_own_binaries(lwstune, own_cache_program, deployed):
    for name in ("sources", "aliases"):
        shutil.rmtree(cache_folder(name))
    for _ in ("cold", "warm"):
        assert last_line(lwstune("run", "--table", "app.json", "--", own_cache_program)) == "1 hits, 0 misses"
    assert not any(cache_folder("sources").iterdir())
    assert open_to_others(cache_folder("sources").parent) == []


def test_deployed_rewrites_are_as_private_as_their_table_until_shared(lwstune, deployed):
    def deploy(folder, *flags):
        said = lwstune("deploy", "--table", "app.json", "-o", folder, *flags).stderr
        return Path(folder, "table.txt").stat().st_mode & 0o777, "Only you can read" in said

    chmod("600", "app.json")
    assert deploy("own") == (0o600, True)
    assert deploy("sizes", "--no-rewrite") == (0o644, False)
    chmod("g+r", "own/table.txt")
    assert deploy("own") == (0o640, False)
    chmod("a+rw", "app.json")
    assert deploy("shared") == (0o644, False)


def test_a_deployed_folder_loads_nothing_that_others_can_write(lwstune, own_cache_program, deployed):
    assert "1 hits" in deployed_run(deployed, own_cache_program)
    assert open_to_others("opt", 0o022) == open_to_others(deployed / "binaries") == []
    inside = ("liblwstune_layer.so", "table.txt", "stand-in", "stand-in/libOpenCL.so")
    for path in (deployed.parent, deployed, *(deployed / name for name in inside)):
        chmod("o+w", path)
        said = deployed_run(deployed, own_cache_program)
        assert f"other users can write to {path.absolute()}." in said and "hits" not in said
        chmod("o-w", path)

    (deployed / "stand-in" / "libc.so.6").touch()
    chmod("-R a+rwX", deployed)
    lwstune("deploy", "--table", "app.json", "-o", deployed)
    assert not (deployed / "stand-in" / "libc.so.6").exists() and not any((deployed / "binaries").iterdir())
    assert "of the hits" in deployed_run(deployed, own_cache_program)


def test_a_compiled_rewrite_that_others_can_write_is_not_loaded(
    lwstune, own_cache_program, driver, monkeypatch
):
    binaries = Path("shared/binaries").absolute()
    make_folders(binaries)
    monkeypatch.setenv("LWSTUNE_BINARIES", str(binaries))
    lwstune("capture", "-o", "cap", "--", own_cache_program)

    def with_a_header(launch):
        return replace(
            as_a_rewrite(launch), source=(f'#include "{Path("once.h").absolute()}"\n', launch.code)
        )

    def runs_the_rewrite():
        return "rewritten" in lwstune("run", "--table", "app.json", "--", own_cache_program).stderr

    write_table(rewrite=with_a_header, driver_version=driver.driver_version)
    Path("once.h").touch()
    assert runs_the_rewrite()
    # From here on only the binary can serve.
    Path("once.h").unlink()
    for path in (*binaries.iterdir(), binaries, binaries.parent):
        chmod("o+w", path)
        assert not runs_the_rewrite()
        chmod("o-w", path)
    assert runs_the_rewrite()
