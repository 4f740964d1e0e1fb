// The tuner's own kernels. They are OpenCL C 1.1 with no 64-bit integers, so that any device builds them.
//
// All but `spin` give each work item a chunk of 16 bytes. Their `layout` is: the data's whole chunks, its
// bytes beyond those, the chunks of this launch, and the key of the guard that follows the data.

#ifndef ONLY_SPIN

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// A memory's four flags.
enum { DIFFERS, BITS_DIFFER, GUARD_DIFFERS, POISONED };
// What `fill` makes.
enum { PATTERN, INTEGERS, FLOATS };
// The stages of `perturb`.
enum { PERTURB, POISON, KEEP_REWRITTEN };

#define SCRAMBLE(x) (x ^= x >> 16, x *= 0x85ebca6bu, x ^= x >> 13, x *= 0xc2b2ae35u, x ^= x >> 16)

uint random_bits(uint counter, uint key)
{
    uint bits = counter * 0x9e3779b9u + key;
    SCRAMBLE(bits);
    bits ^= key;
    return SCRAMBLE(bits);
}

// Random, so that copying one guard onto another shows; near 1 as floats, so that adding to it shows.
uint4 guard_of(size_t chunk, uint4 layout)
{
    return ((uint4)(random_bits((uint)chunk, layout.w)) >> (uint4)(0, 1, 3, 5) & 0x07070707u) | 0x38383838u;
}

// All ones in the bytes that are data.
uint4 data_mask(size_t chunk, uint4 layout)
{
    const char bytes = chunk < layout.x ? 16 : chunk == layout.x ? (char)layout.y : 0;
    return as_uint4((char16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) < (char16)(bytes));
}

bool any_bit(uint4 bits)
{
    return (bits.x | bits.y | bits.z | bits.w) != 0;
}

void raise_flag(global uint *flags, uint place)
{
    // Reading first keeps a CPU's cores from fighting over the word.
    if (!flags[place])
        flags[place] = 1;
}

// `range` is the lowest value and the number of values, each as a low and a high word.
void put_integer(global uchar *to, size_t place, uint bytes, uint4 range, uint key)
{
    const uint bits = random_bits((uint)place, key);
    uint2 value = (uint2)(range.x + mul_hi(range.z, bits), range.y);
    if (bytes == 8) {
        const uint partial = range.w * bits, fine = mul_hi(range.w, random_bits((uint)place, ~key));
        value.y += mul_hi(range.w, bits) + (value.x < range.x ? 1 : 0);
        value.x += partial;
        value.y += value.x < partial ? 1 : 0;
        value.x += fine;
        value.y += value.x < fine ? 1 : 0;
        ((global uint2 *)to)[place] = value;
    } else if (bytes == 4) {
        ((global uint *)to)[place] = value.x + range.w * bits;
    } else if (bytes == 2) {
        ((global ushort *)to)[place] = (ushort)value.x;
    } else {
        to[place] = (uchar)value.x;
    }
}

// `range` holds the lowest and the highest value: as two doubles for doubles, else as two floats.
void put_float(global uchar *to, size_t place, uint bytes, uint4 range, uint key)
{
    const uint bits = random_bits((uint)place, key);
#ifdef cl_khr_fp64
    if (bytes == 8) {
        const double2 ends = as_double2(range);
        const double share = bits * 0x1p-32 + (random_bits((uint)place, ~key) >> 11) * 0x1p-53;
        ((global double *)to)[place] = clamp(ends.x * (1 - share) + ends.y * share, ends.x, ends.y);
        return;
    }
#endif
    const float2 ends = as_float2(range.xy);
    const float share = (bits >> 8) * 0x1p-24f;
    const float value = clamp(ends.x * (1 - share) + ends.y * share, ends.x, ends.y);
    if (bytes == 2)
        vstore_half(value, place, (global half *)to);
    else if (bytes == 4)
        ((global float *)to)[place] = value;
    else
        ((global uint2 *)to)[place] = (uint2)(bits); // A device with no doubles can only move these about.
}

// `recipe` is what to make, the bytes of an element, and the key.
kernel void fill(global uchar *to, uint4 layout, uint4 recipe, uint4 range)
{
    const size_t chunk = get_global_id(0);
    if (chunk >= layout.z)
        return;
    if (recipe.x == PATTERN) {
        ((global uint4 *)to)[chunk] = range;
        return;
    }
    const uint count = 16 / recipe.y;
    for (uint n = 0; n < count; n++) {
        if (recipe.x == INTEGERS)
            put_integer(to, chunk * count + n, recipe.y, range, recipe.z);
        else
            put_float(to, chunk * count + n, recipe.y, range, recipe.z);
    }
}

kernel void lay_guard(global uint4 *memory, uint4 layout)
{
    const size_t chunk = layout.x + get_global_id(0);
    if (chunk < layout.z)
        memory[chunk] = bitselect(guard_of(chunk, layout), memory[chunk], data_mask(chunk, layout));
}

#define AGREE(a, b) ((a) == (b) || (isnan(a) && isnan(b)) || \
                     (isfinite(b) && fabs((a) - (b)) <= tolerance.y + tolerance.x * fabs(b)))

bool floats_agree(global const uchar *got, global const uchar *wanted, uint byte, uint float_bytes,
                  float2 tolerance)
{
    if (float_bytes == 2) {
        const float a = vload_half(byte / 2, (global const half *)got);
        const float b = vload_half(byte / 2, (global const half *)wanted);
        return AGREE(a, b);
    }
    if (float_bytes == 4) {
        const float a = ((global const float *)got)[byte / 4], b = ((global const float *)wanted)[byte / 4];
        return AGREE(a, b);
    }
#ifdef cl_khr_fp64
    const double a = ((global const double *)got)[byte / 8], b = ((global const double *)wanted)[byte / 8];
    return AGREE(a, b);
#else
    return false;
#endif
}

// `rule` is the place of the memory's flags, the bytes of a float (0 if only equal bits will do), and the
// relative and absolute tolerances. `is_padding` has an entry for each byte of an element, if `element_bytes` is
// not 0.
kernel void compare(global const uint4 *got, global const uint4 *wanted, global uint *flags,
                    global const uchar *is_padding, uint4 layout, uint4 rule, uint element_bytes)
{
    const size_t chunk = get_global_id(0);
    if (chunk >= layout.z)
        return;
    if (chunk < layout.x) {
        if (!any_bit(got[chunk] ^ wanted[chunk]))
            return;
    } else {
        const uint4 is_data = data_mask(chunk, layout);
        if (any_bit((got[chunk] ^ guard_of(chunk, layout)) & ~is_data))
            raise_flag(flags, rule.x + GUARD_DIFFERS);
        if (!any_bit(is_data) || !any_bit((got[chunk] ^ wanted[chunk]) & is_data))
            return;
    }
    raise_flag(flags, rule.x + BITS_DIFFER);
    global const uchar *a = (global const uchar *)(got + chunk), *b = (global const uchar *)(wanted + chunk);
    const uint bytes = chunk < layout.x ? 16 : layout.y;
    for (uint byte = 0; byte < bytes && !flags[rule.x + DIFFERS]; byte++)
        if (a[byte] != b[byte] && !(element_bytes && is_padding[(16 * chunk + byte) % element_bytes]) &&
            !(rule.y && floats_agree(a, b, byte, rule.y, as_float2(rule.zw))))
            flags[rule.x + DIFFERS] = 1;
}

// Other data that is nearly always as safe to index with: a word loses its lowest set bit, so it only shrinks,
// in lanes of any width. Zeros, powers of two (strides) and small negative numbers (markers) stay, unless the
// chunk has nothing else.
uint4 perturbed(uint4 words, uint4 is_data)
{
    const uint4 data = words & is_data, smaller = data & (data - 1u);
    uint4 result = select(data, smaller, (smaller != 0u) & (data < 0xff800000u));
    if (!any_bit(result ^ data))
        result.x += 1;
    return bitselect(words, result, is_data);
}

// Finds the bytes that a launch writes although they hold its results already; see preparation.py.
// `task` is the place of the memory's flags, and the stage.
kernel void perturb(global uint4 *memory, global const uint4 *original, global uint4 *poisoned,
                    global uint *flags, uint4 layout, uint4 task)
{
    const size_t chunk = get_global_id(0);
    if (chunk >= layout.z)
        return;
    const uint4 is_data = data_mask(chunk, layout), now = memory[chunk];
    const uint4 answer = bitselect(now, original[chunk], is_data);
    if (task.y == PERTURB) {
        memory[chunk] = perturbed(answer, is_data);
        return;
    }
    uint4 result;
    if (task.y == POISON) {
        // A word that was not perturbed goes the way of the perturbed ones in its chunk.
        const uint4 before = perturbed(answer, is_data);
        int4 is_written = now != before;
        if (any(is_written) && all(is_written | (before == answer)))
            is_written = (int4)(-1);
        result = answer ^ (as_uint4(is_written) & is_data & 0x55555555u);
        memory[chunk] = result;
    } else {
        result = bitselect(answer, poisoned[chunk], as_uint4(as_uchar16(now) == as_uchar16(answer)) & is_data);
        poisoned[chunk] = result;
    }
    if (any_bit(result ^ answer))
        raise_flag(flags, task.x + POISONED);
}

#endif

// A load with which to test the clock.
kernel void spin(global uint *result, uint steps)
{
    uint state = get_global_id(0) + steps;
    for (uint step = 0; step < steps; step++)
        state = (state ^ (state >> 7)) * 1664525u + step;
    result[0] = state;
}
