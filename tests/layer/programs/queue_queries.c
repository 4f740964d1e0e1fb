/* Prints all that a program can learn of whether its queues profile, for each way to make one. */
#include "common.h"

static cl_kernel kernel;

static void ask_event(cl_event event)
{
    cl_ulong time;
    printf(" time: %d", clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
}

static void ask(cl_command_queue queue)
{
    cl_ulong flags, list[8];
    size_t size = 0;
    cl_event event;
    CHECK(clRetainCommandQueue(queue));
    CHECK(clReleaseCommandQueue(queue));
    CHECK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof flags, &flags, NULL));
    printf("flags: %d", (int)flags);
    printf(" list: %d", clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
    for (size_t i = 0; i < size / sizeof *list; i++)
        printf(" %d", (int)list[i]);
    printf(" without room: %d", clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, 1, list, NULL));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){64}, NULL, 0, NULL, &event));
    CHECK(clFinish(queue));
    ask_event(event);
    CHECK(clReleaseCommandQueue(queue));
    ask_event(event);
    CHECK(clReleaseEvent(event));
    puts("");
}

int main(void)
{
    open_device();
    kernel = clCreateKernel(build("kernel void k(global int *x) { *x = 1; }", ""), "k", NULL);
    cl_mem x = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(int), NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof x, &x));
    ask(clCreateCommandQueueWithProperties(context, device, NULL, NULL));
    ask(clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){0}, NULL));
    for (cl_ulong flags = 0; flags < 4; flags++) {
        ask(clCreateCommandQueue(context, device, flags, NULL));
        ask(clCreateCommandQueueWithProperties(context, device, (cl_ulong[]){CL_QUEUE_PROPERTIES, flags, 0}, NULL));
    }
    cl_int error;
    clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){12345, 1, 0}, &error);
    printf("a bad list: %d\n", error);
}
