// The direct depthwise convolution of planes.

// How far the window starts left of an aligned run, under the two paddings that "same" gives. The second is
// for a stride of 2 on an even width.
enum {
    CENTRED_LEAD = (FILTER_WIDTH - 1) * DILATION_X / 2 % TILE_X,
    STRIDED_LEAD = (CENTRED_LEAD + TILE_X - 1) % TILE_X,
    NO_RUNS = -1,
};

// Whether column x of the window is read as part of an aligned run. A run must serve at least two columns.
INLINE bool is_in_run(int x, int lead) {
    const int start = x - (x + TILE_X - lead) % TILE_X;
    return lead != NO_RUNS && start + TILE_X > 1 && start < WINDOW_WIDTH - 1;
}

// `lead` and `is_interior` are constants.
INLINE void load_window(element window[WINDOW_HEIGHT][WINDOW_WIDTH], global const element *plane, int top,
                        int left, int height, int width, element padding, int lead, bool is_interior) {
    global const element *row = plane + (ptrdiff_t)top * width + left;
    UNROLLED(y, WINDOW_HEIGHT) {
        const bool has_row = is_interior || within(top + y, height);
        UNROLLED(x, WINDOW_WIDTH) if (!is_in_run(x, lead))
            window[y][x] = is_interior || (has_row && within(left + x, width)) ? row[x] : padding;
        UNROLLED(r, PIECES(WINDOW_WIDTH, TILE_X) + 1) {
            const int x = lead + (r - 1) * TILE_X;
            if (x + TILE_X <= 0 || x >= WINDOW_WIDTH || !is_in_run(x < 0 ? 0 : x, lead)) continue;
            run values = {repeated(padding)};
            if (is_interior || (has_row && within(left + x, width)))
                values.whole = *(global const vector *)(row + x);
            UNROLLED(i, TILE_X) if (within(x + i, WINDOW_WIDTH)) window[y][x + i] = values.lane[i];
        }
        row += width;
    }
}

// Global size: (out_width / TILE_X, out_height / TILE_Y, out_channels * batch).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const int out_x = get_global_id(0) * TILE_X, out_y = get_global_id(1) * TILE_Y;
    const uint plane = get_global_id(2);
    if (out_x >= out_width || out_y >= out_height || plane >= batch * out_channels) return;

    const int channel = plane % out_channels;
    const bool has_runs = TILE_X > 1 && width % TILE_X == 0 && is_aligned(input);
    input += (multiplier == 1 ? plane : plane / multiplier) * height * width;
    weights += channel * TAPS;
    output += (plane * out_height + out_y) * out_width + out_x;
    const int tile_top = out_y * STRIDE_Y - pad_top, tile_left = out_x * STRIDE_X - pad_left;
    // On a short row nearly every warp holds an edge, and would run both paths.
    const bool is_interior =
        !IS_TINY && width >= 32 * TILE_X && is_tile_interior(tile_top, tile_left, height, width);

    number sums[TILE_Y][TILE_X];
    EACH_PART(part) {
        const int lead = pad_left - filter_column(part, 0) * DILATION_X;
        const int top = tile_top + filter_row(part, 0) * DILATION_Y;
        const int left = out_x * STRIDE_X - lead;
        element window[WINDOW_HEIGHT][WINDOW_WIDTH];
#define LOAD_WINDOW(lead, is_interior) \
    load_window(window, input, top, left, height, width, PADDING, lead, is_interior)
        if (has_runs && (uint)lead % TILE_X == CENTRED_LEAD && is_interior)
            LOAD_WINDOW(CENTRED_LEAD, true);
        else if (has_runs && (uint)lead % TILE_X == CENTRED_LEAD)
            LOAD_WINDOW(CENTRED_LEAD, false);
        else if (STRIDE_X == 2 && has_runs && (uint)lead % TILE_X == STRIDED_LEAD)
            LOAD_WINDOW(STRIDED_LEAD, false);
        else
            LOAD_WINDOW(NO_RUNS, false);

        number filter[PART_TAPS], weight_sum = 0;
        UNROLLED(tap, PART_TAPS) {
            filter[tap] = PART_WEIGHT(weights, part, tap);
            weight_sum += filter[tap];
        }
        const number offset = BIAS(channel);
        const bool is_ordinary = IS_ORDINARY(channel, TAPS);

        UNROLLED(y, TILE_Y) {
            UNROLLED(x, TILE_X) {
                number sum = START(part == 0 ? offset : sums[y][x], weight_sum);
                UNROLLED(tap, PART_TAPS) if (is_in_filter(part, tap))
                    sum += widen(UNDER(window, y, x, tap)) * filter[tap];
                sums[y][x] = sum;
            }
            if (part < PARTS - 1 || out_y + y >= out_height) continue;
            run results;
            if (is_ordinary)
                UNROLLED(x, TILE_X) results.lane[x] = FINISH_ORDINARY(sums[y][x], channel);
            else
                UNROLLED(x, TILE_X) results.lane[x] = FINISH(sums[y][x], channel);
            store_run(output + y * out_width, results, out_width - out_x);
        }
    }
}

#ifdef KERNEL_depthwise_conv2d_3x3_nchw
kernel void depthwise_conv2d_3x3_nchw(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif

#ifdef KERNEL_depthwise_conv2d_nchw
kernel void depthwise_conv2d_nchw(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif
