// The 3x3 convolution of small planes that keeps their shape, in floating point. A run goes on across the ends of
// rows and planes, so it is aligned at any width. Build options: PLANE_WIDTH and PLANE_HEIGHT. As arguments, they
// cost an H100 a third of its speed. A plane must hold at least one run.

#ifdef PLANE_WIDTH
enum { AREA = PLANE_WIDTH * PLANE_HEIGHT, REACH = PIECES(PLANE_WIDTH + 1, TILE_X) };

// Whether a tap of the output in row y and column x lies inside the plane, and how far from that output.
INLINE bool is_inside(uint y, uint x, int tap) {
    return (tap / 3 != 0 || y > 0) && (tap / 3 != 2 || y < PLANE_HEIGHT - 1) && (tap % 3 != 0 || x > 0) &&
           (tap % 3 != 2 || x < PLANE_WIDTH - 1);
}
INLINE int distance_of(int tap) { return (tap / 3 - 1) * PLANE_WIDTH + tap % 3 - 1; }

INLINE void convolve_one(uint place, DEPTHWISE_PARAMETERS()) {
    const uint channel = place / AREA % out_channels, y = place % AREA / PLANE_WIDTH, x = place % PLANE_WIDTH;
    number sum = BIAS(channel);
    weights += channel * TAPS;
    IN_TURN(tap, 0, TAPS, 1)
        sum += widen(is_inside(y, x, tap) ? input[place + distance_of(tap)] : PADDING) * WEIGHT(weights[tap]);
    output[place] = narrow(sum);
}

INLINE void convolve_run(uint first, uint total, DEPTHWISE_PARAMETERS()) {
    // What lies beyond an edge of the plane belongs to another row or plane, and becomes padding below.
    element window[(2 * REACH + 1) * TILE_X];
    UNROLLED(r, 2 * REACH + 1) {
        const uint start = first + (r - REACH) * TILE_X;
        run values = {repeated(PADDING)};
        if (start < total) values.whole = *(global const vector *)(input + start);
        UNROLLED(i, TILE_X) window[r * TILE_X + i] = values.lane[i];
    }

    const uint channel = first / AREA % out_channels, next = channel + 1 == out_channels ? 0 : channel + 1;
    number filter[TAPS], next_filter[TAPS], offset = BIAS(channel);
    const number next_offset = BIAS(next);
    UNROLLED(tap, TAPS) {
        filter[tap] = WEIGHT((weights + channel * TAPS)[tap]);
        next_filter[tap] = WEIGHT((weights + next * TAPS)[tap]);
    }

    uint y = first % AREA / PLANE_WIDTH, x = first % AREA % PLANE_WIDTH;
    run results;
    UNROLLED(i, TILE_X) {
        number sum = offset;
        // The padding is multiplied, as in the other variants, since zero times infinity is not zero.
        UNROLLED(tap, TAPS)
            sum += (is_inside(y, x, tap) ? widen(window[REACH * TILE_X + i + distance_of(tap)]) : 0) * filter[tap];
        results.lane[i] = narrow(sum);
        if (++x == PLANE_WIDTH) x = 0, ++y;
        if (AREA % TILE_X && y == PLANE_HEIGHT) {
            y = 0, offset = next_offset;
            UNROLLED(tap, TAPS) filter[tap] = next_filter[tap];
        }
    }
    *(global vector *)(output + first) = results.whole;
}

// Global size: (batch * out_channels * AREA / TILE_X, 1, 1).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const uint total = batch * out_channels * AREA, first = get_global_id(0) * TILE_X;
    if (first >= total || get_global_id(1) > 0 || get_global_id(2) > 0) return;
    const bool has_whole_runs = total % TILE_X == 0 || total - first >= (REACH + 1) * TILE_X;
    if (has_whole_runs && is_aligned(input) && is_aligned(output))
        convolve_run(first, total, DEPTHWISE_ARGUMENTS);
    else
        IN_TURN(place, first, (int)min(first + TILE_X, total), 1) convolve_one(place, DEPTHWISE_ARGUMENTS);
}
#endif
