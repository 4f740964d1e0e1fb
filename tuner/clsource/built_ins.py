"""What OpenCL C gives every program: its functions, by what they tell of a group, and its declarations."""

import math
from functools import cache

from tuner.clsource.directives import lex
from tuner.clsource.kernel import DTYPES, VECTOR_WIDTHS

GROUP_ID, LOCAL_ID = "get_group_id", "get_local_id"
LOCAL_SIZES = ("get_local_size", "get_enqueued_local_size")
IDIOM_PARTS = frozenset({GROUP_ID, LOCAL_ID, *LOCAL_SIZES})
GROUP_QUERIES = IDIOM_PARTS | {"get_num_groups", "get_local_linear_id"}
"""They tell a work item of its group, and share nothing within it."""
GLOBAL_SIZE_READERS = frozenset({"get_global_size", "get_global_linear_id", "get_num_groups"})
WORK_ITEM_FUNCTIONS = frozenset({"get_global_id", "get_global_offset", "get_work_dim", *GLOBAL_SIZE_READERS})

GROUP_FUNCTIONS = GROUP_QUERIES | {
    "barrier", "mem_fence", "read_mem_fence", "write_mem_fence", "wait_group_events", "to_local",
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

_INDEPENDENT_FUNCTIONS = WORK_ITEM_FUNCTIONS - GROUP_FUNCTIONS | set(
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
_INDEPENDENT_FAMILIES = (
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
SELECTING_FUNCTIONS = {"sign": 1, "clamp": 3} | dict.fromkeys(
    ("step", "min", "max", "fmin", "fmax", "minmag", "maxmag"), 2
)
"""Those whose result follows from comparing floats, with their number of operands."""
NEED_POSITIVE = ("sqrt", "log", "log2", "log10", "log1p", "pow", "powr", "rootn", "acosh")
"""As endings, so that they cover the `native_` forms."""
LOADS, STORES = ("vload", "read_image", "prefetch", "printf"), ("vstore", "write_image")
WIDER_THAN_A_GROUP = (2, 3)
"""The values of `memory_scope_device` and `memory_scope_all_svm_devices`."""

_TYPES = """
typedef unsigned char uchar; typedef unsigned short ushort;
typedef unsigned int uint; typedef unsigned long ulong;
typedef unsigned long size_t, uintptr_t; typedef long ptrdiff_t, intptr_t;
typedef uint cl_mem_fence_flags;
typedef enum memory_scope {
    memory_scope_work_item, memory_scope_work_group, memory_scope_device, memory_scope_all_svm_devices,
    memory_scope_all_devices = 3, memory_scope_sub_group
} memory_scope;
typedef enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
    memory_order_seq_cst
} memory_order;
#if __OPENCL_C_VERSION__ >= 200
typedef int kernel_enqueue_flags_t, clk_profiling_info;
typedef struct { uint dimensions; size_t offset[3], global_size[3], local_size[3]; } ndrange_t;
#define ATOMIC_VAR_INIT(x) (x)
#define ATOMIC_FLAG_INIT 0
#define CLK_NULL_EVENT (__builtin_astype((void *)~0UL, clk_event_t))
#define CLK_NULL_QUEUE 0
#endif
#if __OPENCL_C_VERSION__ < 120
#pragma OPENCL EXTENSION cl_clang_storage_class_specifiers : enable
#endif
#pragma OPENCL EXTENSION __cl_clang_variadic_functions : enable
int printf(__constant const char *, ...);
#define NULL ((void *)0)
#define kernel_exec(x, type) __kernel __attribute__((work_group_size_hint(x, 1, 1), vec_type_hint(type)))
#define __kernel_exec(x, type) kernel_exec(x, type)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
"""

_VERSIONS = """
#undef __OPENCL_C_VERSION__
enum { __OPENCL_C_VERSION__ = %d, __OPENCL_VERSION__ = __OPENCL_C_VERSION__ };
"""
"""Until a driver has told these they are no macros, so that no name is pasted from a guess."""

_FEATURES = """
__opencl_c_named_address_space_builtins __opencl_c_images __opencl_c_read_write_images
__opencl_c_atomic_order_acq_rel __opencl_c_atomic_order_seq_cst __opencl_c_atomic_scope_device
__opencl_c_atomic_scope_all_devices __opencl_c_work_group_collective_functions __opencl_c_subgroups
__opencl_subgroup_builtins __opencl_c_integer_dot_product_input_4x8bit
__opencl_c_integer_dot_product_input_4x8bit_packed cl_khr_integer_dot_product cl_khr_extended_bit_ops
cl_khr_subgroup_extended_types cl_khr_subgroup_non_uniform_vote cl_khr_subgroup_ballot
cl_khr_subgroup_non_uniform_arithmetic cl_khr_subgroup_shuffle cl_khr_subgroup_shuffle_relative
cl_khr_subgroup_clustered_reduce cl_khr_subgroup_rotate cl_arm_integer_dot_product_int8
cl_arm_integer_dot_product_accumulate_int8 cl_arm_integer_dot_product_accumulate_int16
cl_arm_integer_dot_product_accumulate_saturate_int8
"""
"""Clang declares an optional function only while its feature's macro is defined."""
_FEATURES_OF_2_0 = "__opencl_c_generic_address_space __opencl_c_pipes __opencl_c_device_enqueue"

_LIMITS = {
    "CHAR_BIT": "8", "CHAR_MAX": "127", "CHAR_MIN": "(-128)", "SCHAR_MAX": "127", "SCHAR_MIN": "(-128)",
    "UCHAR_MAX": "255", "SHRT_MAX": "32767", "SHRT_MIN": "(-32768)", "USHRT_MAX": "65535",
    "INT_MAX": "2147483647", "INT_MIN": "(-2147483647 - 1)", "UINT_MAX": "0xffffffff",
    "LONG_MAX": "0x7fffffffffffffffL", "LONG_MIN": "(-0x7fffffffffffffffL - 1)",
    "ULONG_MAX": "0xffffffffffffffffUL", "MAXFLOAT": "0x1.fffffep127f", "HUGE_VALF": "__builtin_huge_valf()",
    "HUGE_VAL": "__builtin_huge_val()", "INFINITY": "__builtin_inff()", "NAN": '__builtin_nanf("")',
    "FP_ILOGB0": "(-2147483647 - 1)", "FP_ILOGBNAN": "2147483647", "MAX_WORK_DIM": "3",
}  # fmt: skip
_FLOAT_TRAITS = (
    "DIG",
    "MANT_DIG",
    "MAX_10_EXP",
    "MAX_EXP",
    "MIN_10_EXP",
    "MIN_EXP",
    "RADIX",
    "MAX",
    "MIN",
    "EPSILON",
)
_FLOATS = {
    "HALF": "3 11 4 16 (-4) (-13) 2 0x1.ffcp15h 0x1.0p-14h 0x1.0p-10h",
    "FLT": "6 24 38 128 (-37) (-125) 2 0x1.fffffep127f 0x1.0p-126f 0x1.0p-23f",
    "DBL": "15 53 308 1024 (-307) (-1021) 2 0x1.fffffffffffffp1023 0x1.0p-1022 0x1.0p-52",
}
_NUMBERS = {
    "E": math.e, "LOG2E": math.log2(math.e), "LOG10E": math.log10(math.e), "LN2": math.log(2),
    "LN10": math.log(10), "PI": math.pi, "PI_2": math.pi / 2, "PI_4": math.pi / 4, "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi, "2_SQRTPI": 2 / math.sqrt(math.pi), "SQRT2": math.sqrt(2), "SQRT1_2": math.sqrt(0.5),
}  # fmt: skip
_FLAGS = {
    "LOCAL_MEM_FENCE": 1, "GLOBAL_MEM_FENCE": 2, "IMAGE_MEM_FENCE": 4, "ADDRESS_NONE": 0,
    "ADDRESS_CLAMP_TO_EDGE": 2, "ADDRESS_CLAMP": 4, "ADDRESS_REPEAT": 6, "ADDRESS_MIRRORED_REPEAT": 8,
    "NORMALIZED_COORDS_FALSE": 0, "NORMALIZED_COORDS_TRUE": 1, "FILTER_NEAREST": 0x10, "FILTER_LINEAR": 0x20,
    "ENQUEUE_FLAGS_NO_WAIT": 0, "ENQUEUE_FLAGS_WAIT_KERNEL": 1, "ENQUEUE_FLAGS_WAIT_WORK_GROUP": 2,
    "SUCCESS": 0,
}  # fmt: skip
_IMAGE_CONSTANTS = {
    0x10B0: "R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx DEPTH DEPTH_STENCIL sRGB sRGBx "
    "sRGBA sBGRA ABGR",
    0x10D0: "SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555 UNORM_INT_101010 "
    "SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16 UNSIGNED_INT32 HALF_FLOAT FLOAT "
    "UNORM_INT24 UNORM_INT_101010_2",
}
"""Runs of consecutive values, by the first."""


def offsets_among(name: str, arguments: int) -> set[int]:
    """For a function that takes a pointer or an image, the arguments that say where in it."""
    if name.startswith(STORES):
        return {1}
    return set(range(arguments)) if name.startswith(("vload", "read_image", "async_")) else set()


def is_atomic(name: str) -> bool:
    return name.startswith(("atomic_", "atom_"))


def observes_group(name: str) -> bool:
    return name in GROUP_FUNCTIONS or name.startswith(GROUP_FAMILIES)


def is_group_independent(name: str) -> bool:
    """For a function that the compiler declared: its result is the same in any group."""
    return name in _INDEPENDENT_FUNCTIONS or name.startswith(_INDEPENDENT_FAMILIES)


def is_reserved(name: str) -> bool:
    """A work-item or group function, which a driver may put in place of a program's own of that name."""
    return name in WORK_ITEM_FUNCTIONS or observes_group(name)


@cache
def prelude(version: int) -> str:
    """The types and macros of the specification. Clang declares the functions itself."""
    vectors = {f"{scalar}{width}": (scalar, width) for scalar in DTYPES for width in VECTOR_WIDTHS}
    features = _FEATURES.split() + (_FEATURES_OF_2_0.split() if version >= 200 else [])
    macros: dict[str, object] = {**dict.fromkeys(features, 1), **_LIMITS}
    for name in (*DTYPES, *vectors, "size_t", "ptrdiff_t", "intptr_t", "uintptr_t"):
        macros[f"as_{name}(x)"] = f"__builtin_astype((x), {name})"
    for prefix, values in _FLOATS.items():
        macros |= {
            f"{prefix}_{trait}": value for trait, value in zip(_FLOAT_TRAITS, values.split(), strict=True)
        }
    for name, number in _NUMBERS.items():
        macros |= {f"M_{name}": number, f"M_{name}_F": f"{number}f", f"M_{name}_H": f"{number}h"}
    macros |= {f"CLK_{name}": value for name, value in _FLAGS.items()}
    for first, names in _IMAGE_CONSTANTS.items():
        macros |= {f"CLK_{name}": value for value, name in enumerate(names.split(), first)}
    typedefs = [
        f"typedef {scalar} {name} __attribute__((ext_vector_type({width})));\n"
        for name, (scalar, width) in vectors.items()
    ]
    defines = [f"#define {name} {value}\n" for name, value in macros.items()]
    return "".join([_TYPES, *typedefs, *defines, _VERSIONS % version])


@cache
def prelude_names() -> frozenset[str]:
    """The types and constants that it declares."""
    incidental = {"x", "type", "offset", "dimensions", "global_size", "local_size", "define", "enable"}
    return lex(prelude(300)).identifiers - incidental - {"__OPENCL_VERSION__", "__OPENCL_C_VERSION__"}
