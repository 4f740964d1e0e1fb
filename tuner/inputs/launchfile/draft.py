"""The one rule by which an owner's description becomes a Launch, for launch files and for `tuner.tune`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from tuner.clsource import expand
from tuner.inputs.launchfile.schema import KernelKeys, MacroKeys
from tuner.model.arguments import Inputs, LocalArg, ScalarArg
from tuner.model.choices import MAX_WORK_ITEMS, Choices
from tuner.model.function_restrictions import FunctionRestriction
from tuner.model.launch import Launch, derive_config_id
from tuner.model.options import include_folders, source_hash, split_options, with_macros, without_includes
from tuner.model.sizes import Size
from tuner.model.tolerance import Tolerance
from tuner.support.errors import TunerError


class Draft:
    """A launch that still lacks its arguments, whose types may have to be read from its kernel."""

    def __init__(
        self,
        keys: KernelKeys,
        text: str,
        source: Path | None,
        folder: Path,
        functions: Sequence[Callable[..., Any]] = (),
    ) -> None:
        """`source` is the text's file, if it has one. Other paths count from `folder`.

        `functions` are further restrictions.
        """
        self._keys, self._source_name = keys, source.name if source else ""
        self._extents = keys.global_size if isinstance(keys.global_size, tuple) else (keys.global_size,)
        self._local = (keys.local,) if isinstance(keys.local, int) else keys.local
        choices = _choices(keys, functions, self._extents, self._local)
        self._digests = [
            each.digest for each in choices.restrictions if isinstance(each, FunctionRestriction)
        ]
        _check_offset(keys.offset, choices.axes)
        beside = [source.parent] if source else []
        folders = [*beside, *(folder / name for name in include_folders(keys.options)), folder]
        options = without_includes(keys.options)
        # Which headers may be named depends on each macro's values, not on their combinations.
        defined = [
            with_macros("", {name: each}) for name, values in choices.macros.items() for each in values
        ]
        expanded = expand(text, options, folders, variants=defined)
        default = Tolerance()
        self.launch = Launch(
            config_id="",
            code=expanded.code,
            options=options,
            kernel=keys.kernel,
            global_size=choices.global_size,
            variants=choices.variants,
            choices=choices,
            inputs=Inputs.of(),
            baseline=choices.baseline,
            pad=keys.pad,
            local_macros=choices.local_macros,
            tolerance=Tolerance(
                default.relative if keys.rtol is None else keys.rtol,
                default.absolute if keys.atol is None else keys.atol,
            ),
            check_signature=True,
            any_size=keys.any_size or bool(choices.local_macros),
            unexpanded=text if expanded.headers else None,
            headers=expanded.headers,
        )

    def complete(
        self,
        inputs: Inputs,
        described: object,
        data: Sequence[bytes],
        answer: Mapping[int, bytes],
        scratch: frozenset[int],
        has_check: bool = False,
    ) -> Launch:
        """`described`, which JSON can hold, and `data` together tell these arguments from any others."""
        keys, launch = self._keys, self.launch
        if scratch and not answer and not has_check:
            raise TunerError("`scratch` needs the right values of another output, in `answer` or `expect`")
        local_args = [arg for arg in inputs.args if isinstance(arg, LocalArg)]
        # The source's text stays out of the id, so that an edit makes the entry stale, not orphaned.
        distinctions = (
            self._source_name,
            sorted(split_options(launch.options)),
            self._local,
            keys.offset,
            [arg.data for arg in inputs.args if isinstance(arg, ScalarArg)],
            [(arg.fixed_bytes, arg.bytes_per_item) for arg in local_args],
        )
        numbers = tuple(extent for extent in self._extents if isinstance(extent, int))
        is_plain = numbers == self._extents
        further = {
            "global": None if is_plain else self._extents,
            "restrictions": keys.restrictions,
            "functions": self._digests,
            "local_sizes": keys.local_sizes,
            "answer": sorted(answer),
            "scratch": sorted(scratch),
            "check": has_check,
        }
        # What a launch does not use stays out, so that a new key changes no hash in anyone's table.
        edits = [described, keys.offset, keys.macros, keys.rtol, keys.atol, *["any_size"] * keys.any_size]
        edits += [[name, value] for name, value in further.items() if value]
        setup = [msgspec.json.encode(edits, order="sorted"), *data, *map(answer.__getitem__, sorted(answer))]
        shape = numbers if is_plain else launch.global_size
        return replace(
            launch,
            config_id=keys.config_id or derive_config_id(keys.kernel, shape, *distinctions),
            inputs=replace(inputs, global_offset=keys.offset if any(keys.offset or ()) else None),
            setup_hash=source_hash(b"".join(setup), ""),
            any_size=launch.any_size or any(arg.bytes_per_item for arg in local_args),
            answer=answer,
            scratch=scratch,
            has_check=has_check,
        )


def _choices(
    keys: KernelKeys, functions: Sequence[Callable[..., Any]], given: Sequence[int | str], local: Size | None
) -> Choices:
    fixed = {option[2:].partition("=")[0] for option in split_options(keys.options) if option[:2] == "-D"}
    for name in (*keys.macros, *keys.local_macros):
        if name in fixed:
            raise TunerError(f"the macro {name} is given twice among options, macros and local_macros")
    extents = list(given)
    for name, macro in keys.macros.items():
        if isinstance(macro, MacroKeys):
            if macro.divides_axis >= len(extents):
                raise TunerError(f"divides_axis of {name} must be under {len(extents)}; the first axis is 0")
            extents[macro.divides_axis] = f"-(-({extents[macro.divides_axis]}) // {name})"
    macros = {
        name: each.values if isinstance(each, MacroKeys) else each for name, each in keys.macros.items()
    }
    texts = (keys.restrictions,) if isinstance(keys.restrictions, str) else keys.restrictions
    return Choices(
        extents, macros, [*texts, *functions], keys.local_sizes, keys.local_macros, local, pad=keys.pad
    )


def _check_offset(offset: Size | None, axes: int) -> None:
    if offset is not None and len(offset) != axes:
        raise TunerError(f"offset must have {axes} values, as global has")
    if max(offset or (0,)) > MAX_WORK_ITEMS:
        raise TunerError("the offset is too large for any device")
