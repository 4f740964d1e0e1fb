"""Reads a program, or recalls what reading it told before."""

from collections.abc import Sequence
from functools import lru_cache

from tuner.clsource.access_patterns.interpreter import Neighbours, PatternAnalysis
from tuner.clsource.dataflow.summary import UNTRACED, DataFlow, trace_kernel
from tuner.clsource.directives import is_word, lex
from tuner.clsource.kernel import Kernel, ProgramKernels
from tuner.clsource.predefined import DriverMacros
from tuner.clsource.program import read_program
from tuner.clsource.races.proof import RaceAnalysis, RaceVerdict
from tuner.clsource.reader_process import ReaderDied, read_in_subprocess
from tuner.clsource.verdict_cache import cached
from tuner.model.config import Config, MacroValues
from tuner.model.launch import Launch, Unit
from tuner.model.options import with_macros
from tuner.model.pattern import Pattern
from tuner.support.errors import TunerError

_MAX_IDIOM_ITEMS = 2**31


def read_kernels(units: Sequence[Unit], ask: DriverMacros | None, only: str | None = None) -> ProgramKernels:
    """Several units are a linked program. With no driver to ask, a verdict holds for any driver.

    `only` names the one kernel that is wanted, which saves time in a large program.
    """
    try:
        return _read(tuple(units), ask, only)
    except ReaderDied as error:
        names = [name for name in _apparent_kernels(units) if only in (None, name)]
        return ProgramKernels({name: Kernel(name, None, "unknown", str(error)) for name in names}, str(error))
    except TunerError as error:
        # A driver's failure to answer is not remembered, so it is asked again next time.
        return read_kernels(units, None, only) if ask else ProgramKernels({}, str(error))


def read_launch(launch: Launch, macros: MacroValues, ask: DriverMacros | None) -> Kernel:
    """The launch's kernel, with those macros and those of the baseline's size."""
    if not (units := _units(launch, macros)):
        return Kernel(launch.kernel, None, "unknown", "there is only a binary, and no source to read")
    reading = read_kernels(units, ask, launch.kernel)
    if launch.kernel not in reading:
        return Kernel(
            launch.kernel, None, "unknown", reading.error or "the source shows no kernel of that name"
        )
    kernel = reading[launch.kernel]
    is_huge = max(launch.global_size_for(Config(launch.baseline, macros))) > _MAX_IDIOM_ITEMS
    if is_huge and kernel.needs_whole_groups and kernel.verdict == "independent":
        return kernel.as_unknown("its position in so large a grid may not fit an int")
    return kernel


def read_pattern(
    launch: Launch, macros: MacroValues, ask: DriverMacros | None, neighbours: Neighbours = "in the grid"
) -> Pattern | None:
    """How the launch walks memory, if that can be told."""
    if not (units := _units(launch, macros)):
        return None
    walk = PatternAnalysis.of(
        launch.global_size_for(Config(launch.baseline, macros)), launch.baseline, launch.inputs, neighbours
    )
    try:
        return cached(
            (_key(units, ask, launch.kernel), walk),
            Pattern | None,
            lambda: read_in_subprocess(walk, units, ask.look_up if ask else None, launch.kernel),
        )
    except TunerError:
        return None


def read_data_flow(launch: Launch, macros: MacroValues, ask: DriverMacros | None) -> DataFlow:
    """Of a kernel that cannot be followed, the worst is assumed."""
    if not (units := _units(launch, macros)):
        return UNTRACED
    try:
        return cached(
            (_key(units, ask, launch.kernel), "data flow"),
            DataFlow,
            lambda: read_in_subprocess(trace_kernel, units, ask.look_up if ask else None, launch.kernel),
        )
    except TunerError:
        return UNTRACED


def read_races(launch: Launch, macros: MacroValues) -> RaceVerdict:
    """For a kernel that ignores its work group, on any driver."""
    flow, units = read_data_flow(launch, macros, None), _units(launch, macros)
    if not flow.is_confined:
        return RaceVerdict("it may reach memory beyond its arguments") if flow.uses else RaceVerdict()
    analysis = RaceAnalysis.of(launch.global_size_for(Config(launch.baseline, macros)), launch.inputs, flow)
    try:
        return cached(
            (_key(units, None, launch.kernel), analysis),
            RaceVerdict,
            lambda: read_in_subprocess(analysis, units, None, launch.kernel),
        )
    except TunerError:
        return RaceVerdict()


def _units(launch: Launch, macros: MacroValues) -> list[Unit]:
    units = launch.units or ([Unit(launch.code, launch.options)] if isinstance(launch.code, str) else [])
    defined = launch.macros_for(Config(launch.baseline, macros))
    return [Unit(unit.code, with_macros(unit.options, defined)) for unit in units]


def _key(units: Sequence[Unit], driver: DriverMacros | None, only: str | None) -> object:
    return [(unit.code, unit.options) for unit in units], driver.key if driver else None, only


@lru_cache(maxsize=256)
def _read(units: tuple[Unit, ...], driver: DriverMacros | None, only: str | None) -> ProgramKernels:
    return cached(
        _key(units, driver, only),
        ProgramKernels,
        lambda: read_in_subprocess(read_program, units, driver.look_up if driver else None, only),
    )


def _apparent_kernels(units: Sequence[Unit]) -> list[str]:
    """By the words alone: the first name after `kernel` that stands between `void` and a bracket."""
    words = [word for unit in units for _, run in lex(unit.code).runs for word in run]
    names, is_kernel = [], False
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        is_kernel |= before in ("kernel", "__kernel")
        if is_kernel and (before, after) == ("void", "(") and is_word(word):
            names.append(word)
            is_kernel = False
    return names
