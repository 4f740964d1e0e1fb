#include "snapshot.h"

#include <inttypes.h>

#include "../1_base/json.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../2_origins/binaries.h"
#include "../3_tracking/objects.h"

/* A buffer or an image, and the copy of its contents on the host. */
struct memory {
    cl_mem handle;
    /* The object that holds the bytes: another one, for an image made from a buffer. */
    cl_mem storage;
    /* Zeros for a buffer. */
    struct image_info image;
    struct blob contents;
    cl_event read;
};

static const size_t ORIGIN[3] = {0, 0, 0};

static cl_mem parent_of(cl_mem handle)
{
    cl_mem parent;
    return QUERY(clGetMemObjectInfo, handle, CL_MEM_ASSOCIATED_MEMOBJECT, parent) ? parent : NULL;
}

cl_mem enclosing_memory(cl_mem handle, size_t region[static 2])
{
    cl_mem parent = memory_type(handle) == CL_MEM_OBJECT_BUFFER ? parent_of(handle) : NULL;
    /* Intel's runtime gives a buffer over SVM a parent of its own making, which answers no query. */
    bool is_part = parent && memory_type(parent) && QUERY(clGetMemObjectInfo, handle, CL_MEM_OFFSET, region[0]) &&
                   QUERY(clGetMemObjectInfo, handle, CL_MEM_SIZE, region[1]);
    return is_part ? parent : handle;
}

/* A replay could not make two such objects share their bytes again. */
static bool share_through_image(const struct memory *one, const struct memory *other)
{
    return one->storage == other->storage && (one->image.axes || other->image.axes);
}

/* Returns why the memory cannot be captured, or NULL. */
static const char *describe_memory(struct memory *memory, cl_mem handle)
{
    *memory = (struct memory){.handle = handle, .storage = handle};
    for (cl_mem parent; (parent = parent_of(memory->storage));)
        memory->storage = parent;
    if (object_kind(memory->storage) == PROTECTED_OBJECT)
        return SKIP_PROTECTED_MEMORY;
    bool is_buffer = memory_type(handle) == CL_MEM_OBJECT_BUFFER;
    size_t size;
    if (is_buffer ? !QUERY(clGetMemObjectInfo, handle, CL_MEM_SIZE, size) : !get_image_info(handle, &memory->image))
        return SKIP_OTHER_MEMORY;
    memory->contents.size = is_buffer ? size : memory->image.size;
    name_blob(&memory->contents);
    return NULL;
}

static cl_int read_directly(struct memory *memory, const struct launch *launch)
{
    if (memory->image.axes)
        return driver.clEnqueueReadImage(launch->queue, memory->handle, CL_FALSE, ORIGIN, memory->image.extent, 0,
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
    if (memory->image.axes)
        error = driver.clEnqueueCopyImageToBuffer(launch->queue, memory->handle, copy, ORIGIN, memory->image.extent,
                                                  0, launch->wait_count, launch->wait_list, &copied);
    else
        error = driver.clEnqueueCopyBuffer(launch->queue, memory->handle, copy, 0, 0, memory->contents.size,
                                           launch->wait_count, launch->wait_list, &copied);
    if (error == CL_INVALID_OPERATION && !memory->image.axes)
        error = copy_by_kernel(memory, copy, context, launch, &copied);
    if (error == CL_SUCCESS) {
        error = driver.clEnqueueReadBuffer(launch->queue, copy, CL_FALSE, 0, memory->contents.size,
                                           memory->contents.data, 1, &copied, &memory->read);
        driver.clReleaseEvent(copied);
    }
    driver.clReleaseMemObject(copy);
    return error;
}

/* Returns why the memory cannot be read, or NULL. */
static const char *start_reading(struct memory *memory, const struct launch *launch)
{
    if (memory->contents.size > session.capture_limit_bytes)
        return SKIP_OVER_LIMIT;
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

static char *memory_as_json(const struct memory *memory)
{
    if (!memory->image.axes)
        return format("{\"type\": \"buffer\", \"data\": \"%s\"}", memory->contents.name);
    SCOPED char *extent = json_size(memory->image.axes, memory->image.extent);
    return format("{\"type\": \"%s\", \"data\": \"%s\", \"extent\": %s, \"is_array\": %s, "
                  "\"channel_order\": %u, \"channel_type\": %u}",
                  memory->image.is_image_buffer ? "image_buffer" : "image", memory->contents.name, extent,
                  memory->image.is_array ? "true" : "false", memory->image.format.image_channel_order,
                  memory->image.format.image_channel_data_type);
}

struct snapshot {
    const char *skip_reason;
    /* `origin` has no data if the code is source, or if its source is not known. */
    struct blob code, origin;
    bool is_source;
    /* Pieces of JSON. */
    char *options, *offset, *arguments;
    size_t memory_count;
    struct memory memories[];
};

/* Unless the source stands alone, the binary is kept too: it serves wherever the origin falls short. */
static void copy_code(struct snapshot *snapshot, const struct launch *launch, bool with_binary)
{
    const struct program *program = launch->kernel->program;
    const struct build *build = build_for(program, launch->device->handle);
    snapshot->options = json_text(build->options ?: "");
    snapshot->is_source = program->source && !build->origin.has_includes;
    if (snapshot->is_source) {
        snapshot->code = (struct blob){checked(strdup(program->source)), strlen(program->source), ""};
        return;
    }
    const char *origin = build->origin.json;
    if (origin)
        snapshot->origin = (struct blob){checked(strdup(origin)), strlen(origin), ""};
    if (!with_binary) {
        snapshot->code.data = allocate_zeroed(0);
        return;
    }
    struct binaries binaries = fetch_binaries(program->handle);
    for (size_t i = 0; i < binaries.count && !snapshot->code.data; i++)
        if (binaries.devices[i] == launch->device->handle && binaries.sizes[i])
            snapshot->code =
                (struct blob){copy_bytes(binaries.data[i], binaries.sizes[i]), binaries.sizes[i], ""};
    free_binaries(&binaries);
    if (!snapshot->code.data)
        snapshot->skip_reason = SKIP_NO_BINARY;
}

/* Arguments that are, or lie in, the same object share one memory. */
static char *memory_argument(struct snapshot *snapshot, cl_mem handle)
{
    size_t region[2];
    cl_mem whole = enclosing_memory(handle, region);
    size_t index = 0;
    while (index < snapshot->memory_count && snapshot->memories[index].handle != whole)
        index++;
    if (index == snapshot->memory_count) {
        snapshot->skip_reason = describe_memory(&snapshot->memories[snapshot->memory_count++], whole);
        for (size_t other = 0; other < index; other++)
            if (share_through_image(&snapshot->memories[other], &snapshot->memories[index]))
                snapshot->skip_reason = SKIP_SHARED_IMAGE;
    }
    SCOPED char *place = json_size(2, whole == handle ? NULL : region);
    return format("{\"type\": \"memory\", \"index\": %zu, \"region\": %s}", index, place);
}

static char *sampler_argument(struct snapshot *snapshot, cl_sampler sampler)
{
    cl_uint normalized = 0, addressing = 0, filter = 0;
    if (!QUERY(clGetSamplerInfo, sampler, CL_SAMPLER_NORMALIZED_COORDS, normalized) ||
        !QUERY(clGetSamplerInfo, sampler, CL_SAMPLER_ADDRESSING_MODE, addressing) ||
        !QUERY(clGetSamplerInfo, sampler, CL_SAMPLER_FILTER_MODE, filter))
        snapshot->skip_reason = SKIP_SAMPLER;
    return format("{\"type\": \"sampler\", \"normalized\": %s, \"addressing_mode\": %u, \"filter_mode\": %u}",
                  normalized ? "true" : "false", addressing, filter);
}

static void add_argument(struct snapshot *snapshot, const struct argument *argument)
{
    if (argument->kind == ARG_LOCAL) {
        json_append(&snapshot->arguments, format("{\"type\": \"%s\", \"size\": %zu}",
                                                 argument->is_null_buffer ? "null" : "local", argument->size));
    } else if (argument->kind == ARG_SCALAR) {
        SCOPED char *digits = json_hex(argument->value, argument->size);
        json_append(&snapshot->arguments, format("{\"type\": \"scalar\", \"hex\": %s}", digits));
    } else if (argument->kind != ARG_FOREIGN_MEMORY && object_kind(argument->value) == NO_OBJECT) {
        snapshot->skip_reason = SKIP_RELEASED_ARGUMENT;
    } else if (argument->kind == ARG_SAMPLER) {
        json_append(&snapshot->arguments, sampler_argument(snapshot, argument->value));
    } else {
        json_append(&snapshot->arguments, memory_argument(snapshot, argument->value));
    }
}

struct snapshot *outline_launch(const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    struct snapshot *snapshot =
        allocate_zeroed(sizeof *snapshot + kernel->argument_count * sizeof(struct memory));
    snapshot->offset = json_size(launch->work_dim, launch->global_offset);
    snapshot->skip_reason = why_skipped(launch);
    for (cl_uint i = 0; i < kernel->argument_count && !snapshot->skip_reason; i++)
        add_argument(snapshot, &kernel->arguments[i]);
    return snapshot;
}

struct snapshot *start_snapshot(const struct launch *launch, bool with_data)
{
    struct snapshot *snapshot = outline_launch(launch);
    copy_code(snapshot, launch, true);
    for (size_t i = 0; with_data && i < snapshot->memory_count && !snapshot->skip_reason; i++)
        snapshot->skip_reason = start_reading(&snapshot->memories[i], launch);
    driver.clFlush(launch->queue);
    return snapshot;
}

bool is_snapshot_complete(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        cl_event read = snapshot->memories[i].read;
        cl_int status;
        if (read && QUERY(clGetEventInfo, read, CL_EVENT_COMMAND_EXECUTION_STATUS, status) &&
            status > CL_COMPLETE)
            return false;
    }
    return true;
}

static char *code_as_json(struct snapshot *snapshot)
{
    const struct blob *code = name_blob(&snapshot->code);
    if (snapshot->is_source)
        return format("\"code\": {\"kind\": \"source\", \"data\": \"%s\"}, \"options\": %s", code->name, snapshot->options);
    SCOPED char *origin = snapshot->origin.data ? json_text(name_blob(&snapshot->origin)->name) : NULL;
    return format("\"code\": {\"kind\": \"binary\", \"data\": \"%s\", \"key\": \"%016" PRIx64
                  "\", \"origin\": %s}, \"options\": %s",
                  code->name, key_of_binary(code->data, code->size), origin ?: "null", snapshot->options);
}

char *describe_code(struct snapshot *snapshot, const struct launch *launch, struct blob *blobs[static 2])
{
    /* PoCL compiles every kernel of a program to give its binary. Only a linked one cannot be built without. */
    const struct origin *origin = &build_for(launch->kernel->program, launch->device->handle)->origin;
    if (!snapshot->code.data)
        copy_code(snapshot, launch, origin->json && strstr(origin->json, "{\"type\": \"linked\"") == origin->json);
    blobs[0] = &snapshot->code;
    blobs[1] = &snapshot->origin;
    return code_as_json(snapshot);
}

char *describe_inputs(const struct snapshot *snapshot)
{
    if (snapshot->skip_reason)
        return format("\"skipped\": \"%s\", \"offset\": null, \"arguments\": [], \"memories\": []", snapshot->skip_reason);
    SCOPED char *memories = NULL;
    for (size_t i = 0; i < snapshot->memory_count; i++)
        json_append(&memories, memory_as_json(&snapshot->memories[i]));
    return format("\"offset\": %s,\n \"arguments\": [%s],\n \"memories\": [%s]", snapshot->offset,
                  snapshot->arguments ?: "", memories ?: "");
}

static const char *store(struct snapshot *snapshot, struct slot slot)
{
    SCOPED struct blob **blobs = allocate_zeroed((snapshot->memory_count + 2) * sizeof *blobs);
    size_t count = 0;
    blobs[count++] = &snapshot->code;
    if (snapshot->origin.data)
        blobs[count++] = &snapshot->origin;
    for (size_t i = 0; i < snapshot->memory_count; i++)
        if (snapshot->memories[i].contents.data)
            blobs[count++] = name_blob(&snapshot->memories[i].contents);
    SCOPED char *code = code_as_json(snapshot), *inputs = describe_inputs(snapshot),
                *fields = format("%s, %s", code, inputs);
    return fill_slot(slot, fields, blobs, count);
}

void finish_snapshot(struct snapshot *snapshot, struct slot slot)
{
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        cl_event read = snapshot->memories[i].read;
        if (read && driver.clWaitForEvents(1, &read) != CL_SUCCESS)
            snapshot->skip_reason = SKIP_EARLIER_FAILURE;
        if (read)
            driver.clReleaseEvent(read);
    }
    const char *skip_reason = snapshot->skip_reason ? snapshot->skip_reason : store(snapshot, slot);
    if (skip_reason)
        abandon_slot(slot, skip_reason);
    free_snapshot(snapshot);
}

void free_snapshot(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->memory_count; i++)
        free(snapshot->memories[i].contents.data);
    free(snapshot->code.data);
    free(snapshot->origin.data);
    free(snapshot->options);
    free(snapshot->offset);
    free(snapshot->arguments);
    free(snapshot);
}
