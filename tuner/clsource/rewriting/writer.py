"""A kernel as the transforms have left it, and the source text that this stands for."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from tuner.clsource.built_ins import GLOBAL_SIZE_READERS, GROUP_QUERIES, LOCAL_SIZES
from tuner.clsource.kernel import DTYPES, VECTOR_WIDTHS
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.parts import EXTENTS, ITEM, ORDER_MARK, PREFIX, UNROLL_MARK, Parts, SplitSource
from tuner.clsource.rewriting.work_items import AXIS, WorkItems, by_axis
from tuner.model.grid_formula import GridFormula
from tuner.model.sizes import Size, round_up

_INTEGERS, _WIDTHS = ("char", "short", "int", "long"), ("", *VECTOR_WIDTHS)

REPLACED = GROUP_QUERIES | GLOBAL_SIZE_READERS | {"get_global_id"}
"""The built-ins that would answer otherwise under a new layout. A function that calls one needs `ITEM`."""
OWN_WORDS = frozenset(
    {"size_t", "if", "for", "return", *(f"s{lane}" for lane in range(7))}
    | {f"{scalar}{width}" for scalar in DTYPES if scalar.removeprefix("u") in _INTEGERS for width in _WIDTHS}
)
"""A macro with one of these names could change what our own text computes."""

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
    hides_ids: bool = False
    """The compiler must learn no more of the ids and sizes than it knew in the original."""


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
    groups_first: frozenset[int] = frozenset()
    is_backwards: bool = False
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
    assumed_group: Size | None = None
    """And it must give this local size."""

    def with_steps(self, *steps: str) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def with_parameter(self, place: int, declaration: str, value: str) -> Self:
        return replace(self, replaced_parameters={**self.replaced_parameters, place: (declaration, value)})

    @property
    def grid(self) -> Size:
        """Before padding."""
        extents = self.known.extents
        return self.layout.formula(extents).grid(extents) if self.layout else extents

    @property
    def formula(self) -> GridFormula | None:
        """Of a kernel that takes the global size as its last argument."""
        return (
            self.layout.formula(self.known.extents) if self.layout and not self.has_constant_extents else None
        )

    @property
    def takes_offset(self) -> bool:
        return not self.layout or self.known.has_offset or not self.has_constant_extents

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
        answers = {"get_global_size": by_axis(extents, 1)} if self.has_constant_extents else {}
        if lws:
            groups = [whole // side for whole, side in zip(round_up(extents, lws), lws, strict=True)]
            answers |= dict.fromkeys(LOCAL_SIZES, by_axis(lws, 1)) | {"get_num_groups": by_axis(groups, 1)}
        yield self._replacing(answers, [])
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
        assert self.assumed_group or not parts.needs_its_group
        # The idiom of an independent kernel adds up to the same position in groups of one.
        group = self.assumed_group or (1,) * len(extents)
        items = WorkItems(extents, self.has_constant_extents, group, self.groups_first, self.is_backwards)
        offset = f" + get_global_offset({AXIS})" * self.takes_offset
        answers = items.answers(offset)
        if self.known.hides_ids:
            answers = {
                name: f"({value}) + (get_work_dim() - {len(extents)})" for name, value in answers.items()
            }
        launched = f"get_global_id({AXIS})" + offset.replace("+", "-")
        own = _function("launched_id", f"uint {AXIS}", launched)
        own += _function("launched_with_offset", f"uint {AXIS}", f"get_global_id({AXIS})") * self.takes_offset
        yield own + self._replacing(answers, [ITEM])
        yield text.before
        # The kernel keeps any `restrict` of the original's. Oclgrind cannot run one that was inlined.
        parameters = re.sub(
            r"\b(restrict|__restrict|__restrict__)\b ?", "", _listed([f"uint8 {ITEM}", *parts.declarations])
        )
        yield f"\n{_INLINE} void {PREFIX}{parts.name}{parameters}\n{text.body}"
        yield text.after
        declarations, arguments = self._parameters()
        declarations += [f"uint4 {EXTENTS}"] * (not self.has_constant_extents)
        lines = items.dealt_out(layout, lws, f"{PREFIX}{parts.name}", arguments, has_offset=self.takes_offset)
        heading = f"{self.attributes}__kernel void {parts.name}{_listed(declarations)}"
        yield "\n".join([f"\n{heading}", "{", *(f"    {line}" for line in lines), "}"])

    def _parameters(self) -> tuple[list[str], list[str]]:
        """The new kernel's declarations, and the value that each of the original's parameters gets."""
        declarations, values = list(self.parts.declarations), [each.name for each in self.parts.parameters]
        for place, (declaration, value) in self.replaced_parameters.items():
            declarations[place], values[place] = declaration, value
        return declarations, values

    def _replacing(self, answers: Mapping[str, str], first: list[str]) -> str:
        """Macros reach every call, also one that another macro makes. Each gains the `first` arguments."""
        text = ""
        for name in sorted(answers.keys() & self.parts.built_ins):
            given = [] if name.endswith("linear_id") else [AXIS]
            passed = first + given
            declared = ", ".join(f"uint8 {each}" if each == ITEM else f"uint {each}" for each in passed)
            text += _function(name, declared, answers[name])
            text += f"#undef {name}\n#define {name}({''.join(given)}) {PREFIX}{name}({', '.join(passed)})\n"
        return text


def _function(name: str, parameters: str, value: str) -> str:
    return f"{_INLINE} size_t {PREFIX}{name}({parameters})\n{{\n    return {value};\n}}\n"


def _listed(declarations: Iterable[str]) -> str:
    return "(\n    " + ",\n    ".join(declarations) + ")"
