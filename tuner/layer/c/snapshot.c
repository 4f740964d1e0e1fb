#include "snapshot.h"

#include "binaries.h"
#include "json.h"
#include "memories.h"
#include "objects.h"
#include "support.h"

struct snapshot {
    const char *problem;
    struct blob code;
    bool is_source;
    /* Pieces of JSON. */
    char *options, *offset, *arguments;
    size_t memory_count;
    struct memory memories[];
};

/* Source that needs other files or a link step is kept as the binary, which needs neither. */
static void copy_code(struct snapshot *snapshot, const struct launch *launch)
{
    const struct program *program = launch->kernel->program;
    snapshot->options = json_text(program->options ? program->options : "");
    snapshot->is_source = program->source && !program->has_headers;
    if (snapshot->is_source) {
        snapshot->code = (struct blob){checked(strdup(program->source)), strlen(program->source), ""};
        return;
    }
    struct binaries binaries = fetch_binaries(program->handle);
    for (size_t i = 0; i < binaries.count && !snapshot->code.data; i++)
        if (binaries.devices[i] == launch->device->handle && binaries.sizes[i])
            snapshot->code =
                (struct blob){copy_bytes(binaries.data[i], binaries.sizes[i]), binaries.sizes[i], ""};
    free_binaries(&binaries);
    if (!snapshot->code.data)
        snapshot->problem = "the driver gives no binary of its program";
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
            if (snapshot->memories[other].storage == snapshot->memories[index].storage)
                snapshot->problem = "an image shares its memory with another argument";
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
        snapshot->problem = "the driver does not describe its sampler";
    return format("{\"type\": \"sampler\", \"normalized\": %s, \"addressing_mode\": %u, \"filter_mode\": %u}",
                  normalized ? "true" : "false", addressing, filter);
}

static void add_argument(struct snapshot *snapshot, const struct argument *argument)
{
    if (argument->kind == ARG_LOCAL) {
        json_append(&snapshot->arguments, format("{\"type\": \"local\", \"size\": %zu}", argument->size));
    } else if (argument->kind == ARG_SCALAR) {
        SCOPED char *digits = json_hex(argument->value, argument->size);
        json_append(&snapshot->arguments, format("{\"type\": \"scalar\", \"hex\": %s}", digits));
    } else if (argument->kind != ARG_FOREIGN_MEMORY && object_kind(argument->value) == NO_OBJECT) {
        snapshot->problem = "the program released an argument before the launch";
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

static const char *store(struct snapshot *snapshot, struct slot slot)
{
    SCOPED struct blob **blobs = allocate_zeroed((snapshot->memory_count + 1) * sizeof *blobs);
    SCOPED char *memories = NULL;
    blobs[0] = name_blob(&snapshot->code);
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        blobs[i + 1] = name_blob(&snapshot->memories[i].contents);
        json_append(&memories, memory_as_json(&snapshot->memories[i]));
    }
    SCOPED char *fields =
        format("\"code\": {\"kind\": \"%s\", \"data\": \"%s\"}, \"options\": %s, \"offset\": %s,\n"
               " \"arguments\": [%s],\n \"memories\": [%s]",
               snapshot->is_source ? "source" : "binary", snapshot->code.name, snapshot->options,
               snapshot->offset, snapshot->arguments ? snapshot->arguments : "", memories ? memories : "");
    return fill_slot(slot, fields, blobs, snapshot->memory_count + 1);
}

void finish_snapshot(struct snapshot *snapshot, struct slot slot)
{
    for (size_t i = 0; i < snapshot->memory_count; i++) {
        cl_event read = snapshot->memories[i].read;
        if (read && driver.clWaitForEvents(1, &read) != CL_SUCCESS)
            snapshot->problem = "a command before it failed";
        if (read)
            driver.clReleaseEvent(read);
    }
    const char *problem = snapshot->problem ? snapshot->problem : store(snapshot, slot);
    if (problem)
        give_up_slot(slot, problem);
    for (size_t i = 0; i < snapshot->memory_count; i++)
        free(snapshot->memories[i].contents.data);
    free(snapshot->code.data);
    free(snapshot->options);
    free(snapshot->offset);
    free(snapshot->arguments);
    free(snapshot);
}
