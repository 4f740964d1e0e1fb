// Overwrites the border of each image in place: with a constant or, given REPLICATE, the nearest inner pixel.

#ifdef KERNEL_fill_border
// Global size: (border pixels * depth, images, 1). NCHW has a depth of 1 and an image per channel.
kernel void fill_border(global element *tensor, int images, int height, int width, int depth, int top,
                        int bottom, int left, int right, element value) {
    const uint item = get_global_id(0), pixel = item / depth, image = get_global_id(1);
    const uint in_rows = (top + bottom) * width, inner_height = height - top - bottom, sides = left + right;
    if (pixel >= in_rows + inner_height * sides || image >= images || get_global_id(2) > 0) return;

    // The whole rows come first, then what is left and right of the inner rows.
    int y, x;
    if (pixel < in_rows) {
        y = pixel / width;
        x = pixel % width;
        if (y >= top) y += inner_height;
    } else {
        y = (pixel - in_rows) / sides + top;
        x = (pixel - in_rows) % sides;
        if (x >= left) x += width - sides;
    }
    tensor += image * height * width * depth + item % depth;
#ifdef REPLICATE
    value = tensor[(clamp(y, top, height - bottom - 1) * width + clamp(x, left, width - right - 1)) * depth];
#endif
    tensor[(y * width + x) * depth] = value;
}
#endif
