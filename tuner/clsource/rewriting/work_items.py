"""The source that finds the original work items in a new grid, and tells each what it was told before."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod

from tuner.clsource.built_ins import GROUP_ID, LOCAL_ID
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.parts import EXTENTS, ITEM, ORDER_MARK, PREFIX
from tuner.model.sizes import AXIS_NAMES, Size, divides

AXIS, _COUNT = f"{PREFIX}axis", f"{PREFIX}n"

_Value = int | str
"""A number, or an expression that needs no brackets."""


@dataclass(frozen=True)
class WorkItems:
    """Those of the original launch."""

    extents: Size
    is_constant: bool
    """Otherwise the extents are an argument. Any others then consist of whole groups."""
    group: Size
    groups_first: frozenset[int]
    is_backwards: bool

    def answers(self, offset: str) -> dict[str, str]:
        """For each built-in, an expression in `ITEM` and `AXIS`. `offset` is added to the global id."""
        extents = self._extents_in(ITEM, 4)
        ids, groups, places, sides, counts = zip(*map(self._along, range(len(extents)), extents), strict=True)
        return {
            "get_global_id": f"({by_axis(ids, 0)}){offset}",
            "get_global_linear_id": _linear(ids, extents),
            "get_global_size": by_axis(extents, 1),
            GROUP_ID: by_axis(groups, 0),
            "get_num_groups": by_axis(counts, 1),
            LOCAL_ID: by_axis(places, 0),
            "get_local_linear_id": _linear(places, sides),
            "get_local_size": by_axis(sides, 1),
            "get_enqueued_local_size": by_axis(self.group, 1),
        }

    def dealt_out(
        self, layout: Layout, lws: Size | None, function: str, arguments: list[str], *, has_offset: bool
    ) -> Iterator[str]:
        """The body of the new kernel: it guards its edges, and runs its share of the original work items."""
        formula, extents, axes = (
            layout.formula(self.extents),
            self._extents_in(EXTENTS, 0),
            range(len(self.extents)),
        )
        counts = [
            _product([_rounded_up_quotient(extent, divisor), multiple])
            for extent, divisor, multiple in zip(extents, formula.divisors, formula.multiples, strict=True)
        ]
        grid = [_product(counts[axis] for axis in axes if formula.axes[axis] == new) for new in axes]
        if not (self.is_constant and lws and divides(lws, formula.grid(self.extents))):
            tests = map(_is_beyond_offset if has_offset else _is_beyond, axes, grid)
            yield f"if ({' || '.join(tests)})"
            yield "    return;"
        names, order = [f"{PREFIX}{AXIS_NAMES[axis]}" for axis in axes], layout.order[: len(axes)]
        for place, axis in enumerate(order):
            value = f"(uint){PREFIX}launched_id({formula.axes[axis]})"
            if layout.is_flat:
                inner = _product(counts[each] for each in order[:place])
                value += f" / {inner}" * (inner != 1) + f" % {counts[axis]}" * (place < len(order) - 1)
            # A constant keeps later tests from becoming the one that `_is_beyond` avoids.
            yield f"const uint {names[axis]} = {0 if counts[axis] == 1 else value};"
        indent = ""
        if layout.items > 1:
            axis, count = layout.axis, counts[layout.axis]
            names[axis] += f" * {layout.items} + {_COUNT}" if layout.is_adjacent else f" + {_COUNT} * {count}"
            yield '_Pragma("unroll")'
            yield f"{ORDER_MARK}for (uint {_COUNT} = 0; {_COUNT} < {layout.items}; {_COUNT}++)"
            indent = "    "
            if _product([count, layout.items]) != extents[axis]:
                yield f"    if ({names[axis]} < {extents[axis]})"
                indent *= 2
        lanes = [*[*names, 0, 0, 0][:4], *[*extents, 1, 1, 1][:4]]
        yield f"{indent}{function}("
        yield f"{indent}    (uint8)({', '.join(map(str, lanes))}),"
        yield from (f"{indent}    {each}," for each in arguments[:-1])
        yield f"{indent}    {arguments[-1]});"

    def _extents_in(self, vector: str, first_lane: int) -> Sequence[_Value]:
        if self.is_constant:
            return self.extents
        return [f"{vector}.s{first_lane + axis}" for axis in range(len(self.extents))]

    def _along(self, axis: int, extent: _Value) -> tuple[_Value, ...]:
        """The item's global id less the offset, its group's id, its local id and size, and the groups."""
        place, side = f"{ITEM}.s{axis}", self.group[axis]
        place = f"({extent} - 1 - {place})" if self.is_backwards else place
        count, is_ragged = _rounded_up_quotient(extent, side), self.extents[axis] % side != 0
        if side == 1:
            return place, place, 0, 1, count
        if axis in self.groups_first:
            assert not is_ragged
            group, local = f"({place} % {count})", f"({place} / {count})"
            return f"({group} * {side} + {local})", group, local, side, count
        group = f"({place} / {side})"
        own_side = f"({group} < {extent} / {side} ? {side} : {extent} % {side})" if is_ragged else side
        return place, group, f"({place} % {side})", own_side, count


def by_axis(values: Iterable[object], beyond: int) -> str:
    return "".join(f"{AXIS} == {axis} ? {value} : " for axis, value in enumerate(values)) + str(beyond)


def _is_beyond(axis: int, extent: _Value) -> str:
    """In 32 bits, but for an extent of 1: Intel's CPU compiler crashes on that test, or gets it wrong."""
    return f"{'(uint)' * (extent != 1)}{PREFIX}launched_id({axis}) >= {extent}"


def _is_beyond_offset(axis: int, extent: _Value) -> str:
    """With the id alone on one side, Intel's CPU compiler ends its loop there, and need not mask."""
    return f"{PREFIX}launched_with_offset({axis}) >= get_global_offset({axis}) + {extent}"


def _linear(ids: Sequence[_Value], extents: Sequence[_Value]) -> str:
    return " + ".join(str(_product([value, *extents[:axis]])) for axis, value in enumerate(ids))


def _product(values: Iterable[_Value]) -> _Value:
    factors = [value for value in values if value != 1]
    if len(numbers := [value for value in factors if isinstance(value, int)]) == len(factors):
        return prod(numbers)
    return factors[0] if len(factors) == 1 else f"({' * '.join(map(str, factors))})"


def _rounded_up_quotient(value: _Value, divisor: int) -> _Value:
    if isinstance(value, int):
        return -(-value // divisor)
    return value if divisor == 1 else f"(({value} + {divisor - 1}) / {divisor})"
