// Multiplies two square matrices through tiles in local memory. TX and TY are the local size, and each work
// item works out ROWS by COLUMNS elements. A tile of `a` must be square, so TX must be TY * ROWS.
#define WIDE (TX * COLUMNS)

kernel void product(global const float *a, global const float *b, global float *c, int n)
{
    local float a_tile[TX][TX], b_tile[TX][WIDE];
    const int x = get_local_id(0), y = get_local_id(1);
    const int left = get_group_id(0) * WIDE, top = get_group_id(1) * TX;
    float sums[ROWS][COLUMNS] = {{0}};

    for (int start = 0; start < n; start += TX) {
        // Zeros past the edges add nothing, so n need not be a multiple of a tile.
        for (int row = 0; row < ROWS; row++) {
            const int down = y + row * TY;
            a_tile[down][x] = top + down < n && start + x < n ? a[(top + down) * n + start + x] : 0;
            for (int column = 0; column < COLUMNS; column++) {
                const int across = x + column * TX;
                const bool is_inside = start + down < n && left + across < n;
                b_tile[down][across] = is_inside ? b[(start + down) * n + left + across] : 0;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (int step = 0; step < TX; step++)
            for (int row = 0; row < ROWS; row++)
                for (int column = 0; column < COLUMNS; column++)
                    sums[row][column] += a_tile[y + row * TY][step] * b_tile[step][x + column * TX];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < COLUMNS; column++) {
            const int down = top + y + row * TY, across = left + x + column * TX;
            if (down < n && across < n)
                c[down * n + across] = sums[row][column];
        }
}
