// Put before every other file here. The build options give:
//   KERNEL_<name>           the one kernel to compile
//   F32, F16, QASYMM8 or QASYMM8_SIGNED
//                           the data type
//   TILE_X, TILE_Y, TILE_Z  outputs per work item along each axis of the launch
// Tensor dimensions are always arguments, so that one program serves every shape.
// Every kernel guards its edges, so that the global size may be rounded up.

// These files are OpenCL C 1.1, which has no `static`, and use no 64-bit integers, which a device may lack.
#define INLINE inline __attribute__((always_inline))
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define PASTE(a, b) a##b
#define VECTOR_OF(type, lanes) PASTE(type, lanes)

// An `element` is what memory holds; a `number` is what arithmetic is done in.
#if defined(F32)
#define element float
#define ELEMENT_BYTES 4
#define number float
INLINE number widen(element value) { return value; }
INLINE element narrow(number value) { return value; }
#elif defined(F16)
// Only the conversions use `half`, and they need no cl_khr_fp16.
#define element ushort
#define ELEMENT_BYTES 2
#define number float
INLINE number widen(element value) { return vload_half(0, (private const half *)&value); }
INLINE element narrow(number value) {
    element bits;
    vstore_half_rte(value, 0, (private half *)&bits);
    return bits;
}
#else
#ifdef QASYMM8_SIGNED
#define element char
#define LOWEST CHAR_MIN
#else
#define element uchar
#define LOWEST 0
#endif
#define HIGHEST (LOWEST + 255)
#define QUANTIZED
#define ELEMENT_BYTES 1
#define number int
INLINE number widen(element value) { return value; }
#endif

// TILE_X neighbouring elements. An aligned run moves in one access, which vloadN cannot promise.
#if TILE_X == 1
typedef element vector;
#elif defined(F32) || TILE_X * ELEMENT_BYTES > 8
typedef VECTOR_OF(element, TILE_X) vector;
// Short runs of narrow types move as words, or NVIDIA's compiler waits for each load in order to unpack it.
#elif TILE_X * ELEMENT_BYTES == 2
typedef ushort vector;
#elif TILE_X * ELEMENT_BYTES == 4
typedef uint vector;
#else
typedef uint2 vector;
#endif
typedef union {
    vector whole;
    element lane[TILE_X];
} run; // Never returned from a function: Oclgrind cannot run what that compiles to.

INLINE bool is_aligned(global const element *address) { return (size_t)address % sizeof(vector) == 0; }
INLINE bool within(int index, int count) { return (uint)index < (uint)count; }

INLINE element lane_of(vector whole, int lane) {
    const run values = {whole};
    return values.lane[lane];
}

INLINE vector repeated(element value) {
    run values;
    UNROLLED(i, TILE_X) values.lane[i] = value;
    return values.whole;
}

// Reads the first `count` lanes; the rest are zero.
INLINE vector load_run(global const element *from, int count) {
    run values;
    if (count >= TILE_X && is_aligned(from))
        values.whole = *(global const vector *)from;
    else
        UNROLLED(i, TILE_X) values.lane[i] = i < count ? from[i] : 0;
    return values.whole;
}

INLINE void store_lanes(global element *to, run values, int count) {
    UNROLLED(i, TILE_X) if (i < count) to[i] = values.lane[i];
}

// Writes the first `count` lanes.
INLINE void store_run(global element *to, run values, int count) {
    if (count >= TILE_X && is_aligned(to))
        *(global vector *)to = values.whole;
    else
        store_lanes(to, values, count);
}
