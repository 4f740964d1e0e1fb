// Depthwise convolution as a matrix-vector product per channel.
// A plane's patch matrix is stored as (taps, positions), so that neighbouring work items touch neighbouring
// memory. The layout of the input and the output reaches these kernels as steps between elements.

#ifdef KERNEL_depthwise_im2col
// Global size: (1, positions, channels * batch). A work item copies the patch under one output position.
kernel void depthwise_im2col(global const element *restrict input, global element *restrict patches, int batch,
                             int channels, int height, int width, int channel_step, int pixel_step,
                             int out_height, int out_width, int filter_height, int filter_width, int stride_y,
                             int stride_x, int pad_top, int pad_left QUANTIZATION_PARAMETERS) {
    const uint position = get_global_id(1), plane = get_global_id(2), positions = out_height * out_width;
    if (get_global_id(0) > 0 || position >= positions || plane >= channels * batch) return;

    const int top = position / out_width * stride_y - pad_top;
    const int left = position % out_width * stride_x - pad_left;
    input += plane / channels * channels * height * width + plane % channels * channel_step;
    patches += plane * filter_height * filter_width * positions + position;
    for (int row = 0; row < filter_height; ++row)
        for (int column = 0; column < filter_width; ++column) {
            const int y = top + row * DILATION_Y, x = left + column * DILATION_X;
            *patches = within(y, height) && within(x, width) ? input[(y * width + x) * pixel_step] : PADDING;
            patches += positions;
        }
}
#endif

#ifdef KERNEL_depthwise_weights_reshape
// Global size: (out_channels, 1, 1). Each row of `vectors` is a widened filter, then the value to start from.
kernel void depthwise_weights_reshape(global const element *restrict weights,
                                      global const bias_element *restrict bias, global number *restrict vectors,
                                      int out_channels, int taps QUANTIZATION_PARAMETERS) {
    const int channel = get_global_id(0);
    if (channel >= out_channels || get_global_id(1) > 0 || get_global_id(2) > 0) return;

    vectors += channel * (taps + 1);
    // Intel's CPU runtime 2026.2 flips the sign if the loop subtracts from the bias, so it only adds.
    number weight_sum = 0;
    for (int tap = 0; tap < taps; ++tap) {
        const number weight = WEIGHT(weights[channel * taps + tap]);
        weight_sum += weight;
        vectors[tap] = weight;
    }
    vectors[taps] = START(BIAS(channel), weight_sum);
}
#endif

#ifdef KERNEL_depthwise_gemv
#define ROWS VECTOR_OF(element, TILE_Y)
typedef union {
    ROWS whole;
    element lane[TILE_Y];
} rows;

// Global size: (1, positions / TILE_Y, out_channels * batch).
kernel void depthwise_gemv(global const element *restrict patches, global const number *restrict vectors,
                           global element *restrict products, int batch, int out_channels, int multiplier,
                           int positions, int taps QUANTIZATION_PARAMETERS) {
    const int position = get_global_id(1) * TILE_Y;
    const uint plane = get_global_id(2);
    if (get_global_id(0) > 0 || position >= positions || plane >= out_channels * batch) return;

    patches += plane / multiplier * taps * positions + position;
    const int channel = plane % out_channels;
    vectors += channel * (taps + 1);
    number sums[TILE_Y];
    UNROLLED(i, TILE_Y) sums[i] = vectors[taps];
    if (positions % TILE_Y == 0 && (size_t)patches % sizeof(ROWS) == 0)
        for (int tap = 0; tap < taps; ++tap, patches += positions) {
            const rows values = {*(global const ROWS *)patches};
            UNROLLED(i, TILE_Y) sums[i] += widen(values.lane[i]) * vectors[tap];
        }
    else
        for (int tap = 0; tap < taps; ++tap, patches += positions)
            UNROLLED(i, TILE_Y) sums[i] += widen(patches[min(i, positions - 1 - position)]) * vectors[tap];

    products += plane * positions + position;
    const int2 rescaling = RESCALING(channel);
    UNROLLED(i, TILE_Y) if (position + i < positions) products[i] = FINISH(sums[i], rescaling);
}
#endif

#ifdef KERNEL_depthwise_vector_to_tensor
// Global size: (positions / TILE_X, out_channels, batch).
kernel void depthwise_vector_to_tensor(global const element *restrict products, global element *restrict output,
                                       int batch, int out_channels, int positions, int channel_step,
                                       int pixel_step) {
    const int position = get_global_id(0) * TILE_X, channel = get_global_id(1), image = get_global_id(2);
    if (position >= positions || channel >= out_channels || image >= batch) return;

    const int count = positions - position;
    const run values = {load_run(products + (image * out_channels + channel) * positions + position, count)};
    output += image * out_channels * positions + channel * channel_step + position * pixel_step;
    if (pixel_step == 1)
        store_run(output, values, count);
    else
        UNROLLED(i, TILE_X) if (i < count) output[i * pixel_step] = values.lane[i];
}
#endif
