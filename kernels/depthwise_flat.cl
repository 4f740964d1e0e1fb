// The 3x3 convolution of planes that keeps their shape, for a TILE_Y of 0. A run goes on across the ends of
// rows and planes, so it is aligned at any width. Floating point only, on planes of at least one run.

#if TILE_Y == 0
// The TILE_X + 2 inputs from `start`, which is `phase` past the start of a run. `phase` is a constant.
INLINE void load_row(element *row, global const element *start, int phase) {
    UNROLLED(r, 3) if (r * TILE_X < phase + TILE_X + 2) {
        const run values = {((global const vector *)(start - phase))[r]};
        UNROLLED(i, TILE_X) if (within(r * TILE_X + i - phase, TILE_X + 2))
            row[r * TILE_X + i - phase] = values.lane[i];
    }
}

// Global size: (batch * out_channels * height * width / TILE_X, 1, 1).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const uint area = height * width, total = batch * out_channels * area, first = get_global_id(0) * TILE_X;
    if (first >= total || get_global_id(1) > 0 || get_global_id(2) > 0) return;

    // What is read beyond an edge of a plane belongs to its neighbour, and is left out below.
    element window[3][TILE_X + 2];
    const uint reach = width + 2 * TILE_X;
    if (is_aligned(input) && first >= reach && total - first > reach) {
        UNROLLED(rest, TILE_X) if ((uint)width % TILE_X == rest) UNROLLED(y, 3)
            load_row(window[y], input + first + (y - 1) * width - 1, ((y - 1) * rest + 2 * TILE_X - 1) % TILE_X);
    } else
        UNROLLED(y, 3) UNROLLED(x, TILE_X + 2) {
            const uint place = first + (y - 1) * width + x - 1;
            window[y][x] = place < total ? input[place] : PADDING;
        }

    const uint plane = first / area, channel = plane % out_channels;
    const uint next = channel + 1 < out_channels ? channel + 1 : 0;
    number filter[TAPS], next_filter[TAPS];
    UNROLLED(tap, TAPS) {
        filter[tap] = WEIGHT(weights[channel * TAPS + tap]);
        next_filter[tap] = WEIGHT(weights[next * TAPS + tap]);
    }
    number offset = BIAS(channel);
    const number next_offset = BIAS(next);

    int y = (first - plane * area) / width, x = first - plane * area - y * width;
    run results;
    UNROLLED(i, TILE_X) {
        const bool has_row[] = {y > 0, true, y < height - 1}, has_column[] = {x > 0, true, x < width - 1};
        number sum = offset;
        UNROLLED(tap, TAPS)
            sum += (has_row[tap / 3] && has_column[tap % 3] ? widen(window[tap / 3][i + tap % 3]) : 0) * filter[tap];
        results.lane[i] = narrow(sum);
        if (++x == width) x = 0, ++y;
        if (y == height) {
            y = 0, offset = next_offset;
            UNROLLED(tap, TAPS) filter[tap] = next_filter[tap];
        }
    }
    store_run(output + first, results, total - first);
}
#endif
