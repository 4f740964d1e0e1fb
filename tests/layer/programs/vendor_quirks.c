/* A layer that gives a CPU driver what only others have: Qualcomm's recordable queues and its descriptors of
   external memory, and NVIDIA's habit of reporting a limit below what a kernel can run. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>

enum { RECORDABLE = 1 << 30, EXT_HOST_PTR = 1 << 29, REPORTED_LIMIT = 256 };

static const cl_icd_dispatch *next;
static cl_command_queue recordable;

static cl_command_queue make_queue(cl_context context, cl_device_id device, cl_bitfield flags, cl_int *error)
{
    cl_command_queue queue = next->clCreateCommandQueue(context, device, flags & ~RECORDABLE, error);
    return flags & RECORDABLE ? recordable = queue : queue;
}

static cl_command_queue make_queue_from_list(cl_context context, cl_device_id device,
                                             const cl_queue_properties *list, cl_int *error)
{
    return make_queue(context, device, list && list[0] == CL_QUEUE_PROPERTIES ? list[1] : 0, error);
}

static cl_int describe_queue(cl_command_queue queue, cl_uint property, size_t room, void *value, size_t *needed)
{
    cl_int error = next->clGetCommandQueueInfo(queue, property, room, value, needed);
    if (queue == recordable && property == CL_QUEUE_PROPERTIES && value)
        *(cl_bitfield *)value |= RECORDABLE;
    return error;
}

/* A recording is replayed at once here, and takes no other command. */
static cl_int read_buffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t offset, size_t size, void *to,
                          cl_uint count, const cl_event *events, cl_event *event)
{
    if (queue == recordable)
        return CL_INVALID_OPERATION;
    return next->clEnqueueReadBuffer(queue, buffer, blocks, offset, size, to, count, events, event);
}

/* Every descriptor stands for the same memory. */
static cl_mem make_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error)
{
    static _Alignas(4096) char external[4096];
    return next->clCreateBuffer(context, flags & ~EXT_HOST_PTR, size, flags & EXT_HOST_PTR ? external : host, error);
}

static cl_int describe_kernel(cl_kernel kernel, cl_device_id device, cl_uint property, size_t room, void *value,
                              size_t *needed)
{
    cl_int error = next->clGetKernelWorkGroupInfo(kernel, device, property, room, value, needed);
    if (property == CL_KERNEL_WORK_GROUP_SIZE && value)
        *(size_t *)value = REPORTED_LIMIT;
    return error;
}

cl_int clGetLayerInfo(cl_uint property, size_t room, void *value, size_t *needed)
{
    if (property != 0x4240)
        return CL_INVALID_VALUE;
    if (value)
        *(cl_uint *)value = 100;
    return CL_SUCCESS;
}

cl_int clInitLayer(cl_uint count, const cl_icd_dispatch *target, cl_uint *length, const cl_icd_dispatch **own)
{
    static const cl_icd_dispatch hooks = {
        .clCreateCommandQueue = make_queue,
        .clCreateCommandQueueWithProperties = make_queue_from_list,
        .clGetCommandQueueInfo = describe_queue,
        .clEnqueueReadBuffer = read_buffer,
        .clCreateBuffer = make_buffer,
        .clGetKernelWorkGroupInfo = describe_kernel,
    };
    next = target;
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
