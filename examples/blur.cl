// A box blur of a grey image. It checks its bounds, so the global size may be padded.
kernel void blur(global const float *image, global float *blurred, int width, int height)
{
    const int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height)
        return;
    float sum = 0.0f;
    for (int dy = -RADIUS; dy <= RADIUS; dy++)
        for (int dx = -RADIUS; dx <= RADIUS; dx++)
            sum += image[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];
    blurred[y * width + x] = sum / ((2 * RADIUS + 1) * (2 * RADIUS + 1));
}
