/* Launches one kernel at two shapes, which the mock's log tells apart by their sizes, 4 and 2. */
#include <pthread.h>
#include <string.h>

#include "common.h"

static cl_kernel kernel;

static void set_modifier(cl_int value) { clSetKernelExecInfo(kernel, 0x41E6, sizeof value, &value); }

static void launch(cl_command_queue queue, size_t side)
{
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){16 * side}, &side, 0, NULL, NULL));
}

static void *launch_often(void *side)
{
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    for (int i = 0; i < 500; i++)
        launch(queue, (size_t)side);
    CHECK(clFinish(queue));
    return NULL;
}

int main(int count, char **words)
{
    open_device();
    kernel = clCreateKernel(build("kernel void work(global int *x) { x[get_global_id(0)] += 1; }", ""), "work", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 64 * sizeof(int), (int[64]){0}, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    if (strcmp(words[1], "as-acl") == 0) {
        for (int i = 0; i < 3; i++) {
            set_modifier(-1);
            launch(queue, 4);
        }
    } else if (strcmp(words[1], "threads") == 0) {
        pthread_t other;
        pthread_create(&other, NULL, launch_often, (void *)4);
        launch_often((void *)2);
        pthread_join(other, NULL);
    } else {
        launch(queue, 4);
        launch(queue, 2);
        set_modifier(-1);
        launch(queue, 4);
        launch(queue, 2);
        kernel = clCloneKernel(kernel, NULL);
        launch(queue, 4);
        launch(queue, 2);
    }
    return clFinish(queue);
}
