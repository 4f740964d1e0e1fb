"""Turns a launch file into Launches."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tuner.clsource import read_source
from tuner.inputs.launchfile.args import read_argument, read_expected
from tuner.inputs.launchfile.draft import Draft
from tuner.inputs.launchfile.schema import LaunchKeys, read_keys
from tuner.model.arguments import Buffer, Image, Inputs
from tuner.model.launch import Launch
from tuner.support.errors import TunerError


def read_launches(path: Path, document: dict[str, Any], refuse: Callable[[str], None]) -> list[Launch]:
    """The launches of a parsed file. `refuse` is told of each bad one, and the others are kept."""
    if unknown := sorted(document.keys() - {"launch"}):
        raise TunerError(f"{path}: unknown key {unknown[0]!r}; everything belongs under a [[launch]] line")
    tables = document.get("launch")
    if not isinstance(tables, list) or not tables:
        raise TunerError(f"{path}: nothing to tune; each launch starts with a [[launch]] line")
    launches: dict[str, Launch] = {}
    for number, table in enumerate(tables, 1):
        place = f"{path}, launch {number}"
        try:
            launch = _launch(read_keys(table, LaunchKeys), path.parent, place)
        except TunerError as error:
            refuse(f"{place}: {error}")
            continue
        if (first := launches.setdefault(launch.config_id, launch)) is not launch:
            refuse(f"{place}: config_id {launch.config_id!r} is also that of {first.place}; name them apart")
    return list(launches.values())


def _launch(keys: LaunchKeys, folder: Path, place: str) -> Launch:
    source = folder / keys.source
    draft = Draft(keys, read_source(source), source, folder)
    items, files, answer = [], [], {}
    for index, table in enumerate(keys.args):
        try:
            item = read_argument(table, folder)
            if "expect" in table:
                answer[index] = read_expected(item, folder / table["expect"])
        except TunerError as error:
            raise TunerError(f"argument {index + 1}: {error}") from error
        items.append(item)
        if "file" in table and isinstance(item, Buffer | Image) and isinstance(item.contents, bytes):
            files.append(item.contents)
    launch = draft.complete(Inputs.of(*items), keys.args, files, answer)
    return replace(launch, place=f"{place} ({keys.kernel} in {keys.source})")
