"""Cuts a kernel's program into `Parts`, and parses them again to see that nothing was lost."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.clsource import frontend
from tuner.clsource.branches import may_be_predefined
from tuner.clsource.directives import code_tokens, lex, tokens_in
from tuner.clsource.frontend import read_options
from tuner.clsource.predefined import DriverMacros, LookUp
from tuner.clsource.program import UnitReader
from tuner.clsource.reader_process import read_in_subprocess
from tuner.clsource.rewriting.encoding import as_utf8
from tuner.clsource.rewriting.layout import Layout
from tuner.clsource.rewriting.licence import licence_in
from tuner.clsource.rewriting.obstacles import why_unrewritable
from tuner.clsource.rewriting.parts import PREFIX, Parts, Unrewritable
from tuner.clsource.rewriting.preprocessing import (
    POSITIONAL,
    PRAGMA_OPERATOR,
    branches_taken,
    with_macros_expanded,
    words_in,
)
from tuner.clsource.rewriting.pruning import function_ranges, pruned
from tuner.clsource.rewriting.reached import Reached
from tuner.clsource.rewriting.splitting import split
from tuner.clsource.rewriting.transforms import KeepOrder, Regroup, Remap, Transform, Unroll, transformed
from tuner.clsource.rewriting.writer import REPLACED, KernelSource, KnownValues
from tuner.clsource.syntax import ParsedUnit
from tuner.model.config import Config
from tuner.model.launch import Launch, Unit
from tuner.model.options import split_options, without_includes
from tuner.support.errors import TunerError

_ENTANGLED = Unrewritable("its macros are too entangled with its code")


def cut_launch(launch: Launch, driver: DriverMacros) -> Parts | Unrewritable:
    """For a launch with no variants, whose kernel the reader understands."""
    if not isinstance(launch.code, str):
        return Unrewritable("its program is linked from parts" if launch.units else "it has no source")
    try:
        return _cut_apart(Unit(launch.code, launch.options), driver, launch.kernel)
    except TunerError as error:
        return Unrewritable(str(error))


@lru_cache(maxsize=16)
def _cut_apart(unit: Unit, driver: DriverMacros, name: str) -> Parts | Unrewritable:
    return read_in_subprocess(cut, [unit], driver.look_up, name)


def cut(units: Sequence[Unit], look_up: LookUp | None, name: str | None) -> Parts | Unrewritable:
    reader = UnitReader(units[0], look_up)
    original = Reached(reader.parsed, name or "")
    if not original.functions:
        return Unrewritable("the source shows no kernel of that name")
    if reason := why_unrewritable(reader, original):
        return Unrewritable(reason)
    return _Cutter(units[0], reader, original).best()


class _Cutter:
    def __init__(self, unit: Unit, reader: UnitReader, original: Reached) -> None:
        self._unit, self._reader, self._original = unit, reader, original
        self._name = original.functions[0].name
        self._kernel = kernel = original.judge.kernels(self._name)[self._name]
        self._may_lay_out = kernel.verdict == "independent" or kernel.is_regroupable
        self._options = read_options(unit.options)
        self._code = as_utf8(branches_taken(reader))
        self._words = words_in(self._code, self._options)

    def best(self) -> Parts | Unrewritable:
        """The text stays as it was written, unless its macros hide something."""
        if quoted := self._options.quoted & self._words.words:
            return Unrewritable(f"drivers differ in how they read the quotes in -D{min(quoted)}")
        best: Parts | Unrewritable = _ENTANGLED
        least_faults = None
        for parsed in map(self._reader.parse, self._texts()):
            names = {function.name for function in self._original.functions}
            small = Reached(self._reader.parse(pruned(parsed, self._options, names, self._name)), self._name)
            parts = self._obstacle_in(small.parsed.code) or self._checked_parts(small, parsed)
            if isinstance(parts, Unrewritable):
                best = best if least_faults or parts is _ENTANGLED else parts
                continue
            faults = (
                self._may_lay_out and not parts.for_any_item,
                not parts.can_keep_order,
                small.surplus,
            )
            if not any(faults):
                return parts
            if least_faults is None or faults < least_faults:
                best, least_faults = parts, faults
        return best

    def _texts(self) -> Iterator[bytes]:
        # Only a directive shows what a pragma says, and so whether it may go with a function.
        if not self._words.may_spell(PRAGMA_OPERATOR):
            yield self._code
        if expanded := with_macros_expanded(self._code, self._options):
            yield expanded

    def _obstacle_in(self, code: bytes) -> Unrewritable | None:
        if not frontend.is_utf8(code):
            return Unrewritable("it has bytes that are not UTF-8 outside its literals and comments")
        reach = words_in(code, self._options)
        words = " ".join(word for word in reach.words if not word.endswith('"'))
        if found := [name for name in POSITIONAL if name in words or reach.may_spell(name)]:
            return Unrewritable(f"it uses {min(found)}, whose value a rewrite would change")
        # The driver would have quoted its own macros' values where we have quoted their names.
        strings = {each.text for each in code_tokens(lex(code.decode())) if each.text.endswith('"')}
        if strings and strings.difference(
            (token.text for token in tokens_in(self._code)),
            *(each.tokens for each in self._reader.branches.given),
        ):
            return _ENTANGLED
        return None

    def _checked_parts(self, small: Reached, whole: ParsedUnit) -> Parts | Unrewritable:
        parts = split(small, self._options) if small.is_sound else None
        if parts is None:
            return _ENTANGLED
        if not (again := self._parsed_again(parts)).is_sound or again.meaning != self._original.meaning:
            return _ENTANGLED
        options = self._options_for(small.parsed.code)
        if not frontend.is_utf8(frontend.encode(options)):
            return Unrewritable("its build options are not UTF-8")
        # A loop's own hint may contradict ours.
        in_order = Unroll(2), KeepOrder()
        return replace(
            parts,
            for_any_item=parts.for_any_item if self._may_lay_out and self._can_lay_out(parts) else None,
            can_keep_order=parts.can_keep_order and self._parsed_again(parts, *in_order).is_sound,
            needs_its_group=self._kernel.is_regroupable,
            licence=licence_in(whole.code, function_ranges(whole)),
            options=options,
        )

    def _can_lay_out(self, parts: Parts) -> bool:
        """A call can get past our macros, as after an `#undef`."""
        again = self._parsed_again(parts, Regroup((1,)), Remap(Layout()))
        theirs = [each for each in again.functions if not each.name.startswith(f"{PREFIX}launched")]
        return again.is_sound and REPLACED.isdisjoint(again.judge.built_ins_of(theirs))

    def _parsed_again(self, parts: Parts, *transforms: Transform) -> Reached:
        source = transformed(KernelSource(parts, KnownValues((1,))), Config(None, transforms=transforms)).code
        return Reached(self._reader.parse(source.encode()), self._name)

    def _options_for(self, code: bytes) -> str:
        """Less the paths that the code has no use for."""
        words = words_in(code, self._options).words

        def is_idle_path(option: str) -> bool:
            name, _, value = option.removeprefix("-D").partition("=")
            is_path = option.startswith("-D") and name.isidentifier() and not set(value).isdisjoint("/\\")
            return is_path and name not in words and not may_be_predefined(name)

        options = split_options(without_includes(self._unit.options))
        return " ".join(option for option in options if not is_idle_path(option))
