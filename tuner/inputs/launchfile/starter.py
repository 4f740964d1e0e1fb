"""Writes a first launch file from the kernels' signatures."""

import json
import os
import re
from pathlib import Path

from tuner.clsource.signature import Parameter, parse_kernels
from tuner.clsource.source_text import inline_includes, read_source, without_comments
from tuner.support.errors import TunerError

_SIDES = {1: 1048576, 2: 1024, 3: 64}
"""The guessed extent of each axis, by the number of axes."""
_EXTENT_NAME = re.compile(
    r"[whdmnk]|n[xyz]|.*(width|height|depth|rows|cols|size|count|len|stride|pitch|num).*"
)


def starter_text(source: Path, launch_file: Path, only: str | None = None) -> str:
    text = without_comments(inline_includes(read_source(source), [source.parent]))
    kernels = parse_kernels(text)
    if only is not None and only not in kernels:
        raise TunerError(f"{source} has no kernel {only!r}; its kernels: {', '.join(kernels) or 'none'}")
    if not kernels:
        raise TunerError(f"{source} holds no `kernel void name(...)`")
    relative = os.path.relpath(source, launch_file.parent)
    launches = [
        _launch(relative, name, parameters, _axes(text, name))
        for name, parameters in kernels.items()
        if only in (None, name)
    ]
    return "# Sizes and values are guesses: replace them with those that your program uses.\n\n" + "\n".join(
        launches
    )


def _axes(text: str, kernel: str) -> int:
    body = re.split(rf"\bvoid\s+{kernel}\s*\(", text)[-1]
    body = re.split(r"\b(?:__)?kernel\b", body)[0]
    return 1 + max(map(int, re.findall(r"get_(?:global|group)_id\s*\(\s*([012])", body)), default=0)


def _launch(source: str, kernel: str, parameters: list[Parameter], axes: int) -> str:
    side = _SIDES[axes]
    args = "".join(
        f"  {{ {_keys(parameter, side, axes)} }},  # {parameter.name}: {parameter.type_name}\n"
        for parameter in parameters
    )
    return (
        f'[[launch]]\nsource = {json.dumps(source, ensure_ascii=False)}\nkernel = "{kernel}"\n'
        f"global = {[side] * axes}\n"
        '# options = "-DNAME=1"\n'
        f"# local = {[8] * axes}  # the size that you use today, unless you leave it to the driver\n"
        "# pad = true  # only if the kernel guards its edges\n"
        f"args = [\n{args}]\n"
    )


def _keys(parameter: Parameter, side: int, axes: int) -> str:
    # A structure in memory is given room for 16 floats; its real size is for the user to say.
    dtype, width = parameter.element or ("float32", 1 if parameter.kind == "scalar" else 16)
    if parameter.kind == "local memory":
        return (
            f"local_bytes_per_item = {int(re.sub(r'[a-z]', '', dtype)) // 8 * (4 if width == 3 else width)}"
        )
    if parameter.kind == "sampler":
        return 'sampler = "nearest"'
    if parameter.kind == "image":
        shape = [_SIDES[3]] * 3 if "3d" in parameter.type_name else [_SIDES[2]] * 2
        return f'image = "rgba", dtype = "float32", shape = {shape}'
    if parameter.kind == "buffer":
        lanes = [] if width == 1 else [4 if width == 3 else width]
        return f'dtype = "{dtype}", shape = {[side] * axes + lanes}'
    is_extent = dtype[-2:] in ("32", "64") and _EXTENT_NAME.fullmatch(parameter.name.lower())
    value = 1.5 if dtype.startswith("float") else side if is_extent else 1
    return f'dtype = "{dtype}", value = {value if width == 1 else [value] * width}'
