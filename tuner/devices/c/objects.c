#include "objects.h"

#include <string.h>

/* Handles from here on name the memories of the paused launch. */
enum { MOST_HANDLES = 1 << 20 };

struct opened opened;
struct paused_launch paused_launch;

struct object {
    enum kind kind;
    void *handle;
};

static struct writer objects;

static struct object *slot(uint64_t handle)
{
    return handle < objects.size / sizeof(struct object) ? (struct object *)objects.data + handle : NULL;
}

static void let_go(struct object object)
{
    if (object.kind == PROGRAM)
        cl.clReleaseProgram(object.handle);
    else if (object.kind == KERNEL)
        cl.clReleaseKernel(object.handle);
    else if (object.kind == MEMORY)
        cl.clReleaseMemObject(object.handle);
    else if (object.kind == SAMPLER)
        cl.clReleaseSampler(object.handle);
}

void release(uint64_t handle)
{
    if (slot(handle)) {
        let_go(*slot(handle));
        slot(handle)->kind = NOTHING;
    }
}

void *object_at(uint64_t handle, enum kind kind)
{
    if (handle >= MOST_HANDLES && kind == MEMORY && paused_launch.memory)
        return paused_launch.memory(handle - MOST_HANDLES);
    return slot(handle) && slot(handle)->kind == kind ? slot(handle)->handle : NULL;
}

int keep(uint64_t handle, enum kind kind, void *made, cl_int status)
{
    struct object object = {made ? kind : NOTHING, made};
    if (status == CL_SUCCESS && (handle == 0 || handle >= MOST_HANDLES))
        status = CL_INVALID_VALUE;
    if (status != CL_SUCCESS) {
        let_go(object);
        return status;
    }
    while (!slot(handle))
        append(&objects, &(struct object){NOTHING, NULL}, sizeof object);
    release(handle);
    *slot(handle) = object;
    return CL_SUCCESS;
}

static cl_context own_context;

void close_device(void)
{
    for (uint64_t handle = 0; slot(handle); handle++)
        release(handle);
    if (opened.queue)
        cl.clReleaseCommandQueue(opened.queue);
    if (own_context)
        cl.clReleaseContext(own_context);
    own_context = NULL;
    opened = (struct opened){0};
}

int open_in_context(cl_context context, cl_device_id device)
{
    cl_int status;
    close_device();
    /* Mesa refuses to profile where the kernel's driver gives no timestamps. */
    cl_command_queue queue = cl.clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status)
                                 ?: cl.clCreateCommandQueue(context, device, 0, &status);
    opened = (struct opened){device, context, queue};
    return status;
}

int open_device(uint64_t place)
{
    cl_device_id device = device_at(place);
    cl_platform_id platform;
    if (!device || cl.clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL))
        return CL_INVALID_DEVICE;
    close_device();
    cl_int status;
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_context context = cl.clCreateContext(properties, 1, &device, NULL, NULL, &status);
    status = status ?: open_in_context(context, device);
    own_context = context;
    return status;
}
