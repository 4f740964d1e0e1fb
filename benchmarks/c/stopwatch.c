/* A layer that, while STOPWATCH is set, prints its value, each kernel's name and its time on the device. */
#include <stdio.h>
#include <stdlib.h>

#include "as_layer.h"

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *error)
{
    return next->clCreateCommandQueue(context, device, properties | CL_QUEUE_PROFILING_ENABLE, error);
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                      cl_event *event)
{
    const char *label = getenv("STOPWATCH");
    cl_event own, *timed = event || !label ? event : &own;
    cl_int error =
        next->clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, count, waits, timed);
    if (error != CL_SUCCESS || !label)
        return error;
    char name[256];
    cl_ulong start, end;
    next->clWaitForEvents(1, timed);
    next->clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    next->clGetEventProfilingInfo(*timed, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL);
    next->clGetEventProfilingInfo(*timed, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL);
    printf("kernel\t%s: %s\t%llu\n", label, name, (unsigned long long)(end - start));
    fflush(stdout);
    if (!event)
        next->clReleaseEvent(own);
    return error;
}

static void install(cl_icd_dispatch *hooks)
{
    hooks->clCreateCommandQueue = create_queue;
    hooks->clEnqueueNDRangeKernel = enqueue;
}
