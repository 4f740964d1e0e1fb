#include "substitutes.h"

#include <inttypes.h>
#include <pthread.h>

#include "../1_base/access.h"
#include "../1_base/map.h"
#include "../1_base/session.h"
#include "../1_base/support.h"
#include "../2_origins/binaries.h"

static cl_program built(cl_program program, cl_device_id device, const char *options)
{
    if (!program || driver.clBuildProgram(program, 1, &device, options, NULL, NULL) == CL_SUCCESS)
        return program;
    driver.clReleaseProgram(program);
    return NULL;
}

static uint64_t binary_key(const struct device *device, uint64_t digest)
{
    return hash_text(hash_text(hash_text(digest, device->name), device->version), device->driver_version);
}

/* NULL if there is no cache. */
static char *binary_path(uint64_t key)
{
    bool has_cache = session.binary_folder && is_trusted_folder(session.binary_folder);
    return has_cache ? format("%s/%016" PRIx64, session.binary_folder, key) : NULL;
}

/* A file is a checksum and then the binary: drivers may crash on a damaged one. */
static cl_program load_binary(uint64_t key, cl_context context, cl_device_id device)
{
    size_t size;
    uint64_t checksum;
    SCOPED char *path = binary_path(key), *file = path && is_trusted(path) ? read_file(path, &size) : NULL;
    if (!file || size <= sizeof checksum)
        return NULL;
    const unsigned char *binary = (unsigned char *)file + sizeof checksum;
    size -= sizeof checksum;
    memcpy(&checksum, file, sizeof checksum);
    if (checksum != hash_bytes(key, binary, size))
        return NULL;
    return driver.clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL);
}

/* A cache that cannot be written costs only time. */
void keep_rewrite_binary(const struct device *device, uint64_t digest, const void *binary, size_t size)
{
    uint64_t key = binary_key(device, digest), checksum = hash_bytes(key, binary, size);
    SCOPED char *path = binary_path(key);
    if (!path || !size)
        return;
    SCOPED char *file = allocate_zeroed(sizeof checksum + size);
    memcpy(file, &checksum, sizeof checksum);
    memcpy(file + sizeof checksum, binary, size);
    write_file(path, file, sizeof checksum + size);
}

static void save_binary(cl_program program, const struct device *device, uint64_t digest)
{
    struct binaries binaries = fetch_binaries(program);
    for (size_t i = 0; i < binaries.count; i++)
        if (binaries.devices[i] == device->handle)
            keep_rewrite_binary(device, digest, binaries.data[i], binaries.sizes[i]);
    free_binaries(&binaries);
}

/* Keeps the binary on disk for later runs. NULL if the driver does not build it. */
static cl_program build_rewrite(cl_context context, const struct device *device, const struct rewrite *rewrite)
{
    cl_program program = load_binary(binary_key(device, rewrite->digest), context, device->handle);
    if ((program = built(program, device->handle, rewrite->options)))
        return program;
    program = driver.clCreateProgramWithSource(context, rewrite->string_count, rewrite->strings, NULL, NULL);
    if ((program = built(program, device->handle, rewrite->options)) && session.binary_folder)
        save_binary(program, device, rewrite->digest);
    return program;
}

struct substitute_program {
    uint64_t key;
    /* NULL until it is built. */
    cl_program program;
    struct substitute *idle;
    struct substitute_program *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* A program may have hundreds, which is too many to walk at every launch. */
static struct map by_key;

/* A program is named by its first record, whose address nothing else can take while the others last. */
static uint64_t key_of(const struct substitute_program *first, const struct device *device, uint64_t digest)
{
    return hash_number(hash_number(digest, (uintptr_t)device), (uintptr_t)first);
}

static void release_all(void *first)
{
    struct substitute_program *list = first;
    for (const struct substitute_program *each = list; each; each = each->next) {
        pthread_mutex_lock(&lock);
        map_set(&by_key, each->key, NULL);
        pthread_mutex_unlock(&lock);
    }
    for (struct substitute_program *owner; (owner = list); free(owner)) {
        list = owner->next;
        for (struct substitute *substitute; (substitute = owner->idle); free(substitute)) {
            owner->idle = substitute->next;
            driver.clReleaseKernel(substitute->handle);
        }
        if (owner->program)
            driver.clReleaseProgram(owner->program);
    }
}

/* Call with the lock held. */
static struct substitute_program *add_program(struct program *original, const struct device *device, uint64_t digest)
{
    struct substitute_program *owner = allocate_zeroed(sizeof *owner), *first = original->on_release.data;
    if (first) {
        owner->next = first->next;
        first->next = owner;
    } else {
        original->on_release = (struct release_callback){release_all, first = owner};
    }
    map_set(&by_key, owner->key = key_of(first, device, digest), owner);
    return owner;
}

static struct substitute *new_substitute(struct substitute_program *owner, cl_program program, const char *name,
                                         size_t count)
{
    cl_kernel handle = program ? driver.clCreateKernel(program, name, NULL) : NULL;
    if (!handle)
        return NULL;
    struct substitute *substitute =
        allocate_zeroed(sizeof *substitute + count * sizeof *substitute->arguments);
    substitute->handle = handle;
    substitute->owner = owner;
    return substitute;
}

/* If not, the driver refuses the original there. */
static bool is_built_for(cl_program program, cl_device_id device)
{
    cl_build_status status;
    return driver.clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof status, &status, NULL) ==
               CL_SUCCESS &&
           status == CL_BUILD_SUCCESS;
}

struct substitute *acquire_substitute(cl_kernel handle, const struct kernel *kernel, const struct device *device,
                                      struct rewrite *rewrite)
{
    uint64_t digest = hash_number(rewrite->digest, kernel->name_hash);
    pthread_mutex_lock(&lock);
    struct substitute_program *owner = map_get(&by_key, key_of(kernel->program->on_release.data, device, digest));
    bool is_first = !owner;
    if (is_first)
        owner = add_program(kernel->program, device, digest);
    cl_program program = owner->program;
    struct substitute *substitute = owner->idle;
    if (substitute)
        owner->idle = substitute->next;
    pthread_mutex_unlock(&lock);
    if (substitute || !(program || is_first))
        return substitute;
    if (is_first) {
        if (!is_built_for(kernel->program->handle, device->handle))
            return NULL;
        cl_context context;
        if (QUERY(clGetKernelInfo, handle, CL_KERNEL_CONTEXT, context))
            program = build_rewrite(context, device, rewrite);
        pthread_mutex_lock(&lock);
        owner->program = program;
        pthread_mutex_unlock(&lock);
    }
    if (!(substitute = new_substitute(owner, program, kernel->name, strlen(rewrite->parameters)))) {
        rewrite->refused = true;
        warn_once(REWRITE_REFUSED, "the rewrite of %s does not build; the original runs in its place",
                  kernel->name);
    }
    return substitute;
}

void release_substitute(struct substitute *substitute)
{
    pthread_mutex_lock(&lock);
    substitute->next = substitute->owner->idle;
    substitute->owner->idle = substitute;
    pthread_mutex_unlock(&lock);
}

void set_substitute_modifier(struct substitute *substitute, cl_int batch_modifier)
{
    if (substitute->batch_modifier != batch_modifier && set_modifier(substitute->handle, batch_modifier))
        substitute->batch_modifier = batch_modifier;
}
