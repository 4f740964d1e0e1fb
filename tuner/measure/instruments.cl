// The tuner's own kernels: a comparison of two buffers, and a load with which to test the clock.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define AGREE(a, b) \
    ((a) == (b) || (isnan(a) && isnan(b)) || (isfinite(b) && fabs((a) - (b)) <= absolute + relative * fabs(b)))

// Called for an element whose bits differ. A float_bytes of 0 means that only equal bits will do.
bool floats_agree(global const uchar *got, global const uchar *wanted, ulong byte, uint float_bytes,
                  float relative, float absolute)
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
    if (float_bytes == 8) {
        const double a = ((global const double *)got)[byte / 8], b = ((global const double *)wanted)[byte / 8];
        return AGREE(a, b);
    }
#endif
    return false;
}

// Sets flags[2 * slot] if the data differ, and flags[2 * slot + 1] if the guard that follows them does.
kernel void compare(global const uchar *got, global const uchar *wanted, ulong data_bytes, uint float_bytes,
                    float relative, float absolute, global uint *flags, uint slot)
{
    const size_t chunk = get_global_id(0);
    if (all(((global const uint4 *)got)[chunk] == ((global const uint4 *)wanted)[chunk]))
        return;
    for (ulong byte = (ulong)chunk * 16; byte < (ulong)chunk * 16 + 16; byte++) {
        if (got[byte] == wanted[byte])
            continue;
        if (byte >= data_bytes)
            flags[2 * slot + 1] = 1;
        else if (!floats_agree(got, wanted, byte, float_bytes, relative, absolute))
            flags[2 * slot] = 1;
    }
}

kernel void spin(global uint *result, uint steps)
{
    uint state = get_global_id(0) + steps;
    for (uint step = 0; step < steps; step++)
        state = (state ^ (state >> 7)) * 1664525u + step;
    result[0] = state;
}
