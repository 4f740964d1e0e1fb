#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) \
    do { \
        cl_int result = (call); \
        if (result != CL_SUCCESS) { \
            fprintf(stderr, "line %d: error %d\n", __LINE__, result); \
            exit(9); \
        } \
    } while (0)

static cl_device_id device;
static cl_context context;

static void open_device(void)
{
    cl_platform_id platforms[16];
    cl_uint count;
    CHECK(clGetPlatformIDs(16, platforms, &count));
    for (cl_uint i = 0; i < count && !device; i++)
        clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
}

static cl_program build(const char *source, const char *options)
{
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(program, 1, &device, options, NULL, NULL));
    return program;
}

static unsigned digest(cl_command_queue queue, cl_mem buffer, size_t count)
{
    unsigned values[count], sum = 0;
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL));
    for (size_t i = 0; i < count; i++)
        sum = sum * 31 + values[i];
    return sum;
}
