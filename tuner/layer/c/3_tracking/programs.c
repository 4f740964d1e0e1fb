#include "programs.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../2_origins/aliases.h"
#include "../2_origins/binaries.h"
#include "../2_origins/machine_code.h"
#include "../2_origins/pyopencl.h"
#include "../2_origins/source_search.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map programs;
/* That of the program that was freed while the lock was held. */
static struct release_callback pending;

static void unlock_after_freeing(void)
{
    struct release_callback callback = pending;
    pending = (struct release_callback){0};
    pthread_mutex_unlock(&lock);
    if (callback.function)
        callback.function(callback.data);
}

struct program *find_program(cl_program handle)
{
    pthread_mutex_lock(&lock);
    struct program *program = map_get(&programs, (uintptr_t)handle);
    pthread_mutex_unlock(&lock);
    return program;
}

cl_program built_handle(cl_program handle)
{
    struct program *program = session.reuses_builds ? find_program(handle) : NULL;
    return program && program->reused ? program->reused : handle;
}

static void free_builds(struct build *build)
{
    for (struct build *earlier; build; build = earlier) {
        earlier = build->earlier;
        free(build->devices);
        free(build->options);
        free(build->origin.json);
        free(build);
    }
}

/* Call with the lock held, and end with `unlock_after_freeing`. */
static void free_if_unused(struct program *program)
{
    if (program->references || program->kernels)
        return;
    if (map_get(&programs, (uintptr_t)program->handle) == program)
        map_set(&programs, (uintptr_t)program->handle, NULL);
    pending = program->on_release;
    if (program->reused)
        driver.clReleaseProgram(program->reused);
    free(program->source);
    free_builds(program->builds);
    free(program);
}

/* Call with the lock held. A record left under the handle is of a program whose release went unseen. */
static struct program *insert(struct program fields)
{
    fields.builds = allocate_zeroed(sizeof *fields.builds);
    struct program *program = copy_bytes(&fields, sizeof fields);
    struct program *previous = map_set(&programs, (uintptr_t)fields.handle, program);
    if (previous) {
        previous->references = 0;
        free_if_unused(previous);
    }
    return program;
}

static struct program *created(struct program fields)
{
    fields.references = 1;
    pthread_mutex_lock(&lock);
    struct program *program = insert(fields);
    unlock_after_freeing();
    return program;
}

static void add_key(struct build *build, program_key key)
{
    struct keys *keys = &build->keys;
    pthread_mutex_lock(&lock);
    bool wanted = key && keys->count < MAX_KEYS;
    for (size_t i = 0; i < keys->count; i++)
        wanted &= keys->all[i] != key;
    if (wanted)
        keys->all[keys->count++] = key;
    program_key identity = keys->all[0];
    pthread_mutex_unlock(&lock);
    if (!wanted)
        return;
    if (is_binary_key(key) && build->origin.key)
        remember_origin(key, &build->origin);
    if (session.capture_folder)
        store_program_key(identity, key);
}

static void set_origin(struct build *build, struct origin origin)
{
    build->origin = origin;
    build->allows_non_uniform = origin.allows_non_uniform;
    add_key(build, origin.key);
}

static struct build *find_build(const struct program *program, cl_device_id device)
{
    for (struct build *build = program->builds; build; build = build->earlier) {
        bool covers = !build->device_count;
        for (cl_uint i = 0; i < build->device_count; i++)
            covers |= build->devices[i] == device;
        if (covers)
            return build;
    }
    return NULL;
}

/* A sub-device is in no list. */
struct build *build_for(const struct program *program, cl_device_id device)
{
    return find_build(program, device) ?: program->builds;
}

struct program *attach_program(cl_program handle)
{
    pthread_mutex_lock(&lock);
    struct program *program = map_get(&programs, (uintptr_t)handle);
    /* One made from SPIR-V, or by an extension, is known by its binary alone. */
    if (!program)
        program = insert((struct program){.handle = handle});
    program->kernels++;
    pthread_mutex_unlock(&lock);
    /* A program that only reads its cache never asks for the binaries itself. */
    if (is_searching_for_sources())
        program_keys(program, NULL, true);
    return program;
}

void detach_program(struct program *program)
{
    pthread_mutex_lock(&lock);
    cl_program handle = program->handle;
    bool release = --program->kernels == 0 && program->release_deferred;
    program->release_deferred &= !release;
    free_if_unused(program);
    unlock_after_freeing();
    if (release)
        driver.clReleaseProgram(handle);
}

static void key_binary(struct build *build, const unsigned char *binary, size_t size)
{
    program_key key = key_of_binary(binary, size), code = key_of_machine_code(binary, size);
    add_key(build, key);
    /* By this, a binary is known even if it was built when the library was not there. */
    if (build->origin.key && code != key)
        remember_origin(code, &build->origin);
    log_built_binary(&build->origin, binary, size);
}

static void key_binaries(struct program *program, size_t count, const size_t *sizes,
                         const unsigned char *const *binaries)
{
    SCOPED cl_device_id *devices = allocate_zeroed(count * sizeof *devices);
    if (program->builds->device_count)
        query_program(program->handle, CL_PROGRAM_DEVICES, count * sizeof *devices, devices, NULL);
    for (size_t i = 0; i < count; i++) {
        struct build *build = find_build(program, devices[i]);
        if (build && binaries[i] && sizes[i])
            key_binary(build, binaries[i], sizes[i]);
    }
    pthread_mutex_lock(&lock);
    for (struct build *build = program->builds; build; build = build->earlier)
        build->binaries_keyed = true;
    pthread_mutex_unlock(&lock);
}

struct keys program_keys(struct program *program, cl_device_id device, bool with_binaries)
{
    pthread_mutex_lock(&lock);
    const struct build *build = build_for(program, device);
    struct keys keys = build->keys;
    bool complete = build->binaries_keyed || !with_binaries;
    pthread_mutex_unlock(&lock);
    if (complete)
        return keys;
    struct binaries binaries = fetch_binaries(built_handle(program->handle));
    key_binaries(program, binaries.count, binaries.sizes, (const unsigned char *const *)binaries.data);
    free_binaries(&binaries);
    return program_keys(program, device, false);
}

static bool leaves_devices_out(cl_program handle, cl_uint device_count)
{
    cl_uint all;
    return device_count && QUERY(clGetProgramInfo, handle, CL_PROGRAM_NUM_DEVICES, all) && device_count < all;
}

/* Call with the lock held. The devices that it leaves out keep the builds that they had. */
static void start_build(struct program *program, cl_uint device_count, const cl_device_id *devices)
{
    struct build build = {.device_count = device_count};
    if (device_count)
        build.devices = copy_bytes(devices, device_count * sizeof *devices);
    if (device_count && program->builds->options)
        build.earlier = program->builds;
    else
        free_builds(program->builds);
    program->builds = copy_bytes(&build, sizeof build);
}

void track_build(cl_program handle, cl_uint device_count, const cl_device_id *devices, const char *options,
                 size_t embedded_count, const struct embedded_header *embedded)
{
    struct program *program = find_program(handle);
    bool is_partial = program && program->source && devices && leaves_devices_out(handle, device_count);
    pthread_mutex_lock(&lock);
    bool refused = !program || program->kernels;
    if (!refused && !program->from_binary)
        start_build(program, is_partial ? device_count : 0, devices);
    pthread_mutex_unlock(&lock);
    if (refused)
        return;
    if (program->reused)
        driver.clReleaseProgram(program->reused);
    program->reused = NULL;
    struct build *build = program->builds;
    options = options ?: "";
    free(build->options);
    build->options = format("%s", options);
    if (program->source)
        set_origin(build, origin_of_source(program->source, options, embedded_count, embedded));
    /* A binary keeps what its source was built with, whatever options it is loaded with. */
    build->allows_non_uniform = build->origin.allows_non_uniform || options_allow_non_uniform(options);
}

/* A part that was compiled differently for the linked devices has no one origin. */
static struct origin origin_of_part(const struct program *part, cl_uint count, const cl_device_id *devices)
{
    const struct build *build = count && devices ? build_for(part, devices[0]) : part->builds;
    bool is_same = count || !build->earlier;
    for (cl_uint i = 1; i < count && devices; i++)
        is_same &= build_for(part, devices[i])->origin.key == build->origin.key;
    return is_same ? build->origin : (struct origin){0};
}

static struct origin origin_of_binary(const unsigned char *binary, size_t size)
{
    struct origin origin = recall_origin(key_of_binary(binary, size));
    return origin.key ? origin : recall_origin(key_of_machine_code(binary, size));
}

static struct origin origin_of_binaries(cl_uint count, const size_t *sizes, const unsigned char **binaries)
{
    struct origin origin = origin_in_pyopencl_cache();
    if (origin.key)
        return origin;
    origin = origin_of_binary(binaries[0], sizes[0]);
    for (cl_uint i = 1; i < count && origin.key; i++) {
        struct origin other = origin_of_binary(binaries[i], sizes[i]);
        free(other.json);
        if (other.key != origin.key) {
            free(origin.json);
            origin = (struct origin){0};
        }
    }
    return origin;
}

cl_program hook_clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings,
                                          const size_t *lengths, cl_int *error)
{
    cl_program handle = driver.clCreateProgramWithSource(context, count, strings, lengths, error);
    if (!handle)
        return NULL;
    char *source;
    size_t size;
    FILE *joined = checked(open_memstream(&source, &size));
    for (cl_uint i = 0; i < count; i++)
        fwrite(strings[i], 1, lengths && lengths[i] ? strnlen(strings[i], lengths[i]) : strlen(strings[i]),
               joined);
    fclose(joined);
    drop_random_suffix(checked(source));
    created((struct program){.handle = handle, .source = source});
    return handle;
}

cl_program hook_clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                          const size_t *sizes, const unsigned char **binaries,
                                          cl_int *statuses, cl_int *error)
{
    log_loading();
    cl_program handle =
        driver.clCreateProgramWithBinary(context, count, devices, sizes, binaries, statuses, error);
    if (handle) {
        struct program *program = created((struct program){.handle = handle, .from_binary = true});
        set_origin(program->builds, origin_of_binaries(count, sizes, binaries));
        key_binaries(program, count, sizes, binaries);
        if (!program->builds->origin.json)
            log_unknown_binary(program->builds->keys.all[0], binaries[0], sizes[0]);
    }
    return handle;
}

cl_int hook_clCompileProgram(cl_program handle, cl_uint count, const cl_device_id *devices,
                             const char *options, cl_uint header_count, const cl_program *headers,
                             const char **header_names, void (*notify)(cl_program, void *), void *data)
{
    size_t embedded_count = headers && header_names ? header_count : 0;
    SCOPED struct embedded_header *embedded = allocate_zeroed(embedded_count * sizeof *embedded);
    for (size_t i = 0; i < embedded_count; i++) {
        struct program *header = find_program(headers[i]);
        embedded[i] = (struct embedded_header){header_names[i] ?: "", header ? header->source : NULL};
    }
    track_build(handle, count, devices, options, embedded_count, embedded);
    return driver.clCompileProgram(handle, count, devices, options, header_count, headers, header_names,
                                   notify, data);
}

cl_program hook_clLinkProgram(cl_context context, cl_uint count, const cl_device_id *devices,
                              const char *options, cl_uint part_count, const cl_program *parts,
                              void (*notify)(cl_program, void *), void *data, cl_int *error)
{
    cl_program handle =
        driver.clLinkProgram(context, count, devices, options, part_count, parts, notify, data, error);
    if (!handle)
        return NULL;
    SCOPED struct origin *origins = allocate_zeroed(part_count * sizeof *origins);
    for (cl_uint i = 0; i < part_count; i++) {
        struct program *part = find_program(parts[i]);
        if (part)
            origins[i] = origin_of_part(part, count, devices);
    }
    struct program *program = created((struct program){.handle = handle});
    set_origin(program->builds, origin_of_link(options ?: "", part_count, origins));
    return handle;
}

/* The binaries that a program reads here are the ones that it will load from its cache next time. */
cl_int hook_clGetProgramInfo(cl_program handle, cl_program_info property, size_t size, void *value,
                             size_t *needed)
{
    bool is_of_source = property == CL_PROGRAM_SOURCE || property == CL_PROGRAM_REFERENCE_COUNT;
    cl_program asked = is_of_source ? handle : built_handle(handle);
    if (property != CL_PROGRAM_BINARIES && property != CL_PROGRAM_BINARY_SIZES)
        return driver.clGetProgramInfo(asked, property, size, value, needed);
    cl_int error = query_program(asked, property, size, value, needed);
    struct program *program;
    if (error == CL_SUCCESS && property == CL_PROGRAM_BINARIES && value && (program = find_program(handle))) {
        size_t count;
        SCOPED size_t *sizes = binary_sizes(asked, &count);
        key_binaries(program, count, sizes, value);
    }
    return error;
}

cl_int hook_clGetProgramBuildInfo(cl_program handle, cl_device_id device, cl_program_build_info property,
                                  size_t size, void *value, size_t *needed)
{
    return driver.clGetProgramBuildInfo(built_handle(handle), device, property, size, value, needed);
}

cl_int hook_clRetainProgram(cl_program handle)
{
    pthread_mutex_lock(&lock);
    struct program *program = map_get(&programs, (uintptr_t)handle);
    if (program)
        program->references++;
    pthread_mutex_unlock(&lock);
    return driver.clRetainProgram(handle);
}

/* The record goes first: once the driver has freed the handle, another thread may be given it. */
cl_int hook_clReleaseProgram(cl_program handle)
{
    pthread_mutex_lock(&lock);
    struct program *program = map_get(&programs, (uintptr_t)handle);
    /* Kernels keep their program alive, but Intel's runtime answers no query on it once it is released. */
    bool defer = program && program->kernels && !program->release_deferred;
    if (program) {
        program->release_deferred |= defer;
        program->references -= program->references > 0;
        free_if_unused(program);
    }
    unlock_after_freeing();
    return defer ? CL_SUCCESS : driver.clReleaseProgram(handle);
}
