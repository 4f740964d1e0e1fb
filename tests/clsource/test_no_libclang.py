"""Where the libclang package has no wheel, it installs without its library."""

import pytest
from clang import cindex

from tests.own_kernels import SCALE, write_launch
from tuner.clsource import frontend


@pytest.mark.parametrize("command", ["explain", "suggest"])
def test_a_library_that_does_not_load_is_named_with_what_to_install(lwstune, tmp_path, command):
    (tmp_path / "libclang.so").write_text("for another processor")
    launch = write_launch(tmp_path, SCALE)
    words = ["explain", "k.cl"] if command == "explain" else ["suggest", launch, "--target", "g610"]
    settings = {"LIBCLANG_LIBRARY_PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert "apt install libclang1-18" in lwstune(*words, env=settings, code=1).stderr


def test_the_systems_library_serves_in_place_of_a_missing_one(monkeypatch, tmp_path):
    monkeypatch.setattr(cindex.conf, "get_filename", lambda: "libclang.so")
    monkeypatch.setattr(frontend, "_SYSTEM_LIBRARIES", [f"{tmp_path.relative_to('/')}/libclang.so.18*"])
    find = frontend.library_file.__wrapped__
    with pytest.raises(frontend.TunerError, match=r"none was found.*apk add"):
        find()
    (tmp_path / "libclang.so.18.1").touch()
    assert find() == tmp_path / "libclang.so.18.1"
