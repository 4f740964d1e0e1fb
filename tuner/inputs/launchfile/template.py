"""Writes guessed launches as a first launch file, with comments on what their owner must fill in."""

import json
import os
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tuner.clsource import Kernel, ProgramKernels
from tuner.inputs.launchfile.guessing import GuessedArgument, GuessedLaunch
from tuner.model.options import include_folders, without_includes
from tuner.support.phrases import printable

_COLUMNS = 110


def template_text(
    guesses: Sequence[GuessedLaunch], lack: str | None, source: Path, options: str, launch_file: Path
) -> str:
    """`lack` is from `what_is_lacking`. Paths in `options` count from the working folder."""

    def relative(path: Path) -> str:
        return os.path.relpath(path, launch_file.parent)

    folders = [
        name if Path(name).is_absolute() else relative(Path(name)) for name in include_folders(options)
    ]
    words = [f'-I "{name}"' if " " in name else f"-I {name}" for name in folders]
    written = " ".join([*words, without_includes(options)]).strip()
    head = f"[[launch]]\nsource = {_toml(relative(source))}\n"
    options_line = f"options = {_toml(written)}\n" if written else '# options = "-DNAME=1"\n'
    preface = _comment("Sizes and values are guesses: replace them with those that your program uses.")
    if lack:
        preface += _comment(f"Fill in the build options first, and write this file again with them: {lack}.")
    launches = [
        _verdict(each.kernel) + _to_fill_in(each) + head + _launch(each, options_line) for each in guesses
    ]
    return "\n".join([preface, *launches])


def what_is_lacking(program: ProgramKernels) -> str | None:
    """Why no driver is likely to build it as it is, and what `--options` should add."""
    if not (error := program.first_error or program.error):
        return None
    if "file not found" in error:
        return f"{error}. Give its folder with --options='-I FOLDER'"
    if not program.undefined:
        return f"{error}. Give any macros or folders that it needs with --options"
    definitions = " ".join(f"-D{name}=..." for name in program.undefined)
    return f"{error}. Unless they are another vendor's built-ins, give --options='{definitions}'"


def _toml(value: object) -> str:
    """JSON spells numbers, truth values, text and their lists as TOML does."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    lines = textwrap.wrap(printable(text), _COLUMNS - 2, break_long_words=False, break_on_hyphens=False)
    return "".join(f"# {line}\n" for line in lines)


def _verdict(kernel: Kernel) -> str:
    verdict = _comment(f"{kernel.name} is {kernel.verdict}: {kernel.reason}.")
    if kernel.verdict == "independent" or kernel.required_size:
        return verdict
    return verdict + _comment(
        "Its local size stays, unless you vouch for it with any_size, or declare how it follows the size "
        "with local_macros or local_bytes_per_item."
    )


def _to_fill_in(guess: GuessedLaunch) -> str:
    """The guesses with which the kernel may leave its memory, or do nothing. The blindest come first."""

    def names(kind: str, test: Callable[[GuessedArgument], bool] = lambda _: True) -> str:
        return ", ".join(arg.parameter.name for arg in guess.args if arg.parameter.kind == kind and test(arg))

    def asks() -> Iterator[str]:
        if scalars := names("scalar", lambda arg: arg.steers and not arg.suits_shapes):
            yield f"the value of {scalars}, on which addresses or loops depend. Nothing hints at a right one."
        if buffers := names("buffer", lambda arg: arg.steers):
            yield f"the data of {buffers}, on which addresses or loops depend, with file, range or fill."
        if buffers := names("buffer", lambda arg: not arg.is_followed):
            yield f"the shape of {buffers}, since the source does not show how far the kernel reaches."
        if local := names("local memory"):
            yield f"the local_bytes of {local}."
        if guess.local_size and not guess.kernel.required_size:
            yield "global and local, since the kernel may count on the size or the number of its groups."
        if scalars := names("scalar", lambda arg: arg.suits_shapes):
            yield f"the value of {scalars} together with the shapes, which were guessed to agree."

    return "".join(_comment(f"Fill in {ask}") for ask in asks())


def _launch(guess: GuessedLaunch, options_line: str) -> str:
    kernel = guess.kernel
    lines = [f"kernel = {_toml(kernel.name)}\nglobal = {_toml(guess.global_size)}\n{options_line}"]
    if guess.local_size:
        lines.append(
            f"local = {_toml(guess.local_size)}{'  # required by the kernel' * bool(kernel.required_size)}\n"
        )
    else:
        local = [8] * len(guess.global_size)
        lines.append(f"# local = {local}  # the size that you use today, unless you leave it to the driver\n")
    if kernel.verdict != "independent" and not kernel.required_size:
        lines.append("# any_size = true  # only if the result is right at every local size\n")
    if not kernel.reads_global_size:
        lines.append("# pad = true  # only if the kernel guards its edges\n")
    return "".join([*lines, "args = [\n", *map(_argument, guess.args), "]\n"])


def _argument(arg: GuessedArgument) -> str:
    comment = f"# {arg.parameter.name}: {printable(arg.parameter.type_name)}"
    if arg.parameter.kind == "other":
        return f"  {comment}, which a launch file cannot give\n"
    keys = _pairs(arg.keys)
    if arg.fields:
        rows = "".join(
            f"    {{ {', '.join(_pairs(each))} }},  # {name}\n" for name, each in arg.fields.items()
        )
        keys.append(f"fields = [\n{rows}  ]")
    return f"  {{ {', '.join(keys)} }},  {comment}\n"


def _pairs(keys: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in keys.items()]
