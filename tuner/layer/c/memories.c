#include "memories.h"

#include "json.h"
#include "objects.h"
#include "session.h"
#include "support.h"

static const size_t ORIGIN[3] = {0, 0, 0};

static cl_mem_object_type type_of(cl_mem handle)
{
    cl_mem_object_type type;
    return QUERY(clGetMemObjectInfo, handle, CL_MEM_TYPE, type) ? type : 0;
}

static cl_mem parent_of(cl_mem handle)
{
    cl_mem parent;
    return QUERY(clGetMemObjectInfo, handle, CL_MEM_ASSOCIATED_MEMOBJECT, parent) ? parent : NULL;
}

cl_mem enclosing_memory(cl_mem handle, size_t region[static 2])
{
    cl_mem parent = type_of(handle) == CL_MEM_OBJECT_BUFFER ? parent_of(handle) : NULL;
    /* Intel's runtime gives a buffer over SVM a parent of its own making, which answers no query. */
    bool is_part = parent && type_of(parent) && QUERY(clGetMemObjectInfo, handle, CL_MEM_OFFSET, region[0]) &&
                   QUERY(clGetMemObjectInfo, handle, CL_MEM_SIZE, region[1]);
    return is_part ? parent : handle;
}

bool share_through_image(const struct memory *one, const struct memory *other)
{
    return one->storage == other->storage && (one->image_axes || other->image_axes);
}

static bool describe_image(struct memory *memory, cl_mem_object_type type)
{
    static const struct {
        cl_mem_object_type type;
        cl_image_info sides[3];
    } shapes[] = {
        {CL_MEM_OBJECT_IMAGE1D, {CL_IMAGE_WIDTH}},
        {CL_MEM_OBJECT_IMAGE1D_BUFFER, {CL_IMAGE_WIDTH}},
        {CL_MEM_OBJECT_IMAGE1D_ARRAY, {CL_IMAGE_WIDTH, CL_IMAGE_ARRAY_SIZE}},
        {CL_MEM_OBJECT_IMAGE2D, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT}},
        {CL_MEM_OBJECT_IMAGE2D_ARRAY, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_ARRAY_SIZE}},
        {CL_MEM_OBJECT_IMAGE3D, {CL_IMAGE_WIDTH, CL_IMAGE_HEIGHT, CL_IMAGE_DEPTH}},
    };
    const cl_image_info *sides = NULL;
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++)
        if (shapes[i].type == type)
            sides = shapes[i].sides;
    if (!sides || !QUERY(clGetImageInfo, memory->handle, CL_IMAGE_FORMAT, memory->pixel) ||
        !QUERY(clGetImageInfo, memory->handle, CL_IMAGE_ELEMENT_SIZE, memory->contents.size))
        return false;
    for (cl_uint axis = 0; axis < 3 && sides[axis]; axis++) {
        if (!QUERY(clGetImageInfo, memory->handle, sides[axis], memory->extent[axis]))
            return false;
        memory->contents.size *= memory->extent[axis];
        memory->is_array = sides[axis] == CL_IMAGE_ARRAY_SIZE;
        memory->image_axes++;
    }
    memory->is_image_buffer = type == CL_MEM_OBJECT_IMAGE1D_BUFFER;
    return true;
}

const char *describe_memory(struct memory *memory, cl_mem handle)
{
    *memory = (struct memory){.handle = handle, .storage = handle, .extent = {1, 1, 1}};
    for (cl_mem parent; (parent = parent_of(memory->storage));)
        memory->storage = parent;
    if (object_kind(memory->storage) == PROTECTED_OBJECT)
        return SKIP_PROTECTED_MEMORY;
    cl_mem_object_type type = type_of(handle);
    bool known = type == CL_MEM_OBJECT_BUFFER
                     ? QUERY(clGetMemObjectInfo, handle, CL_MEM_SIZE, memory->contents.size)
                     : describe_image(memory, type);
    if (!known)
        return SKIP_OTHER_MEMORY;
    return memory->contents.size > session.capture_limit_bytes ? SKIP_OVER_LIMIT : NULL;
}

static cl_int read_directly(struct memory *memory, const struct launch *launch)
{
    if (memory->image_axes)
        return driver.clEnqueueReadImage(launch->queue, memory->handle, CL_FALSE, ORIGIN, memory->extent, 0,
                                         0, memory->contents.data, launch->wait_count, launch->wait_list,
                                         &memory->read);
    return driver.clEnqueueReadBuffer(launch->queue, memory->handle, CL_FALSE, 0, memory->contents.size,
                                      memory->contents.data, launch->wait_count, launch->wait_list,
                                      &memory->read);
}

/* A driver may let nothing but a kernel touch imported memory. */
static cl_int copy_by_kernel(const struct memory *memory, cl_mem copy, cl_context context,
                             const struct launch *launch, cl_event *copied)
{
    const char *source = "kernel void lwstune_copy(global const uchar *from, global uchar *to)"
                         "{ to[get_global_id(0)] = from[get_global_id(0)]; }";
    cl_int error;
    cl_program program = driver.clCreateProgramWithSource(context, 1, &source, NULL, &error);
    if (!program)
        return error;
    driver.clBuildProgram(program, 1, &launch->device->handle, "", NULL, NULL);
    cl_kernel kernel = driver.clCreateKernel(program, "lwstune_copy", &error);
    if (kernel) {
        driver.clSetKernelArg(kernel, 0, sizeof memory->handle, &memory->handle);
        driver.clSetKernelArg(kernel, 1, sizeof copy, &copy);
        error = driver.clEnqueueNDRangeKernel(launch->queue, kernel, 1, NULL, &memory->contents.size, NULL,
                                              launch->wait_count, launch->wait_list, copied);
        driver.clReleaseKernel(kernel);
    }
    driver.clReleaseProgram(program);
    return error;
}

/* The device can copy what the host may not read. */
static cl_int read_through_copy(struct memory *memory, const struct launch *launch)
{
    cl_context context;
    cl_int error = CL_INVALID_CONTEXT;
    cl_mem copy = NULL;
    if (QUERY(clGetCommandQueueInfo, launch->queue, CL_QUEUE_CONTEXT, context))
        copy = driver.clCreateBuffer(context, CL_MEM_READ_WRITE, memory->contents.size, NULL, &error);
    if (!copy)
        return error;
    cl_event copied;
    if (memory->image_axes)
        error = driver.clEnqueueCopyImageToBuffer(launch->queue, memory->handle, copy, ORIGIN, memory->extent,
                                                  0, launch->wait_count, launch->wait_list, &copied);
    else
        error = driver.clEnqueueCopyBuffer(launch->queue, memory->handle, copy, 0, 0, memory->contents.size,
                                           launch->wait_count, launch->wait_list, &copied);
    if (error == CL_INVALID_OPERATION && !memory->image_axes)
        error = copy_by_kernel(memory, copy, context, launch, &copied);
    if (error == CL_SUCCESS) {
        error = driver.clEnqueueReadBuffer(launch->queue, copy, CL_FALSE, 0, memory->contents.size,
                                           memory->contents.data, 1, &copied, &memory->read);
        driver.clReleaseEvent(copied);
    }
    driver.clReleaseMemObject(copy);
    return error;
}

const char *start_reading(struct memory *memory, const struct launch *launch)
{
    if (!(memory->contents.data = malloc(memory->contents.size)))
        return SKIP_HOST_MEMORY;
    cl_mem_flags flags;
    bool readable = QUERY(clGetMemObjectInfo, memory->handle, CL_MEM_FLAGS, flags) &&
                    !(flags & (CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_WRITE_ONLY));
    if ((readable && read_directly(memory, launch) == CL_SUCCESS) ||
        read_through_copy(memory, launch) == CL_SUCCESS)
        return NULL;
    memory->read = NULL;
    return SKIP_READ_REFUSED;
}

char *memory_as_json(const struct memory *memory)
{
    if (!memory->image_axes)
        return format("{\"type\": \"buffer\", \"data\": \"%s\"}", memory->contents.name);
    SCOPED char *extent = json_size(memory->image_axes, memory->extent);
    return format("{\"type\": \"%s\", \"data\": \"%s\", \"extent\": %s, \"is_array\": %s, "
                  "\"channel_order\": %u, \"channel_type\": %u}",
                  memory->is_image_buffer ? "image_buffer" : "image", memory->contents.name, extent,
                  memory->is_array ? "true" : "false", memory->pixel.image_channel_order,
                  memory->pixel.image_channel_data_type);
}
