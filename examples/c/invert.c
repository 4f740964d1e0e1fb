/* Launches invert.cl with the size in an exported header. In this folder:
 *
 *     lwstune tune invert.toml --table invert.lws.json
 *     lwstune export invert.lws.json --format c-header -o lws_table.h
 *     cc -std=c99 invert.c -o invert -lOpenCL && ./invert invert.cl
 */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#include "lws_table.h"

enum { WIDTH = 1000, HEIGHT = 700, PIXELS = WIDTH * HEIGHT, MAX_FOUND = 16 };

static unsigned char image[PIXELS], negative[PIXELS];

static void check(cl_int status, const char *step)
{
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "%s failed with OpenCL error %d\n", step, status);
    exit(1);
}

/* lwstune_lookup(name, id) would do for most tables; this also tells apart devices that share a name. */
static const lwstune_entry *tuned_entry(cl_device_id device)
{
    char name[256] = "", vendor[256] = "", version[256] = "";
    cl_uint units = 0;
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL);
    clGetDeviceInfo(device, CL_DEVICE_VENDOR, sizeof vendor, vendor, NULL);
    clGetDeviceInfo(device, CL_DEVICE_VERSION, sizeof version, version, NULL);
    clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    return lwstune_find_entry(lwstune_find_device(name, vendor, units, version), "invert_1000x700");
}

/* The first device that has an entry, else the first of all. */
static cl_device_id choose_device(void)
{
    cl_platform_id platforms[MAX_FOUND];
    cl_device_id devices[MAX_FOUND], first = NULL;
    cl_uint platform_count, device_count;
    check(clGetPlatformIDs(MAX_FOUND, platforms, &platform_count), "finding a platform");
    for (cl_uint p = 0; p < platform_count && p < MAX_FOUND; p++) {
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_FOUND, devices, &device_count)) continue;
        for (cl_uint d = 0; d < device_count && d < MAX_FOUND; d++) {
            if (tuned_entry(devices[d])) return devices[d];
            if (!first) first = devices[d];
        }
    }
    check(first ? CL_SUCCESS : CL_DEVICE_NOT_FOUND, "finding a device");
    return first;
}

static const char *read_source(const char *path)
{
    static char source[1 << 16];
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        exit(1);
    }
    source[fread(source, 1, sizeof source - 1, file)] = '\0';
    fclose(file);
    return source;
}

int main(int argc, char **argv)
{
    const char *source = read_source(argc > 1 ? argv[1] : "invert.cl");
    const cl_int width = WIDTH, height = HEIGHT;
    cl_device_id device = choose_device();
    const lwstune_entry *entry = tuned_entry(device);
    cl_int status;

    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status, "making a context");
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status, "making a queue");
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status, "making the program");
    check(clBuildProgram(program, 1, &device, entry ? entry->build_options : "", NULL, NULL), "building");
    cl_kernel kernel = clCreateKernel(program, "invert", &status);
    check(status, "making the kernel");
    /* An entry from another device, or a suggested one, may be too large for the kernel as it is built here. */
    size_t limit;
    check(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL), "asking");
    entry = lwstune_within_limit(entry, limit);

    for (int i = 0; i < PIXELS; i++) image[i] = (unsigned char)(i % 251);
    cl_mem in = clCreateBuffer(context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, PIXELS, image, &status);
    check(status, "making the input");
    cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, PIXELS, NULL, &status);
    check(status, "making the output");
    const lwstune_argument arguments[] = {
        {sizeof in, &in}, {sizeof out, &out}, {sizeof width, &width}, {sizeof height, &height}};
    for (cl_uint i = 0; i < 4; i++)
        check(clSetKernelArg(kernel, i, arguments[i].size, arguments[i].value), "setting an argument");

    /* Unless the entry applies, the sizes stay the call's own: here, the driver's default. */
    const size_t extent[2] = {WIDTH, HEIGHT};
    const lwstune_call call = {2, NULL, extent, NULL, arguments, 4, 0, 0, NULL};
    size_t global[2];
    const size_t *local = lwstune_apply(entry, &call, global);
    check(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL), "launching");
    check(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, PIXELS, negative, 0, NULL, NULL), "reading");

    int wrong = 0;
    for (int i = 0; i < PIXELS; i++) wrong += negative[i] != 255 - image[i];
    printf("%s: global %zux%zu, ", lwstune_why_not(entry, &call) ? "miss" : "hit", global[0], global[1]);
    if (local) printf("local %zux%zu, ", local[0], local[1]);
    else printf("local default, ");
    printf("%d wrong pixels\n", wrong);

    clReleaseMemObject(in);
    clReleaseMemObject(out);
    clReleaseKernel(kernel);
    clReleaseProgram(program);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return wrong != 0;
}
