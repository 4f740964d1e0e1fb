/* A layer between ours and the driver. It appends each launch that the driver accepts to $SPY_LOG. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cl_icd_dispatch hooks;
static const cl_icd_dispatch *next;

/* For a program to read and set. With $SPY_TIMES, a launch seems to take `spy_launch_ns` of its first local side. */
cl_ulong spy_launch_ns[65], spy_side, spy_events, spy_builds;

enum { REMEMBERED = 1024 };
static struct {
    cl_event event;
    cl_ulong time_ns;
} timed[REMEMBERED];

static cl_int simulate(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                       const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                       cl_event *event)
{
    cl_int error = next->clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, count, waits, event);
    spy_side = local ? *local : 0;
    if (event && error == CL_SUCCESS) {
        timed[++spy_events % REMEMBERED].event = *event;
        timed[spy_events % REMEMBERED].time_ns = spy_launch_ns[spy_side];
    }
    return error;
}

static cl_int tell_time(cl_event event, cl_profiling_info property, size_t room, void *value, size_t *needed)
{
    cl_int error = next->clGetEventProfilingInfo(event, property, room, value, needed);
    cl_ulong latest = spy_events;
    while (latest && timed[latest % REMEMBERED].event != event)
        latest--;
    if (error == CL_SUCCESS)
        *(cl_ulong *)value = property == CL_PROFILING_COMMAND_END ? timed[latest % REMEMBERED].time_ns + latest : latest;
    return error;
}

/* With $SPY_FIXED_TIMES, every event has the start and the end that it gives. */
static cl_int tell_fixed_time(cl_event event, cl_profiling_info property, size_t room, void *value, size_t *needed)
{
    cl_int error = next->clGetEventProfilingInfo(event, property, room, value, needed);
    unsigned long long start, end;
    if (error == CL_SUCCESS && sscanf(getenv("SPY_FIXED_TIMES"), "%llu %llu", &start, &end) == 2)
        *(cl_ulong *)value = property == CL_PROFILING_COMMAND_END ? end : start;
    return error;
}

/* With $SPY_NO_PROFILING, the driver still says that it can profile, as Mesa does. */
static cl_command_queue refuse_queue(cl_int *error)
{
    if (error)
        *error = CL_INVALID_QUEUE_PROPERTIES;
    return NULL;
}

static cl_command_queue refuse_profiling_flag(cl_context context, cl_device_id device,
                                              cl_command_queue_properties flags, cl_int *error)
{
    return flags & CL_QUEUE_PROFILING_ENABLE ? refuse_queue(error)
                                             : next->clCreateCommandQueue(context, device, flags, error);
}

static cl_command_queue refuse_profiling(cl_context context, cl_device_id device, const cl_queue_properties *given,
                                         cl_int *error)
{
    for (const cl_queue_properties *each = given; each && *each; each += 2)
        if (*each == CL_QUEUE_PROPERTIES && each[1] & CL_QUEUE_PROFILING_ENABLE)
            return refuse_queue(error);
    return next->clCreateCommandQueueWithProperties(context, device, given, error);
}

static cl_int count_build(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                          void (*notify)(cl_program, void *), void *data)
{
    spy_builds++;
    return next->clBuildProgram(program, count, devices, options, notify, data);
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                      cl_event *event)
{
    /* $SPY_ZERO_SIZE says whether the driver takes a local size of zeros, as Mesa's does, or refuses it. */
    if (local && !*local && getenv("SPY_ZERO_SIZE")) {
        if (strcmp(getenv("SPY_ZERO_SIZE"), "taken") != 0)
            return CL_INVALID_WORK_GROUP_SIZE;
        local = NULL;
    }
    cl_int error =
        next->clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, count, waits, event);
    if (error == CL_SUCCESS) {
        char name[256];
        next->clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
        FILE *log = fopen(getenv("SPY_LOG"), "a");
        fputs(name, log);
        for (cl_uint axis = 0; local && axis < axes; axis++)
            fprintf(log, " %zu", local[axis]);
        fputs("\n", log);
        fclose(log);
    }
    return error;
}

/* $SPY_DEVICE_NAME stands in for the name after an update. */
static cl_int describe(cl_device_id device, cl_device_info property, size_t room, void *value, size_t *needed)
{
    if (property != CL_DEVICE_NAME || !getenv("SPY_DEVICE_NAME"))
        return next->clGetDeviceInfo(device, property, room, value, needed);
    size_t length = snprintf(value, value ? room : 0, "%s", getenv("SPY_DEVICE_NAME"));
    if (needed)
        *needed = length + 1;
    return CL_SUCCESS;
}

/* With $SPY_ANY_EXEC_INFO, the driver seems to have every vendor's extensions. */
static cl_int accept_exec_info(cl_kernel kernel, cl_kernel_exec_info property, size_t size, const void *value)
{
    return CL_SUCCESS;
}

cl_int clGetLayerInfo(cl_uint property, size_t room, void *value, size_t *needed)
{
    if (property != 0x4240)
        return CL_INVALID_VALUE;
    if (value)
        *(cl_uint *)value = 100;
    if (needed)
        *needed = sizeof(cl_uint);
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *length, const cl_icd_dispatch **own)
{
    next = target;
    hooks.clEnqueueNDRangeKernel = getenv("SPY_TIMES") ? simulate : enqueue;
    hooks.clGetEventProfilingInfo = getenv("SPY_TIMES") ? tell_time : getenv("SPY_FIXED_TIMES") ? tell_fixed_time : NULL;
    hooks.clCreateCommandQueue = getenv("SPY_NO_PROFILING") ? refuse_profiling_flag : NULL;
    hooks.clCreateCommandQueueWithProperties = getenv("SPY_NO_PROFILING") ? refuse_profiling : NULL;
    hooks.clBuildProgram = count_build;
    hooks.clGetDeviceInfo = describe;
    hooks.clSetKernelExecInfo = getenv("SPY_ANY_EXEC_INFO") ? accept_exec_info : NULL;
    *length = sizeof hooks / sizeof(void *);
    *own = &hooks;
    return CL_SUCCESS;
}

cl_int clInitLayerWithProperties(cl_uint count, const cl_icd_dispatch *target, cl_uint *length,
                                 const cl_icd_dispatch **own, const void *properties)
{
    return clInitLayer(count, target, length, own);
}

cl_int clDeinitLayer(void) { return CL_SUCCESS; }
