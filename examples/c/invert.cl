// The negative of a grey image. It checks its edges, so the global size may be padded.
kernel void invert(global const uchar *in, global uchar *out, int width, int height)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height)
        out[y * width + x] = 255 - in[y * width + x];
}
