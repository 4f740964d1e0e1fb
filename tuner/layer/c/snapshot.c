#include "snapshot.h"

#include <inttypes.h>

#include "binaries.h"
#include "json.h"
#include "memories.h"
#include "objects.h"
#include "support.h"

struct snapshot {
    const char *problem;
    /* `origin` has no data if the code is source, or if its source is not known. */
    struct blob code, origin;
    bool is_source;
    /* Pieces of JSON. */
    char *options, *offset, *arguments;
    size_t memory_count;
    struct memory memories[];
};

/* Unless the source stands alone, the binary is kept too: it serves wherever the origin falls short. */
static void copy_code(struct snapshot *snapshot, const struct launch *launch)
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
    struct binaries binaries = fetch_binaries(program->handle);
    for (size_t i = 0; i < binaries.count && !snapshot->code.data; i++)
        if (binaries.devices[i] == launch->device->handle && binaries.sizes[i])
            snapshot->code =
                (struct blob){copy_bytes(binaries.data[i], binaries.sizes[i]), binaries.sizes[i], ""};
    free_binaries(&binaries);
    if (!snapshot->code.data)
        snapshot->problem = SKIP_NO_BINARY;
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
        snapshot->problem = describe_memory(&snapshot->memories[snapshot->memory_count++], whole);
        for (size_t other = 0; other < index; other++)
            if (share_through_image(&snapshot->memories[other], &snapshot->memories[index]))
                snapshot->problem = SKIP_SHARED_IMAGE;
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
        snapshot->problem = SKIP_SAMPLER;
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
        snapshot->problem = SKIP_RELEASED_ARGUMENT;
    } else if (argument->kind == ARG_SAMPLER) {
        json_append(&snapshot->arguments, sampler_argument(snapshot, argument->value));
    } else {
        json_append(&snapshot->arguments, memory_argument(snapshot, argument->value));
    }
}

struct snapshot *start_snapshot(const struct launch *launch)
{
    const struct kernel *kernel = launch->kernel;
    struct snapshot *snapshot =
        allocate_zeroed(sizeof *snapshot + kernel->argument_count * sizeof(struct memory));
    snapshot->offset = json_size(launch->axes, launch->offset);
    copy_code(snapshot, launch);
    for (cl_uint i = 0; i < kernel->argument_count && !snapshot->problem; i++)
        add_argument(snapshot, &kernel->arguments[i]);
    for (size_t i = 0; i < snapshot->memory_count && !snapshot->problem; i++)
        snapshot->problem = start_reading(&snapshot->memories[i], launch);
    driver.clFlush(launch->queue);
    return snapshot;
}

bool snapshot_has_arrived(const struct snapshot *snapshot)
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

static char *code_as_json(const struct snapshot *snapshot)
{
    const struct blob *code = &snapshot->code;
    if (snapshot->is_source)
        return format("{\"kind\": \"source\", \"data\": \"%s\"}", code->name);
    SCOPED char *origin = snapshot->origin.data ? json_text(snapshot->origin.name) : NULL;
    return format("{\"kind\": \"binary\", \"data\": \"%s\", \"key\": \"%016" PRIx64 "\", \"origin\": %s}",
                  code->name, key_of_binary(code->data, code->size), origin ?: "null");
}

static const char *store(struct snapshot *snapshot, struct slot slot)
{
    SCOPED struct blob **blobs = allocate_zeroed((snapshot->memory_count + 2) * sizeof *blobs);
    SCOPED char *memories = NULL;
    size_t count = 0;
    blobs[count++] = name_blob(&snapshot->code);
    if (snapshot->origin.data)
        blobs[count++] = name_blob(&snapshot->origin);
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        blobs[count++] = name_blob(&snapshot->memories[i].contents);
        json_append(&memories, memory_as_json(&snapshot->memories[i]));
    }
    SCOPED char *code = code_as_json(snapshot);
    SCOPED char *fields =
        format("\"code\": %s, \"options\": %s, \"offset\": %s,\n \"arguments\": [%s],\n \"memories\": [%s]", code,
               snapshot->options, snapshot->offset, snapshot->arguments ?: "", memories ?: "");
    return fill_slot(slot, fields, blobs, count);
}

void finish_snapshot(struct snapshot *snapshot, struct slot slot)
{
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        cl_event read = snapshot->memories[i].read;
        if (read && driver.clWaitForEvents(1, &read) != CL_SUCCESS)
            snapshot->problem = SKIP_EARLIER_FAILURE;
        if (read)
            driver.clReleaseEvent(read);
    }
    const char *problem = snapshot->problem ? snapshot->problem : store(snapshot, slot);
    if (problem)
        give_up_slot(slot, problem);
    for (size_t i = 0; i < snapshot->memory_count; i++)
        free(snapshot->memories[i].contents.data);
    free(snapshot->code.data);
    free(snapshot->origin.data);
    free(snapshot->options);
    free(snapshot->offset);
    free(snapshot->arguments);
    free(snapshot);
}
