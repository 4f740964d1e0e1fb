"""What build options mean to the front end."""

import re
import shlex
from dataclasses import dataclass

from tuner.model.options import split_options

_VERSIONS = {"CL1.0": 100, "CL1.1": 110, "CL1.2": 120, "CL2.0": 200, "CL3.0": 300}
_LEAVE_THE_LANGUAGE = (
    "-cl-", "-w", "-W", "-g", "-O", "-I", "-nv-", "-qcom-", "-fbin-", "-fno-bin-", "-fkernel-",
    "-fno-kernel-", "-save-temps", "-create-library", "-enable-link-options",
)  # fmt: skip
"""Beginnings of the standard options, and of vendors' options that steer only the optimiser."""


@dataclass(frozen=True)
class BuildOptions:
    macro_lines: str
    """`-D` and `-U`, as directives."""
    switches: tuple[str, ...]
    """All but those and `-I`. A driver's own macros may depend on them."""
    version: int | None
    """Of OpenCL C, as `__OPENCL_C_VERSION__` counts."""
    unread: str | None
    """An option that may change the language in a way that we do not follow."""
    ambiguous: str | None
    """An option that drivers may split or combine otherwise than we do."""
    quoted: frozenset[str]
    """Macros with a value in single quotes or with a backslash, which only some drivers take off."""


def read_options(options: str) -> BuildOptions:
    lines, switches, unread = [], [], None
    version: int | None = None
    ambiguous, quoted = None, set()
    for option in split_options(options):
        if _has_unclear_ends(option):
            ambiguous = option
        if option.startswith(("-D", "-U")):
            name, equals, value = _unquoted(option[2:]).partition("=")
            lines.append(f"#undef {name.partition('(')[0]}\n")
            if "'" in option or "\\" in option:
                quoted.add(name.partition("(")[0])
            if option[1] == "D":
                # The comment keeps a last backslash from joining the next line.
                lines.append(f"#define {name} {value if equals else 1} /**/\n")
        elif option.startswith("-cl-std="):
            earlier, version = version, _VERSIONS.get(option.partition("=")[2].upper())
            ambiguous = ambiguous if earlier in (None, version) else option
            unread = unread if version else option
        elif option.startswith("-Wp,") or not option.startswith(_LEAVE_THE_LANGUAGE):
            unread = option
        if not option.startswith(("-D", "-U", "-I")):
            switches.append(option)
    return BuildOptions("".join(lines), tuple(switches), version, unread, ambiguous, frozenset(quoted))


def _has_unclear_ends(option: str) -> bool:
    """Drivers differ in which quotes and backslashes hold a word together."""
    runs_on = option.count('"') % 2 or option.count("'") % 2 or (option.endswith("\\") and option[:2] != "-I")
    return bool(runs_on or re.search(r"""\s["'\\]*-[A-Za-z-]|\n""", option))


def standard_option(version: int) -> str:
    return "-cl-std=" + next((name for name, number in _VERSIONS.items() if number == version), "CL1.2")


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word)).replace("\n", " ")
    except ValueError:
        return word
