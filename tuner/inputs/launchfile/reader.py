"""Turns a launch file into Launches."""

from collections.abc import Callable
from itertools import product
from math import prod
from pathlib import Path, PurePath
from typing import Any

import msgspec

from tuner.clsource import expand, read_source
from tuner.inputs.launchfile.args import read_argument
from tuner.inputs.launchfile.schema import LaunchKeys, MacroKeys, read_keys
from tuner.model.arguments import Buffer, Image, Inputs, LocalArg, ScalarArg
from tuner.model.launch import Launch, Variant, derive_config_id
from tuner.model.options import include_folders, source_hash, split_options, with_macros, without_includes
from tuner.model.sizes import Size
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError
from tuner.table import version_1

MAX_VARIANTS = 256
MAX_WORK_ITEMS = 2**48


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
    global_size = _size(keys.global_size)
    baseline = _size(keys.local) if keys.local else None
    _check_axes(keys, global_size, baseline)
    items = []
    for number, table in enumerate(keys.args, 1):
        try:
            items.append(read_argument(table, folder))
        except TunerError as error:
            raise TunerError(f"argument {number}: {error}") from error
    source = folder / keys.source
    folders = [source.parent, *(folder / name for name in include_folders(keys.options)), folder]
    options = without_includes(keys.options)
    variants = _variants(keys, global_size)
    text = read_source(source)
    expanded = expand(text, options, folders, variants=[with_macros("", each.macros) for each in variants])
    # The source's text stays out of the id, so that an edit makes the entry stale, not orphaned.
    distinctions = (
        PurePath(keys.source).name,
        sorted(split_options(options)),
        baseline,
        keys.offset,
        [item.data for item in items if isinstance(item, ScalarArg)],
        [(item.fixed_bytes, item.bytes_per_item) for item in items if isinstance(item, LocalArg)],
    )
    default = Tolerance()
    follows_size = any(item.bytes_per_item for item in items if isinstance(item, LocalArg))
    files = [
        item.contents
        for item, table in zip(items, keys.args, strict=True)
        if "file" in table and isinstance(item, Buffer | Image) and isinstance(item.contents, bytes)
    ]
    edits = [
        keys.args,
        keys.offset,
        keys.macros,
        keys.rtol,
        keys.atol,
        *(["any_size"] if keys.any_size else []),
    ]
    setup = msgspec.json.encode(edits, order="sorted")
    return Launch(
        config_id=keys.config_id or derive_config_id(keys.kernel, global_size, *distinctions),
        code=expanded.code,
        options=options,
        kernel=keys.kernel,
        variants=variants,
        inputs=Inputs.of(*items, global_offset=keys.offset if any(keys.offset or ()) else None),
        baseline=baseline,
        pad=keys.pad,
        local_macros=keys.local_macros,
        tolerance=Tolerance(
            default.relative if keys.rtol is None else keys.rtol,
            default.absolute if keys.atol is None else keys.atol,
        ),
        setup_hash=source_hash(b"".join([setup, *files]), ""),
        check_signature=True,
        place=f"{place} ({keys.kernel} in {keys.source})",
        any_size=keys.any_size or bool(keys.local_macros) or follows_size,
        unexpanded=text if expanded.headers else None,
        headers=expanded.headers,
        version_1_hash=version_1.source_hash(text, options, folders) if expanded.headers else "",
    )


def _size(value: Size | int) -> Size:
    return (value,) if isinstance(value, int) else value


def _check_axes(keys: LaunchKeys, global_size: Size, baseline: Size | None) -> None:
    if prod(global_size) > MAX_WORK_ITEMS or max(keys.offset or (0,)) > MAX_WORK_ITEMS:
        raise TunerError("the global size or offset is too large for any device")
    for name, value in (
        ("local", baseline),
        ("offset", keys.offset),
        ("local_macros", keys.local_macros or None),
    ):
        if value is not None and len(value) != len(global_size):
            raise TunerError(f"{name} must have {len(global_size)} values, as global has")
    if keys.local_macros and baseline is None:
        raise TunerError("local_macros needs local, the size to build the baseline with")


def _variants(keys: LaunchKeys, global_size: Size) -> tuple[Variant, ...]:
    fixed = {option[2:].partition("=")[0] for option in split_options(keys.options) if option[:2] == "-D"}
    for name in (*keys.macros, *keys.local_macros):
        if name in fixed:
            raise TunerError(f"the macro {name} is given twice among options, macros and local_macros")
        fixed.add(name)
    choices = [
        list(dict.fromkeys(macro.values if isinstance(macro, MacroKeys) else macro))
        for macro in keys.macros.values()
    ]
    if prod(map(len, choices)) > MAX_VARIANTS:
        raise TunerError(f"the macros make more than {MAX_VARIANTS} combinations")
    variants = []
    for values in product(*choices):
        size = list(global_size)
        for (name, macro), value in zip(keys.macros.items(), values, strict=True):
            if isinstance(macro, MacroKeys):
                if macro.divides_axis >= len(size):
                    raise TunerError(f"divides_axis of {name} must be under {len(size)}; the first axis is 0")
                size[macro.divides_axis] = -(-size[macro.divides_axis] // int(value))
        variants.append(Variant(tuple(size), dict(zip(keys.macros, values, strict=True))))
    return tuple(variants)
