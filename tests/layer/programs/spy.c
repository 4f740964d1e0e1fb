/* A layer between ours and the driver. It appends each launch that the driver accepts to $SPY_LOG. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdio.h>
#include <stdlib.h>

static cl_icd_dispatch hooks;
static const cl_icd_dispatch *next;

static cl_int enqueue(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                      const size_t *global, const size_t *local, cl_uint count, const cl_event *waits,
                      cl_event *event)
{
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
    if (property != CL_DEVICE_NAME || !value || !getenv("SPY_DEVICE_NAME"))
        return next->clGetDeviceInfo(device, property, room, value, needed);
    snprintf(value, room, "%s", getenv("SPY_DEVICE_NAME"));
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
    hooks.clEnqueueNDRangeKernel = enqueue;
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
