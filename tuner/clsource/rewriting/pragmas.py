"""Pragmas, by how far they reach."""

from tuner.clsource.directives import Directive

_FORCE_VECTORS = (("omp",), ("simd",), ("vector",))
_LOOP_HINTS = (
    ("unroll",), ("nounroll",), ("unroll_and_jam",), ("nounroll_and_jam",), ("ivdep",), ("clang", "loop"),
    ("GCC", "unroll"), ("GCC", "nounroll"), ("GCC", "ivdep"), *_FORCE_VECTORS,
)  # fmt: skip
_FLOAT_CONTROLS = (("OPENCL", "FP_CONTRACT"), ("STDC",), ("clang", "fp"), ("float_control",))


def is_loop_hint(directive: Directive) -> bool:
    return _is_one_of(directive, _LOOP_HINTS)


def forces_vectors(directive: Directive) -> bool:
    """A compiler that knows it may vectorise the loop, whatever other hint it has."""
    return _is_one_of(directive, _FORCE_VECTORS)


def ends_with_its_block(directive: Directive) -> bool:
    """Any other, such as `pack`, may hold for the rest of the file although it stands in a function."""
    return _is_one_of(directive, _LOOP_HINTS + _FLOAT_CONTROLS)


def _is_one_of(directive: Directive, beginnings: tuple[tuple[str, ...], ...]) -> bool:
    return directive.name == "pragma" and any(directive.tokens[: len(each)] == each for each in beginnings)
