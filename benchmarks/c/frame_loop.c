/* frame_loop FRAMES POOL_MIB FRAMES_PER_SHAPE [TIMES]: a video service. Each frame scales a picture from a large
   pool that is only read, and then sharpens it. The resolution changes now and then. It prints a digest of all
   frames, and writes each frame's resolution, nanoseconds and resident KiB to TIMES. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { PICTURE_WIDTH = 320, PICTURE_HEIGHT = 240, PICTURE_BYTES = 3 * PICTURE_WIDTH * PICTURE_HEIGHT };
static const int shapes[][2] = {{640, 360}, {854, 480}, {1280, 720}, {682, 384}};

static const char *source =
    "kernel void scale(global const uchar *pool, ulong start, global uchar *out, int width, int height) {\n"
    "    const int x = get_global_id(0), y = get_global_id(1);\n"
    "    global const uchar *pixel = pool + start + 3 * (y * 240 / height * 320 + x * 320 / width);\n"
    "    out[y * width + x] = (77 * pixel[0] + 150 * pixel[1] + 29 * pixel[2]) >> 8;\n"
    "}\n"
    "kernel void sharpen(global const uchar *in, global uchar *out, int width, int height) {\n"
    "    const int x = get_global_id(0), y = get_global_id(1);\n"
    "    int sum = 0;\n"
    "    for (int dy = -1; dy <= 1; dy++)\n"
    "        for (int dx = -1; dx <= 1; dx++)\n"
    "            sum += in[clamp(y + dy, 0, height - 1) * width + clamp(x + dx, 0, width - 1)];\n"
    "    out[y * width + x] = clamp(10 * in[y * width + x] - sum, 0, 255);\n"
    "}\n";

static void check(cl_int status)
{
    if (status != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", status);
        exit(1);
    }
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static long resident_kib(void)
{
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) != 1)
        pages = 0;
    fclose(file);
    return 4 * pages;
}

int main(int count, char **words)
{
    long frames = atol(words[1]), frames_per_shape = atol(words[3]), resident = 0;
    size_t pool_bytes = (size_t)atol(words[2]) << 20, most_pixels = 1280 * 720;
    FILE *times = fopen(count > 4 ? words[4] : "/dev/null", "w");
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, NULL));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel scale = clCreateKernel(program, "scale", &status), sharpen = clCreateKernel(program, "sharpen", &status);
    cl_mem pool = clCreateBuffer(context, CL_MEM_READ_ONLY, pool_bytes, NULL, &status);
    uint64_t *data = clEnqueueMapBuffer(queue, pool, CL_TRUE, CL_MAP_WRITE, 0, pool_bytes, 0, NULL, NULL, &status);
    check(status);
    for (size_t i = 0; i < pool_bytes / sizeof *data; i++)
        data[i] = i * 0x9e3779b97f4a7c15u;
    check(clEnqueueUnmapMemObject(queue, pool, data, 0, NULL, NULL));
    cl_mem gray = clCreateBuffer(context, 0, most_pixels, NULL, &status), sharp = clCreateBuffer(context, 0, most_pixels, NULL, &status);
    uint64_t *frame = calloc(most_pixels, 1), digest = 0;
    for (long number = 0; number < frames; number++) {
        const int *shape = shapes[number / frames_per_shape % (sizeof shapes / sizeof *shapes)];
        size_t global[] = {shape[0], shape[1]}, local[] = {2, 2}, pixels = global[0] * global[1];
        cl_ulong start = number % (pool_bytes / PICTURE_BYTES) * PICTURE_BYTES;
        uint64_t began_ns = now_ns();
        clSetKernelArg(scale, 0, sizeof pool, &pool);
        clSetKernelArg(scale, 1, sizeof start, &start);
        clSetKernelArg(scale, 2, sizeof gray, &gray);
        clSetKernelArg(sharpen, 0, sizeof gray, &gray);
        clSetKernelArg(sharpen, 1, sizeof sharp, &sharp);
        for (int axis = 0; axis < 2; axis++) {
            clSetKernelArg(scale, 3 + axis, sizeof *shape, &shape[axis]);
            clSetKernelArg(sharpen, 2 + axis, sizeof *shape, &shape[axis]);
        }
        check(clEnqueueNDRangeKernel(queue, scale, 2, NULL, global, local, 0, NULL, NULL));
        check(clEnqueueNDRangeKernel(queue, sharpen, 2, NULL, global, local, 0, NULL, NULL));
        check(clEnqueueReadBuffer(queue, sharp, CL_TRUE, 0, pixels, frame, 0, NULL, NULL));
        uint64_t time_ns = now_ns() - began_ns;
        for (size_t i = 0; i < pixels / sizeof *frame; i++)
            digest = digest * 31 + frame[i];
        resident = number % 64 ? resident : resident_kib();
        fprintf(times, "%d %llu %ld\n", shape[0], (unsigned long long)time_ns, resident);
    }
    printf("%llx\n", (unsigned long long)digest);
    return fclose(times);
}
