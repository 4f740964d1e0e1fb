// Concatenation along any axis. The axes before it fold into rows and the rest into a row's length, so every
// case joins rows. Work items take runs of the flat tensor, which keeps them busy however short the rows are.

#ifdef REQUANTIZE
#define CONVERSION_PARAMETERS(n) , float ratio##n, int input_zero##n, int output_zero##n
#define CONVERSION(n) , ratio##n, input_zero##n, output_zero##n
#else
#define CONVERSION_PARAMETERS(n)
#define CONVERSION(n) , 1, 0, 0
#endif

// One input's share of each output row.
typedef struct {
    global const element *data;
    uint start, length;
    float ratio;
    int input_zero, output_zero;
} piece;

INLINE element convert(element value, piece from) {
#ifdef REQUANTIZE
    return convert_uchar_sat(rint((value - from.input_zero) * from.ratio) + from.output_zero);
#else
    return value;
#endif
}

#ifdef KERNEL_concatenate
// Copies one input to its place in the output. Global size: (rows * length / TILE_X, 1, 1).
kernel void concatenate(global element *restrict output, uint rows, uint out_length, uint start,
                        global const element *restrict input, uint length CONVERSION_PARAMETERS(0)) {
    const uint first = get_global_id(0) * TILE_X, count = rows * length;
    if (first >= count || get_global_id(1) > 0 || get_global_id(2) > 0) return;

    const piece from = {input, start, length CONVERSION(0)};
    run values = load_run(input + first, count - first);
    UNROLLED(i, TILE_X) values.lane[i] = convert(values.lane[i], from);
    uint column = first % length;
    output += first / length * out_length + start;
    if (column + TILE_X <= length)
        store_run(output + column, values, TILE_X);
    else
        UNROLLED(i, TILE_X) {
            if (first + i < count) output[column] = values.lane[i];
            if (++column == length) column = 0, output += out_length;
        }
}
#endif

#if defined(KERNEL_concatenate_x2) || defined(KERNEL_concatenate_x4)
#define INPUT_PARAMETERS(n) global const element *restrict input##n, uint length##n CONVERSION_PARAMETERS(n)

INLINE piece piece_at(uint column, const piece *pieces, int inputs) {
    piece found = pieces[0];
    UNROLLED(n, 4) if (n > 0 && n < inputs && column >= pieces[n].start) found = pieces[n];
    return found;
}

// Fills one run of the output. Global size: (rows * out_length / TILE_X, 1, 1).
INLINE void gather(global element *output, uint rows, const piece *pieces, int inputs) {
    const uint out_length = pieces[inputs - 1].start + pieces[inputs - 1].length;
    const uint first = get_global_id(0) * TILE_X, count = rows * out_length;
    if (first >= count || get_global_id(1) > 0 || get_global_id(2) > 0) return;

    uint row = first / out_length, column = first % out_length;
    piece from = piece_at(column, pieces, inputs);
    run values;
    if (column + TILE_X <= from.start + from.length) {
        values = load_run(from.data + (row * from.length + column - from.start), TILE_X);
        UNROLLED(i, TILE_X) values.lane[i] = convert(values.lane[i], from);
    } else
        UNROLLED(i, TILE_X) {
            from = piece_at(column, pieces, inputs);
            values.lane[i] = convert(row < rows ? from.data[row * from.length + column - from.start] : 0, from);
            if (++column == out_length) column = 0, ++row;
        }
    store_run(output + first, values, count - first);
}
#endif

#ifdef KERNEL_concatenate_x2
kernel void concatenate_x2(global element *restrict output, uint rows, INPUT_PARAMETERS(0), INPUT_PARAMETERS(1)) {
    const piece pieces[] = {{input0, 0, length0 CONVERSION(0)}, {input1, length0, length1 CONVERSION(1)}};
    gather(output, rows, pieces, 2);
}
#endif

#ifdef KERNEL_concatenate_x4
kernel void concatenate_x4(global element *restrict output, uint rows, INPUT_PARAMETERS(0), INPUT_PARAMETERS(1),
                           INPUT_PARAMETERS(2), INPUT_PARAMETERS(3)) {
    const piece pieces[] = {{input0, 0, length0 CONVERSION(0)},
                            {input1, length0, length1 CONVERSION(1)},
                            {input2, length0 + length1, length2 CONVERSION(2)},
                            {input3, length0 + length1 + length2, length3 CONVERSION(3)}};
    gather(output, rows, pieces, 4);
}
#endif
