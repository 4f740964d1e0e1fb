// Transposes a matrix through a tile in local memory, so that reads and writes both run along rows.
// TILE_X and TILE_Y are the local size, and each work item moves ROWS elements.
#define TILE_ROWS (TILE_Y * ROWS)

kernel void transpose(global const float *matrix, global float *transposed, int width, int height)
{
    // The extra column keeps a column's elements in different banks.
    local float tile[TILE_ROWS][TILE_X + 1];
    const int left = get_group_id(0) * TILE_X, top = get_group_id(1) * TILE_ROWS;

    for (int step = 0; step < ROWS; step++) {
        const int x = get_local_id(0), y = get_local_id(1) + step * TILE_Y;
        if (left + x < width && top + y < height)
            tile[y][x] = matrix[(top + y) * width + left + x];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int step = 0; step < ROWS; step++) {
        const int place = (step * TILE_Y + get_local_id(1)) * TILE_X + get_local_id(0);
        const int x = place / TILE_ROWS, y = place % TILE_ROWS;
        if (left + x < width && top + y < height)
            transposed[(left + x) * height + top + y] = tile[y][x];
    }
}
