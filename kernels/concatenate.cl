// Concatenation along any axis. The axes before it fold into rows and the rest into a row's length, so every
// case joins rows. A launch takes up to eight inputs; an unused one is null, with a length of 0.

#ifdef REQUANTIZE
#define CONVERSION_PARAMETERS(n) , float ratio##n, int input_zero##n, int output_zero##n
#define CONVERSION(n) , ratio##n, input_zero##n, output_zero##n
#define SATURATING_CONVERSION(type) convert_##type##_sat
#define SATURATED(type) SATURATING_CONVERSION(type)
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
    return SATURATED(element)(rint((value - from.input_zero) * from.ratio) + from.output_zero);
#else
    return value;
#endif
}

INLINE void find_piece(piece *found, uint column, const piece *pieces, int inputs) {
    UNROLLED(n, 8) if (n == 0 || (n < inputs && column >= pieces[n].start)) *found = pieces[n];
}

// A launch writes `spans` stretches of the output, `span_step` apart: one per row or, if it has all the inputs,
// one in all, which keeps work items busy however short the rows are.
#define OUTPUT_PARAMETERS global element *output, int spans, int span_length, int span_step, int start
#define OUTPUT output, spans, span_length, span_step, start
#define INPUT_PARAMETERS(n) global const element *restrict input##n, uint length##n CONVERSION_PARAMETERS(n)

// Fills one run. The runs line up with the output, since split writes cost more than split reads.
// Global size: (span_length / TILE_X, spans, 1), with one more work item a span unless all start on a run.
INLINE void gather(OUTPUT_PARAMETERS, const piece *pieces, int inputs) {
    const int span = get_global_id(1);
    if (span >= spans || get_global_id(2) > 0) return;
    const uint span_start = span * span_step + start;
    const int first = (int)get_global_id(0) * TILE_X - (int)(span_start % TILE_X);
    if (first >= span_length) return;

    const uint length = pieces[inputs - 1].start + pieces[inputs - 1].length;
    const uint place = span * span_length + max(first, 0);
    uint row = place / length, column = place % length;
    piece from;
    find_piece(&from, column, pieces, inputs);
    run values = {repeated(0)};
    if (first >= 0 && column + TILE_X <= from.start + from.length) {
        values.whole = load_run(from.data + (row * from.length + column - from.start), TILE_X);
        UNROLLED(i, TILE_X) values.lane[i] = convert(values.lane[i], from);
    } else
        UNROLLED(i, TILE_X) if (within(first + i, span_length)) {
            find_piece(&from, column, pieces, inputs);
            values.lane[i] = convert(from.data[row * from.length + column - from.start], from);
            if (++column == length) column = 0, ++row;
        }

    output += span_start;
    if (first >= 0)
        store_run(output + first, values, span_length - first);
    else
        UNROLLED(i, TILE_X) if (within(first + i, span_length)) output[first + i] = values.lane[i];
}

#ifdef KERNEL_concatenate_x2
kernel void concatenate_x2(OUTPUT_PARAMETERS, INPUT_PARAMETERS(0), INPUT_PARAMETERS(1)) {
    const piece pieces[] = {{input0, 0, length0 CONVERSION(0)}, {input1, length0, length1 CONVERSION(1)}};
    gather(OUTPUT, pieces, 2);
}
#endif

#ifdef KERNEL_concatenate_x4
kernel void concatenate_x4(OUTPUT_PARAMETERS, INPUT_PARAMETERS(0), INPUT_PARAMETERS(1), INPUT_PARAMETERS(2),
                           INPUT_PARAMETERS(3)) {
    const piece pieces[] = {{input0, 0, length0 CONVERSION(0)},
                            {input1, length0, length1 CONVERSION(1)},
                            {input2, length0 + length1, length2 CONVERSION(2)},
                            {input3, length0 + length1 + length2, length3 CONVERSION(3)}};
    gather(OUTPUT, pieces, 4);
}
#endif

#ifdef KERNEL_concatenate_x8
kernel void concatenate_x8(OUTPUT_PARAMETERS, INPUT_PARAMETERS(0), INPUT_PARAMETERS(1), INPUT_PARAMETERS(2),
                           INPUT_PARAMETERS(3), INPUT_PARAMETERS(4), INPUT_PARAMETERS(5), INPUT_PARAMETERS(6),
                           INPUT_PARAMETERS(7)) {
    const uint half_way = length0 + length1 + length2 + length3;
    const piece pieces[] = {{input0, 0, length0 CONVERSION(0)},
                            {input1, length0, length1 CONVERSION(1)},
                            {input2, length0 + length1, length2 CONVERSION(2)},
                            {input3, length0 + length1 + length2, length3 CONVERSION(3)},
                            {input4, half_way, length4 CONVERSION(4)},
                            {input5, half_way + length4, length5 CONVERSION(5)},
                            {input6, half_way + length4 + length5, length6 CONVERSION(6)},
                            {input7, half_way + length4 + length5 + length6, length7 CONVERSION(7)}};
    gather(OUTPUT, pieces, 8);
}
#endif
