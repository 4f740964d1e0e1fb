// What the direct depthwise kernels of both layouts share. Build options: STRIDE_X and STRIDE_Y and, unless the
// filter is a plain 3x3, FILTER_WIDTH and FILTER_HEIGHT.
//
// A work item keeps the sums of its tile in registers, and takes the filter a part at a time. For each part it
// loads the window of inputs under the whole tile once. A small filter is one part, and leaves no loop.

#ifndef FILTER_WIDTH
#define FILTER_WIDTH 3
#define FILTER_HEIGHT 3
#endif

// The tile's outputs along a row, down a column, and across channels.
#if defined(KERNEL_depthwise_conv2d_3x3_nchw) || defined(KERNEL_depthwise_conv2d_nchw)
#define COLUMNS TILE_X
#define ROWS TILE_Y
#define CHANNELS 1
#else
#define COLUMNS TILE_Y
#define ROWS TILE_Z
#define CHANNELS TILE_X
#endif

#define PIECES(total, size) (((total) - 1) / (size) + 1)

// These bound a part, and so the registers and the build time, whatever the filter: the columns that it spans,
// and its inputs and weights together.
#define MOST_WIDTH 9
#define MOST_VALUES 180
#define IS_TINY (FILTER_WIDTH <= 3 && FILTER_HEIGHT <= 3 && DILATION_X == 1 && DILATION_Y == 1)
// Taps gain from being in one part only where the tile's outputs share inputs through them.
#define SHARES_COLUMNS (DILATION_X <= (COLUMNS - 1) * STRIDE_X)
#define SHARES_ROWS (DILATION_Y <= (ROWS - 1) * STRIDE_Y)

#if IS_TINY || (SHARES_COLUMNS && (FILTER_WIDTH - 1) * DILATION_X < MOST_WIDTH)
#define PART_WIDTH FILTER_WIDTH
#elif SHARES_COLUMNS && DILATION_X == 1
// The runs of a long row then line up alike in every part.
#define PART_WIDTH 4
#else
#define PART_WIDTH 1
#endif

#define WINDOW_WIDTH ((COLUMNS - 1) * STRIDE_X + (PART_WIDTH - 1) * DILATION_X + 1)
#define FIRST_ROW_VALUES (CHANNELS * (((ROWS - 1) * STRIDE_Y + 1) * WINDOW_WIDTH + PART_WIDTH))
#define NEXT_ROW_VALUES (CHANNELS * (DILATION_Y * WINDOW_WIDTH + PART_WIDTH))
#if IS_TINY
#define PARTS_DOWN 1
#elif SHARES_ROWS && FIRST_ROW_VALUES < MOST_VALUES
#define PARTS_DOWN PIECES(FILTER_HEIGHT, 1 + (MOST_VALUES - FIRST_ROW_VALUES) / NEXT_ROW_VALUES)
#else
#define PARTS_DOWN FILTER_HEIGHT
#endif

enum {
    TAPS = FILTER_HEIGHT * FILTER_WIDTH,
    PARTS_ACROSS = PIECES(FILTER_WIDTH, PART_WIDTH),
    PARTS = PARTS_DOWN * PARTS_ACROSS,
    PART_HEIGHT = PIECES(FILTER_HEIGHT, PARTS_DOWN),
    PART_TAPS = PART_HEIGHT * PART_WIDTH,
    WINDOW_HEIGHT = (ROWS - 1) * STRIDE_Y + (PART_HEIGHT - 1) * DILATION_Y + 1,
};

// Only kernels say `restrict`: Oclgrind cannot run an inlined function that does.
#define DEPTHWISE_PARAMETERS(qualifier)                                                               \
    global const element *qualifier input, global const element *qualifier weights,                   \
    global const bias_element *qualifier bias, global element *qualifier output, int batch,           \
    int out_channels, int multiplier, int height, int width, int out_height, int out_width,           \
    int pad_top, int pad_left QUANTIZATION_PARAMETERS
#define DEPTHWISE_ARGUMENTS                                                                           \
    input, weights, bias, output, batch, out_channels, multiplier, height, width, out_height, out_width, \
    pad_top, pad_left QUANTIZATION

// A kernel gets the registers of its hungriest path, so the rare paths take a tile in slices.
#define IN_TURN(i, first, end, step) _Pragma("unroll 1") for (int i = (first); i < (end); i += (step))
#define EACH_PART(part) _Pragma("unroll 1") for (uint part = 0; part < PARTS; ++part)
// The input that a tap of the part gives to the output in row y and column x of the tile.
#define UNDER(window, y, x, tap)                                \
    window[(y) * STRIDE_Y + (tap) / PART_WIDTH * DILATION_Y] \
          [(x) * STRIDE_X + (tap) % PART_WIDTH * DILATION_X]

// Where a tap of a part lies in the filter.
INLINE int filter_row(uint part, int tap) { return part / PARTS_ACROSS * PART_HEIGHT + tap / PART_WIDTH; }
INLINE int filter_column(uint part, int tap) { return part % PARTS_ACROSS * PART_WIDTH + tap % PART_WIDTH; }

// The last parts may overhang the filter. Such taps must be skipped, since zero times infinity is not zero.
INLINE bool is_in_filter(uint part, int tap) {
    return (filter_row(PARTS - 1, tap) < FILTER_HEIGHT || filter_row(part, tap) < FILTER_HEIGHT) &&
           (filter_column(PARTS - 1, tap) < FILTER_WIDTH || filter_column(part, tap) < FILTER_WIDTH);
}

INLINE int filter_index(uint part, int tap) {
    return filter_row(part, tap) * FILTER_WIDTH + filter_column(part, tap);
}
#define PART_WEIGHT(filter, part, tap) (is_in_filter(part, tap) ? WEIGHT((filter)[filter_index(part, tap)]) : 0)
