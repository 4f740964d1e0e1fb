// The arithmetic that both paths of the depthwise convolution share.

#ifdef QASYMM8
#define bias_element int
#define QUANTIZATION_PARAMETERS , int input_zero, int weights_zero, int output_zero, int scale, int shift
#define QUANTIZATION , input_zero, weights_zero, output_zero, scale, shift
#define PADDING ((element)input_zero)
#define WEIGHT(value) (widen(value) - weights_zero)
// The sum of (x - input_zero) * w is the sum of x * w, less a term that can join the bias.
#define START(channel, weight_sum) as_int((bias ? (uint)bias[channel] : 0) - (uint)input_zero * (weight_sum))
#define FINISH(sum) requantize(sum, output_zero, scale, shift)

// Multiplies by scale / 2^(31 + shift), rounding twice as gemmlowp does.
INLINE element requantize(int sum, int output_zero, int scale, int shift) {
    const int left = max(-shift, 0), right = max(shift, 0);
    // Whatever the clamp changes would saturate the output anyway.
    const int bound = INT_MAX >> left;
    const int shifted = clamp(sum, ~bound, bound) << left;
    // (shifted * scale + 2^30) >> 31, from the two halves of the product.
    const uint low = (uint)shifted * (uint)scale;
    const int high = as_int(2 * (uint)mul_hi(shifted, scale) + (((low >> 30) + 1) >> 1));
    const int magnitude = (abs(high) + ((1u << right) >> 1)) >> right;
    return clamp(high < 0 ? -magnitude : magnitude, -output_zero, 255 - output_zero) + output_zero;
}
#else
#define bias_element element
#define QUANTIZATION_PARAMETERS
#define QUANTIZATION
#define PADDING ((element)0)
#define WEIGHT(value) widen(value)
#define START(channel, weight_sum) (bias ? widen(bias[channel]) : 0)
#define FINISH(sum) narrow(sum)
#endif
