/* Usage: scripted FILE WAIT, under the spy with $SPY_TIMES.
   The file has four numbers for each launch: two arguments, and its times at the local sizes 4 and 2. WAIT is
   `finish` or `callback`, after each launch, or `gate`, which lets none start until all are enqueued.
   Prints the size that each launch got, and then how many of them were given an event. */
#include <dlfcn.h>
#include <semaphore.h>
#include <string.h>

#include "common.h"

static void post(cl_event event, cl_int status, void *semaphore) { sem_post(semaphore); }

static void wait_for_callback(cl_command_queue queue)
{
    static sem_t ended;
    cl_event marker;
    sem_init(&ended, 0, 0);
    CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
    CHECK(clSetEventCallback(marker, CL_COMPLETE, post, &ended));
    CHECK(clFlush(queue));
    sem_wait(&ended);
    CHECK(clReleaseEvent(marker));
}

int main(int count, char **words)
{
    open_device();
    void *spy = dlopen(strtok(strdup(getenv("OPENCL_LAYERS")), ":"), RTLD_NOW);
    cl_ulong *launch_ns = dlsym(spy, "spy_launch_ns"), *side = dlsym(spy, "spy_side"), row[4];
    cl_program program = build("kernel void k(global int *x, int stride, int frame) { *x = stride + frame; }", "");
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_event gate = strcmp(words[2], "gate") ? NULL : clCreateUserEvent(context, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    for (FILE *script = fopen(words[1], "rb"); fread(row, sizeof row, 1, script);) {
        CHECK(clSetKernelArg(kernel, 1, sizeof(int), &(int){row[0]}));
        CHECK(clSetKernelArg(kernel, 2, sizeof(int), &(int){row[1]}));
        launch_ns[4] = row[2];
        launch_ns[2] = row[3];
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){4}, (size_t[]){2}, !!gate,
                                     gate ? &gate : NULL, NULL));
        printf("%d\n", (int)*side);
        if (strcmp(words[2], "callback") == 0)
            wait_for_callback(queue);
        else if (!gate)
            CHECK(clFinish(queue));
    }
    if (gate)
        CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    printf("%d\n", (int)*(cl_ulong *)dlsym(spy, "spy_events"));
    return clFinish(queue);
}
