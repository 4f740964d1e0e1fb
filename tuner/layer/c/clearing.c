#include "clearing.h"

#include <pthread.h>

#include "memories.h"
#include "profile.h"
#include "session.h"

/* A larger object may be only reserved, and filling it could exhaust the memory. */
enum { MOST_CLEARED_BYTES = 256 << 20, MOST_DEVICES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A queue is slow to make, so that of the latest context is kept. Call it with the lock held. */
static cl_command_queue queue_in(cl_context context)
{
    static cl_context latest;
    static cl_command_queue queue;
    if (queue && context == latest)
        return queue;
    if (queue)
        driver.clReleaseCommandQueue(queue);
    cl_device_id devices[MOST_DEVICES];
    /* A loader would call past the end of an older driver's table. */
    bool can_fill = QUERY(clGetContextInfo, context, CL_CONTEXT_DEVICES, devices) &&
                    strncmp(known_device(devices[0])->version, "OpenCL 1.2", strlen("OpenCL 1.2")) >= 0;
    latest = context;
    return queue = can_fill ? driver.clCreateCommandQueue(context, devices[0], 0, NULL) : NULL;
}

static bool is_image(cl_mem memory, size_t extent[static 3])
{
    struct memory described;
    describe_memory(&described, memory);
    memcpy(extent, described.extent, sizeof described.extent);
    return described.image_axes;
}

/* `memory` or else `svm`. */
static void clear(cl_context context, cl_mem memory, void *svm, size_t size)
{
    static const cl_uint zeros[4];
    if (size > MOST_CLEARED_BYTES || !driver.clGetContextInfo || !driver.clEnqueueFillBuffer)
        return;
    pthread_mutex_lock(&lock);
    uint64_t began_ns = now_ns();
    cl_command_queue queue = queue_in(context);
    size_t pattern_bytes = size % sizeof zeros ? 1 : sizeof zeros;
    size_t extent[3];
    if (queue && svm)
        driver.clEnqueueSVMMemFill(queue, svm, zeros, pattern_bytes, size, 0, NULL, NULL);
    else if (queue && is_image(memory, extent))
        driver.clEnqueueFillImage(queue, memory, zeros, (size_t[3]){0}, extent, 0, NULL, NULL);
    else if (queue)
        driver.clEnqueueFillBuffer(queue, memory, zeros, pattern_bytes, 0, size, 0, NULL, NULL);
    if (queue)
        driver.clFinish(queue);
    session.counters->digest_ns += now_ns() - began_ns;
    pthread_mutex_unlock(&lock);
}

void clear_new_memory(cl_mem memory)
{
    cl_mem_flags flags;
    cl_mem parent = NULL;
    cl_context context;
    size_t size;
    if (session.digest_path && QUERY(clGetMemObjectInfo, memory, CL_MEM_FLAGS, flags) &&
        !(flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT, parent) && !parent &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_CONTEXT, context) &&
        QUERY(clGetMemObjectInfo, memory, CL_MEM_SIZE, size))
        clear(context, memory, NULL, size);
}

void clear_new_svm(cl_context context, void *data, size_t size) { clear(context, NULL, data, size); }
