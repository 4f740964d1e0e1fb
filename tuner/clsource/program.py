"""Reads a program as a device's compiler would see it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod

from tuner.clsource import built_ins
from tuner.clsource.branches import Choice, find_branches, may_be_predefined
from tuner.clsource.built_ins import prelude
from tuner.clsource.frontend import read_options, standard_option
from tuner.clsource.kernel import Kernel, ProgramKernels
from tuner.clsource.outline import KernelWords, Outline
from tuner.clsource.predefined import Answers, LookUp
from tuner.clsource.syntax import Diagnostic, Function, ParsedUnit
from tuner.clsource.verdict import GroupAnalysis
from tuner.model.launch import Unit
from tuner.support.phrases import first_few

MAX_PATHS = 48
"""Through the branches that no answer settles. Each costs a parse."""
_MAX_OTHER_PATHS = 8
"""Through those that this driver settles. They only tell whether a proof outlasts the driver."""
_DEFAULT_VERSION = 120
_VERSION_MACRO = "__OPENCL_C_VERSION__"
_VENDORS_FUNCTION = re.compile(r"use of undeclared identifier '(intel|amd|arm|qcom|img)_[a-z0-9_]+'")
"""Our compiler lacks these, and the driver for which the source calls one does not."""
_UNDEFINED = re.compile(r"(?:use of undeclared identifier|unknown type name) '(\w+)'")


class UnitReader:
    """One unit, with as much of the driver's macros as bears on it."""

    def __init__(self, unit: Unit, look_up: LookUp | None) -> None:
        self._options = read_options(unit.options)
        self.branches = find_branches(unit.code, self._options.macro_lines)
        self._is_answered = look_up is not None
        self.needs_drivers_values = False
        """The parse rests on macros of this driver in a way that its branches do not show."""
        self._answers: Answers = {}
        if look_up is None:
            # What our own compiler predefines says nothing of a driver.
            self._answers = {
                name: None for name in self.branches.words - self.branches.tested if name[:2] == "__"
            }
            # A header that is shared with the host tells a device by these.
            version = str(self._options.version or _DEFAULT_VERSION)
            for name in self.branches.tested & {_VERSION_MACRO, "__OPENCL_VERSION__"}:
                self._answers[name] = name if self.branches.pastes else version
        elif names := self.branches.names_to_ask():
            self._answers = look_up({*names, _VERSION_MACRO}, self._options.switches)
        self.parsed = self.parse(self.branches.lexed.data)
        """The driver's view, or with no driver that of a common one."""
        if look_up and self.parsed.error_count and not self._answers.keys() >= self.branches.words:
            names = self.branches.words | self.branches.names_to_ask() | {_VERSION_MACRO}
            self._answers = look_up(names, self._options.switches)
            errors, self.parsed = self.parsed.error_count, self.parse(self.branches.lexed.data)
            self.needs_drivers_values = self.parsed.error_count != errors
        assumed = {name for each in self.branches.conditions for name in each.assumed}
        self.needs_drivers_values |= any(self._answers.get(name) is not None for name in assumed)
        self.needs_drivers_values |= any(map(may_be_predefined, self.branches.contested))

    @property
    def obstacle(self) -> str | None:
        """What keeps any verdict from holding."""
        if self._options.unread:
            return f"the option {self._options.unread} may change the language"
        if self._options.ambiguous:
            return f"drivers differ in how they read the option {self._options.ambiguous}"
        if quoted := self._options.quoted & self.branches.deciding:
            return f"drivers differ in how they read the quotes in the option that sets {min(quoted)}"
        if overridden := next(filter(self._may_be_overridden, self.branches.contested), None):
            return f"the driver may put its own {overridden} in place of what the options say"
        return "it renames functions with a pragma" if b"redefine_extname" in self.parsed.code else None

    def _may_be_overridden(self, name: str) -> bool:
        if not self._is_answered or name not in self._answers:
            return may_be_predefined(name)
        value = self._answers[name]
        return value is not None and value.replace(" ", "") != self.branches.contested[name]

    @cached_property
    def open_choices(self) -> list[Choice]:
        """Those that the parse came to."""
        return self.branches.choices(self.parsed.skipped, answered=self._is_answered)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.branches, self.parsed.skipped)

    def parse_every_path(self, limit: int) -> list[ParsedUnit] | None:
        """A parse for each way through the open choices that a driver could build. None for too many."""
        if not self.open_choices:
            return [self.parsed]
        parses = []
        waiting: list[tuple[frozenset[Choice], set[Choice]]] = [(frozenset(), set())]
        """The choices that are taken as true, and all that are decided."""
        for taken, decided in waiting:
            parsed = self.parse(*self.branches.taking(taken, answered=self._is_answered))
            if not self.branches.is_refused(parsed.skipped):
                parses.append(parsed)
            for choice in self.branches.choices(parsed.skipped, answered=self._is_answered):
                if choice not in decided:
                    decided.add(choice)
                    waiting.append((taken | {choice}, set(decided)))
            if len(waiting) > limit:
                return None
        return parses

    def parse(self, code: bytes, flags: str = "") -> ParsedUnit:
        """Any code, with this unit's options and the driver's macros."""
        told = self._answers.get(_VERSION_MACRO) or ""
        version = self._options.version or (int(told) if told.isdecimal() else _DEFAULT_VERSION)
        before = prelude(version) + self.branches.adopting(self._answers) + flags + self._options.macro_lines
        passed = [each for each in self._options.switches if each == "-cl-single-precision-constant"]
        return ParsedUnit(
            code, before, [standard_option(version), *passed], notes_skips=bool(self.branches.reads)
        )


def parse_every_way(units: Sequence[Unit], look_up: LookUp | None) -> list[tuple[ParsedUnit, ...]] | None:
    """The program for each way through the `#if` lines that the driver has not settled. None for too many."""
    ways = [UnitReader(unit, look_up).parse_every_path(MAX_PATHS) or [] for unit in units]
    return list(product(*ways)) if 0 < prod(map(len, ways)) <= MAX_PATHS else None


def function_finder(parses: Sequence[ParsedUnit]) -> Callable[[str], list[Function]]:
    return lambda name: [function for unit in parses for function in unit.functions.get(name, ())]


def read_program(units: Sequence[Unit], look_up: LookUp | None, only: str | None) -> ProgramKernels:
    readers = [UnitReader(unit, look_up) for unit in units]
    kernels = GroupAnalysis([reader.parsed for reader in readers]).kernels(only)
    if obstacle := next((reader.obstacle for reader in readers if reader.obstacle), None):
        kernels = {name: kernel.as_unknown(obstacle) for name, kernel in kernels.items()}
    else:
        kernels = _with_other_branches(kernels, readers, units if look_up else None, only)
    if any(reader.open_choices for reader in readers):
        # A branch that was not parsed may share within the group.
        kernels = {name: replace(kernel, is_regroupable=False) for name, kernel in kernels.items()}
    errors = [error for reader in readers for error in reader.parsed.errors]
    anywhere = [
        error
        for reader in readers
        for error in reader.parsed.all_errors
        if not _VENDORS_FUNCTION.match(error.message)
    ]
    return ProgramKernels(kernels, _first_of(errors), _first_of(anywhere), _undefined(anywhere, readers))


def _undefined(errors: Sequence[Diagnostic], readers: Sequence[UnitReader]) -> tuple[str, ...]:
    """A name that some branch of the source defines is likely to follow from the others."""
    names = dict.fromkeys(found[1] for error in errors if (found := _UNDEFINED.match(error.message)))
    directives = (each for reader in readers for each in reader.branches.lexed.directives)
    own = {each.tokens[0] for each in directives if each.name == "define" and each.tokens}
    return tuple(name for name in names if name not in own) or tuple(names)


def _first_of(errors: Sequence[Diagnostic]) -> str | None:
    return f"{errors[0].message} at {errors[0].place}" if errors else None


def _with_other_branches(
    kernels: dict[str, Kernel],
    readers: Sequence[UnitReader],
    answered: Sequence[Unit] | None,
    only: str | None,
) -> dict[str, Kernel]:
    """`answered` holds the units if a driver was asked about them."""
    plain = {
        name: found for name, kernel in kernels.items() if (found := _plainly_independent(kernel, readers))
    }
    unsettled = {
        name: kernel for name, kernel in kernels.items() if name not in plain and _may_differ(kernel, readers)
    }
    rest = _on_every_path(unsettled, readers, only, MAX_PATHS)
    anywhere = {name: kernel for name, kernel in rest.items() if kernel.verdict == "independent"}
    if answered is None:
        kernels = kernels | rest | plain
    else:
        is_open = any(reader.open_choices for reader in readers)
        kernels = kernels | rest | (plain if is_open else {})
        if anywhere:
            without_driver = [UnitReader(unit, None) for unit in answered]
            anywhere = _on_every_path(anywhere, without_driver, only, _MAX_OTHER_PATHS)
    if any(reader.needs_drivers_values for reader in readers):
        return kernels
    anywhere |= plain
    return {
        name: replace(kernel, holds_for_any_driver=anywhere.get(name) == kernel)
        for name, kernel in kernels.items()
    }


def _may_differ(kernel: Kernel, readers: Sequence[UnitReader]) -> bool:
    """Parses of other branches could change what is said of it."""
    if kernel.verdict == "dependent" and any(reader.open_choices for reader in readers):
        return not any(reader.outline.surely_observes_group(kernel.name) for reader in readers)
    return True


def _plainly_independent(kernel: Kernel, readers: Sequence[UnitReader]) -> Kernel | None:
    """The kernel as any driver may see it, if it takes no further parse to show that it is independent."""
    if kernel.verdict != "independent":
        return None
    outlines = [reader.outline for reader in readers]
    if not any(outline.varies for outline in outlines):
        return kernel
    reach = KernelWords(
        outlines, kernel.name, [name for reader in readers for name in reader.parsed.functions]
    )
    if reach.may_observe_group or any(map(built_ins.is_atomic, reach.words)):
        return None
    return replace(kernel, reads_global_size=kernel.reads_global_size or reach.may_read_global_size)


def _on_every_path(
    kernels: dict[str, Kernel], readers: Sequence[UnitReader], only: str | None, limit: int
) -> dict[str, Kernel]:
    choices = [
        choice if isinstance(choice, str) else f"#{choice.name} {choice.operand}"
        for reader in readers
        for choice in reader.open_choices
    ]
    if not choices or not kernels:
        return kernels
    undecided = f"only the device's compiler can settle {first_few(choices, 3)}"
    paths = [reader.parse_every_path(limit) or [] for reader in readers]
    if not 0 < prod(map(len, paths)) <= limit:
        return {name: kernel.as_unknown(undecided) for name, kernel in kernels.items()}
    for parses in product(*paths):
        others = GroupAnalysis(parses).kernels(only)
        # A branch that lacks the kernel says nothing of it, unless an error may have hidden it.
        is_whole = not any(parsed.errors for parsed in parses)
        kernels = {
            name: kernel if is_whole and name not in others else _in_both(kernel, others.get(name), undecided)
            for name, kernel in kernels.items()
        }
    return kernels


def _in_both(kernel: Kernel, other: Kernel | None, undecided: str) -> Kernel:
    if kernel.verdict == "unknown":
        return kernel
    if other is None or other.verdict != kernel.verdict:
        # An error in a branch is not named, since it may come of the value that we made up for a macro.
        use = next((each for each in (kernel, other) if each and each.verdict == "dependent"), None)
        if use is None:
            return kernel.as_unknown(undecided)
        unknown = kernel.as_unknown(f"{undecided}, and in one branch {use.reason}")
        return replace(unknown, line=use.line, excerpt=use.excerpt)
    return replace(
        kernel,
        reads_global_size=kernel.reads_global_size or other.reads_global_size,
        needs_whole_groups=kernel.needs_whole_groups or other.needs_whole_groups,
        depends_on_order=kernel.depends_on_order or other.depends_on_order,
    )
