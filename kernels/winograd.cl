// Winograd's filter transform, G g G^T. Build options: FILTER_WIDTH and FILTER_HEIGHT, and POINTS_X and
// POINTS_Y, the sides of the result (output tile + filter - 1: 1, 4, 6 or 8).

#ifdef KERNEL_winograd_filter_transform
// G[row][tap]. A row evaluates the filter, as a polynomial, at one point; the last row at infinity.
// The arguments are constants once the loops are unrolled.
INLINE float coefficient(int points, int taps, int row, int tap) {
    const float point[] = {0, 1, -1, 2, -2, 0.5f, -0.5f};
    const float scale[3][7] = {
        {1, 1.0f / 2, 1.0f / 2},
        {1.0f / 4, -1.0f / 6, -1.0f / 6, 1.0f / 24, 1.0f / 24},
        {1, -2.0f / 9, -2.0f / 9, 1.0f / 90, 1.0f / 90, 32.0f / 45, 32.0f / 45},
    };
    if (row == points - 1) return tap == taps - 1;
    float value = scale[points / 2 - 2][row];
    UNROLLED(power, 6) if (power < tap) value *= point[row];
    return value;
}

// Global size: (out_channels, in_channels, 1). A work item transforms one 2-D filter.
kernel void winograd_filter_transform(global const element *restrict weights, global element *restrict output,
                                      int out_channels, int in_channels, int channel_step, int tap_step) {
    const int out_channel = get_global_id(0), in_channel = get_global_id(1);
    if (out_channel >= out_channels || in_channel >= in_channels || get_global_id(2) > 0) return;

    weights += out_channel * in_channels * FILTER_HEIGHT * FILTER_WIDTH + in_channel * channel_step;
    float filter[FILTER_HEIGHT][FILTER_WIDTH];
    UNROLLED(y, FILTER_HEIGHT) UNROLLED(x, FILTER_WIDTH)
        filter[y][x] = widen(weights[(y * FILTER_WIDTH + x) * tap_step]);

    output += in_channel * out_channels + out_channel;
    UNROLLED(row, POINTS_Y) {
        float mixed[FILTER_WIDTH] = {0};
        UNROLLED(x, FILTER_WIDTH) UNROLLED(y, FILTER_HEIGHT)
            mixed[x] += coefficient(POINTS_Y, FILTER_HEIGHT, row, y) * filter[y][x];
        UNROLLED(column, POINTS_X) {
            float sum = 0;
            UNROLLED(x, FILTER_WIDTH) sum += coefficient(POINTS_X, FILTER_WIDTH, column, x) * mixed[x];
            *output = narrow(sum);
            output += in_channels * out_channels;
        }
    }
}
#endif
