/* The messages of the device interface, but for batches. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "objects.h"

enum { FENCE_BYTES = 64 << 20, FILE_PIECE_BYTES = 4 << 20 };

/* Appends what a query with the usual last three parameters answers, without its final zero. */
#define APPEND_TEXT(out, query, ...)                                                     \
    do {                                                                                 \
        size_t size = 0;                                                                 \
        char *text = cl.query(__VA_ARGS__, 0, NULL, &size) ? NULL : calloc(size + 1, 1); \
        if (text && cl.query(__VA_ARGS__, size, text, NULL) == CL_SUCCESS)               \
            append(out, text, strlen(text));                                             \
        free(text);                                                                      \
    } while (0)

static int build(struct reader *in, struct reply *reply)
{
    uint64_t handle = read_integer(in);
    struct bytes code = read_bytes(in);
    bool is_binary = read_flag(in);
    char *options = read_text(in);
    /* A copy is aligned, and ends in the zero that an empty source needs. */
    char *copy = calloc(code.size + 1, 1);
    cl_int status = copy ? CL_INVALID_VALUE : CL_OUT_OF_HOST_MEMORY;
    cl_program program = NULL;
    if (copy && !in->is_bad) {
        memcpy(copy, code.data, code.size);
        program = is_binary ? cl.clCreateProgramWithBinary(opened.context, 1, &opened.device, &code.size,
                                                           (const unsigned char **)&copy, NULL, &status)
                            : cl.clCreateProgramWithSource(opened.context, 1, (const char **)&copy, &code.size, &status);
    }
    if (status == CL_SUCCESS && (status = cl.clBuildProgram(program, 1, &opened.device, options, NULL, NULL)))
        APPEND_TEXT(&reply->data, clGetProgramBuildInfo, program, opened.device, CL_PROGRAM_BUILD_LOG);
    free(copy);
    free(options);
    return keep(handle, PROGRAM, program, status);
}

static int read_binary(struct reader *in, struct reply *reply)
{
    cl_program program = object_at(read_integer(in), PROGRAM);
    size_t size;
    cl_int status = program ? cl.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL)
                            : CL_INVALID_PROGRAM;
    if (status != CL_SUCCESS)
        return status;
    void *binary = extend(&reply->data, size);
    return binary ? cl.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL)
                  : CL_OUT_OF_HOST_MEMORY;
}

static int describe_kernel(cl_kernel kernel, struct reply *reply)
{
    static const cl_kernel_work_group_info queries[] = {
        CL_KERNEL_WORK_GROUP_SIZE, CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_KERNEL_LOCAL_MEM_SIZE};
    cl_uint argument_count = 0;
    size_t required[3] = {0};
    cl_int status = cl.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof argument_count, &argument_count, NULL);
    add_number(reply, argument_count);
    for (int i = 0; i < 3; i++) {
        uint64_t number = 0;
        status = status ?: cl.clGetKernelWorkGroupInfo(kernel, opened.device, queries[i], sizeof number, &number, NULL);
        add_number(reply, number);
    }
    status = status ?: cl.clGetKernelWorkGroupInfo(kernel, opened.device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                                                   sizeof required, required, NULL);
    for (int axis = 0; axis < 3; axis++)
        add_number(reply, required[axis]);
    return status;
}

static int make_kernel(struct reader *in, struct reply *reply)
{
    uint64_t handle = read_integer(in);
    cl_program program = object_at(read_integer(in), PROGRAM);
    char *name = read_text(in);
    cl_int status = CL_INVALID_PROGRAM;
    cl_kernel kernel = program ? cl.clCreateKernel(program, name, &status) : NULL;
    free(name);
    if (program && status != CL_SUCCESS)
        APPEND_TEXT(&reply->data, clGetProgramInfo, program, CL_PROGRAM_KERNEL_NAMES);
    return keep(handle, KERNEL, kernel, status ?: describe_kernel(kernel, reply));
}

static int make_buffer(struct reader *in)
{
    uint64_t handle = read_integer(in);
    cl_int status;
    cl_mem buffer = cl.clCreateBuffer(opened.context, CL_MEM_READ_WRITE, read_size(in), NULL, &status);
    return keep(handle, MEMORY, buffer, status);
}

static void unmap(cl_mem buffer, void *mapping)
{
    (void)buffer;
    munmap((void *)((struct bytes *)mapping)->data, ((struct bytes *)mapping)->size);
    free(mapping);
}

static int make_fenced_buffer(struct reader *in, struct reply *reply)
{
    uint64_t handle = read_integer(in);
    size_t size = read_size(in), page = sysconf(_SC_PAGESIZE), pages = (size + page - 1) / page * page;
    bool at_end = read_flag(in), is_closed = read_flag(in);
    int open_access = PROT_READ | PROT_WRITE;
    char *first = size > SIZE_MAX / 2 ? MAP_FAILED
                                      : mmap(NULL, pages + 2 * FENCE_BYTES, is_closed ? PROT_NONE : open_access,
                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct bytes *mapping = first == MAP_FAILED ? NULL : malloc(sizeof *mapping);
    if (!mapping)
        return CL_OUT_OF_HOST_MEMORY;
    *mapping = (struct bytes){first, pages + 2 * FENCE_BYTES};
    char *memory = first + FENCE_BYTES + (at_end ? pages - size : 0);
    cl_int status = CL_OUT_OF_HOST_MEMORY;
    cl_mem buffer = NULL;
    if (mprotect(first + FENCE_BYTES, pages, open_access) == 0)
        buffer = cl.clCreateBuffer(opened.context, CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, size, memory, &status);
    if (buffer)
        cl.clSetMemObjectDestructorCallback(buffer, unmap, mapping);
    else
        unmap(NULL, mapping);
    add_number(reply, (uintptr_t)memory);
    return keep(handle, MEMORY, buffer, status);
}

static int make_sub_buffer(struct reader *in)
{
    uint64_t handle = read_integer(in);
    cl_mem parent = object_at(read_integer(in), MEMORY);
    cl_buffer_region region = {.origin = read_size(in)};
    region.size = read_size(in);
    cl_int status = CL_INVALID_MEM_OBJECT;
    cl_mem part = parent ? cl.clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status) : NULL;
    return keep(handle, MEMORY, part, status);
}

/* A loader has every function, whatever its driver has. */
static bool is_opencl_1_1(void)
{
    char version[256] = "";
    cl.clGetDeviceInfo(opened.device, CL_DEVICE_VERSION, sizeof version - 1, version, NULL);
    return !cl.clCreateImage || strncmp(version, "OpenCL 1.1", 10) == 0;
}

static int make_image(struct reader *in)
{
    uint64_t handle = read_integer(in), flags = read_integer(in);
    cl_image_format format = {.image_channel_order = read_integer(in)};
    format.image_channel_data_type = read_integer(in);
    cl_image_desc shape = {.image_type = read_integer(in)};
    read_array(in);
    size_t width = shape.image_width = read_size(in), height = shape.image_height = read_size(in);
    shape.image_depth = read_size(in);
    shape.image_array_size = read_size(in);
    uint64_t buffer = read_integer(in);
    if (buffer && !(shape.buffer = object_at(buffer, MEMORY)))
        return CL_INVALID_MEM_OBJECT;
    cl_int status = CL_INVALID_IMAGE_DESCRIPTOR;
    cl_mem image = NULL;
    if (!is_opencl_1_1())
        image = cl.clCreateImage(opened.context, flags, &format, &shape, NULL, &status);
    else if (shape.image_type == CL_MEM_OBJECT_IMAGE2D && !buffer)
        image = cl.clCreateImage2D(opened.context, flags, &format, width, height, 0, NULL, &status);
    else if (shape.image_type == CL_MEM_OBJECT_IMAGE3D)
        image = cl.clCreateImage3D(opened.context, flags, &format, width, height, shape.image_depth, 0, 0, NULL, &status);
    return keep(handle, MEMORY, image, status);
}

static int make_sampler(struct reader *in)
{
    uint64_t handle = read_integer(in);
    bool is_normalized = read_flag(in);
    cl_uint addressing = read_integer(in), filter = read_integer(in);
    cl_int status;
    cl_sampler sampler = cl.clCreateSampler(opened.context, is_normalized, addressing, filter, &status);
    return keep(handle, SAMPLER, sampler, status);
}

static int write_to(cl_mem buffer, size_t offset, struct bytes data)
{
    return buffer ? cl.clEnqueueWriteBuffer(opened.queue, buffer, CL_TRUE, offset, data.size, data.data, 0, NULL, NULL)
                  : CL_INVALID_MEM_OBJECT;
}

static int write_buffer(struct reader *in)
{
    cl_mem buffer = object_at(read_integer(in), MEMORY);
    size_t offset = read_size(in);
    return write_to(buffer, offset, read_bytes(in));
}

static int load_file(struct reader *in)
{
    cl_mem buffer = object_at(read_integer(in), MEMORY);
    char *path = read_text(in), *piece = malloc(FILE_PIECE_BYTES);
    int file = open(path, O_RDONLY), status = !piece ? CL_OUT_OF_HOST_MEMORY : file < 0 ? CL_INVALID_VALUE : 0;
    ssize_t size;
    for (size_t offset = 0; !status && (size = read(file, piece, FILE_PIECE_BYTES)); offset += size)
        status = size < 0 ? CL_INVALID_VALUE : write_to(buffer, offset, (struct bytes){piece, size});
    close(file);
    free(piece);
    free(path);
    return status;
}

static int read_buffer(struct reader *in, struct reply *reply)
{
    cl_mem buffer = object_at(read_integer(in), MEMORY);
    size_t offset = read_size(in), size = read_size(in);
    if (!buffer)
        return CL_INVALID_MEM_OBJECT;
    void *data = size < MAX_FRAME_BYTES - 64 ? extend(&reply->data, size) : NULL;
    cl_int status = data ? cl.clEnqueueReadBuffer(opened.queue, buffer, CL_TRUE, offset, size, data, 0, NULL, NULL)
                         : CL_OUT_OF_HOST_MEMORY;
    reply->data.size = status ? 0 : size;
    return status;
}

static int release_all(struct reader *in)
{
    for (size_t left = read_array(in); left && !in->is_bad; left--)
        release(read_integer(in));
    return CL_SUCCESS;
}

static int answer(struct reader *in, struct reply *reply)
{
    uint64_t tag = read_tag(in);
    if (tag > 2 && tag <= 15 && !opened.queue)
        return CL_INVALID_CONTEXT;
    switch (tag) {
    case 1: return describe_devices(reply);
    case 2: return open_device(read_integer(in));
    case 3: return build(in, reply);
    case 4: return make_kernel(in, reply);
    case 5: return make_buffer(in);
    case 6: return make_sub_buffer(in);
    case 7: return make_image(in);
    case 8: return make_sampler(in);
    case 9: return write_buffer(in);
    case 10: return read_buffer(in, reply);
    case 11: return release_all(in);
    case 12: return run_batch(in, reply);
    case 13: return read_binary(in, reply);
    case 14: return make_fenced_buffer(in, reply);
    case 15: return load_file(in);
    default: return CL_INVALID_VALUE;
    }
}

int answer_for_device(struct reader *in, struct reply *reply)
{
    int status = answer(in, reply);
    return in->is_bad ? CL_INVALID_VALUE : status;
}
