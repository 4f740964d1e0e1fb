"""The transforms. Each takes a kernel and returns one, with its steps in words and what it now assumes.

To add one, write its class here and offer it in tuner/tuning/rewrite_space.py. They are applied in the
order of their classes. A transform must give the original's very bytes on any data.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tuner.clsource.kernel import Parameter
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.parts import PREFIX
from tuner.clsource.rewriting.writer import KernelSource
from tuner.model.config import Config, Transforms
from tuner.model.sizes import AXIS_NAMES, Size, format_size, three_axes
from tuner.model.spans import ALIGNMENT
from tuner.support.phrases import first_few

_IN_ORDER: list[type["Transform"]] = []
_SUFFIXES = {"uint32": "u", "int64": "L", "uint64": "UL"}


class Transform(ABC):
    """A frozen dataclass, so that it can be part of a `Config`."""

    def __init_subclass__(cls) -> None:
        _IN_ORDER.append(cls)

    @abstractmethod
    def apply(self, kernel: KernelSource) -> KernelSource:
        """The same kernel where there is nothing for it to do."""


@dataclass(frozen=True)
class Regroup(Transform):
    """Each work item is told of the group that it had at first, so that `Remap` may put it in another."""

    group: Size
    """The original launch's local size."""
    groups_first: frozenset[int] = frozenset()
    """Along these axes, neighbouring work items have the same local id and come from neighbouring groups."""
    is_backwards: bool = False
    """The last work item comes first. That gains nothing, but shows whether their order matters."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        axes = "".join(AXIS_NAMES[axis] for axis in sorted(self.groups_first))
        step = f"regrouped from {format_size(self.group)}" + f", groups first along {axes}" * bool(axes)
        return replace(
            kernel, assumed_group=self.group, groups_first=self.groups_first, is_backwards=self.is_backwards
        ).with_steps(step)


@dataclass(frozen=True)
class Remap(Transform):
    """Deals the original work items out to a new grid, and guards its edges. It serves any global size."""

    layout: Layout

    def apply(self, kernel: KernelSource) -> KernelSource:
        return replace(kernel, layout=self.layout).with_steps(*self.layout.steps(len(kernel.known.extents)))


@dataclass(frozen=True)
class FixShape(Transform):
    """The global size becomes a constant."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        if not kernel.layout and "get_global_size" not in kernel.parts.built_ins:
            return kernel
        return replace(kernel, has_constant_extents=True).with_steps("constant global size")


@dataclass(frozen=True)
class FoldIntegers(Transform):
    """Integer arguments become constants."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        if not (scalars := kernel.known.scalars):
            return kernel
        for place, data in scalars.items():
            parameter = kernel.parts.parameters[place]
            unused = f"{parameter.type_name} {PREFIX}unused_{parameter.name}"
            kernel = kernel.with_parameter(place, unused, _literal(parameter, data))
        return replace(kernel, assumed_scalars=scalars).with_steps(f"constant {_names(kernel, scalars)}")


@dataclass(frozen=True)
class Restrict(Transform):
    """Buffers are declared as distinct and aligned."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        if not (places := kernel.known.distinct & kernel.parts.restrictable):
            return kernel
        for place in places:
            # The wide type tells the alignment, so loads can be joined. NVIDIA heeds no attribute for it.
            parameter, pointee = (
                kernel.parts.parameters[place],
                kernel.parts.declarations[place].rpartition("*")[0],
            )
            wide = f"{'const ' * parameter.is_const}__{parameter.address_space} uint{ALIGNMENT // 4}"
            name = f"{PREFIX}wide_{parameter.name}"
            kernel = kernel.with_parameter(place, f"{wide} *restrict {name}", f"({pointee}*){name}")
        return replace(kernel, assumed_distinct=places).with_steps(f"restrict on {_names(kernel, places)}")


@dataclass(frozen=True)
class Unroll(Transform):
    factor: int

    def apply(self, kernel: KernelSource) -> KernelSource:
        if not kernel.parts.longest_loop:
            return kernel
        hint = kernel.inner_loop_hint + f'_Pragma("unroll {self.factor}") '
        return replace(kernel, inner_loop_hint=hint).with_steps(f"loops unrolled by {self.factor}")


@dataclass(frozen=True)
class KeepOrder(Transform):
    """No loop may be vectorised, since some compilers then add floats in another order."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        hint = kernel.loop_hint + '_Pragma("clang loop vectorize(disable) interleave(disable)") '
        return replace(kernel, loop_hint=hint).with_steps("sums kept in order")


@dataclass(frozen=True)
class FixSize(Transform):
    """The kernel is built for the one local size that it is launched with."""

    def apply(self, kernel: KernelSource) -> KernelSource:
        # A remapped kernel has a new heading, without the original's own attribute.
        if kernel.lws and (kernel.layout or not kernel.parts.requires_size):
            attribute = f"__attribute__((reqd_work_group_size{three_axes(kernel.lws)}))\n"
            kernel = replace(kernel, attributes=kernel.attributes + attribute)
        return replace(kernel, fixed_size=kernel.lws).with_steps("built for its size")


_Kind = TypeVar("_Kind", bound=Transform)


def transformed(kernel: KernelSource, config: Config) -> KernelSource:
    kernel = replace(kernel, lws=config.lws)
    for transform in config.transforms:
        assert isinstance(transform, Transform)
        kernel = transform.apply(kernel)
    return kernel


def combine(*transforms: object) -> Transforms:
    """In the order of applying. A later one replaces an earlier one of its kind, and None adds nothing."""
    by_kind = {type(transform): transform for transform in transforms if transform is not None}
    return tuple(by_kind[kind] for kind in _IN_ORDER if kind in by_kind)


def without(transforms: Transforms, *kinds: type[Transform]) -> Transforms:
    return tuple(transform for transform in transforms if not isinstance(transform, kinds))


def find(transforms: Transforms, kind: type[_Kind]) -> _Kind | None:
    return next((transform for transform in transforms if isinstance(transform, kind)), None)


def _names(kernel: KernelSource, places: Iterable[int]) -> str:
    return first_few([kernel.parts.parameters[place].name for place in sorted(places)], 4, spell=str)


def _literal(parameter: Parameter, data: bytes) -> str:
    assert parameter.element is not None
    dtype, width = parameter.element
    suffix, least = _SUFFIXES.get(dtype, ""), np.iinfo(dtype).min
    # The least value has no literal of its own type.
    numbers = [
        f"({value + 1}{suffix} - 1)" if value == least < 0 else f"{value}{suffix}"
        for value in np.frombuffer(data, dtype, width).tolist()
    ]
    return numbers[0] if width == 1 else f"({parameter.type_name})({', '.join(numbers)})"
