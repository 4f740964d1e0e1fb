// The arithmetic that both methods of the depthwise convolution share. Optional build options: DILATION_X and
// DILATION_Y, and PER_CHANNEL, which gives each output channel a multiplier of its own.

#ifndef DILATION_X
#define DILATION_X 1
#define DILATION_Y 1
#endif

#ifdef QUANTIZED
#define bias_element int
// A multiplier is a scale and a shift, and means scale / 2^(31 + shift).
#ifdef PER_CHANNEL
#define MULTIPLIER_PARAMETERS global const int2 *multipliers
#define MULTIPLIERS multipliers
#define RESCALING(channel) multipliers[channel]
#else
#define MULTIPLIER_PARAMETERS int scale, int shift
#define MULTIPLIERS scale, shift
#define RESCALING(channel) (int2)(scale, shift)
#endif
#define QUANTIZATION_PARAMETERS , int input_zero, int weights_zero, int output_zero, MULTIPLIER_PARAMETERS
#define QUANTIZATION , input_zero, weights_zero, output_zero, MULTIPLIERS
#define PADDING ((element)input_zero)
#define WEIGHT(value) (widen(value) - weights_zero)
#define BIAS(channel) (bias ? bias[channel] : 0)
// The sum of (x - input_zero) * w is the sum of x * w, less a term that can join the bias.
#define START(sum, weight_sum) as_int((uint)(sum) - (uint)input_zero * (weight_sum))
// Read `RESCALING` ahead of the loops that store: under their tests, Intel's CPU compiler loads it from address 0.
#define FINISH(sum, rescaling) requantize(sum, output_zero, (rescaling).x, (rescaling).y)
#define IS_ORDINARY(channel, taps) has_spare_bits(BIAS(channel), taps, (RESCALING(channel)).y)
#define FINISH_ORDINARY(sum, rescaling) requantize_ordinary(sum, output_zero, (rescaling).x, (rescaling).y)

// Applies the multiplier, rounding twice as gemmlowp does.
INLINE element requantize(int sum, int output_zero, int scale, int shift) {
    const int left = max(-shift, 0), right = max(shift, 0);
    // Whatever the clamp changes would saturate the output anyway.
    const int bound = INT_MAX >> left;
    const int shifted = clamp(sum, ~bound, bound) << left;
    // (shifted * scale + 2^30) >> 31, from the two halves of the product.
    const uint low = (uint)shifted * (uint)scale;
    const int high = as_int(2 * (uint)mul_hi(shifted, scale) + (((low >> 30) + 1) >> 1));
    const int magnitude = (abs(high) + ((1u << right) >> 1)) >> right;
    return clamp(high < 0 ? -magnitude : magnitude, LOWEST - output_zero, HIGHEST - output_zero) + output_zero;
}

// Whether the multiplier is from 2^-21 to under 1/2, and every sum is under 2^29 in size.
INLINE bool has_spare_bits(int bias, int taps, int shift) {
    return within(shift - 1, 20) && abs(bias) < 1u << 28 && taps <= (1 << 28) / (255 * 255);
}

// The same result in far fewer instructions: the spare bits let both roundings share one shift.
INLINE element requantize_ordinary(int sum, int output_zero, int scale, int shift) {
    const int halves = mad_hi(4 * sum, scale, 1 + (2 * output_zero + 1) * (1 << shift));
    // The second rounding takes ties away from zero. In this order, NVIDIA clamps with one instruction.
    return max(min((halves + 2 * (sum >> 31)) >> (shift + 1), HIGHEST), LOWEST);
}
#else
#define bias_element element
#define QUANTIZATION_PARAMETERS
#define QUANTIZATION
#define PADDING ((element)0)
#define WEIGHT(value) widen(value)
#define BIAS(channel) (bias ? widen(bias[channel]) : 0)
#define START(sum, weight_sum) (sum)
#define RESCALING(channel) (int2)(0)
#define FINISH(sum, rescaling) ((void)(rescaling), narrow(sum))
#define IS_ORDINARY(channel, taps) true
#define FINISH_ORDINARY FINISH
#endif
