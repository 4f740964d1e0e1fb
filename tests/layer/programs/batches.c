/* A layer that gives a real driver Mali's batch modifier.

   $BATCHES_CONTROLS  the capabilities to advertise
   $BATCHES_BEST      the value that halves a launch's time
   $BATCHES_REFUSED   if set, every value is refused
   $BATCHES_LOG       gets a line for each launch: kernel, first side of its size, modifier

   Kernels named `work` get made-up event times, so that a search's answer is known even on a busy machine.
   Those are less for groups 8 wide, and for a grid of under $BATCHES_WHOLE items, as some rewrites have. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTROLS = 0x41E4, MODIFIER = 0x41E6, ROOM = 1 << 16 };

static cl_icd_dispatch hooks;
static const cl_icd_dispatch *next;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static long setting(const char *name) { return atol(getenv(name) ?: "0"); }

/* A kernel's modifier, or an event's time. */
static long *value_of(const void *handle)
{
    static struct { const void *handle; long value; } slots[ROOM];
    size_t at = (size_t)handle / 16 % ROOM;
    pthread_mutex_lock(&lock);
    while (slots[at].handle && slots[at].handle != handle)
        at = (at + 1) % ROOM;
    slots[at].handle = handle;
    pthread_mutex_unlock(&lock);
    return &slots[at].value;
}

static cl_int describe(cl_device_id device, cl_device_info property, size_t room, void *value, size_t *needed)
{
    if (property != CONTROLS)
        return next->clGetDeviceInfo(device, property, room, value, needed);
    if (value && room < sizeof(cl_bitfield))
        return CL_INVALID_VALUE;
    if (value)
        *(cl_bitfield *)value = setting("BATCHES_CONTROLS");
    if (needed)
        *needed = sizeof(cl_bitfield);
    return CL_SUCCESS;
}

static cl_int set(cl_kernel kernel, cl_kernel_exec_info property, size_t size, const void *value)
{
    if (property != MODIFIER)
        return next->clSetKernelExecInfo(kernel, property, size, value);
    long controls = setting("BATCHES_CONTROLS");
    if (!(controls & 4) || getenv("BATCHES_REFUSED") || size != sizeof(cl_int) ||
        (!(controls & 2) && labs(*(const cl_int *)value) > 31))
        return CL_INVALID_VALUE;
    *value_of(kernel) = *(const cl_int *)value;
    return CL_SUCCESS;
}

static cl_kernel create(cl_program program, const char *name, cl_int *error)
{
    cl_kernel kernel = next->clCreateKernel(program, name, error);
    *value_of(kernel) = 0;
    return kernel;
}

static cl_kernel copy(cl_kernel original, cl_int *error)
{
    cl_kernel kernel = next->clCloneKernel(original, error);
    *value_of(kernel) = *value_of(original);
    return kernel;
}

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                      cl_event *event)
{
    cl_int error = next->clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, count, waits, event);
    if (error != CL_SUCCESS)
        return error;
    char name[256];
    next->clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    long modifier = *value_of(kernel), time_ns = strcmp(name, "work") ? 0 : local && *local == 8 ? 2800 : 4000;
    time_ns /= modifier && modifier == setting("BATCHES_BEST") ? 2 : 1;
    time_ns /= *global < (size_t)setting("BATCHES_WHOLE") ? 4 : 1;
    if (event)
        *value_of(*event) = time_ns;
    FILE *log = fopen(getenv("BATCHES_LOG"), "a");
    fprintf(log, "%s %zu %ld\n", name, local ? *local : 0, modifier);
    fclose(log);
    return error;
}

static cl_int stamp(cl_event event, cl_profiling_info property, size_t room, void *value, size_t *needed)
{
    long time_ns = property == CL_PROFILING_COMMAND_END && value ? *value_of(event) : 0;
    cl_int error =
        next->clGetEventProfilingInfo(event, time_ns ? CL_PROFILING_COMMAND_START : property, room, value, needed);
    if (error == CL_SUCCESS && time_ns)
        *(cl_ulong *)value += time_ns;
    return error;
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
    hooks.clGetDeviceInfo = describe;
    hooks.clSetKernelExecInfo = set;
    hooks.clCreateKernel = create;
    hooks.clCloneKernel = copy;
    hooks.clEnqueueNDRangeKernel = enqueue;
    hooks.clGetEventProfilingInfo = stamp;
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
