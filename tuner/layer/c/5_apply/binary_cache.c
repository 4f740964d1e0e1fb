#include "binary_cache.h"

#include <inttypes.h>
#include <unistd.h>

#include "../1_base/access.h"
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

cl_program build_rewrite(cl_context context, const struct device *device, const struct rewrite *rewrite)
{
    cl_program program = load_binary(binary_key(device, rewrite->digest), context, device->handle);
    if ((program = built(program, device->handle, rewrite->options)))
        return program;
    program = driver.clCreateProgramWithSource(context, rewrite->string_count, rewrite->strings, NULL, NULL);
    if ((program = built(program, device->handle, rewrite->options)) && session.binary_folder)
        save_binary(program, device, rewrite->digest);
    return program;
}

cl_int build_or_reuse(struct program *program, cl_uint count, const cl_device_id *devices, const char *options)
{
    cl_program handle = program->handle;
    cl_uint device_count;
    cl_device_id only;
    cl_context context;
    bool is_reusable = program->builds->origin.key &&
                       QUERY(clGetProgramInfo, handle, CL_PROGRAM_NUM_DEVICES, device_count) && device_count == 1 &&
                       QUERY(clGetProgramInfo, handle, CL_PROGRAM_DEVICES, only) &&
                       QUERY(clGetProgramInfo, handle, CL_PROGRAM_CONTEXT, context) &&
                       (devices ? count == 1 && *devices == only : !count);
    struct device *device = is_reusable ? known_device(only) : NULL;
    /* The key covers the headers, but passes over some differences in the source and the options. */
    uint64_t digest = hash_text(hash_text(program->builds->origin.key, program->source), options ?: "");
    if (device && (program->reused = built(load_binary(binary_key(device, digest), context, only), only, options)))
        return CL_SUCCESS;
    cl_int error = driver.clBuildProgram(handle, count, devices, options, NULL, NULL);
    if (device && error == CL_SUCCESS)
        save_binary(handle, device, digest);
    return error;
}

enum caching caching_of(const struct device *device, uint64_t digest)
{
    SCOPED char *path = binary_path(binary_key(device, digest));
    if (path && is_trusted(path))
        return CACHED;
    return path && access(session.binary_folder, W_OK) == 0 ? CACHED_ONCE_BUILT : NOT_CACHEABLE;
}
