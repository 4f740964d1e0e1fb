// The direct depthwise convolution of pixels. A run holds neighbouring channels.
// `packed` and `is_interior` are constants. The first says that the lanes' input channels and filters form
// aligned runs, and the second that the tile reads no padding, so that nothing needs a bounds check.

// Every load is issued before any value is used, so that they wait for memory together.
INLINE void load_window(vector window[WINDOW_HEIGHT][WINDOW_WIDTH], global const element *image, int top,
                        int left, int height, int width, int channels, const int *source, element padding,
                        bool packed, bool is_interior) {
    // Steps in bytes save NVIDIA's compiler from scaling every address.
    const ptrdiff_t pixel_bytes = (ptrdiff_t)channels * ELEMENT_BYTES;
    global const uchar *row = (global const uchar *)(image + source[0]);
    row += ((ptrdiff_t)top * width + left) * pixel_bytes;
    UNROLLED(y, WINDOW_HEIGHT) {
        UNROLLED(x, WINDOW_WIDTH) {
            global const element *pixel = (global const element *)(row + x * pixel_bytes);
            window[y][x] = repeated(padding);
            if (!is_interior && (!within(top + y, height) || !within(left + x, width))) continue;
            if (packed) {
                window[y][x] = *(global const vector *)pixel;
            } else {
                run values;
                UNROLLED(i, TILE_X) values.lane[i] = pixel[source[i] - source[0]];
                window[y][x] = values.whole;
            }
        }
        row += width * pixel_bytes;
    }
}

INLINE void convolve_tile(bool packed, bool is_interior, int channel, int out_x, int out_y, int image,
                          DEPTHWISE_PARAMETERS()) {
    const int channels = packed ? out_channels : (uint)out_channels / multiplier;
    input += image * height * width * channels;
    output += ((image * out_height + out_y) * out_width + out_x) * out_channels + channel;

    int own[TILE_X], source[TILE_X];
    number offset[TILE_X];
    bool is_ordinary = true;
    UNROLLED(i, TILE_X) {
        // Lanes past the last channel repeat it, and are not stored.
        own[i] = packed ? channel + i : min(channel + i, out_channels - 1);
        source[i] = packed ? own[i] : (uint)own[i] / multiplier;
        offset[i] = BIAS(own[i]);
        is_ordinary &= IS_ORDINARY(own[i], TAPS);
    }

    number sums[ROWS][COLUMNS][TILE_X];
    EACH_PART(part) {
        number filter[TILE_X * PART_TAPS], weight_sum[TILE_X];
        const bool has_filter_runs = packed && PARTS == 1;
        if (has_filter_runs) UNROLLED(r, PART_TAPS) {
            const run values = {((global const vector *)(weights + channel * TAPS))[r]};
            UNROLLED(i, TILE_X) filter[r * TILE_X + i] = WEIGHT(values.lane[i]);
        }
        UNROLLED(i, TILE_X) {
            weight_sum[i] = 0;
            UNROLLED(tap, PART_TAPS) {
                if (!has_filter_runs)
                    filter[i * PART_TAPS + tap] = PART_WEIGHT(weights + own[i] * TAPS, part, tap);
                weight_sum[i] += filter[i * PART_TAPS + tap];
            }
        }

        const int top = out_y * STRIDE_Y - pad_top + filter_row(part, 0) * DILATION_Y;
        const int left = out_x * STRIDE_X - pad_left + filter_column(part, 0) * DILATION_X;
        vector window[WINDOW_HEIGHT][WINDOW_WIDTH];
        load_window(window, input, top, left, height, width, channels, source, PADDING, packed, is_interior);

        UNROLLED(y, ROWS) UNROLLED(x, COLUMNS) {
            UNROLLED(i, TILE_X) {
                number sum = START(part == 0 ? offset[i] : sums[y][x][i], weight_sum[i]);
                UNROLLED(tap, PART_TAPS) if (is_in_filter(part, tap))
                    sum += widen(lane_of(UNDER(window, y, x, tap), i)) * filter[i * PART_TAPS + tap];
                sums[y][x][i] = sum;
            }
            if (part < PARTS - 1) continue;
            if (!is_interior && (out_x + x >= out_width || out_y + y >= out_height)) continue;
            run results;
            if (packed && is_ordinary)
                UNROLLED(i, TILE_X) results.lane[i] = FINISH_ORDINARY(sums[y][x][i], own[i]);
            else
                UNROLLED(i, TILE_X) results.lane[i] = FINISH(sums[y][x][i], own[i]);
            global element *pixel = output + (y * out_width + x) * out_channels;
            if (packed)
                *(global vector *)pixel = results.whole;
            else
                store_lanes(pixel, results, out_channels - channel);
        }
    }
}

// Global size: (out_channels / TILE_X, out_width / TILE_Y, out_height / TILE_Z * batch).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const uint strips = (out_height + TILE_Z - 1) / TILE_Z, strip = get_global_id(2);
    const int channel = get_global_id(0) * TILE_X, out_x = get_global_id(1) * TILE_Y;
    const int image = strip / strips, out_y = strip % strips * TILE_Z;
    if (channel >= out_channels || out_x >= out_width || image >= batch) return;

    const bool packed = TILE_X > 1 && multiplier == 1 && out_channels % TILE_X == 0 && is_aligned(input) &&
                        is_aligned(weights) && is_aligned(output);
    // A tiny F32 filter waits for memory, not for its bounds checks.
    const bool checks_are_cheap = IS_TINY ? ELEMENT_BYTES == 4 : false;
    const int top = out_y * STRIDE_Y - pad_top, left = out_x * STRIDE_X - pad_left;
    const bool is_interior = !checks_are_cheap && is_tile_interior(top, left, height, width);
    if (packed && is_interior)
        convolve_tile(true, true, channel, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
    else if (packed)
        convolve_tile(true, false, channel, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
    else
        convolve_tile(false, false, channel, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
}

#ifdef KERNEL_depthwise_conv2d_3x3_nhwc
kernel void depthwise_conv2d_3x3_nhwc(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif

#ifdef KERNEL_depthwise_conv2d_nhwc
kernel void depthwise_conv2d_nhwc(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif
