/* Four threads launch two programs that share a kernel name, 200 times each in all. Every launch has a
   kernel and a buffer of its own, so the driver keeps reusing handles. */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "common.h"

enum { THREADS = 4, ROUNDS = 100, ITEMS = 256 };

static cl_program programs[2];
static unsigned sums[THREADS];

static void *work(void *argument)
{
    unsigned *sum = argument, values[ITEMS];
    size_t global = ITEMS;
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    for (int i = 0; i < ITEMS; i++)
        values[i] = i;
    for (int round = 0; round < ROUNDS; round++) {
        cl_kernel kernel = clCreateKernel(programs[round % 2], "step_on", NULL);
        cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
        int amount = round + 2;
        CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
        CHECK(clSetKernelArg(kernel, 1, sizeof amount, &amount));
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 0, NULL, NULL));
        *sum += digest(queue, buffer, ITEMS);
        CHECK(clReleaseMemObject(buffer));
        CHECK(clReleaseKernel(kernel));
    }
    CHECK(clReleaseCommandQueue(queue));
    return NULL;
}

/* With live_table.c in the library, every entry keeps being superseded while the threads launch. */
static void renew_entries(void)
{
    static char text[1 << 16];
    const char *layer = getenv("OPENCL_LAYERS"), *table = getenv("LWSTUNE_LAYER_TABLE");
    void (*add)(cl_device_id, const char *, size_t) = layer && table ? dlsym(dlopen(layer, RTLD_NOW), "add") : NULL;
    size_t size = add ? fread(text, 1, sizeof text, fopen(table, "rb")) : 0;
    for (int i = 0; add && i < 100; i++, usleep(5000))
        add(device, text, size);
}

int main(void)
{
    const char *source = "kernel void step_on(global int *x, int n) { x[get_global_id(0)] STEP n; }";
    pthread_t threads[THREADS];
    open_device();
    programs[0] = build(source, "-DSTEP=+=");
    programs[1] = build(source, "-DSTEP=*=");
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, &sums[i]);
    renew_entries();
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        printf("%u\n", sums[i]);
    }
    CHECK(clReleaseProgram(programs[0]));
    CHECK(clReleaseProgram(programs[1]));
    CHECK(clReleaseContext(context));
}
