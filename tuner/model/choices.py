"""What a launch's owner lets the search choose from: macro values and local sizes, within restrictions."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from math import isfinite, prod
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.model.config import Config, MacroValues
from tuner.model.function_restrictions import Dimension, FunctionRestriction
from tuner.model.options import Macros, with_macros
from tuner.model.restrictions import Column, Expression, Undefined
from tuner.model.sizes import Size, format_size, three_axes
from tuner.support.errors import TunerError

MAX_COMBINATIONS = 10_000_000
"""Of macro values and listed sizes, before restrictions."""
MAX_WORK_ITEMS = 2**48
LOCAL_NAMES = ("local_x", "local_y", "local_z")

Restriction = str | Callable[..., Any]
"""An expression, or a function of the macros and the local size."""

_Rule = Expression | FunctionRestriction
_Ints = NDArray[np.int64]
_Mask = NDArray[np.bool_]
_Value = int | float | str
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_WORD = re.compile(r"[A-Za-z0-9_.+-]+")
_MAX_SIDE = 2**16 - 1
_USUAL_ITEMS = 64
"""A baseline that is ours to choose is near this size, which every device takes."""
_MOST_ITEMS = 1024
"""And no larger than this, which few GPUs exceed."""
_CHUNK = 1 << 19
"""Points that are evaluated at once in the hunt for a baseline."""
_HUNTED_CHUNKS = 2
"""Free sizes are too many to try with every variant: so many chunks go in order, and as many by chance."""
_HUNTED_SIZES = 32
"""Then the first few sizes are tried with every variant."""


@dataclass(frozen=True)
class _Sifted:
    allowed: _Mask
    passed: int
    """How many of the rules in a row some point meets."""
    error: TunerError | None
    """For a point at which a rule is undefined, and which no other rule excludes."""


class Choices:
    """Arrays hold a variant as a number. 0 is the baseline's, and the others follow the order of the values.

    Raises `TunerError` for anything malformed, and if no point meets the restrictions.
    """

    def __init__(
        self,
        global_size: Sequence[int | str],
        macros: Mapping[str, Iterable[_Value]],
        restrictions: Sequence[Restriction] = (),
        local_sizes: Iterable[Size | int] | None = None,
        local_macros: Sequence[str] = (),
        baseline: Size | None = None,
        *,
        pad: bool = False,
    ) -> None:
        """With `pad`, a baseline that has to be chosen need not divide the global size."""
        self.axes = len(global_size)
        if not 1 <= self.axes <= len(LOCAL_NAMES):
            raise TunerError(f"the global size must have one to three values, not {self.axes}")
        self.macros = {name: _values(name, values) for name, values in macros.items()}
        self.local_macros = tuple(local_macros)
        self._check_names()
        self.local_sizes = None if local_sizes is None else self._listed(local_sizes)
        self._varied = [name for name, values in self.macros.items() if len(values) > 1]
        self._shape = tuple(len(self.macros[name]) for name in self._varied)
        if (count := prod(self._shape) * len(self.local_sizes or (None,))) > MAX_COMBINATIONS:
            raise TunerError(
                f"the macros{' and local_sizes' * bool(self.local_sizes)} make {count:,} combinations, "
                f"and the limit is {MAX_COMBINATIONS:,}; give fewer values"
            )
        self._axis_of = {**_numbered(LOCAL_NAMES), **_numbered(self.local_macros)}
        known = [*self.macros, *self._axis_of]
        self.asked_baseline = None if baseline is None else self._size("local", baseline)
        self.restrictions: tuple[_Rule, ...] = tuple(
            FunctionRestriction(each, self._dimensions())
            if callable(each)
            else Expression(each, known, "the restriction")
            for each in ([restrictions] if isinstance(restrictions, str) else restrictions)
        )
        self._extents = tuple(Expression(_extent(each), known, "the global size") for each in global_size)
        self._codes = self._meeting_restrictions()
        """The places of the allowed combinations among all, ascending."""
        self._first = 0
        """The baseline's place among those."""
        self._first, self.baseline = self._find_baseline(pad)
        self._numbers: dict[MacroValues, int | None] = {}
        self.variants: Mapping[MacroValues, Size] = _Variants(self)
        self.global_size = self.variants[self.macros_of(0)]
        if prod(self.global_size) > MAX_WORK_ITEMS:
            raise TunerError("the global size is too large for any device")

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def global_follows_size(self) -> bool:
        return any(map(self._names_size, self._extents))

    @property
    def has_rule_about_size(self) -> bool:
        return bool(self._size_rules())

    @property
    def restricts_size(self) -> bool:
        return bool(self.local_sizes or self._size_rules())

    @property
    def limits_size(self) -> bool:
        """Whether the size cannot be left to the driver, nor changed once the macros are chosen."""
        return self.restricts_size or bool(self.local_macros)

    @property
    def baseline_note(self) -> str | None:
        """Names the baseline, unless it is the one that the owner would expect."""
        if self._codes[self._first] == 0 and self.baseline == self.asked_baseline:
            return None
        macros = with_macros("", self.macros_of(0))
        point = format_size(self.baseline) + (f" with {macros}" if macros else "")
        return f"the baseline is {point}, the first point that is allowed"

    def levels(self, variants: _Ints) -> dict[str, _Ints]:
        """For each macro with several values, the place of each variant's value among them."""
        places = np.where(variants == 0, self._first, variants - (variants <= self._first))
        levels = np.unravel_index(self._codes[places].ravel(), self._shape) if self._shape else ()
        return {name: each.reshape(variants.shape) for name, each in zip(self._varied, levels, strict=True)}

    def variants_at(self, levels: Mapping[str, _Ints]) -> _Ints:
        """The reverse of `levels`, with -1 where the restrictions leave no such variant."""
        codes = np.ravel_multi_index([levels[name] for name in self._varied], self._shape) if levels else 0
        places = np.minimum(self._codes.searchsorted(codes), len(self) - 1)
        variants = np.where(places == self._first, 0, places + (places < self._first))
        return np.where(self._codes[places] == codes, variants, -1)

    def macros_of(self, variant: int) -> MacroValues:
        levels = self.levels(np.array(variant))
        macros = MacroValues({name: values[levels.get(name, 0)] for name, values in self.macros.items()})
        self._numbers[macros] = variant
        return macros

    def number_of(self, macros: MacroValues) -> int | None:
        """The reverse of `macros_of`. None if there is no such variant."""
        if macros not in self._numbers:
            self._numbers[macros] = self._look_up(macros)
        return self._numbers[macros]

    def admit(self, variants: _Ints, sides: _Ints) -> tuple[_Mask, _Ints]:
        """Which points are allowed, and their global sizes. The last axis of either size has three values.

        `variants` and the rest of `sides` broadcast against each other.
        """
        columns = self._columns(self.levels(variants), sides)
        shape = np.broadcast_shapes(variants.shape, sides.shape[:-1])
        allowed = self._sift(self._size_rules(), columns, shape).allowed
        if self.local_sizes:
            allowed &= np.isin(_keys(sides), _keys(_rows(self.local_sizes)))
        return allowed, self._extents_at(variants, sides)

    def allows(self, config: Config) -> bool:
        if (variant := self.number_of(config.macros)) is None:
            return False
        if (lws := config.lws) is None:
            return not self.limits_size
        is_size = len(lws) == self.axes and all(1 <= side <= _MAX_SIDE for side in lws)
        return is_size and bool(self.admit(np.array([variant]), _rows([lws]))[0][0])

    def global_size_for(self, config: Config) -> Size:
        """Before padding. It means nothing at a size that is not allowed."""
        if (variant := self.number_of(config.macros)) is None:
            raise KeyError(config.macros)
        extents = self._extents_at(np.array([variant]), _rows([config.lws or self.baseline or (1,)]))
        return tuple(extents[0, : self.axes].tolist())

    def _look_up(self, macros: Macros) -> int | None:
        if macros.keys() != self.macros.keys():
            return None
        levels = {}
        for name, values in self.macros.items():
            # The compiler sees text, to which 1 and 1.0 differ.
            if (level := _numbered(map(str, values)).get(str(macros[name]))) is None:
                return None
            if name in self._varied:
                levels[name] = np.array(level)
        variant = int(self.variants_at(levels))
        return None if variant < 0 else variant

    def _check_names(self) -> None:
        names = [*self.macros, *self.local_macros]
        for name in names:
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise TunerError(f"{name!r} cannot be the name of a macro")
            if names.count(name) > 1:
                raise TunerError(f"the macro {name} is given twice among macros and local_macros")
        for axis, name in enumerate(LOCAL_NAMES):
            if name in names and self.local_macros[axis : axis + 1] != (name,):
                raise TunerError(f"{name} is a side of the local size; give the macro another name")
        if self.local_macros and len(self.local_macros) != self.axes:
            raise TunerError(f"local_macros must have {self.axes} values, as global has")

    def _listed(self, sizes: Iterable[Size | int]) -> tuple[Size, ...]:
        if not (listed := tuple(dict.fromkeys(self._size("each of local_sizes", size) for size in sizes))):
            raise TunerError("local_sizes is empty; leave it out to allow any size")
        return listed

    def _size(self, name: str, size: Any) -> Size:
        sides = tuple(size) if isinstance(size, Iterable) else (size,)
        if len(sides) != self.axes:
            raise TunerError(f"{name} must have {self.axes} values, as global has, not {size!r}")
        if not all(isinstance(side, Integral) and 1 <= int(side) <= _MAX_SIDE for side in sides):
            raise TunerError(f"{name} must have whole numbers from 1 to {_MAX_SIDE:,}, not {size!r}")
        return tuple(map(int, sides))

    def _dimensions(self) -> list[Dimension]:
        """All that a function is asked about. Free sizes are too many, so those are the usual ones."""
        sides = _rows(self.local_sizes) if self.local_sizes else _usual_sizes(self.axes)
        if self.asked_baseline:
            sides = np.vstack([sides, _rows([self.asked_baseline])])
        sizes = {name: sides[:, axis].tolist() for name, axis in self._axis_of.items()}
        return [*({name: values} for name, values in self.macros.items()), sizes]

    def _names_size(self, rule: _Rule) -> bool:
        return not rule.names.isdisjoint(self._axis_of)

    def _size_rules(self) -> list[_Rule]:
        return [each for each in (*self.restrictions, *self._extents) if self._names_size(each)]

    def _columns(self, levels: Mapping[str, _Ints], sides: _Ints | None = None) -> dict[str, Column]:
        columns = {
            name: Column(values, levels.get(name, np.zeros((), np.int64)).astype(np.int32))
            for name, values in self.macros.items()
        }
        if sides is not None:
            by_axis = [Column.of(sides[..., axis]) for axis in range(len(LOCAL_NAMES))]
            columns |= {name: by_axis[axis] for name, axis in self._axis_of.items()}
        return columns

    def _meeting_restrictions(self) -> _Ints:
        """The combinations that are allowed at some listed size, or by all that does not name the size."""
        sides = _rows(self.local_sizes) if self.local_sizes else None
        shape = (*self._shape, len(self.local_sizes or (None,)))
        columns = self._columns(dict(zip(self._varied, np.indices(shape, sparse=True), strict=False)), sides)
        rules = [*self.restrictions, *self._extents]
        rules = [each for each in rules if self.local_sizes or not self._names_size(each)]
        sifted = self._sift(rules, columns, shape)
        if sifted.error or not sifted.allowed.any():
            raise sifted.error or self._emptied(rules, sifted.passed, "local_sizes" * bool(self.local_sizes))
        return np.flatnonzero(sifted.allowed.any(axis=-1))

    def _sift(self, rules: Sequence[_Rule], columns: Mapping[str, Column], shape: tuple[int, ...]) -> _Sifted:
        """A rule may be undefined where another fails, so `B > 0` guards `A % B == 0` in either order."""
        allowed, passed, doubts = np.ones(shape, np.bool_), 0, []
        for rule in rules:
            column = rule.evaluate(columns)
            if rule in self._extents:
                column = Column([_checked_extent(value) for value in column.values], column.places)
            elif column.kinds & {str, tuple}:
                raise TunerError(f"{rule} must be true or false, not a word or a list")
            allowed &= column.map(bool, np.bool_)
            passed += bool(allowed.any())
            if Undefined in column.kinds:
                doubts.append((rule, column))
        error = None
        for rule, column in doubts:
            undefined = allowed & column.map(lambda value: isinstance(value, Undefined), np.bool_)
            if undefined.any():
                error = error or _undefined(rule, column, columns, undefined)
                allowed &= ~undefined
        return _Sifted(allowed, passed, error)

    def _find_baseline(self, pad: bool) -> tuple[int, Size | None]:
        """The first variant that takes today's size, or else the first that takes some size."""
        asked = self.asked_baseline
        if asked is None and not self.limits_size:
            return 0, None
        rules, passed, error, ragged = self._size_rules(), 0, None, None
        for variants, sides, is_asked in self._hunting_grounds():
            sifted = self._sift(
                rules, self._columns(self.levels(variants), sides), (len(variants), len(sides))
            )
            passed, error = max(passed, sifted.passed), error or sifted.error
            if not (whole := sifted.allowed).any():
                continue
            if not (pad or is_asked):
                whole = whole & ~(self._extents_at(variants, sides) % sides).any(axis=-1)
            row, place = np.unravel_index(np.argmax(whole if whole.any() else sifted.allowed), whole.shape)
            found = int(variants[row, 0]), tuple(sides[place, : self.axes].tolist())
            if whole.any():
                return found
            ragged = ragged or found
        if ragged:
            return ragged
        raise error or self._emptied(
            rules, passed, "the usual sizes (if another size will do, give it as `local`)"
        )

    def _hunting_grounds(self) -> Iterator[tuple[_Ints, _Ints, bool]]:
        """A column of variants, the sizes to try them at, and whether that is the size asked for."""
        first, asked = np.zeros((1, 1), np.int64), self.asked_baseline
        if asked and asked in (self.local_sizes or (asked,)):
            yield first, _rows([asked]), True
            for begin in range(0, len(unlike := self._unlike_variants()), _CHUNK):
                yield unlike[begin : begin + _CHUNK, None], _rows([asked]), True
        sides = _rows(self.local_sizes) if self.local_sizes else _usual_sizes(self.axes)
        yield first, sides, False
        unlike = self._unlike_variants()
        of_size_alone = [each for each in self._size_rules() if each.names.isdisjoint(self._varied)]
        columns = self._columns({}, sides)
        if not len(sides := sides[self._sift(of_size_alone, columns, (len(sides),)).allowed]):
            return
        if len(unlike) * len(sides) > _HUNTED_CHUNKS * _CHUNK:
            sides = sides[: _CHUNK // _MOST_ITEMS]
        count = max(1, _CHUNK // len(sides))
        by_chance = np.random.default_rng(0).permutation(unlike[_HUNTED_CHUNKS * count :])
        for variants in unlike, np.sort(by_chance[: _HUNTED_CHUNKS * count]):
            for begin in range(0, min(len(variants), _HUNTED_CHUNKS * count), count):
                yield variants[begin : begin + count, None], sides, False
        # A restriction that rises with the values is met by the last variants, if by any.
        yield unlike[-count:, None], sides, False
        for place in range(
            min(len(sides), max(1, 2 * _HUNTED_CHUNKS * _CHUNK // len(unlike)), _HUNTED_SIZES)
        ):
            for begin in range(0, len(unlike), _CHUNK):
                yield unlike[begin : begin + _CHUNK, None], sides[place : place + 1], False

    def _unlike_variants(self) -> _Ints:
        """The first of each group of variants that no rule about the size can tell apart."""
        named = {name for each in self._size_rules() for name in each.names}
        keys, stride = np.zeros(len(self), np.int64), 1
        for name, count in zip(reversed(self._varied), reversed(self._shape), strict=True):
            if name in named:
                keys += self._codes // stride % count * stride
            stride *= count
        return np.sort(np.unique(keys, return_index=True)[1])

    def _extents_at(self, variants: _Ints, sides: _Ints) -> _Ints:
        """At least 1, even at a point that is not allowed."""
        columns = self._columns(self.levels(variants), sides)
        extents = np.ones(
            (*np.broadcast_shapes(variants.shape, sides.shape[:-1]), len(LOCAL_NAMES)), np.int64
        )
        for axis, extent in enumerate(self._extents):
            extents[..., axis] = extent.evaluate(columns).map(_as_extent, np.int64)
        return extents

    def _emptied(self, rules: Sequence[_Rule], passed: int, sizes: str) -> TunerError:
        rule = rules[passed]
        among = " and ".join(filter(None, ["the macros" * bool(self.macros), sizes])) or "the sizes"
        verdict = "is under 1 for every" if rule in self._extents else "rules out every"
        others = ", once the other restrictions are met" * bool(passed and len(self.restrictions) > 1)
        return TunerError(f"nothing is left to try: {rule} {verdict} choice of {among}{others}")


class _Variants(Mapping[MacroValues, Size]):
    """Made as they are asked for. Where the global size follows the local one, it is at the baseline's."""

    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._made: dict[MacroValues, Size] = {}

    def __len__(self) -> int:
        return len(self._choices)

    def __iter__(self) -> Iterator[MacroValues]:
        return map(self._choices.macros_of, range(len(self)))

    def __getitem__(self, macros: MacroValues) -> Size:
        if macros not in self._made:
            self._made[macros] = self._choices.global_size_for(Config(None, macros))
        return self._made[macros]


def _values(name: str, values: Iterable[Any]) -> tuple[_Value, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TunerError(f"the macro {name} needs a list of values, not {values!r}")
    plain: dict[str, _Value] = {}
    for count, value in enumerate(values):
        if count == MAX_COMBINATIONS or (isinstance(values, range) and values[MAX_COMBINATIONS:]):
            raise TunerError(f"the macro {name} has more values than the limit of {MAX_COMBINATIONS:,}")
        if isinstance(value, Integral | np.bool_):
            value = int(value)
        elif isinstance(value, Real) and isfinite(value):
            value = float(str(value)) if isinstance(value, np.floating) else float(value)
        elif isinstance(value, str) and _WORD.fullmatch(value):
            value = str(value)
        else:
            raise TunerError(
                f"the macro {name} has the value {value!r}; "
                "give a number, or a word of letters, digits and the signs _ . + -"
            )
        plain.setdefault(str(value), value)
    if not plain:
        raise TunerError(f"the macro {name} has no values")
    return tuple(plain.values())


def _numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


def _extent(extent: object) -> str:
    if isinstance(extent, str) or (isinstance(extent, Integral) and int(extent) >= 1):
        return str(extent)
    raise TunerError(f"the global size takes positive whole numbers and expressions, not {extent!r}")


def _checked_extent(value: Any) -> bool | Undefined:
    """False for a launch with no work items, which is left out as if by a restriction."""
    if isinstance(value, Undefined):
        return value
    if not isinstance(value, int | float) or value % 1 != 0:
        return Undefined(f"it is {value!r}, not a whole number (`//` rounds down, and `ceil` up)")
    return Undefined("it is too large for any device") if value > MAX_WORK_ITEMS else value >= 1


def _as_extent(value: Any) -> int:
    return int(value) if _checked_extent(value) is True else 1


def _undefined(rule: _Rule, column: Column, columns: Mapping[str, Column], where: _Mask) -> TunerError:
    point = np.unravel_index(np.argmax(where), where.shape)

    def at_point(each: Column) -> Any:
        return each.values[np.broadcast_to(each.places, where.shape)[point]]

    values = ", ".join(f"{name}={at_point(columns[name])!r}" for name in columns if name in rule.names)
    return TunerError(f"{rule} fails{f' at {values}' * bool(values)}: {at_point(column).reason}")


def _rows(sizes: Iterable[Size]) -> _Ints:
    return np.array(list(map(three_axes, sizes)), dtype=np.int64)


def _keys(sides: _Ints) -> _Ints:
    return np.asarray(sides @ (_MAX_SIDE + 1) ** np.arange(len(LOCAL_NAMES)))


@cache
def _usual_sizes(axes: int) -> _Ints:
    """Sizes for a baseline that nobody gave: powers of two first, then those nearest the usual size."""
    rows = np.ones((1, len(LOCAL_NAMES)), np.int64)
    for axis in range(axes):
        counts = _MOST_ITEMS // rows.prod(axis=1)
        rows = np.repeat(rows, counts, axis=0)
        rows[:, axis] = np.concatenate([np.arange(1, count + 1) for count in counts])
    items = rows.prod(axis=1)
    odd_factors = items // (items & -items)
    return rows[
        np.lexsort((-rows[:, 0], rows.max(axis=1), np.abs(np.log2(items / _USUAL_ITEMS)), odd_factors))
    ]
