"""OpenCL C's functions, by what they can tell a work item about its group."""

GROUP_ID, LOCAL_ID = "get_group_id", "get_local_id"
LOCAL_SIZES = ("get_local_size", "get_enqueued_local_size")
IDIOM_PARTS = frozenset({GROUP_ID, LOCAL_ID, *LOCAL_SIZES})
GLOBAL_SIZE_READERS = frozenset({"get_global_size", "get_global_linear_id", "get_num_groups"})
WORK_ITEM_FUNCTIONS = frozenset({"get_global_id", "get_global_offset", "get_work_dim", *GLOBAL_SIZE_READERS})

GROUP_FUNCTIONS = IDIOM_PARTS | {
    "get_num_groups", "get_local_linear_id", "barrier", "mem_fence", "read_mem_fence", "write_mem_fence",
    "wait_group_events", "to_local",
}  # fmt: skip
GROUP_FAMILIES = (
    "work_group_", "sub_group_", "get_sub_group_", "get_max_sub_group_", "get_num_sub_groups",
    "get_enqueued_num_sub_groups", "async_work_group_", "intel_sub_group_", "intel_work_group_",
    "qcom_sub_group_", "arm_matrix_multiply",
)  # fmt: skip

LINKER_NAMES = ("_Z", "_cl_", "__spirv_", "__builtin_", "__ocml_", "__ockl_", "__nv_", "__clc_")
"""Beginnings of the names that drivers' libraries link by. A function named so can replace a built-in."""
ATOMIC_KEYWORDS = ("__opencl_atomic_", "__hip_atomic_", "__scoped_atomic_")
"""They take a scope, and are no calls in the tree."""

_BLIND_FUNCTIONS = WORK_ITEM_FUNCTIONS - GROUP_FUNCTIONS | set(
    """
    acos acosh acospi asin asinh asinpi atan atan2 atanh atanpi atan2pi cbrt ceil copysign cos cosh cospi erfc
    erf exp exp2 exp10 expm1 fabs fdim floor fma fmax fmin fmod fract frexp hypot ilogb ldexp lgamma lgamma_r
    log log2 log10 log1p logb mad maxmag minmag modf nan nextafter pow pown powr remainder remquo rint rootn
    round rsqrt sin sincos sinh sinpi sqrt tan tanh tanpi tgamma trunc
    abs abs_diff add_sat hadd rhadd clamp clz ctz mad_hi mad_sat max min mul_hi rotate sub_sat upsample
    popcount mad24 mul24 bitfield_insert bitfield_extract_signed bitfield_extract_unsigned bit_reverse
    degrees mix radians step smoothstep sign cross dot distance length normalize fast_distance fast_length
    fast_normalize isequal isnotequal isgreater isgreaterequal isless islessequal islessgreater isfinite isinf
    isnan isnormal isordered isunordered signbit any all bitselect select shuffle shuffle2 prefetch printf
    to_global to_private __builtin_huge_valf __builtin_huge_val __builtin_inff __builtin_inf __builtin_nanf
    __builtin_nan __builtin_expect __builtin_assume __builtin_unreachable __builtin_clz __builtin_ctz
    __builtin_popcount __builtin_memcpy __builtin_memset __builtin_prefetch __builtin_shufflevector
    """.split()  # noqa: SIM905
)
_BLIND_FAMILIES = (
    "convert_", "vload", "vstore", "read_image", "write_image", "get_image_", "native_", "half_", "atomic_",
    "atom_", "dot_acc_sat", "dot_4x8packed_", "arm_dot", "amd_",
)  # fmt: skip

APPROXIMATE_FAMILIES = ("native_", "half_", "fast_")
_ROUNDING_BY_ARITY = {
    1: """acos acosh acospi asin asinh asinpi atan atanh atanpi cbrt cos cosh cospi erf erfc exp exp2 exp10
    expm1 lgamma lgamma_r log log2 log10 log1p rsqrt sin sincos sinh sinpi sqrt tan tanh tanpi tgamma degrees
    radians length normalize""",
    2: "atan2 atan2pi hypot pow pown powr rootn cross dot distance",
    3: "mad mix smoothstep",
}
ROUNDING_FUNCTIONS = {name: arity for arity, names in _ROUNDING_BY_ARITY.items() for name in names.split()}
"""Those that the specification allows an error, with their number of operands."""
NEED_POSITIVE = ("sqrt", "log", "log2", "log10", "log1p", "pow", "powr", "rootn", "acosh")
"""As endings, so that they cover the `native_` forms."""
LOADS, STORES = ("vload", "read_image", "prefetch", "printf"), ("vstore", "write_image")


def offsets_among(name: str, arguments: int) -> set[int]:
    """For a function that takes a pointer or an image, the arguments that say where in it."""
    if name.startswith(STORES):
        return {1}
    return set(range(arguments)) if name.startswith(("vload", "read_image", "async_")) else set()


def is_atomic(name: str) -> bool:
    return name.startswith(("atomic_", "atom_"))


def observes_group(name: str) -> bool:
    return name in GROUP_FUNCTIONS or name.startswith(GROUP_FAMILIES)


def is_blind(name: str) -> bool:
    """For a function that the compiler declared: its result is the same in any group."""
    return name in _BLIND_FUNCTIONS or name.startswith(_BLIND_FAMILIES)


def is_reserved(name: str) -> bool:
    """A work-item or group function, which a driver may put in place of a program's own of that name."""
    return name in WORK_ITEM_FUNCTIONS or observes_group(name)
