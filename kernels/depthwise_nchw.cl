// The direct depthwise convolution of planes.

#ifndef PLANE_WIDTH
enum {
    // How far the window starts left of an aligned run, under the two paddings that "same" gives. The second is
    // for a stride of 2 on an even width.
    CENTRED_LEAD = (FILTER_WIDTH - 1) * DILATION_X / 2 % TILE_X,
    STRIDED_LEAD = (CENTRED_LEAD + TILE_X - 1) % TILE_X,
    NO_RUNS = -1,
    // The rows that an irregular tile takes at once.
    STRIP = TILE_X * TILE_Y <= 8 ? TILE_Y : PIECES(8, TILE_X),
};

// Whether column x of the window is read as part of an aligned run. A run must serve at least two columns.
INLINE bool is_in_run(int x, int lead) {
    const int start = x - (x + TILE_X - lead) % TILE_X;
    return lead != NO_RUNS && start + TILE_X > 1 && start < WINDOW_WIDTH - 1;
}

// `lead` is a constant.
INLINE void load_window(element window[WINDOW_HEIGHT][WINDOW_WIDTH], global const element *plane, int top,
                        int left, int height, int width, element padding, int lead) {
    global const element *row = plane + (ptrdiff_t)top * width + left;
    UNROLLED(y, WINDOW_HEIGHT) {
        const bool has_row = within(top + y, height);
        UNROLLED(x, WINDOW_WIDTH) if (!is_in_run(x, lead))
            window[y][x] = has_row && within(left + x, width) ? row[x] : padding;
        UNROLLED(r, PIECES(WINDOW_WIDTH, TILE_X) + 1) {
            const int x = lead + (r - 1) * TILE_X;
            if (x + TILE_X <= 0 || x >= WINDOW_WIDTH || !is_in_run(x < 0 ? 0 : x, lead)) continue;
            run values = {repeated(padding)};
            if (has_row && within(left + x, width)) values.whole = *(global const vector *)(row + x);
            UNROLLED(i, TILE_X) if (within(x + i, WINDOW_WIDTH)) window[y][x + i] = values.lane[i];
        }
        row += width;
    }
}

// The rows from `out_y`, and before `end_y`. `is_regular` is a constant, which leaves no choice to be made.
INLINE void convolve_rows(bool is_regular, int out_x, int out_y, int end_y, uint plane, DEPTHWISE_PARAMETERS()) {
    const int channel = plane % out_channels;
    const bool has_runs = TILE_X > 1 && width % TILE_X == 0 && is_aligned(input);
    input += (multiplier == 1 ? plane : plane / multiplier) * height * width;
    weights += channel * TAPS;
    output += (plane * out_height + out_y) * out_width + out_x;

    number sums[TILE_Y][TILE_X];
    EACH_PART(part) {
        const int lead = pad_left - filter_column(part, 0) * DILATION_X;
        const int top = out_y * STRIDE_Y - pad_top + filter_row(part, 0) * DILATION_Y;
        element window[WINDOW_HEIGHT][WINDOW_WIDTH];
#define LOAD_WINDOW(known_lead) \
    load_window(window, input, top, out_x * STRIDE_X - lead, height, width, PADDING, known_lead)
        const bool is_centred = has_runs && (uint)lead % TILE_X == CENTRED_LEAD;
        if ((is_regular && STRIDE_X == 1 && PARTS_ACROSS == 1) || is_centred)
            LOAD_WINDOW(CENTRED_LEAD);
        else if (STRIDE_X == 2 && has_runs && (uint)lead % TILE_X == STRIDED_LEAD)
            LOAD_WINDOW(STRIDED_LEAD);
        else
            LOAD_WINDOW(NO_RUNS);

        number filter[PART_TAPS], weight_sum = 0;
        UNROLLED(tap, PART_TAPS) {
            filter[tap] = PART_WEIGHT(weights, part, tap);
            weight_sum += filter[tap];
        }
        const number offset = BIAS(channel);
        const int2 rescaling = RESCALING(channel);
        const bool is_ordinary = is_regular || IS_ORDINARY(channel, TAPS);

        UNROLLED(y, TILE_Y) if (is_regular || y < STRIP) {
            UNROLLED(x, TILE_X) {
                number sum = START(part == 0 ? offset : sums[y][x], weight_sum);
                UNROLLED(tap, PART_TAPS) if (is_in_filter(part, tap))
                    sum += widen(UNDER(window, y, x, tap)) * filter[tap];
                sums[y][x] = sum;
            }
            if (part < PARTS - 1 || out_y + y >= end_y) continue;
            run results;
            if (is_ordinary)
                UNROLLED(x, TILE_X) results.lane[x] = FINISH_ORDINARY(sums[y][x], rescaling);
            else
                UNROLLED(x, TILE_X) results.lane[x] = FINISH(sums[y][x], rescaling);
            if (is_regular)
                *(global vector *)(output + y * out_width) = results.whole;
            else
                store_run(output + y * out_width, results, out_width - out_x);
        }
    }
}

// Global size: (out_width / TILE_X, out_height / TILE_Y, out_channels * batch).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const int out_x = get_global_id(0) * TILE_X, out_y = get_global_id(1) * TILE_Y;
    const uint plane = get_global_id(2);
    if (out_x >= out_width || out_y >= out_height || plane >= batch * out_channels) return;

    const bool is_regular = (width | out_width) % TILE_X == 0 && is_aligned(input) && is_aligned(output) &&
                            (STRIDE_X > 1 || pad_left % TILE_X == CENTRED_LEAD) &&
                            IS_ORDINARY(plane % out_channels, TAPS);
    if (STRIP == TILE_Y)
        convolve_rows(false, out_x, out_y, out_height, plane, DEPTHWISE_ARGUMENTS);
    else if (is_regular)
        convolve_rows(true, out_x, out_y, out_height, plane, DEPTHWISE_ARGUMENTS);
    else {
        const int end_y = min(out_y + TILE_Y, out_height);
        IN_TURN(y, out_y, end_y, STRIP) convolve_rows(false, out_x, y, end_y, plane, DEPTHWISE_ARGUMENTS);
    }
}
#endif

#ifdef KERNEL_depthwise_conv2d_3x3_nchw
kernel void depthwise_conv2d_3x3_nchw(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif

#ifdef KERNEL_depthwise_conv2d_nchw
kernel void depthwise_conv2d_nchw(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif
