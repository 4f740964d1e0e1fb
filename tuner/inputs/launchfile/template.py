"""Writes a first launch file from the kernels' signatures."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np

from tuner.clsource import Field, Kernel, Parameter
from tuner.clsource.kernel import DTYPES, lanes, split_type
from tuner.inputs.launchfile.arrays import element_named, record_type
from tuner.inputs.launchfile.schema import FieldKeys
from tuner.model.options import include_folders, without_includes
from tuner.support.phrases import printable

_SIDES = {1: 1048576, 2: 1024, 3: 64}
"""The guessed extent of each axis, by the number of axes."""
_IMAGE_ROW = 8192
"""Every device with images takes a 1-D image this wide."""
_MAX_BUFFER_BYTES = 2**26
_EXTENT_NAME = re.compile(
    r"[whdmnk]|n[xyz]|.*(width|height|depth|rows|cols|size|count|len|stride|pitch|num).*"
)
_STAND_INS = {"void": "uchar", "bool": "uchar", "pointer": "ulong"}


def template_text(kernels: Sequence[Kernel], source: Path, options: str, launch_file: Path) -> str:
    """Paths in `options` count from the working folder, and are written as the launch file sees them."""

    def relative(path: Path) -> str:
        return os.path.relpath(path, launch_file.parent)

    folders = [
        name if Path(name).is_absolute() else relative(Path(name)) for name in include_folders(options)
    ]
    words = [f'-I "{name}"' if " " in name else f"-I {name}" for name in folders]
    written = " ".join([*words, without_includes(options)]).strip()
    head = f"[[launch]]\nsource = {_quoted(relative(source))}\n"
    options_line = f"options = {_quoted(written)}\n" if written else '# options = "-DNAME=1"\n'
    launches = [_verdict(kernel) + head + _launch(kernel, options_line) for kernel in kernels]
    return "\n".join(
        ["# Sizes and values are guesses: replace them with those that your program uses.\n", *launches]
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _verdict(kernel: Kernel) -> str:
    lines = [f"# {kernel.name} is {kernel.verdict}: {printable(kernel.reason)}."]
    if kernel.verdict != "independent":
        lines.append(
            "# Its local size stays, unless you vouch for it with any_size, or declare how it follows"
        )
        lines.append("# the size with local_macros or local_bytes_per_item.")
    return "\n".join(lines) + "\n"


def _launch(kernel: Kernel, options_line: str) -> str:
    parameters, axes = kernel.parameters or (), kernel.axes
    has_row = any(parameter.type_name.startswith("image1d") for parameter in parameters)
    side = min(_SIDES[axes], _IMAGE_ROW) if has_row else _SIDES[axes]
    largest = max((parameter.size for parameter in parameters if parameter.kind == "buffer"), default=0)
    while side > 8 and side**axes * largest > _MAX_BUFFER_BYTES:
        side //= 2
    lines = [
        f"kernel = {_quoted(kernel.name)}\nglobal = {[side] * axes}\n{options_line}",
        f"# local = {[8] * axes}  # the size that you use today, unless you leave it to the driver\n",
    ]
    if kernel.verdict != "independent":
        lines.append("# any_size = true  # only if the result is right at every local size\n")
    if not kernel.reads_global_size:
        lines.append("# pad = true  # only if the kernel guards its edges\n")
    args = "".join(_argument(parameter, side, axes) for parameter in parameters)
    return "".join([*lines, f"args = [\n{args}]\n"])


def _argument(parameter: Parameter, side: int, axes: int) -> str:
    comment = f"# {parameter.name}: {printable(parameter.type_name)}\n"
    if parameter.kind == "other":
        return f"  {comment.rstrip()}, which a launch file cannot give\n"
    if parameter.kind == "local memory":
        # Bytes per item would vouch for the kernel, which only its owner may do.
        return f"  {{ local_bytes = {min(256 * max(parameter.size, 1), 16384)} }},  {comment}"
    if parameter.kind == "sampler":
        keys = 'sampler = "nearest"'
    elif parameter.kind == "image":
        keys = _image(parameter.type_name, side, axes)
    elif parameter.fields:
        keys = _structure(parameter, side, axes)
    else:
        dtype, width = _element(parameter.type_name)
        if parameter.kind == "buffer":
            # Memory of no stated type is given room for a float4 for each item.
            last = 16 if parameter.size == 0 else lanes(width)
            keys = f'dtype = "{dtype}", shape = {[side] * axes + [last] * (last > 1)}'
        else:
            value = _guess(parameter.name, dtype, side)
            keys = f'dtype = "{dtype}", value = {value if width == 1 else [value] * width}'
    return f"  {{ {keys} }},  {comment}"


def _element(type_name: str) -> tuple[str, int]:
    return split_type(_STAND_INS.get(type_name, type_name)) or (DTYPES["uchar"], 1)


def _guess(name: str, dtype: str, side: int) -> float:
    is_extent = dtype[-2:] in ("32", "64") and _EXTENT_NAME.fullmatch(name.lower())
    return 1.5 if dtype.startswith("float") else side if is_extent else 1


def _image(type_name: str, side: int, axes: int) -> str:
    is_array = "_array" in type_name
    rank = int(type_name[len("image")]) + is_array
    shape = [side if rank <= axes else _SIDES[rank]] * rank
    order = "depth" if "_depth" in type_name else "rgba"
    form = ", array = true" * is_array + ", buffer = true" * ("_buffer" in type_name)
    return f'image = "{order}", dtype = "float32", shape = {shape}{form}'


def _structure(parameter: Parameter, side: int, axes: int) -> str:
    named = list(_flat_fields(parameter.fields, 0, ""))
    fields = [field for _, field in named]
    plain = [msgspec.structs.replace(field, offset=None) for field in fields]
    is_natural = record_type(plain, None) == record_type(fields, parameter.size)
    lines = []
    for name, field in named:
        keys = f'dtype = "{field.dtype}"' + f", count = {field.count}" * (field.count > 1)
        if parameter.kind == "scalar":
            keys += f", value = {_guess(name.rpartition('.')[2], element_named(field.dtype)[0], side)}"
        lines.append(f"    {{ {keys}{f', offset = {field.offset}' * (not is_natural)} }},  # {name}\n")
    shape = f"shape = {[side] * axes}, " * (parameter.kind == "buffer")
    return f"{shape}{f'size = {parameter.size}, ' * (not is_natural)}fields = [\n{''.join(lines)}  ]"


def _flat_fields(fields: Sequence[Field], start: int, prefix: str) -> Iterator[tuple[str, FieldKeys]]:
    """The numbers in a structure, however deeply nested. Of a union, its first member."""
    end = 0
    for field in fields:
        if field.offset < end or not field.size * field.count:
            continue
        end = field.offset + field.size * field.count
        if field.fields:
            for index in range(field.count):
                name = field.name + f"[{index}]" * (field.count > 1)
                inner = f"{prefix}{name}." if name else prefix
                yield from _flat_fields(field.fields, start + field.offset + index * field.size, inner)
            continue
        dtype, width = _element(field.type_name)
        # OpenCL's int8 and float16 are not NumPy's, so such vectors are written as arrays.
        is_vector = width > 1 and element_named(field.type_name) == (dtype, width)
        count = field.count if is_vector else field.count * field.size // np.dtype(dtype).itemsize
        keys = FieldKeys(
            dtype=field.type_name if is_vector else dtype, count=count, offset=start + field.offset
        )
        yield prefix + field.name, keys
