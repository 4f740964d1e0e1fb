"""Writes a table's rewritten kernels as OpenCL C, for owners who would rather adopt them."""

import json
import re
from collections.abc import Iterator

from tuner.model.device import DeviceId
from tuner.model.grid_formula import GridFormula
from tuner.model.sizes import Size
from tuner.model.spans import ALIGNMENT
from tuner.support.errors import TunerError
from tuner.table import Entry, Table
from tuner.table.rewrite import Rewrite

_SELECTOR = "LWSTUNE_KERNEL"


def is_exported_source(content: bytes) -> bool:
    return bool(re.match(rb"// (Entry: |\d+ rewritten kernels\.)", content))


def write_source(table: Table) -> str:
    """Kernels may share names and macros, so of several only one is compiled at a time."""
    sections = [
        "".join(f"// {line}\n" for line in _launch(device, entry, rewrite)) + f"\n{rewrite.code}"
        for device, entry in table
        for rewrite in entry.rewrites
    ]
    if not sections:
        raise TunerError("no entry has a rewritten kernel; `lwstune tune --rewrite` looks for them")
    if len(sections) == 1:
        return sections[0]
    heading = (
        f"// {len(sections)} rewritten kernels. Copy one out, or pick it with -D{_SELECTOR}=N.\n"
        f"#ifndef {_SELECTOR}\n#define {_SELECTOR} 1\n#endif\n"
    )
    numbered = enumerate(sections, 1)
    return heading + "".join(f"\n#if {_SELECTOR} == {number}\n{text}\n#endif\n" for number, text in numbered)


def _launch(device: DeviceId, entry: Entry, rewrite: Rewrite) -> Iterator[str]:
    yield f"Entry: {_quoted(entry.config_id)}"
    yield f"Checked on: {_quoted(device.name)} with driver {_quoted(entry.driver_version)}"
    yield f"Rewritten: {_quoted('; '.join(rewrite.steps))}"
    speedup = (entry.baseline_time_ns or 1) / rewrite.time_ns if rewrite.time_ns else entry.speedup
    yield f"Speed-up: {speedup or 1:.2f}x, and by the size alone {entry.plain_speedup or 1:.2f}x"
    yield f"Build options: {_quoted(rewrite.options)}"
    yield f"Replaces: {_quoted(entry.kernel)} at the global size {_braced(entry.global_size)}"
    yield f"Launch: global size {_braced(rewrite.global_size)}, local size {_braced(rewrite.lws)}"
    if rewrite.formula:
        yield "Last argument: the replaced global size as a cl_uint4, with 1 in the other lanes"
    if rewrite.formula and rewrite.shapes:
        least, greatest = map(_braced, rewrite.shapes)
        yield f"Also replaces: any global size g from {least} to {greatest} that consists of whole groups"
        yield f"Launch there: global size {_grid_in_c(rewrite.formula)}, rounded up to whole groups"
    if rewrite.group:
        yield f"Assumes: the replaced launch has the local size {_braced(rewrite.group)}"
    if rewrite.wbsm:
        yield f"Batch modifier: {rewrite.wbsm}, for clSetKernelExecInfo on Mali"
    if rewrite.tolerance:
        yield "Inexact: floats were compared with rtol {:g} and atol {:g}".format(*rewrite.tolerance)
    if rewrite.zero_offset:
        yield "Assumes: no global offset"
    for place, value in rewrite.scalars.items():
        kind = rewrite.parameters[place]
        number = int.from_bytes(bytes.fromhex(value), "little", signed=kind.startswith("int"))
        yield f"Assumes: argument {place} (from 0) " + (
            f"is {number}" if "int" in kind else f"has the bytes {value}"
        )
    if rewrite.distinct:
        places = ", ".join(map(str, rewrite.distinct))
        yield f"Assumes: arguments {places} (from 0) overlap no other, and are aligned to {ALIGNMENT} bytes"


def _grid_in_c(formula: GridFormula) -> str:
    sides: list[list[str]] = [[] for _ in formula.axes]
    for axis, (divisor, multiple) in enumerate(zip(formula.divisors, formula.multiples, strict=True)):
        count = f"((g[{axis}] + {divisor - 1}) / {divisor})" if divisor > 1 else f"g[{axis}]"
        sides[formula.axes[axis]] += [count, *[str(multiple)] * (multiple > 1)]
    return f"{{{', '.join(' * '.join(side) or '1' for side in sides)}}}"


def _quoted(text: str) -> str:
    """No line break or last backslash can then end the comment, or prolong it."""
    return json.dumps(text)


def _braced(size: Size | None) -> str:
    return "NULL" if size is None else f"{{{', '.join(map(str, size))}}}"
