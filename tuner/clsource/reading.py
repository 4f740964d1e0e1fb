"""Reads a program as a device's compiler would see it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from tuner.clsource.branches import find_branches
from tuner.clsource.build_options import read_options, standard_option
from tuner.clsource.kernel import Kernel
from tuner.clsource.predefined import Answers, DriverMacros
from tuner.clsource.prelude import prelude
from tuner.clsource.syntax import ParsedUnit
from tuner.clsource.verdict import Judge
from tuner.model.launch import Launch, Unit
from tuner.model.options import with_macros
from tuner.support.errors import TunerError

_MAX_OPEN_CHOICES = 6
"""Each doubles the number of times that the source is parsed."""
_MAX_IDIOM_ITEMS = 2**31
_DEFAULT_VERSION = 120
_VERSION_MACRO = "__OPENCL_C_VERSION__"


@dataclass(frozen=True)
class ProgramKernels(Mapping[str, Kernel]):
    """A program's kernels by name, in the order of the text."""

    kernels: Mapping[str, Kernel]
    error: str | None = None
    """The first error outside any function's body, which may have hidden kernels."""

    def __getitem__(self, name: str) -> Kernel:
        return self.kernels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.kernels)

    def __len__(self) -> int:
        return len(self.kernels)


def read_kernels(units: Sequence[Unit], ask: DriverMacros | None) -> ProgramKernels:
    """Several units are a linked program. With no driver to ask, a verdict holds for any driver."""
    try:
        return _read(tuple(units), ask)
    except TunerError:
        # The driver did not answer. That is not remembered, so it is asked again next time.
        return _read(tuple(units), None)


def read_launch(launch: Launch, variant: int, ask: DriverMacros | None) -> Kernel:
    """The launch's kernel, with the macros of that variant and of the baseline's size."""
    units = launch.units or ([Unit(launch.code, launch.options)] if isinstance(launch.code, str) else [])
    if not units:
        return Kernel(launch.kernel, None, "unknown", "there is only a binary, and no source to read")
    macros = launch.macros_for(variant, launch.baseline)
    reading = read_kernels([Unit(unit.code, with_macros(unit.options, macros)) for unit in units], ask)
    if launch.kernel not in reading:
        return Kernel(
            launch.kernel, None, "unknown", reading.error or "the source shows no kernel of that name"
        )
    kernel = reading[launch.kernel]
    is_huge = max(launch.variants[variant].global_size) > _MAX_IDIOM_ITEMS
    if is_huge and kernel.needs_whole_groups and kernel.verdict == "independent":
        return _unknown(kernel, "its position in so large a grid may not fit an int")
    return kernel


class UnitReader:
    """One unit, with as much of the driver's macros as bears on it."""

    def __init__(self, unit: Unit, driver: DriverMacros | None) -> None:
        self._options = read_options(unit.options)
        self._branches = find_branches(unit.code, self._options.macro_lines)
        self._is_answered = driver is not None
        self._answers: Answers = {}
        if driver is None:
            # What our own compiler predefines says nothing of a driver.
            self._answers = {
                name: None for name in self._branches.words - self._branches.tested if name[:2] == "__"
            }
        elif names := self._branches.names_to_ask():
            self._answers = driver.look_up({*names, _VERSION_MACRO}, self._options.switches)
        self.parsed = self._parse(self._branches.lexed.data)
        """The driver's view, or with no driver that of a common one."""
        if driver and self.parsed.has_errors and not self._answers.keys() >= self._branches.words:
            names = self._branches.words | self._branches.tested | {_VERSION_MACRO}
            self._answers = driver.look_up(names, self._options.switches)
            self.parsed = self._parse(self._branches.lexed.data)

    @property
    def obstacle(self) -> str | None:
        """What keeps any verdict from holding."""
        if self._options.unread:
            return f"the option {self._options.unread} may change the language"
        return "it renames functions with a pragma" if "redefine_extname" in self._branches.words else None

    @property
    def open_choices(self) -> list[str]:
        flags, conditions = self._branches.open_choices(answered=self._is_answered)
        return [*flags, *(f"#{each.name} {each.operand}" for each in conditions)]

    def every_parse(self) -> list[ParsedUnit]:
        if not self.open_choices:
            return [self.parsed]
        return [self._parse(*way) for way in self._branches.every_way(answered=self._is_answered)]

    def _parse(self, code: bytes, flags: str = "") -> ParsedUnit:
        told = self._answers.get(_VERSION_MACRO) or ""
        version = self._options.version or (int(told) if told.isdecimal() else _DEFAULT_VERSION)
        before = prelude(version) + self._branches.adopting(self._answers) + flags + self._options.macro_lines
        passed = [each for each in self._options.switches if each == "-cl-single-precision-constant"]
        return ParsedUnit(code, before, [standard_option(version), *passed])


@lru_cache(maxsize=256)
def _read(units: tuple[Unit, ...], driver: DriverMacros | None) -> ProgramKernels:
    sources = [UnitReader(unit, driver) for unit in units]
    kernels = Judge([source.parsed for source in sources]).kernels()
    choices = [choice for source in sources for choice in source.open_choices]
    undecided = f"only the device's compiler can settle {', '.join(choices[:3])}" + " and more" * (
        len(choices) > 3
    )
    obstacle = next((source.obstacle for source in sources if source.obstacle), None)
    if obstacle or len(choices) > _MAX_OPEN_CHOICES:
        kernels = {name: _unknown(kernel, obstacle or undecided) for name, kernel in kernels.items()}
    elif choices:
        for parses in product(*(source.every_parse() for source in sources)):
            others = Judge(parses).kernels()
            is_whole = not any(parsed.errors for parsed in parses)
            for name, kernel in kernels.items():
                if name in others or not is_whole:
                    kernels[name] = _in_both(kernel, others.get(name), undecided)
    errors = [error for source in sources for error in source.parsed.errors]
    return ProgramKernels(kernels, f"{errors[0].message} at {errors[0].place}" if errors else None)


def _in_both(kernel: Kernel, other: Kernel | None, undecided: str) -> Kernel:
    if kernel.verdict == "unknown":
        return kernel
    if other is None or other.verdict != kernel.verdict:
        elsewhere = f", and in one branch {other.reason}" if other and other.line else ""
        here = f", and in one branch {kernel.reason}" if kernel.line else elsewhere
        return replace(
            _unknown(kernel, undecided + here), line=kernel.line or (other.line if other else None)
        )
    return replace(
        kernel,
        reads_global_size=kernel.reads_global_size or other.reads_global_size,
        needs_whole_groups=kernel.needs_whole_groups or other.needs_whole_groups,
    )


def _unknown(kernel: Kernel, reason: str) -> Kernel:
    return replace(kernel, verdict="unknown", reason=reason, line=None, reads_global_size=True)
