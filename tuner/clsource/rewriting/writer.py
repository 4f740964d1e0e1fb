"""A kernel as the transforms have left it, and the source text that this stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Self

from tuner.clsource.built_ins import GROUP_ID, LOCAL_ID, LOCAL_SIZES
from tuner.clsource.kernel import DTYPES, VECTOR_WIDTHS
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.parts import ITEM, ORDER_MARK, PREFIX, UNROLL_MARK, Parts, SplitSource
from tuner.model.sizes import AXIS_NAMES, Size, divides, round_up

_INTEGERS, _WIDTHS = ("char", "short", "int", "long"), ("", *VECTOR_WIDTHS)

POSITION_READERS = frozenset({"get_global_id", "get_global_linear_id", GROUP_ID})
"""A function that calls one of these needs `ITEM`."""
REPLACED = POSITION_READERS | {"get_global_size", LOCAL_ID, *LOCAL_SIZES}
"""The built-ins that would answer otherwise under a new layout."""
OWN_WORDS = frozenset(
    {"size_t", "s0", "s1", "s2", "if", "for", "return"}
    | {f"{scalar}{width}" for scalar in DTYPES if scalar.removeprefix("u") in _INTEGERS for width in _WIDTHS}
)
"""A macro with one of these names could change what our own text computes."""

_AXIS, _COUNT = f"{PREFIX}axis", f"{PREFIX}n"
# Without `static`, which OpenCL C 1.1 lacks, only this makes sure that the function has a definition.
_INLINE = "inline __attribute__((always_inline))"


@dataclass(frozen=True)
class KnownValues:
    """What held on every occasion of a launch, and so may be assumed."""

    extents: Size
    scalars: Mapping[int, bytes] = field(default_factory=dict)
    """Integer arguments, by their place."""
    distinct: frozenset[int] = frozenset()
    """The places of buffers that overlap no other argument."""
    has_offset: bool = False


@dataclass(frozen=True)
class KernelSource:
    parts: Parts
    known: KnownValues
    lws: Size | None = None
    """What it will be launched with."""
    layout: Layout | None = None
    """None leaves each work item where it is."""
    replaced_parameters: Mapping[int, tuple[str, str]] = field(default_factory=dict)
    """By place: the new kernel's declaration, and the value that the original's parameter then gets."""
    has_constant_extents: bool = False
    fixed_size: Size | None = None
    attributes: str = ""
    """They stand before the new kernel."""
    loop_hint: str = ""
    """It stands before every loop."""
    inner_loop_hint: str = ""
    """It stands before each innermost loop that has no hint of its own."""
    steps: tuple[str, ...] = ()
    """What was done, in words."""
    assumed_scalars: Mapping[int, bytes] = field(default_factory=dict)
    """A call must have these values for the result to be right."""
    assumed_distinct: frozenset[int] = frozenset()
    """And these buffers must be aligned, and overlap no other argument."""

    def with_steps(self, *steps: str) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def with_parameter(self, place: int, declaration: str, value: str) -> Self:
        return replace(self, replaced_parameters={**self.replaced_parameters, place: (declaration, value)})

    @property
    def grid(self) -> Size:
        """Before padding."""
        return self.layout.grid(self.known.extents) if self.layout else self.known.extents

    @cached_property
    def pieces(self) -> tuple[str, ...]:
        """Of the source. The long ones are the same for many launches."""
        if self.layout is None:
            pieces = self._in_place(self.parts.as_written, self.fixed_size)
        else:
            assert self.parts.for_any_item is not None
            pieces = self._laid_out(self.parts.for_any_item, self.layout, self.fixed_size)
        hints = str.maketrans({ORDER_MARK: self.loop_hint, UNROLL_MARK: self.inner_loop_hint})
        return tuple(f"{piece.translate(hints)}\n" for piece in (self.parts.licence, *pieces) if piece)

    @property
    def code(self) -> str:
        return "".join(self.pieces)

    def _in_place(self, text: SplitSource, lws: Size | None) -> Iterator[str]:
        parts, extents = self.parts, self.known.extents
        answers = {"get_global_size": _by_axis(extents, 1)} if self.has_constant_extents else {}
        if lws:
            groups = [whole // side for whole, side in zip(round_up(extents, lws), lws, strict=True)]
            answers |= dict.fromkeys(LOCAL_SIZES, _by_axis(lws, 1)) | {"get_num_groups": _by_axis(groups, 1)}
        yield self._replacing(answers)
        yield text.before
        declarations, arguments = self._parameters()
        locals_ = "".join(
            f"\n    {declaration} = {argument};"
            for parameter, declaration, argument in zip(
                parts.parameters, parts.declarations, arguments, strict=True
            )
            if argument != parameter.name
        )
        heading = f"{self.attributes}{parts.heading[0]}{_listed(declarations)}{parts.heading[1]}"
        yield f"{heading}\n{parts.prologue}{locals_}"
        yield text.body.removeprefix(parts.prologue).removeprefix("\n")
        yield text.after

    def _laid_out(self, text: SplitSource, layout: Layout, lws: Size | None) -> Iterator[str]:
        parts, extents = self.parts, self.known.extents
        position = _by_axis([f"{ITEM}.s{axis}" for axis in range(len(extents))], 0)
        offset = f" + get_global_offset({_AXIS})" * self.known.has_offset
        linear = " + ".join(f"{ITEM}.s{axis} * {prod(extents[:axis])}" for axis in range(len(extents)))
        # The idiom adds up to the same position in groups of one.
        answers = {
            "get_global_id": f"({position}){offset}",
            "get_global_linear_id": linear,
            "get_global_size": _by_axis(extents, 1),
            GROUP_ID: position,
            LOCAL_ID: "0",
            **dict.fromkeys(LOCAL_SIZES, "1"),
        }
        launched = f"get_global_id({_AXIS})" + offset.replace("+", "-")
        yield _function("launched_id", f"uint {_AXIS}", launched) + self._replacing(answers)
        yield text.before
        # The kernel keeps any `restrict` of the original's. Oclgrind cannot run one that was inlined.
        parameters = re.sub(
            r"\b(restrict|__restrict|__restrict__)\b ?", "", _listed([f"uint4 {ITEM}", *parts.declarations])
        )
        yield f"\n{_INLINE} void {PREFIX}{parts.name}{parameters}\n{text.body}"
        yield text.after
        declarations, arguments = self._parameters()
        lines = _dealing_out(layout, extents, lws, f"{PREFIX}{parts.name}", arguments)
        heading = f"{self.attributes}__kernel void {parts.name}{_listed(declarations)}"
        yield "\n".join([f"\n{heading}", "{", *(f"    {line}" for line in lines), "}"])

    def _parameters(self) -> tuple[list[str], list[str]]:
        """The new kernel's declarations, and the value that each of the original's parameters gets."""
        declarations, values = list(self.parts.declarations), [each.name for each in self.parts.parameters]
        for place, (declaration, value) in self.replaced_parameters.items():
            declarations[place], values[place] = declaration, value
        return declarations, values

    def _replacing(self, answers: Mapping[str, str]) -> str:
        """Macros reach every call, also one that another macro makes."""
        text = ""
        for name in sorted(answers.keys() & self.parts.built_ins):
            given = [] if name == "get_global_linear_id" else [_AXIS]
            passed = [ITEM] * (name in POSITION_READERS) + given
            declared = ", ".join(f"uint4 {each}" if each == ITEM else f"uint {each}" for each in passed)
            text += _function(name, declared, answers[name])
            text += f"#undef {name}\n#define {name}({''.join(given)}) {PREFIX}{name}({', '.join(passed)})\n"
        return text


def _dealing_out(
    layout: Layout, extents: Size, lws: Size | None, function: str, arguments: list[str]
) -> Iterator[str]:
    """The body of the new kernel: it guards its edges, and runs its share of the original work items."""
    coarsened, grid, order = layout.coarsened(extents), layout.grid(extents), layout.order[: len(extents)]
    names = [f"{PREFIX}{AXIS_NAMES[axis]}" for axis in range(len(extents))]
    ids = [f"(uint){PREFIX}launched_id({axis})" for axis in range(len(extents))]
    if not (lws and divides(lws, grid)):
        yield f"if ({' || '.join(_is_beyond(axis, extent) for axis, extent in enumerate(grid))})"
        yield "    return;"
    for place, axis in enumerate(order):
        value = ids[0 if layout.is_flat else place]
        if layout.is_flat:
            inner = prod(coarsened[each] for each in order[:place])
            value += f" / {inner}" * (inner > 1) + f" % {coarsened[axis]}" * (place < len(order) - 1)
        # A constant keeps later tests from becoming the one that `_is_beyond` avoids.
        yield f"const uint {names[axis]} = {value if coarsened[axis] > 1 else 0};"
    indent = ""
    if layout.items > 1:
        axis, count = layout.axis, coarsened[layout.axis]
        names[axis] += f" * {layout.items} + {_COUNT}" if layout.is_adjacent else f" + {_COUNT} * {count}"
        yield '_Pragma("unroll")'
        yield f"{ORDER_MARK}for (uint {_COUNT} = 0; {_COUNT} < {layout.items}; {_COUNT}++)"
        indent = "    "
        if count * layout.items != extents[axis]:
            yield f"    if ({names[axis]} < {extents[axis]})"
            indent *= 2
    item = f"(uint4)({', '.join([*names, '0', '0', '0'][:4])})"
    yield f"{indent}{function}("
    yield from (f"{indent}    {each}," for each in [item, *arguments[:-1]])
    yield f"{indent}    {arguments[-1]});"


def _is_beyond(axis: int, extent: int) -> str:
    """In 32 bits, but for an extent of 1: Intel's CPU compiler crashes on that test, or gets it wrong."""
    return f"{'(uint)' * (extent > 1)}{PREFIX}launched_id({axis}) >= {extent}"


def _function(name: str, parameters: str, value: str) -> str:
    return f"{_INLINE} size_t {PREFIX}{name}({parameters})\n{{\n    return {value};\n}}\n"


def _by_axis(values: Iterable[object], beyond: int) -> str:
    return "".join(f"{_AXIS} == {axis} ? {value} : " for axis, value in enumerate(values)) + str(beyond)


def _listed(declarations: Iterable[str]) -> str:
    return "(\n    " + ",\n    ".join(declarations) + ")"
