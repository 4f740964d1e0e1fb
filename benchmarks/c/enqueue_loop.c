/* Usage: enqueue_loop SIZES LAUNCHES ARGUMENTS_SET
   Launches 100 kernels at SIZES global sizes each, in a scattered order, and prints nanoseconds a launch. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { KERNELS = 100, ARGUMENTS = 8, BUFFERS = 3, STRIDE = 7919 };

/* The thread's own time, which other work on the machine disturbs less. */
static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static cl_mem buffers[BUFFERS];

/* The buffers and the last integer change with `turn`. */
static void set_arguments(cl_kernel kernel, int count, int turn)
{
    for (int i = 0; i < count; i++) {
        if (i < BUFFERS)
            clSetKernelArg(kernel, i, sizeof *buffers, &buffers[(i + turn) % BUFFERS]);
        else
            clSetKernelArg(kernel, i, sizeof i, i == ARGUMENTS - 1 ? &turn : &i);
    }
}

int main(int argc, char **argv)
{
    long sizes = atol(argv[1]), launches = atol(argv[2]);
    int arguments_set = atoi(argv[3]);
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);

    static char text[KERNELS * 120];
    const char *source = text;
    for (int i = 0, used = 0; i < KERNELS; i++)
        used += sprintf(text + used,
                        "kernel void k%d(global int *a, global int *b, global int *c, int d, int e, int f, int g, int h) {}\n", i);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    cl_kernel kernels[KERNELS];
    if (clBuildProgram(program, 1, &device, NULL, NULL, NULL) ||
        clCreateKernelsInProgram(program, KERNELS, kernels, NULL))
        return 1;
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = clCreateBuffer(context, CL_MEM_READ_WRITE, 64, NULL, NULL);
    for (int i = 0; i < KERNELS; i++)
        set_arguments(kernels[i], ARGUMENTS, 0);

    /* The first launch is left out. */
    double start = now_ns(), first_ns = 0;
    for (long i = 0; i <= launches; i++) {
        long pick = i * STRIDE % (KERNELS * sizes);
        size_t global[2] = {16 * (1 + pick / KERNELS), 16};
        set_arguments(kernels[pick % KERNELS], arguments_set, i / KERNELS);
        if (clEnqueueNDRangeKernel(queue, kernels[pick % KERNELS], 2, NULL, global, NULL, 0, NULL, NULL))
            return 1;
        if (i == 0)
            first_ns = now_ns() - start;
    }
    printf("%f\n", (now_ns() - start - first_ns) / launches);
}
