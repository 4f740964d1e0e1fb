// Depthwise convolution with a 3x3 filter. STRIDE_X and STRIDE_Y are build options.

// Only kernels say `restrict`: Oclgrind cannot run an inlined function that does.
#define DEPTHWISE_PARAMETERS(qualifier)                                                               \
    global const element *qualifier input, global const element *qualifier weights,                   \
    global const bias_element *qualifier bias, global element *qualifier output, int batch,           \
    int out_channels, int multiplier, int height, int width, int out_height, int out_width,           \
    int pad_top, int pad_left QUANTIZATION_PARAMETERS

#ifdef KERNEL_depthwise_conv2d_3x3_nchw
#define WINDOW_WIDTH ((TILE_X - 1) * STRIDE_X + 3)
#define WINDOW_HEIGHT ((TILE_Y - 1) * STRIDE_Y + 3)

// Reads the inputs under a tile. `runs` aligned runs start at its column `first`; both are constants.
INLINE void load_window(element window[WINDOW_HEIGHT][WINDOW_WIDTH], global const element *plane, int top,
                        int left, int height, int width, element padding, int first, int runs) {
    global const element *row = plane + (ptrdiff_t)top * width + left;
    UNROLLED(y, WINDOW_HEIGHT) {
        const bool inside = within(top + y, height);
        UNROLLED(x, WINDOW_WIDTH) if (!within(x - first, runs * TILE_X))
            window[y][x] = inside && within(left + x, width) ? row[x] : padding;
        UNROLLED(r, TILE_X > 1 ? STRIDE_X : 0) if (r < runs) {
            const int x = first + r * TILE_X;
            run values = {repeated(padding)};
            if (inside && left + x < width) values.whole = *(global const vector *)(row + x);
            UNROLLED(i, TILE_X) if (x + i < WINDOW_WIDTH) window[y][x + i] = values.lane[i];
        }
        row += width;
    }
}

// Global size: (out_width / TILE_X, out_height / TILE_Y, out_channels * batch).
kernel void depthwise_conv2d_3x3_nchw(DEPTHWISE_PARAMETERS(restrict)) {
    const int out_x = get_global_id(0) * TILE_X, out_y = get_global_id(1) * TILE_Y;
    const uint plane = get_global_id(2);
    if (out_x >= out_width || out_y >= out_height || plane >= batch * out_channels) return;

    const int top = out_y * STRIDE_Y - pad_top, left = out_x * STRIDE_X - pad_left;
    const bool has_runs = TILE_X > 1 && width % TILE_X == 0 && is_aligned(input);
    input += (multiplier == 1 ? plane : plane / multiplier) * height * width;
    element window[WINDOW_HEIGHT][WINDOW_WIDTH];
    if (has_runs && pad_left == 1)
        load_window(window, input, top, left, height, width, PADDING, 1, STRIDE_X);
    else if (STRIDE_X == 2 && has_runs && pad_left == 0)
        load_window(window, input, top, left, height, width, PADDING, 0, STRIDE_X);
    else
        load_window(window, input, top, left, height, width, PADDING, 0, 0);

    const int channel = plane % out_channels;
    weights += channel * 9;
    number filter[9], weight_sum = 0;
    UNROLLED(tap, 9) {
        filter[tap] = WEIGHT(weights[tap]);
        weight_sum += filter[tap];
    }
    const number start = START(channel, weight_sum);

    output += (plane * out_height + out_y) * out_width + out_x;
    UNROLLED(y, TILE_Y) {
        run results;
        UNROLLED(x, TILE_X) {
            number sum = start;
            UNROLLED(tap, 9) sum += widen(window[y * STRIDE_Y + tap / 3][x * STRIDE_X + tap % 3]) * filter[tap];
            results.lane[x] = FINISH(sum);
        }
        if (out_y + y < out_height) store_run(output, results, out_width - out_x);
        output += out_width;
    }
}
#endif

#ifdef KERNEL_depthwise_conv2d_3x3_nhwc
#define WINDOW_WIDTH ((TILE_Y - 1) * STRIDE_X + 3)
#define WINDOW_HEIGHT ((TILE_Z - 1) * STRIDE_Y + 3)

// `packed` is a constant. It says that the lanes' input channels and filters form aligned runs.
INLINE void convolve_tile(bool packed, int channel, int out_x, int out_y, int image, DEPTHWISE_PARAMETERS()) {
    const int channels = packed ? out_channels : (uint)out_channels / multiplier;
    int source[TILE_X];
    number filter[TILE_X * 9], start[TILE_X];
    if (packed) UNROLLED(r, 9) {
        const run values = {((global const vector *)(weights + channel * 9))[r]};
        UNROLLED(i, TILE_X) filter[r * TILE_X + i] = WEIGHT(values.lane[i]);
    }
    UNROLLED(i, TILE_X) {
        // Lanes past the last channel repeat it, and are not stored.
        const uint own = packed ? channel + i : min(channel + i, out_channels - 1);
        source[i] = packed ? own : own / multiplier;
        number weight_sum = 0;
        UNROLLED(tap, 9) {
            if (!packed) filter[i * 9 + tap] = WEIGHT(weights[own * 9 + tap]);
            weight_sum += filter[i * 9 + tap];
        }
        start[i] = START(own, weight_sum);
    }

    // Every load is issued before any value is used, so that they wait for memory together.
    const int top = out_y * STRIDE_Y - pad_top, left = out_x * STRIDE_X - pad_left;
    input += image * height * width * channels + ((ptrdiff_t)top * width + left) * channels;
    vector window[WINDOW_HEIGHT][WINDOW_WIDTH];
    UNROLLED(y, WINDOW_HEIGHT) {
        UNROLLED(x, WINDOW_WIDTH) {
            global const element *pixel = input + (ptrdiff_t)x * channels;
            window[y][x] = repeated(PADDING);
            if (!within(top + y, height) || !within(left + x, width)) continue;
            if (packed) {
                window[y][x] = *(global const vector *)(pixel + channel);
            } else {
                run values;
                UNROLLED(i, TILE_X) values.lane[i] = pixel[source[i]];
                window[y][x] = values.whole;
            }
        }
        input += width * channels;
    }

    output += ((image * out_height + out_y) * out_width + out_x) * out_channels + channel;
    UNROLLED(y, TILE_Z) {
        UNROLLED(x, TILE_Y) {
            run results;
            UNROLLED(i, TILE_X) {
                number sum = start[i];
                UNROLLED(tap, 9) {
                    const vector under = window[y * STRIDE_Y + tap / 3][x * STRIDE_X + tap % 3];
                    sum += widen(lane_of(under, i)) * filter[i * 9 + tap];
                }
                results.lane[i] = FINISH(sum);
            }
            if (out_x + x >= out_width || out_y + y >= out_height) continue;
            if (packed)
                *(global vector *)(output + x * out_channels) = results.whole;
            else
                store_lanes(output + x * out_channels, results, out_channels - channel);
        }
        output += out_width * out_channels;
    }
}

// Global size: (out_channels / TILE_X, out_width / TILE_Y, out_height / TILE_Z * batch).
kernel void depthwise_conv2d_3x3_nhwc(DEPTHWISE_PARAMETERS(restrict)) {
    const uint strips = (out_height + TILE_Z - 1) / TILE_Z, strip = get_global_id(2);
    const int channel = get_global_id(0) * TILE_X, out_x = get_global_id(1) * TILE_Y;
    const int image = strip / strips, out_y = strip % strips * TILE_Z;
    if (channel >= out_channels || out_x >= out_width || image >= batch) return;

#define CONVOLVE_TILE(packed)                                                                                 \
    convolve_tile(packed, channel, out_x, out_y, image, input, weights, bias, output, batch, out_channels,    \
                  multiplier, height, width, out_height, out_width, pad_top, pad_left QUANTIZATION)
    if (TILE_X > 1 && multiplier == 1 && out_channels % TILE_X == 0 && is_aligned(input) &&
        is_aligned(weights) && is_aligned(output))
        CONVOLVE_TILE(true);
    else
        CONVOLVE_TILE(false);
}
#endif
