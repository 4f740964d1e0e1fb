"""For each kind of arithmetic, small kernels in which any change of its rounding shows."""

from tuner.clsource.built_ins import ROUNDING_FUNCTIONS, SELECTING_FUNCTIONS
from tuner.clsource.kernel import DTYPES, pack_scalar
from tuner.model.arguments import Buffer, Constant, Image, Inputs, Random
from tuner.model.hazards import Hazard, Operation
from tuner.model.image_formats import CHANNEL_ORDERS, CHANNEL_TYPES
from tuner.model.launch import Launch
from tuner.model.tolerance import EXACT

_ITEMS, _GROUP, _ROUNDS = 1536, 32, 100
_EXTENSIONS = {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}
_SOURCE = """\
{extension}
#define OUT(n) y[n * {items} + i]
#define OUT4(x) vstore4(x, i, y)
#define CONVERT4 convert_{T}4
typedef {T} T;
typedef {T}4 T4;
kernel void probe(global const T *a, global const T *b, global T *y, int n{image})
{{
    const int i = get_global_id(0);
    const T p = a[i], q = b[i];
    const T4 p4 = vload4(i, a), q4 = vload4(i, b);
    {body}
}}
"""
_SUM = """T inner = q, sum = p;
    for (int k = 0; k < n; k++) inner += a[i + k] * b[k];
    for (int k = 0; k < n; k++) sum += b[i + k];
    OUT(0) = inner; OUT(1) = sum;"""

# Vectors get a kernel of their own, since they change how a CPU's compiler packs the work items.
_BODIES = {
    Operation.RELAXED: [f"{_SUM} OUT(2) = q / p; OUT(3) = q * a[0] / sqrt(p) + a[1] + p + a[2];"],
    Operation.SUM: [_SUM],
    Operation.SUM_IN_MEMORY: [
        """for (int k = 0; k < n; k++) OUT(0) += a[i + k] * b[k];
        for (int k = 0; k < n; k++) OUT(1) += b[i + k];"""
    ],
    Operation.APPROXIMATION: [
        """OUT(0) = native_divide(q, p); OUT(1) = native_rsqrt(p) + half_recip(p);
        OUT(2) = native_exp(q) * native_log(p); OUT(3) = native_sin(99 * q) * native_sqrt(p);""",
        "OUT4(fast_normalize(q4) * native_recip(p4));",
    ],
    Operation.DIVISION: [
        "OUT(0) = q / p; OUT(1) = q / a[0]; OUT(2) = 1 / p; OUT(3) = q / 3;",
        "OUT4(q4 / p4);",
    ],
    Operation.MULTIPLY_ADD: [
        """const T product = q * a[i + 2];
        OUT(0) = a[0] * b[0] + p * q; OUT(1) = a[1] * b[1] + q; OUT(2) = product + a[i + 3];
        OUT(3) = p * b[2] - a[i + 1] * b[2];"""
    ],
    Operation.CONTRACTION: [
        """T product = q * a[i + 1], late = b[i + 1], sum = p * b[i + 2];
        OUT(0) = p * q; OUT(0) += a[i + 2];
        if (n > 1) product += a[i + 3];
        if (n > 2) late *= p;
        OUT(1) = product; OUT(2) = late + a[i + 4];
        for (int k = 0; k < n / 50; k++) sum += a[i + k];
        OUT(3) = sum;"""
    ],
    Operation.FLOAT_OF_ID: [
        """OUT(0) = ((T)(i % 4) + 0.3f) * 0.37f + q; OUT(1) = ((T)(i % 2) + 0.3f) * 0.37f + q;
        OUT(2) = (i % 16 ? 0.7f : 0.3f) * 0.37f + q; OUT(3) = ((T)get_global_id(1) + 0.3f) * 0.37f + q;"""
    ],
    Operation.NARROWING: ["OUT(0) = ({name})(q * 999) / 3; OUT(1) = ({name})(exp10(8 * p) * q);"],
    Operation.NARROWING_STORE: [
        "((global {name} *)y)[i] = q * exp10(8 * p);",
        "((global {name}4 *)y)[i] = convert_{name}4(q4 * exp10(8 * p4));",
    ],
    Operation.ROUND_TRIP: [
        "OUT(0) = (int)q; OUT(1) = (long)(p * q) / (T)4; OUT(2) = (short)q * p;",
        "OUT4(CONVERT4(convert_int4(q4)));",
    ],
    Operation.INTERPOLATION: [
        """const sampler_t linear = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;
        OUT4(read_imagef(image, linear, (float2)(4 * p, 4 + 2 * q)));"""
    ],
}
_CALLS = {
    "lgamma_r": ["int sign; OUT(0) = lgamma_r(9 * q, &sign);"],
    "sincos": ["T cosine; OUT(0) = sincos(99 * q, &cosine); OUT(1) = cosine;"],
    "pown": ["OUT(0) = pown(q, i % 9 - 2);", "OUT4(pown(q4, (int4)(i % 9 - 2)));"],
    "rootn": ["OUT(0) = rootn(p, i % 9 + 1);", "OUT4(rootn(p4, (int4)(i % 9 + 1)));"],
    "cross": ["OUT4(cross(p4, q4));"],
    "smoothstep": ["OUT(0) = smoothstep(-p, 2 * p, q);", "OUT4(smoothstep(-p4, 2 * p4, q4));"],
}
"""For functions that do not take just any floats."""
_SPECIAL_VALUES = """const T zero = p * (n < 0);
    const T values[] = {{zero, -zero, zero / zero, 1 / zero, -1 / zero, q}};
    const T u = values[i % 6], v = values[i / 6 % 6], w = values[i / 36 % 6], result = CALL;
    OUT(0) = isnan(result) ? 9 : result;"""
"""Which NaN comes out is left aside, since it differs for nearly every operation."""
_OPERANDS = (
    ("p", "q", "p / 2"),
    ("q / 2", "p", "p / 3"),
    ("999 * p", "9 * q", "p / 4"),
    ("p / 999", "q", "p / 5"),
)
"""Small, large and tiny, since a library takes another path for each."""


def probe_launches(hazard: Hazard, switches: str) -> list[Launch]:
    """`a` is positive and `b` has both signs."""
    type_name, has_image = hazard.type_name, hazard.operation == Operation.INTERPOLATION
    extension, dtype = _EXTENSIONS.get(type_name), DTYPES[type_name]
    inputs = Inputs.of(
        Buffer(dtype, 4 * _ITEMS, Random(0.05, 2)),
        Buffer(dtype, 4 * _ITEMS, Random(-2, 2)),
        Buffer(dtype, 4 * _ITEMS, Constant()),
        pack_scalar([_ROUNDS], "int32"),
        *[Image((8, 8), CHANNEL_ORDERS["rgba"][0], CHANNEL_TYPES["uint8", True])] * has_image,
    )
    sources = [
        _SOURCE.format(
            extension=f"#pragma OPENCL EXTENSION {extension} : enable" if extension else "",
            items=_ITEMS,
            T=type_name,
            image=", read_only image2d_t image" * has_image,
            body=body.format(name=hazard.name),
        )
        for body in _bodies_for(hazard)
    ]
    options = f"{switches} {'-cl-fast-relaxed-math' * (hazard.operation == Operation.RELAXED)}".strip()
    return [
        Launch("probe", code, options, "probe", (_ITEMS,), inputs, (_GROUP,), tolerance=EXACT)
        for code in sources
    ]


def _bodies_for(hazard: Hazard) -> list[str]:
    if hazard.operation == Operation.SPECIAL_VALUES:
        return [_SPECIAL_VALUES.replace("CALL", _call(hazard.name, "u", "v", "w"))]
    return _BODIES.get(hazard.operation) or _CALLS.get(hazard.name) or _calls_of(hazard.name)


def _call(function: str, *operands: str) -> str:
    return f"{function}({', '.join(operands[: (ROUNDING_FUNCTIONS | SELECTING_FUNCTIONS)[function]])})"


def _calls_of(function: str) -> list[str]:
    scalars = " ".join(
        f"OUT({number}) = {_call(function, *operands)};" for number, operands in enumerate(_OPERANDS)
    )
    return [scalars, f"OUT4((T4)({_call(function, 'p4', 'q4', 'p4.wzyx / 2')}));"]
