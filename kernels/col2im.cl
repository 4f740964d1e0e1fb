// Turns the result of a GEMM convolution, (positions, channels) for each group of each image, into planes.

#ifdef KERNEL_col2im
// Global size: (channels / TILE_X, positions / TILE_Y, groups * batch). TILE_Y is 1 or TILE_X.
kernel void col2im(global const element *restrict columns, global element *restrict output, int matrices,
                   int positions, int channels) {
    const int channel = get_global_id(0) * TILE_X, position = get_global_id(1) * TILE_Y;
    const int matrix = get_global_id(2);
    if (channel >= channels || position >= positions || matrix >= matrices) return;

    columns += (matrix * positions + position) * channels + channel;
    output += (matrix * channels + channel) * positions + position;
    run tile[TILE_Y];
    // Rows past the last repeat it, and are not stored.
    UNROLLED(y, TILE_Y)
        tile[y].whole = load_run(columns + min(y, positions - 1 - position) * channels, channels - channel);
    UNROLLED(x, TILE_X) if (channel + x < channels) {
        run turned;
        UNROLLED(y, TILE_Y) turned.lane[y] = tile[y].lane[x];
        store_run(output + x * positions, turned, min(TILE_Y, positions - position));
    }
}
#endif
