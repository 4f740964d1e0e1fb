/* A layer that, while STOPWATCH is set, prints its value, each kernel's name and its time on the device. It also
   prints a digest of each blocking read. */
#include <stdio.h>
#include <stdlib.h>

#include "../../tuner/layer/c/1_base/hash.h"
#include "as_layer.h"

static cl_command_queue create_queue(cl_context context, cl_device_id device,
                                     cl_command_queue_properties properties, cl_int *error)
{
    return next->clCreateCommandQueue(context, device, properties | CL_QUEUE_PROFILING_ENABLE, error);
}

static cl_command_queue create_queue_with(cl_context context, cl_device_id device,
                                          const cl_queue_properties *properties, cl_int *error)
{
    cl_command_queue_properties flags = 0;
    for (; properties && *properties; properties += 2)
        flags |= properties[0] == CL_QUEUE_PROPERTIES ? properties[1] : 0;
    return create_queue(context, device, flags, error);
}

static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t origin, size_t size,
                          void *data, cl_uint count, const cl_event *waits, cl_event *event)
{
    cl_int error = next->clEnqueueReadBuffer(queue, buffer, blocks, origin, size, data, count, waits, event);
    if (error == CL_SUCCESS && blocks && getenv("STOPWATCH"))
        printf("digest\tread\t%llx\n", (unsigned long long)hash_bytes(0, data, size));
    return error;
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
    hooks->clCreateCommandQueueWithProperties = create_queue_with;
    hooks->clEnqueueReadBuffer = read_buffer;
    hooks->clEnqueueNDRangeKernel = enqueue;
}
