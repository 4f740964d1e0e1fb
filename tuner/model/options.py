"""Build options, and the hash that ties a table entry to its program."""

import hashlib
import re
from collections.abc import Mapping

Macros = Mapping[str, int | float | str]

_WORD = r"""(?:"[^"]*"|'[^']*'|\S)+"""
_PATH = r"""(?:"[^"]*"|'[^']*'|\\ (?!-)|\S)+"""
"""A backslash escapes a space, unless it ends a Windows folder before the next option."""
_OPTION = re.compile(rf"-I\s*{_PATH}|-[DU]\s+{_WORD}|{_WORD}")


def split_options(options: str) -> list[str]:
    """One string per option, with `-D X` and `-I dir` joined to `-DX` and `-Idir`."""
    return [re.sub(r"^(-[DIU])\s+", r"\1", option) for option in _OPTION.findall(options)]


def include_folders(options: str) -> list[str]:
    folders = [option[2:] for option in split_options(options) if option.startswith("-I")]
    return [folder.strip("\"'").replace("\\ ", " ") for folder in folders]


def without_includes(options: str) -> str:
    return " ".join(option for option in split_options(options) if not option.startswith("-I"))


def with_macros(options: str, macros: Macros) -> str:
    return " ".join([options, *(f"-D{name}={value}" for name, value in macros.items())]).strip()


def without_macros(options: str, macros: Macros) -> str | None:
    """`options` less the definitions of `macros`, or None unless it holds them all with those values."""
    given, wanted = split_options(options), set(split_options(with_macros("", macros)))
    if not wanted.issubset(given):
        return None
    return " ".join(option for option in given if option not in wanted)


def text_hash(text: str) -> str:
    """A hash of a header, blind to line ends."""
    return source_hash(text, "")


def source_hash(code: str | bytes, options: str) -> str:
    """A hash of source (or a binary) and options, blind to line ends, option order and include paths."""
    if isinstance(code, str):
        code = code.lstrip("\ufeff").replace("\r\n", "\n").strip().encode(errors="surrogateescape")
    # The sort is stable and by macro name, so redefinitions of one macro keep their order.
    ordered = sorted(
        split_options(without_includes(options)), key=lambda option: re.sub(r"^-[DU]|=.*", "", option)
    )
    return hashlib.sha256(code + b"\0" + " ".join(ordered).encode(errors="surrogateescape")).hexdigest()[:16]
