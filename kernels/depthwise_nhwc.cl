// The direct depthwise convolution of pixels. A run holds neighbouring channels.
// `packed` is a constant. It says that the tile's input channels and filters form aligned runs. Otherwise only
// the first lane is at work.

// Every load is issued before any value is used, so that they wait for memory together.
INLINE void load_window(vector window[WINDOW_HEIGHT][WINDOW_WIDTH], global const element *image, int top,
                        int left, int height, int width, int channels, element padding, bool packed) {
    // Steps in bytes save NVIDIA's compiler from scaling every address.
    const ptrdiff_t pixel_bytes = (ptrdiff_t)channels * ELEMENT_BYTES;
    global const uchar *row = (global const uchar *)image + ((ptrdiff_t)top * width + left) * pixel_bytes;
    UNROLLED(y, WINDOW_HEIGHT) {
        UNROLLED(x, WINDOW_WIDTH) {
            global const element *pixel = (global const element *)(row + x * pixel_bytes);
            window[y][x] = repeated(padding);
            if (within(top + y, height) && within(left + x, width))
                window[y][x] = packed ? *(global const vector *)pixel : repeated(*pixel);
        }
        row += width * pixel_bytes;
    }
}

#define EACH_LANE(i) UNROLLED(i, TILE_X) if (packed || i == 0)

INLINE void convolve_tile(bool packed, int channel, int out_x, int out_y, int image, DEPTHWISE_PARAMETERS()) {
    const int channels = packed ? out_channels : (uint)out_channels / multiplier;
    input += image * height * width * channels + (packed ? channel : (uint)channel / multiplier);
    weights += channel * TAPS;
    output += ((image * out_height + out_y) * out_width + out_x) * out_channels + channel;

    number offset[TILE_X], sums[ROWS][COLUMNS][TILE_X];
    int2 rescaling[TILE_X];
    EACH_LANE(i) offset[i] = BIAS(channel + i), rescaling[i] = RESCALING(channel + i);
    EACH_PART(part) {
        number filter[TILE_X * PART_TAPS], weight_sum[TILE_X];
        const bool has_filter_runs = packed && PARTS == 1;
        if (has_filter_runs) UNROLLED(r, PART_TAPS) {
            const run values = {((global const vector *)weights)[r]};
            UNROLLED(i, TILE_X) filter[r * TILE_X + i] = WEIGHT(values.lane[i]);
        }
        EACH_LANE(i) {
            weight_sum[i] = 0;
            UNROLLED(tap, PART_TAPS) {
                if (!has_filter_runs) filter[i * PART_TAPS + tap] = PART_WEIGHT(weights + i * TAPS, part, tap);
                weight_sum[i] += filter[i * PART_TAPS + tap];
            }
        }

        const int top = out_y * STRIDE_Y - pad_top + filter_row(part, 0) * DILATION_Y;
        const int left = out_x * STRIDE_X - pad_left + filter_column(part, 0) * DILATION_X;
        vector window[WINDOW_HEIGHT][WINDOW_WIDTH];
        load_window(window, input, top, left, height, width, channels, PADDING, packed);

        UNROLLED(y, ROWS) UNROLLED(x, COLUMNS) {
            EACH_LANE(i) {
                number sum = START(part == 0 ? offset[i] : sums[y][x][i], weight_sum[i]);
                UNROLLED(tap, PART_TAPS) if (is_in_filter(part, tap))
                    sum += widen(lane_of(UNDER(window, y, x, tap), i)) * filter[i * PART_TAPS + tap];
                sums[y][x][i] = sum;
            }
            if (part < PARTS - 1 || out_x + x >= out_width || out_y + y >= out_height) continue;
            global element *pixel = output + (y * out_width + x) * out_channels;
            if (packed) {
                run results;
                UNROLLED(i, TILE_X) results.lane[i] = FINISH_ORDINARY(sums[y][x][i], rescaling[i]);
                *(global vector *)pixel = results.whole;
            } else
                *pixel = FINISH(sums[y][x][0], rescaling[0]);
        }
    }
}

// Global size: (out_channels / TILE_X, out_width / TILE_Y, out_height / TILE_Z * batch).
INLINE void convolve(DEPTHWISE_PARAMETERS()) {
    const uint strips = (out_height + TILE_Z - 1) / TILE_Z, strip = get_global_id(2);
    const int first = get_global_id(0) * TILE_X, out_x = get_global_id(1) * TILE_Y;
    const int image = strip / strips, out_y = strip % strips * TILE_Z;
    if (first >= out_channels || out_x >= out_width || image >= batch) return;

    bool packed = multiplier == 1 && out_channels % TILE_X == 0 && is_aligned(input) && is_aligned(weights) &&
                  is_aligned(output);
    if (packed) UNROLLED(i, TILE_X) packed &= IS_ORDINARY(first + i, TAPS);
    if (TILE_X == 1)
        convolve_tile(false, first, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
    else if (packed)
        convolve_tile(true, first, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
    else
        IN_TURN(channel, first, min(first + TILE_X, out_channels), 1)
            convolve_tile(false, channel, out_x, out_y, image, DEPTHWISE_ARGUMENTS);
}

#ifdef KERNEL_depthwise_conv2d_3x3_nhwc
kernel void depthwise_conv2d_3x3_nhwc(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif

#ifdef KERNEL_depthwise_conv2d_nhwc
kernel void depthwise_conv2d_nhwc(DEPTHWISE_PARAMETERS(restrict)) { convolve(DEPTHWISE_ARGUMENTS); }
#endif
