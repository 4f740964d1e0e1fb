"""libclang: running it, what build options mean to it, and the calls that its Python bindings lack."""

import ctypes
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from clang import cindex

from tuner.model.options import split_options
from tuner.support.errors import TunerError

MAIN_FILE = "/lwstune/source"
"""In a folder that does not exist, so that no header is found by accident."""

RECORD_DIRECTIVES, KEEP_GOING, IGNORE_INCLUDES = 0x1, 0x200, 0x400
_TERSE_OUTPUT, _EVALUATED_INTEGER, _EVALUATED_FLOAT, _CONTINUE = 17, 1, 2, 1
_ARGUMENTS = (
    "-x", "cl", "-target", "spir64", "-cl-no-stdinc", "-nostdinc", "-fasm",
    "-Wno-everything", "-ferror-limit=0", "-fno-spell-checking", "-fbracket-depth=1024",
)  # fmt: skip
_SYSTEM_LIBRARIES = (
    "usr/lib*/libclang.so.18*",
    "usr/lib*/llvm*18/lib*/libclang.so*",
    "usr/lib/*/libclang-18.so*",
)
"""Only the bindings' own version, since others number the kinds of cursor otherwise."""
_VERSIONS = {"CL1.0": 100, "CL1.1": 110, "CL1.2": 120, "CL2.0": 200, "CL3.0": 300, "CL3.1": 310}
_LEAVE_THE_LANGUAGE = (
    "-cl-", "-w", "-W", "-g", "-O", "-I", "-nv-", "-qcom-", "-fbin-", "-fno-bin-", "-fkernel-",
    "-fno-kernel-", "-save-temps", "-create-library", "-enable-link-options", "-fregister-allocation",
    "-funroll-", "-fno-unroll-", "-finline", "-fno-inline", "-fvectorize", "-fno-vectorize",
    "-fslp-vectorize", "-fno-slp-vectorize", "-ze-opt-",
)  # fmt: skip
"""Beginnings of the standard options, and of vendors' options that steer only the optimiser."""


class _Text(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


class _Ranges(ctypes.Structure):
    _fields_ = (("count", ctypes.c_uint), ("ranges", ctypes.POINTER(cindex.SourceRange)))


_Visitor = ctypes.CFUNCTYPE(ctypes.c_int, cindex.Cursor, cindex.Cursor, ctypes.py_object)


@cache
def library_file() -> Path:
    """The libclang package's own. It has none where there is no wheel, as for musl on Arm or for RISC-V."""
    if (own := Path(cindex.conf.get_filename())).is_file():
        return own.absolute()
    for pattern in _SYSTEM_LIBRARIES:
        for found in sorted(Path("/").glob(pattern)):
            return found
    raise _no_library("none was found")


def _no_library(cause: object) -> TunerError:
    return TunerError(
        f"reading kernels takes libclang 18, and {cause}. Install it (Debian, Ubuntu: apt install "
        "libclang1-18; Alpine: apk add clang18-libclang), or set LIBCLANG_LIBRARY_PATH to a folder that "
        "holds it as libclang.so"
    )


@cache
def library() -> ctypes.CDLL:
    file = str(library_file())
    try:
        if not cindex.Config.loaded:
            cindex.Config.set_library_file(file)
        _ = cindex.conf.lib
        return _with_prototypes(ctypes.CDLL(file))
    except (cindex.LibclangError, AttributeError) as error:
        raise _no_library(f"{file} is damaged or of another version") from error


def _with_prototypes(handle: ctypes.CDLL) -> ctypes.CDLL:
    cursor, pointer, integer = cindex.Cursor, ctypes.c_void_p, ctypes.c_int
    prototypes: dict[str, tuple[Any, ...]] = {
        "visitChildren": (integer, cursor, _Visitor, ctypes.py_object),
        "getCursorBinaryOperatorKind": (integer, cursor),
        "getCursorUnaryOperatorKind": (integer, cursor),
        "Cursor_Evaluate": (pointer, cursor),
        "Cursor_getVarDeclInitializer": (cursor, cursor),
        "EvalResult_getKind": (integer, pointer),
        "EvalResult_getAsLongLong": (ctypes.c_longlong, pointer),
        "EvalResult_getAsDouble": (ctypes.c_double, pointer),
        "EvalResult_dispose": (None, pointer),
        "getCursorPrintingPolicy": (pointer, cursor),
        "PrintingPolicy_setProperty": (None, pointer, integer, integer),
        "PrintingPolicy_dispose": (None, pointer),
        "getCursorPrettyPrinted": (_Text, cursor, pointer),
        "getCursorSpelling": (_Text, cursor),
        "getCursorReferenced": (cursor, cursor),
        "getPresumedLocation": (None, cindex.SourceLocation, pointer, pointer, pointer),
        "getCString": (ctypes.c_char_p, _Text),
        "disposeString": (None, _Text),
        "isInvalidDeclaration": (integer, cursor),
        "Type_getValueType": (cindex.Type, cindex.Type),
        "getSkippedRanges": (ctypes.POINTER(_Ranges), pointer, pointer),
        "disposeSourceRangeList": (None, pointer),
        "toggleCrashRecovery": (None, ctypes.c_uint),
        "tokenize": (None, pointer, cindex.SourceRange, pointer, pointer),
        "disposeTokens": (None, pointer, pointer, ctypes.c_uint),
    }
    for name, (result, *arguments) in prototypes.items():
        function = getattr(handle, f"clang_{name}")
        function.restype, function.argtypes = result, arguments
    return handle


def encode(text: str) -> bytes:
    """Source is held as text in which each byte that is not UTF-8 stands as a lone surrogate."""
    return text.encode(errors="surrogateescape")


def decode(code: bytes) -> str:
    return code.decode(errors="surrogateescape")


def is_utf8(code: bytes) -> bool:
    return code.decode(errors="ignore").encode() == code


def run_clang(
    code: bytes, arguments: Sequence[str] = (), files: Mapping[str, bytes] | None = None, flags: int = 0
) -> cindex.TranslationUnit:
    unsaved = [(MAIN_FILE, code), *(files or {}).items()]
    index = _index()
    library().clang_toggleCrashRecovery(True)
    try:
        return index.parse(MAIN_FILE, [*_ARGUMENTS, *arguments], unsaved, flags | KEEP_GOING)
    except cindex.TranslationUnitLoadError as error:
        raise TunerError("clang gave up on the source") from error
    finally:
        # Its signal handlers displace the host program's, such as PoCL's for a division by zero.
        library().clang_toggleCrashRecovery(False)


@cache
def _index() -> cindex.Index:
    library()
    return cindex.Index.create()


def skipped_ranges(unit: cindex.TranslationUnit) -> list[tuple[int, int]]:
    """The offsets between which the preprocessor skipped the main file. Needs RECORD_DIRECTIVES."""
    found = library().clang_getSkippedRanges(unit.obj, unit.get_file(MAIN_FILE).obj)
    ranges = [(each.start.offset, each.end.offset) for each in found[0].ranges[: found[0].count]]
    library().clang_disposeSourceRangeList(found)
    return sorted(ranges)


def _collect(cursor: cindex.Cursor, _parent: cindex.Cursor, found: list[cindex.Cursor]) -> int:
    found.append(cursor)
    return _CONTINUE


_COLLECT = _Visitor(_collect)


def children(cursor: cindex.Cursor) -> list[cindex.Cursor]:
    found: list[cindex.Cursor] = []
    library().clang_visitChildren(cursor, _COLLECT, found)
    for child in found:
        child._tu = cursor._tu
    return found


def referenced(cursor: cindex.Cursor) -> cindex.Cursor:
    target = library().clang_getCursorReferenced(cursor)
    target._tu = cursor._tu
    return target


def spelling(cursor: cindex.Cursor) -> str:
    return _string(library().clang_getCursorSpelling(cursor))


def printed(cursor: cindex.Cursor, *, with_body: bool) -> str:
    """A declaration as the compiler understood it: macros expanded, attributes included."""
    policy = library().clang_getCursorPrintingPolicy(cursor)
    library().clang_PrintingPolicy_setProperty(policy, _TERSE_OUTPUT, not with_body)
    text = _string(library().clang_getCursorPrettyPrinted(cursor, policy))
    library().clang_PrintingPolicy_dispose(policy)
    return text


def number_value(cursor: cindex.Cursor) -> int | float | None:
    """The value of an expression that is a constant."""
    result = library().clang_Cursor_Evaluate(cursor)
    if not result:
        return None
    readers = {
        _EVALUATED_INTEGER: library().clang_EvalResult_getAsLongLong,
        _EVALUATED_FLOAT: library().clang_EvalResult_getAsDouble,
    }
    read = readers.get(library().clang_EvalResult_getKind(result))
    value: int | float | None = read(result) if read else None
    library().clang_EvalResult_dispose(result)
    return value


def presumed(location: cindex.SourceLocation) -> tuple[str, int]:
    """The file and line, as `#line` directives have them."""
    name, line = _Text(), ctypes.c_uint()
    library().clang_getPresumedLocation(location, ctypes.byref(name), ctypes.byref(line), None)
    return _string(name), line.value


def _string(text: _Text) -> str:
    data: bytes = library().clang_getCString(text) or b""
    library().clang_disposeString(text)
    return data.decode(errors="replace")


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
    """This clang knows no 3.1, which has the grammar of 3.0 and requires functions that were optional."""
    known = min(version, _VERSIONS["CL3.0"])
    return "-cl-std=" + next((name for name, number in _VERSIONS.items() if number == known), "CL1.2")


def _unquoted(word: str) -> str:
    try:
        return " ".join(shlex.split(word)).replace("\n", " ")
    except ValueError:
        return word
