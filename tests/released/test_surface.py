"""surface.json has the names that the released manual and `--help` show. A release may only add to them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import tuner
from tests.own_kernels import SCALE, write_launch
from tests.released.surface import describe_commands, describe_python

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def broken_parameters(released, present):
    """The names for which a call that worked would now fail, or mean something else."""
    places = {name: place for place, (name, _, _) in enumerate(present)}
    broken = []
    for place, (name, kind, default) in enumerate(released):
        if name not in places:
            broken.append(name)
            continue
        _, kind_now, default_now = present[places[name]]
        moved = kind == "POSITIONAL_OR_KEYWORD" and places[name] != place
        if moved or kind_now != kind or default not in ("required", default_now):
            broken.append(name)
    known = {name for name, _, _ in released}
    return broken + [name for name, _, default in present if name not in known and default == "required"]


def test_the_comparison_notices_each_kind_of_break():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", "required"], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert broken_parameters([a, b], [a, b, ["c", "KEYWORD_ONLY", "0"]]) == []
    assert broken_parameters([a, b], [b, a]) == ["a", "b"]
    assert broken_parameters([a, b], [a]) == ["b"]
    assert broken_parameters([a, b], [a, [*b[:2], "2"]]) == ["b"]
    assert broken_parameters([a], [a, ["c", "KEYWORD_ONLY", "required"]]) == ["c"]


def test_every_released_name_keeps_its_parameters():
    present = describe_python()
    assert RELEASED["python"].keys() <= present.keys()
    for name, parameters in RELEASED["python"].items():
        assert parameters is None or broken_parameters(parameters, present[name]) == [], name


def test_every_released_command_keeps_its_flags():
    present = describe_commands()
    for command, flags in RELEASED["commands"].items():
        for flag, was in flags.items():
            now = present[command][flag]
            assert set(was["choices"]) <= set(now["choices"]), (command, flag)
            assert now["required"] <= was["required"], (command, flag)
            assert [now[key] for key in ("takes_value", "default", "variable")] == [
                was[key] for key in ("takes_value", "default", "variable")
            ], (command, flag)
        assert [flag for flag, now in present[command].items() if now["required"] and flag not in flags] == []


def test_every_released_json_field_is_still_printed(found, lwstune, tmp_path):
    write_launch(tmp_path, SCALE, size=4)
    (tmp_path / "empty.json").write_text('{"format": "lws-tuner table", "version": 1, "devices": []}')
    for command, fields in RELEASED["json"].items():
        printed = json.loads(lwstune(*command.split()).stdout)
        assert set(fields) <= set(printed[0] if isinstance(printed, list) else printed), command


def test_the_version_is_printed(lwstune):
    assert lwstune("--version").stdout == f"lws-tuner {tuner.__version__}\n"


@pytest.mark.parametrize("module", ["tuner", "tuner.cli"])
def test_nothing_heavy_loads_until_it_is_used(module):
    heavy = "{'numpy', 'pyopencl', 'optuna', 'pandas', 'rich', 'clang'}"
    code = f"import sys, {module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
