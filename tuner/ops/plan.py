"""An operator as plain data: the steps that it takes. Running it and tuning it both start here."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from math import prod

import numpy as np

from tuner.heuristics import Tile, choose_tiles
from tuner.model.arguments import Buffer, Constant, Inputs, Random, ScalarArg
from tuner.model.config import MacroValues
from tuner.model.launch import Launch
from tuner.model.options import Macros, source_hashes, with_macros
from tuner.model.sizes import Size
from tuner.model.target import Target
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError

NUMPY_TYPES = {"f32": "float32", "f16": "float16", "qasymm8": "uint8", "qasymm8_signed": "int8"}
QUANTIZED_VALUES = {"qasymm8": range(256), "qasymm8_signed": range(-128, 128)}
MAX_ELEMENTS = 2**31 - 2**20
"""The kernels index with `int`, and need room for the work items that pad a launch."""


@dataclass(frozen=True)
class Variant:
    """A tile's macros, and the global size that goes with them."""

    global_size: Size
    macros: Macros


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    """A NumPy type name."""
    shape: tuple[int, ...]
    sample: Random | None = None
    """What it holds while tuning, if the usual range for its type does not suit."""
    contents: bytes | None = None
    """What it always holds, if the operator supplies it and not the caller."""

    def __post_init__(self) -> None:
        check_indexable(self.name, self.shape)

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Step:
    """One enqueue of an operator."""

    config_id: str
    kernel: str
    sources: tuple[str, ...]
    """Files of kernels/, without their suffix."""
    dtype: str
    extent: Size
    """Outputs along each of the three axes. A tile of them goes to each work item."""
    args: tuple[Tensor | bytes | int | None, ...]
    """An `int` is passed as 32 bits; None is a null buffer."""
    writes: Tensor
    macros: Macros
    traits: Mapping[str, int | str]
    stacks: int = 1
    """How often the last axis repeats, where tiles must not straddle two images."""
    in_place: bool = False

    @cached_property
    def code(self) -> str:
        return _read_sources(("common", *self.sources))

    @cached_property
    def options(self) -> str:
        return with_macros(f"-DKERNEL_{self.kernel} -D{self.dtype.upper()}", self.macros)

    @cached_property
    def source_hash(self) -> str:
        return source_hashes(self.code, self.options)

    @cached_property
    def all_traits(self) -> dict[str, int | str]:
        return {"dtype": self.dtype, **self.traits}

    @cached_property
    def packed_args(self) -> tuple[Tensor | bytes | None, ...]:
        return tuple(struct.pack("=i", arg) if isinstance(arg, int) else arg for arg in self.args)

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [arg for arg in self.args if isinstance(arg, Tensor)]

    def variant(self, tile: Tile) -> Variant:
        macros = dict(zip(("TILE_X", "TILE_Y", "TILE_Z"), tile, strict=True))
        if not is_tiled(macros):
            plane = {"PLANE_WIDTH": self.extent[0], "PLANE_HEIGHT": self.extent[1]}
            return Variant((-(-self.writes.size // tile[0]), 1, 1), macros | plane)
        x, y, z = (-(-outputs // side) for outputs, side in zip(self.extent, tile, strict=True))
        return Variant((x, y, z * self.stacks), macros)

    def variants(self, target: Target) -> tuple[Variant, ...]:
        """The target's pick, then the others that are worth timing."""
        return tuple(map(self.variant, choose_tiles(target, self.kernel, self.all_traits)))

    def to_launch(self, target: Target, occurrences: int = 1, place: str = "") -> Launch:
        variants = self.variants(target)
        return Launch(
            config_id=self.config_id,
            code=self.code,
            options=self.options,
            kernel=self.kernel,
            global_size=variants[0].global_size,
            variants={MacroValues(each.macros): each.global_size for each in variants},
            inputs=Inputs.of(*map(self._sample_argument, self.packed_args)),
            pad=True,
            any_size=True,
            # A compiler may fuse multiplies and adds in one variant and not in another: one rounding step.
            tolerance=Tolerance(1e-3 if self.dtype == "f16" else 1e-5, 1e-5),
            traits=self.all_traits,
            occurrences=occurrences,
            place=place,
        )

    def _sample_argument(self, arg: Tensor | bytes | None) -> Buffer | ScalarArg | None:
        if not isinstance(arg, Tensor):
            return None if arg is None else ScalarArg(arg)
        if arg is self.writes and not self.in_place:
            return Buffer(arg.dtype, arg.size, Constant(0), write_only=True)
        values = QUANTIZED_VALUES.get(self.dtype)
        usual = Random(values.start, values.stop) if values else Random(-1, 1)
        return Buffer(arg.dtype, arg.size, arg.contents or arg.sample or usual)


@dataclass(frozen=True, eq=False)
class Plan:
    output: Tensor
    steps: tuple[Step, ...]

    @classmethod
    def of(cls, output: Tensor, *steps: Step) -> "Plan":
        """A plan without the steps that have nothing to do."""
        return cls(output, tuple(step for step in steps if output.size and all(step.extent)))

    @cached_property
    def constants(self) -> list[Tensor]:
        return list(dict.fromkeys(one for step in self.steps for one in step.tensors if one.contents))

    @cached_property
    def written(self) -> list[Tensor]:
        """The output, and the tensors that pass between the steps."""
        return list(dict.fromkeys([self.output, *(step.writes for step in self.steps)]))


def is_tiled(macros: Macros) -> bool:
    """False for a variant that takes the whole tensor as one axis."""
    return macros.get("TILE_Y") != 0


def check_indexable(name: str, shape: tuple[int, ...], remedy: str = "split the batch") -> None:
    if prod(max(side, 1) for side in shape) > MAX_ELEMENTS:
        raise TunerError(
            f"{name}, of shape {shape}, is too large for the kernels' 32-bit indices "
            f"(at most {MAX_ELEMENTS:,} elements); {remedy}"
        )


@cache
def _read_sources(names: tuple[str, ...]) -> str:
    return "\n".join((files("tuner") / "kernels" / f"{name}.cl").read_text("utf-8") for name in names)
